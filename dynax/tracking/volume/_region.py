"""The space that all cameras see."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from scipy import ndimage

from dynax._errors import InputError
from dynax.cameras import Camera, linearise
from dynax.tracking._blocks import in_blocks

GRID = 33
PARALLEL = 5e-3
"""Lines of sight that differ by fewer radians than about this cannot tell depth."""

_linearise = jax.jit(linearise)


class Region(NamedTuple):
    low: Float[np.ndarray, "3"]
    high: Float[np.ndarray, "3"]
    pixel: Float[np.ndarray, ""]
    """The length that a pixel spans there."""
    metric: Float[np.ndarray, "3 3"]
    """Takes a move in space to one as long as its images are, in pixels. Depth counts for less."""

    @property
    def centre(self) -> Float[np.ndarray, "3"]:
        return (self.low + self.high) / 2

    def scaled(self, points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
        """From -1 to 1."""
        return (2 * (points - self.centre) / (self.high - self.low)).clip(-1, 1)

    def holds(self, points: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
        return np.asarray(((points >= self.low) & (points <= self.high)).all(axis=1))


def views(
    cameras: Sequence[Camera], points: Float[np.ndarray, "n 3"]
) -> tuple[Float[np.ndarray, "n camera 2"], Float[np.ndarray, "n camera 2 3"]]:
    """Any number of points' pixels and derivatives, with one compilation."""
    return in_blocks(
        lambda block: [np.swapaxes(x, 0, 1) for x in _linearise(cameras, block)], points
    )


def in_image(pixels: Float[Any, "*batch 2"], shape: Sequence[int], margin: float = 0.5) -> Any:
    x, y = pixels[..., 0] + margin, pixels[..., 1] + margin
    return (
        (x >= 0) & (y >= 0) & (x <= shape[-1] - 1 + 2 * margin) & (y <= shape[-2] - 1 + 2 * margin)
    )


def common_view(
    cameras: Sequence[Camera], shape: Sequence[int], volume: Float[ArrayLike, "3 2"] | None = None
) -> Region:
    """The box around all that the cameras see together, or the given one."""
    centre = np.mean([camera.point_in_view() for camera in cameras], axis=0)
    if volume is not None:
        volume = np.asarray(volume, float).reshape(3, 2)
        if not (np.isfinite(volume).all() and (volume[:, 0] < volume[:, 1]).all()):
            raise InputError("the volume must run from low to high along each of X, Y and Z")
        centre = volume.mean(axis=1)
    centre, jacobian = _meeting_point(cameras, shape, centre)
    pixel = 1 / np.linalg.svd(jacobian, compute_uv=False).mean()
    depth = np.sqrt(len(cameras)) / np.linalg.svd(jacobian.reshape(-1, 3), compute_uv=False)[-1]

    # A polynomial folds back far from its target, so only the part around the centre counts.
    reach = min(0.7 * depth, 2 * pixel) * np.linalg.norm(shape)
    box = np.stack([centre - reach, centre + reach], axis=1) if volume is None else volume
    for _ in range(2):
        grid = np.stack(np.meshgrid(*np.linspace(box[:, 0], box[:, 1], GRID).T, indexing="ij"), -1)
        seen, slopes = views(cameras, grid.reshape(-1, 3))
        is_alike = np.abs((slopes * jacobian).sum((2, 3)) / (jacobian**2).sum((1, 2)) - 1.7) < 1.4
        is_seen = (in_image(seen, shape) & is_alike).all(axis=1).reshape(grid.shape[:-1])
        if not is_seen.any():
            place = "anywhere" if volume is None else "in the given volume"
            raise InputError(f"the cameras' views do not meet {place}; check their calibrations")
        parts = np.asarray(ndimage.label(is_seen, np.ones((3, 3, 3)))[0])  # pyright: ignore
        middle = parts[is_seen][np.linalg.norm(grid[is_seen] - centre, axis=1).argmin()]
        inside, cell = grid[parts == middle], np.diff(box)[:, 0] / (GRID - 1)
        box = np.stack([inside.min(axis=0) - 2 * cell, inside.max(axis=0) + 2 * cell], axis=1)
        if volume is not None:
            box = box.clip(volume[:, :1], volume[:, 1:])
    metric = np.linalg.cholesky(1.5 * np.einsum("cpi,cpj->ij", jacobian, jacobian) / len(cameras))
    return Region(*(np.asarray(part, np.float32) for part in (*box.T, pixel, metric)))


def _meeting_point(
    cameras: Sequence[Camera], shape: Sequence[int], start: Float[np.ndarray, "3"]
) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "camera 2 3"]]:
    """The point nearest to the middle of every image, and the derivatives of its pixels."""
    point, jacobian = start, np.empty(0)
    for _ in range(8):
        pixels, jacobian = (part[0].astype(float) for part in views(cameras, point[None]))
        if not np.isfinite(jacobian).all():
            raise InputError("the cameras do not look at one place; check their calibrations")
        miss = (np.array(shape[::-1]) - 1) / 2 - pixels
        step, _, _, strengths = np.linalg.lstsq(jacobian.reshape(-1, 3), miss.ravel())
        if strengths[-1] < PARALLEL * strengths[0]:
            raise InputError(
                "the cameras all look along the same line, so they cannot tell depth; "
                "check that no calibration is given twice"
            )
        point = point + step
    return point, jacobian
