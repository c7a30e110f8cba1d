"""The centres of spots and of segmented regions."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Shaped

from dynax._errors import InputError


class Spots(NamedTuple):
    """What one frame shows. The centre of the first pixel is at x = y = 0."""

    position: Float[np.ndarray, "spots axes"]
    """x (the column), then y."""
    mass: Float[np.ndarray, " spots"]
    """The summed brightness above the surroundings, or a region's number of pixels."""
    signal: Float[np.ndarray, " spots"]
    """The height that the threshold is compared with, or a region's label."""


def radial_centre(
    patch: Float[Array, "side side"], radius: float | None = None
) -> Float[Array, " 2"]:
    """The point (x, y), from the patch's middle, that its gradients point to most nearly.

    This is the least-squares centre of Parthasarathy, Nature Methods 9, 724 (2012), with weights
    that fade out at `radius` and leave out the slopes that rise to another spot.
    """
    side = len(patch)
    radius = radius or side / 2
    falling, rising = patch[1:, 1:] - patch[:-1, :-1], patch[:-1, 1:] - patch[1:, :-1]
    gx, gy = (falling + rising).ravel(), (falling - rising).ravel()
    scale = jnp.abs(gx).max() + jnp.abs(gy).max() + 1e-30
    gx, gy = gx / scale, gy / scale
    y, x = (np.indices((side - 1, side - 1), np.float32) - (side - 2) / 2).reshape(2, -1)
    moment = gy * x - gx * y
    terms = jnp.stack([gy * gy, gx * gy, gx * gx, gy * moment, gx * moment])
    cx = cy = jnp.zeros((), patch.dtype)
    for _ in range(3):
        dx, dy = x - cx, y - cy
        fade = jnp.maximum(1 - (dx**2 + dy**2) / radius**2, 0)
        yy, xy, xx, ym, xm = (terms * jnp.where(gx * dx + gy * dy < 0, fade, 0)).sum(axis=1)
        ridge = 2e-3 * (xx + yy) + 1e-12
        xx, yy = xx + ridge, yy + ridge
        cx, cy = (
            jnp.clip(part / (xx * yy - xy**2), -0.7 * radius, 0.7 * radius)
            for part in (xx * ym - xy * xm, xy * ym - yy * xm)
        )
    return jnp.stack([cx, cy])


def region_centres(labels: Shaped[ArrayLike, "*space"]) -> Spots:
    """The centroid of each connected region of one value in a segmentation, in 2D or 3D.

    Zero is the background. Touching regions are told apart by their values, and separate regions
    are separate objects even where they share one.
    """
    from scipy import sparse

    labels = np.asarray(labels)
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise InputError("a segmentation holds whole numbers, but this has fractions or NaN")
    # With a frame of zeros, no run along x wraps into the next row, and all have neighbours.
    framed = np.pad(labels, 1)
    flat, strides = framed.ravel(), np.cumprod([1, *framed.shape[:0:-1]])[:0:-1]
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    runs = np.flatnonzero(flat[changes[:-1]])
    starts, stops = changes[runs], changes[runs + 1]
    values, pairs = flat[starts], [np.empty((2, 0), int)]
    for steps in itertools.product((-1, 0, 1), repeat=len(strides)):
        if (shift := np.dot(steps, strides)) > 0:
            # The runs of that later row which touch each run, at a corner too, are consecutive.
            first = np.searchsorted(stops, starts + shift)
            counts = np.searchsorted(starts, stops + shift, "right") - first
            own = np.repeat(np.arange(len(starts)), counts)
            other = np.arange(len(own)) + (first - counts.cumsum() + counts)[own]
            pairs.append(np.stack([own, other])[:, values[own] == values[other]])
    own, other = np.concatenate(pairs, axis=1)
    touches = sparse.csr_array((np.ones(len(own)), (own, other)), (len(starts),) * 2)
    count, region = sparse.csgraph.connected_components(touches, directed=False)

    lengths, value = stops - starts, np.empty(count)
    value[region] = values
    *rows, columns = np.unravel_index(starts, framed.shape)
    area = np.bincount(region, lengths).astype(float)
    middles = (columns + (lengths - 1) / 2, *rows[::-1])
    position = np.column_stack([np.bincount(region, lengths * (m - 1)) / area for m in middles])
    order = np.argsort(value, kind="stable")
    return Spots(position[order], area[order], value[order])


def is_segmentation(image: Shaped[np.ndarray, "y x"]) -> bool:
    """Whether an image is flat regions on a background of zero, as no camera's is."""
    inside = image[:-1, :-1] != 0
    is_flat = (image[:-1, :-1] == image[1:, :-1]) & (image[:-1, :-1] == image[:-1, 1:])
    if not 0 < inside.sum() < 0.99 * inside.size:
        return False
    return bool(is_flat[inside].mean() > 0.5 and (image == np.round(image.astype(float))).all())
