"""What the images show besides particles: a smooth level, and a pattern that stays still."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped
from scipy import ndimage

from dynax.tracking._filters import static_background
from dynax.tracking._settings import pixel_noise

KNOT_SPACING = 10
"""In windows: wide enough for a spot to make no difference to the level."""


@dataclasses.dataclass(frozen=True)
class Cleaner:
    """Turns a frame into bright particles on a smooth background."""

    invert: bool = False
    mask: Bool[np.ndarray, "camera y x"] | None = None
    still: Float[Array, "camera y x"] | None = None
    """The pattern to subtract."""

    def __call__(self, frame: Shaped[ArrayLike, "camera y x"]) -> Float[Array, "camera y x"]:
        images, is_known = np.asarray(frame), True if self.mask is None else self.mask != 0
        if images.dtype.kind == "f" and not np.isfinite(images.sum()):
            is_known = is_known & np.isfinite(images)
        images = images.astype(np.float32, copy=False)
        images = jnp.asarray(-images if self.invert else images)
        images = images if self.still is None else images - self.still
        if is_known is True:
            return images
        samples = np.where(is_known, images, np.nan)[:, ::4, ::4]
        level = np.ma.median(np.ma.masked_invalid(samples).reshape(len(images), -1), axis=1)
        return jnp.where(is_known, images, np.ma.filled(level, 0)[:, None, None].astype(np.float32))


def fit_cleaner(
    samples: Sequence[Shaped[np.ndarray, "camera y x"]],
    invert: bool,
    mask: Bool[np.ndarray, "camera y x"] | None,
    background: Literal["median", "minimum"] | None,
) -> Cleaner:
    plain = Cleaner(invert, mask)
    if background is None:
        # A blank frame would hide the pattern from the minimum.
        samples = [sample for sample in samples if np.diff(np.nan_to_num(sample[:, ::8])).any()]
        if len(samples) < 3:
            return plain
    statistics = {"median": np.median, "minimum": np.min}
    still = []
    for frames in zip(*(np.asarray(plain(sample)) for sample in samples), strict=True):
        still.append(
            static_background(frames, statistics[background]) if background else _still(frames)
        )
    return Cleaner(invert, mask, jnp.asarray(np.stack(still)))


def without_level(images: Float[Array, "camera y x"], window: int) -> Float[Array, "camera y x"]:
    """Subtract the best bilinear spline.

    On the residual images this is a part of the fit: a filter on the images themselves would take
    the light of crowded particles for background.
    """
    down, across = (_tents(size, KNOT_SPACING * window) for size in images.shape[1:])
    exact = {"precision": "highest", "optimize": [(0, 2), (0, 1)]}
    fits = [np.linalg.pinv(tents) for tents in (down, across)]
    knots = jnp.einsum("cyx,iy,jx->cij", images, *fits, **exact)
    return images - jnp.einsum("cij,yi,xj->cyx", knots, down, across, **exact)


def _tents(size: int, spacing: int) -> Float[np.ndarray, "size knots"]:
    knots = max(2, round(size / spacing) + 1)
    places = np.linspace(0, knots - 1, size)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(knots)), 0).astype(np.float32)


def _still(frames: Sequence[Float[np.ndarray, "y x"]]) -> Float[np.ndarray, "y x"]:
    """Reflections, dirt and the sensor's own pattern, as far as these frames can tell them.

    A median of a few frames is noisy and holds slow particles, so it is kept from rising far above
    the minimum, and is used only to the extent that frames far apart agree.
    """
    first, last = frames[0], frames[-1]
    noise, lowest = pixel_noise(last - first) / np.sqrt(2), static_background(frames, np.min)
    still = np.minimum(static_background(frames), lowest + 2 * noise)
    smooth = ndimage.uniform_filter(still, 33)
    detail = [frame - ndimage.uniform_filter(frame, 33) for frame in (first, last)]
    spread = 1.5 * np.median(np.abs(detail[0][::3, ::3]))
    before, after = (np.clip(part, -3 * spread, 3 * spread)[::3, ::3].ravel() for part in detail)
    shared, changing = max(np.cov(before, after)[0, 1], 0), np.var(after - before) / 2
    trust = shared / (shared + 1.6 * changing / len(frames) + 1e-30)
    stands_out = ndimage.maximum_filter(lowest - smooth > 4 * spread, 3)
    # Where the pattern is not trusted, its local mean would only add noise to the level.
    return (np.where(stands_out, 1, trust) * (still - smooth) + trust * smooth).astype(np.float32)
