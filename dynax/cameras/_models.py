"""Maps from points (X, Y, Z) to pixels (x, y). The first pixel's middle is at x = y = 0."""

import abc
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.core import cast_floats, precision_of

Powers = tuple[tuple[int, int, int], ...]
Numbers = Array | np.ndarray

SOLOFF_POWERS: Powers = (
    (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1),
    (2, 0, 0), (0, 2, 0), (1, 1, 0), (1, 0, 1), (0, 1, 1), (0, 0, 2),
    (3, 0, 0), (0, 3, 0), (2, 1, 0), (1, 2, 0), (1, 1, 1), (2, 0, 1), (0, 2, 1),
    (1, 0, 2), (0, 1, 2),
)  # fmt: skip
"""Cubic in X and Y and quadratic in Z, by rising degree."""
QUADRATIC = SOLOFF_POWERS[:10]
MARGIN = 1.5
REFRACTION_STEPS = 5


def monomials(points: Float[Numbers, "*batch 3"], powers: Powers) -> Float[Numbers, "*batch term"]:
    xp = np if isinstance(points, np.ndarray) else jnp
    x, y, z = (points[..., axis] for axis in range(3))
    return xp.stack([x**i * y**j * z**k for i, j, k in powers], axis=-1)


class Camera(eqx.Module):
    """A calibrated camera. Its numbers are array leaves, and take the precision of the points."""

    if TYPE_CHECKING:  # a field or a property in each model
        image_shape: ClassVar[tuple[int, int] | None]
        """Rows and columns, if the calibration records them."""

    def project(self, points: Float[ArrayLike, "*batch 3"]) -> Float[Array, "*batch 2"]:
        with precision_of(points, self):
            points = jnp.asarray(points, jnp.result_type(jnp.asarray(points), 1.0))
            return cast_floats(self, points.dtype)._project(points)

    def linearise(
        self, points: Float[Array, "*batch 3"]
    ) -> tuple[Float[Array, "*batch 2"], Float[Array, "*batch 2 3"]]:
        """The pixels, and their derivatives by X, Y and Z."""
        with precision_of(points, self):
            points = jnp.asarray(points)

            def along(axis: Array) -> tuple[Array, Array]:
                return jax.jvp(self.project, (points,), (jnp.broadcast_to(axis, points.shape),))

            return jax.vmap(along, out_axes=(None, -1))(jnp.eye(3, dtype=points.dtype))

    @abc.abstractmethod
    def _project(self, points: Float[Array, "*batch 3"]) -> Float[Array, "*batch 2"]: ...

    @abc.abstractmethod
    def point_in_view(self) -> Float[Numbers, "3"]:
        """Somewhere that the model holds, from which to start a search."""


class Soloff(Camera):
    """A polynomial in (point − centre) / scale for each image coordinate (Soloff et al. 1997).

    It absorbs windows and lens errors, but holds only near the target.
    """

    coefficients: Float[Numbers, "term 2"]
    centre: Float[Numbers, "3"] = eqx.field(default_factory=lambda: np.zeros(3))
    scale: Float[Numbers, "3"] = eqx.field(default_factory=lambda: np.ones(3))
    beyond: Float[Numbers, "3 4"] | None = None
    """A projection matrix of scaled points, which takes over `MARGIN` scales from the centre."""
    powers: Powers = eqx.field(default=SOLOFF_POWERS, static=True)
    image_shape: tuple[int, int] | None = eqx.field(default=None, static=True)

    def _project(self, points: Float[Array, "*batch 3"]) -> Float[Array, "*batch 2"]:
        scaled = [(points[..., k] - self.centre[k]) / self.scale[k] for k in range(3)]
        x, y, z = near = (
            scaled if self.beyond is None else [c.clip(-MARGIN, MARGIN) for c in scaled]
        )
        terms = [x**i * y**j * z**k for i, j, k in self.powers]
        # Plain sums fuse, and unlike a GPU's default matrix product they keep every bit.
        pixel = [
            sum(map(jnp.multiply, terms, column, strict=True)) for column in self.coefficients.T
        ]
        if self.beyond is not None:
            far, edge = (
                [sum(map(jnp.multiply, (*at, 1), row, strict=True)) for row in self.beyond]
                for at in (scaled, near)
            )
            pixel = [pixel[k] + (far[k] / far[2] - edge[k] / edge[2]) for k in range(2)]
        return jnp.stack(pixel, axis=-1)

    def point_in_view(self) -> Float[Numbers, "3"]:
        return self.centre


class Window(eqx.Module):
    """Flat, parallel plates between the fluid and a camera."""

    normal: Float[Numbers, "3"]
    """Of unit length, from the fluid towards the camera."""
    offset: Float[Numbers, ""]
    """The wet face holds the points whose product with `normal` is this."""
    thicknesses: Float[Numbers, " plate"]
    indices: Float[Numbers, " medium"]
    """Of refraction: the fluid's, each plate's, and that around the camera."""

    def apparent(self, points: Float[Array, "*batch 3"], eye: Array) -> Float[Array, "*batch 3"]:
        """The directions in which the points are seen from the eye."""
        along = ((points - eye) * self.normal).sum(-1, keepdims=True)
        across = points - eye - along * self.normal
        radius2 = (across**2).sum(-1, keepdims=True)
        dry = (eye * self.normal).sum() - self.offset - self.thicknesses.sum()
        depths = [-along - dry - self.thicknesses.sum(), *self.thicknesses, dry]
        ratios = self.indices[-1] / self.indices
        # Newton's method for the ray's slope at the eye, over the radius, from the paraxial one.
        slope = 1 / sum(depth * ratio for depth, ratio in zip(depths, ratios, strict=True))
        for _ in range(REFRACTION_STEPS):
            reached, rate = 0.0, 0.0
            for depth, ratio in zip(depths, ratios, strict=True):
                bend = jax.lax.rsqrt(1 + (1 - ratio**2) * slope**2 * radius2)
                reached += depth * ratio * slope * bend
                rate += depth * ratio * bend**3
            slope += (1 - reached) / rate
        return slope * across - self.normal


class Pinhole(Camera):
    """A perspective camera with OpenCV's lens distortion, behind a window if there is one.

    `rotation @ point + translation` is a point in the camera's frame, which looks along +z.
    """

    matrix: Float[Numbers, "2 3"]
    """[[fx, skew, cx], [0, fy, cy]]. A negative fy stands for a mirror."""
    rotation: Float[Numbers, "3 3"]
    translation: Float[Numbers, "3"]
    distortion: Float[Numbers, "12"] = eqx.field(default_factory=lambda: np.zeros(12))
    """k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4."""
    decentring: Float[Numbers, "2"] = eqx.field(default_factory=lambda: np.zeros(2))
    """Added to (x/z, y/z) before the distortion, as OpenPTV does."""
    window: Window | None = None
    image_shape: tuple[int, int] | None = eqx.field(default=None, static=True)

    @property
    def position(self) -> Float[Numbers, "3"]:
        return -(self.rotation * self.translation[:, None]).sum(0)

    def _project(self, points: Float[Array, "*batch 3"]) -> Float[Array, "*batch 2"]:
        eye = jnp.asarray(self.position)
        rays = points - eye if self.window is None else self.window.apparent(points, eye)
        x, y, z = (sum(row[k] * rays[..., k] for k in range(3)) for row in self.rotation)
        x, y = x / z + self.decentring[0], y / z + self.decentring[1]
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = self.distortion
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + r2 * s2),
            y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + r2 * s4),
        )
        return jnp.stack([row[0] * x + row[1] * y + row[2] for row in self.matrix], axis=-1)

    def point_in_view(self) -> Float[Numbers, "3"]:
        # On the axis, as far away as the origin, which may be the camera's own place.
        distance = jnp.maximum(jnp.linalg.norm(self.translation), 1)
        return self.position + distance * self.rotation[2]


class Corrected(Camera):
    """A camera with a polynomial added to its pixels, as self-calibration leaves it."""

    camera: Camera
    correction: Soloff
    """Beyond centre ± scale it keeps the value at that box's edge."""

    @property
    def image_shape(self) -> tuple[int, int] | None:
        return self.camera.image_shape

    def _project(self, points: Float[Array, "*batch 3"]) -> Float[Array, "*batch 2"]:
        centre, scale = self.correction.centre, self.correction.scale
        inside = jnp.clip(points, centre - scale, centre + scale)
        return self.camera._project(points) + self.correction._project(inside)

    def point_in_view(self) -> Float[Numbers, "3"]:
        return self.camera.point_in_view()


def look_at(
    position: Float[ArrayLike, "3"],
    target: Float[ArrayLike, "3"],
    *,
    pixel_size: float,
    image_shape: tuple[int, int],
    up: Float[ArrayLike, "3"] | tuple[float, float, float] = (0, 1, 0),
) -> Pinhole:
    """An ideal camera that has the target in its middle, where a pixel spans `pixel_size`."""
    forward = np.subtract(target, position, dtype=float)
    focal = np.linalg.norm(forward) / pixel_size
    right = np.cross(forward, np.asarray(up, float))
    if not right.any():
        raise InputError("a camera cannot look along `up`; give another direction for it")
    rotation = np.stack([right, np.cross(forward, right), forward])
    rotation /= np.linalg.norm(rotation, axis=1, keepdims=True)
    rows, columns = image_shape
    matrix = np.array([[focal, 0, (columns - 1) / 2], [0, focal, (rows - 1) / 2]])
    return Pinhole(matrix, rotation, -rotation @ np.asarray(position), image_shape=(rows, columns))
