"""What the images show besides particles: a smooth level, and a pattern that stays still."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from scipy import ndimage

from dynax.tracking._filters import static_background
from dynax.tracking._settings import pixel_noise

KNOT_SPACING = 10
"""In windows: wide enough for a spot to make no difference to the level."""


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


def still_pattern(frames: Sequence[Shaped[np.ndarray, "y x"]]) -> Float[np.ndarray, "y x"]:
    """Reflections, dirt and the sensor's own pattern, as far as these frames can tell them.

    A median of a few frames is noisy and holds slow particles, so it is kept from rising far above
    the minimum, and is used only to the extent that frames far apart agree.
    """
    if len(frames) < 3:
        return np.zeros(frames[0].shape, np.float32)
    first, last = (np.nan_to_num(frames[n].astype(np.float32)) for n in (0, -1))
    noise, lowest = pixel_noise(last - first) / np.sqrt(2), static_background(frames, np.min)
    still = np.nan_to_num(np.minimum(static_background(frames), lowest + 2 * noise))
    smooth = ndimage.uniform_filter(still, 33)
    detail = [frame - smooth for frame in (first, last)]
    spread = 1.5 * np.median(np.abs(detail[0][::3, ::3]))
    before, after = (np.clip(part, -3 * spread, 3 * spread)[::3, ::3].ravel() for part in detail)
    shared, changing = max(np.cov(before, after)[0, 1], 0), np.var(after - before) / 2
    trust = shared / (shared + 1.6 * changing / len(frames) + 1e-30)
    stands_out = ndimage.maximum_filter(lowest - smooth > 3 * spread, 3)
    return (np.where(stands_out, 1, trust) * (still - smooth) + smooth).astype(np.float32)
