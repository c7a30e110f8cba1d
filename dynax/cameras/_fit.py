"""Cameras from the points of a target, with no starting guess."""

from typing import Literal

import jax
import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import ArrayLike, Float
from scipy.spatial.transform import Rotation

from dynax._errors import InputError
from dynax.cameras._geometry import project
from dynax.cameras._models import SOLOFF_POWERS, Camera, Pinhole, Soloff, monomials

FEWEST_POINTS = {"soloff": len(SOLOFF_POWERS) + 1, "pinhole": 6}
FEWEST_FOR_DISTORTION = 20
FLAT, THIN = 2e-3, 2e-2
"""As shares of a target's width: a plane, and a depth that may be mere scatter."""
DETERMINED = 0.2
"""A term's own part must be this large at the points, as a share of its size between them."""


def calibrate(
    points: Float[ArrayLike, "point 3"],
    pixels: Float[ArrayLike, "point 2"],
    model: Literal["soloff", "pinhole"] = "soloff",
    *,
    image_shape: tuple[int, int] | None = None,
) -> Camera:
    """The camera that takes the points (X, Y, Z) nearest to the pixels (x, y), in float64."""
    points, pixels = np.asarray(points, float), np.asarray(pixels, float)
    if model not in FEWEST_POINTS:
        raise InputError(f"there is no camera model {model!r}; choose soloff or pinhole")
    if points.shape[1:] != (3,) or pixels.shape != (len(points), 2):
        raise InputError(
            f"points and pixels must have shapes (n, 3) and (n, 2), not {points.shape} and "
            f"{pixels.shape}"
        )
    if len(bad := np.flatnonzero(~np.isfinite(np.hstack([points, pixels])).all(1))):
        raise InputError(
            f"point {bad[0] + 1} has a missing or infinite value; correct or remove it"
        )
    if (count := len(np.unique(points, axis=0))) < FEWEST_POINTS[model]:
        raise InputError(
            f"a {model} camera needs {FEWEST_POINTS[model]} different points, and there are "
            f"{count}; add points" + (", or fit a pinhole" if model == "soloff" else "")
        )
    if _is_coplanar(points, pixels):
        raise InputError(
            "the target points are coplanar, but for scatter or a stray point or two, so they say "
            "nothing about depth; add points on a second plane, and better a third"
        )
    if _thickness(pixels) <= FLAT:
        raise InputError("the pixels lie on one line; check which columns hold x and y")
    return (_soloff if model == "soloff" else _pinhole)(points, pixels, image_shape)


def reprojection_errors(
    camera: Camera, points: Float[ArrayLike, "point 3"], pixels: Float[ArrayLike, "point 2"]
) -> Float[np.ndarray, "point 2"]:
    """Each pixel minus its point's projection."""
    return np.asarray(pixels, float) - np.asarray(project([camera], np.asarray(points, float)))[0]


def _thickness(points: np.ndarray) -> float:
    extents = np.linalg.svd(points - points.mean(0), compute_uv=False)
    return float(extents[-1] / extents[0]) if extents[0] else 0.0


def _principal_coordinates(points: np.ndarray) -> np.ndarray:
    return np.linalg.svd(points - points.mean(0), full_matrices=False).U


def _is_coplanar(points: np.ndarray, pixels: np.ndarray) -> bool:
    is_few = len(points) < FEWEST_FOR_DISTORTION
    # A mistyped coordinate is no second plane, so the most influential points do not count.
    for _ in range(1 if is_few else 2):
        stray = np.square(_principal_coordinates(points)).sum(1).argmax()
        points, pixels = (np.delete(values, stray, 0) for values in (points, pixels))
    thickness = _thickness(points)
    if is_few or not FLAT < thickness < THIN:
        return thickness < THIN
    # A thin target's depth is real if it explains most of what a cubic in the plane leaves.
    own = _principal_coordinates(points)
    plane = np.polynomial.polynomial.polyvander2d(own[:, 0], own[:, 1], [3, 3])
    plane = plane[:, np.indices((4, 4)).sum(0).ravel() <= 3]
    deep = np.hstack([plane, own[:, 2:] * np.column_stack([np.ones(len(own)), own[:, :2]])])
    without, with_depth = (
        np.square(pixels - terms @ np.linalg.lstsq(terms, pixels)[0]).sum()
        for terms in (plane, deep)
    )
    return bool(with_depth >= without / 4)


def _determined(points: np.ndarray, terms: Float[np.ndarray, "point term"]) -> list[int]:
    """Two planes cannot tell Z² from 1. Such terms would bend the space between them."""
    # Not the whole box, whose corners a tilted or stepped target leaves empty.
    pairs = np.random.default_rng(0).choice(np.unique(points, axis=0), (2, 1000))
    between, kept = np.asarray(monomials(pairs.mean(0), SOLOFF_POWERS)), [0, 1, 2, 3]
    for term in range(len(kept), len(SOLOFF_POWERS)):
        shared = np.linalg.lstsq(terms[:, kept], terms[:, term])[0]
        seen, unseen = ((t[:, term] - t[:, kept] @ shared) ** 2 for t in (terms, between))
        # Nor may a term rest on one point.
        if np.sort(seen)[:-1].mean() > DETERMINED**2 * unseen.mean():
            kept.append(term)
    return kept


def _soloff(points: np.ndarray, pixels: np.ndarray, image_shape: tuple[int, int] | None) -> Soloff:
    low, high = points.min(0), points.max(0)
    centre, scale = (high + low) / 2, (high - low) / 2
    terms = np.asarray(monomials((points - centre) / scale, SOLOFF_POWERS))
    kept = _determined((points - centre) / scale, terms)
    coefficients = np.zeros((len(SOLOFF_POWERS), 2))
    coefficients[kept] = np.linalg.lstsq(terms[:, kept], pixels)[0]
    beyond = _direct_linear_transform((points - centre) / scale, pixels)
    return Soloff(coefficients, centre, scale, beyond / beyond[2, 3], image_shape=image_shape)


def _pinhole(
    points: np.ndarray, pixels: np.ndarray, image_shape: tuple[int, int] | None
) -> Pinhole:
    matrix, rotation, translation = _factorise(_direct_linear_transform(points, pixels))
    centre = points.mean(0)
    ahead = rotation @ centre + translation

    def camera(unknowns: np.ndarray) -> Pinhole:
        """Turned about the target's middle, which keeps the unknowns nearly independent."""
        turn, shift, (fx, skew, cx, fy, cy), lens = np.split(unknowns, [3, 6, 11])
        turned = Rotation.from_rotvec(turn).as_matrix() @ rotation
        return Pinhole(
            matrix + np.array([[fx, skew, cx], [0, fy, cy]]) * matrix[0, 0],
            turned,
            ahead + shift * ahead[2] - turned @ centre,
            np.pad(lens, (0, 12 - len(lens))),
            image_shape=image_shape,
        )

    projection = jax.jit(Pinhole.project)
    with jax.enable_x64(True):
        best = scipy.optimize.least_squares(
            lambda unknowns: (np.asarray(projection(camera(unknowns), points)) - pixels).ravel(),
            np.zeros(15 if len(points) >= FEWEST_FOR_DISTORTION else 11),
            x_scale="jac",
            max_nfev=200,
        )
    return camera(best.x)


def _direct_linear_transform(points: np.ndarray, pixels: np.ndarray) -> Float[np.ndarray, "3 4"]:
    def whitening(values: np.ndarray) -> np.ndarray:
        transform = np.diag([*np.full(values.shape[1], 1 / values.std(0).max()), 1])
        transform[:-1, -1] = -values.mean(0) * transform[0, 0]
        return transform

    world, image = whitening(points), whitening(pixels)
    homogeneous = np.column_stack([points, np.ones(len(points))])
    p, (x, y) = homogeneous @ world.T, (pixels * image[0, 0] + image[:2, 2]).T
    equations = np.block([[p, 0 * p, -x[:, None] * p], [0 * p, p, -y[:, None] * p]])
    solution = np.linalg.svd(equations, full_matrices=False)[2][-1].reshape(3, 4)
    projection = np.linalg.solve(image, solution) @ world
    return projection * np.sign(np.mean(homogeneous @ projection[2]))  # the target is in front


def _factorise(projection: Float[np.ndarray, "3 4"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    upper, rotation = scipy.linalg.rq(projection[:, :3])[:2]
    signs = np.sign(np.diag(upper))
    signs[1] *= np.linalg.det(signs[:, None] * rotation).round()  # a mirror goes into fy
    upper, rotation = upper * signs, signs[:, None] * rotation
    return upper[:2] / upper[2, 2], rotation, np.linalg.solve(upper, projection[:, 3])
