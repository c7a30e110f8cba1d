"""The spots that are left in the residual images, and a map that leads to the nearest one."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dynax.stencil import on_cpu, take
from dynax.tracking._blocks import padded
from dynax.tracking._detect import _is_highest
from dynax.tracking._filters import blur, gaussian_taps
from dynax.tracking.volume._held import held
from dynax.tracking.volume._optics import Optics

NONE = np.iinfo(np.int32).max
PER_PIXEL = 32
"""The map holds offsets in these parts of a pixel, in ten bits."""
FARTHEST = 15


class Peaks(NamedTuple):
    camera: Int[np.ndarray, " n"]
    pixel: Float[np.ndarray, "n 2"]
    brightness: Float[np.ndarray, " n"]
    significance: Float[np.ndarray, " n"]
    """In standard deviations of the noise."""

    @property
    def vagueness(self) -> Float[np.ndarray, " n"]:
        """How many times the usual variance its position has: it is faint, or two in one."""
        faint = ((4.5 / self.significance) ** 2).clip(1, 4)
        return faint + 3 * ((self.brightness - 1.3) / 0.7).clip(0, 1)


def find_peaks(
    optics: Optics,
    images: Float[Array, "camera y x"],
    significance: float,
    brightness: float,
    lift: float = 0.0,
) -> Peaks:
    """The maxima of the smoothed images that reach both the significance and the brightness.

    Heights count from `lift` below zero, in units of brightness.
    """
    taps = _taps(optics.window)
    kept = taps * np.exp(
        -0.5 * ((np.arange(len(taps)) - len(taps) // 2) / optics.sigma[:, None]) ** 2
    )
    unit = optics.gain * kept.sum(axis=1) ** 2
    noise = optics.gain * optics.relative_noise * np.sum(taps**2)
    threshold = np.maximum(significance * noise, brightness * unit)
    floor = (lift * optics.gain).astype(np.float32)
    threshold = (threshold - floor).astype(np.float32)
    smooth, is_peak = jax.device_get(_maxima(images, threshold, optics.window))
    camera, row, column = np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)
    top = smooth[camera, row, column] + floor[camera]
    pixel, height = np.stack([column, row], axis=1).astype(np.float32), np.log(top)
    for axis, (down, across) in enumerate([(0, 1), (1, 0)]):
        # A Gaussian through three pixels, or at the image's edge, the usual one through two.
        sides = []
        for way in (-1, 1):
            y, x = row + way * down, column + way * across
            beside = smooth[camera, y.clip(0, images.shape[1] - 1), x.clip(0, images.shape[2] - 1)]
            sides.append(np.log(np.maximum((beside + floor[camera]) / top, 0.05)))
        shift = (sides[0] - sides[1]) / (2 * np.minimum(sides[0] + sides[1], -1e-3))
        pixel[:, axis] += shift.clip(-0.49, 0.49)
        height += (sides[1] - sides[0]) * shift / 4
    return Peaks(camera, pixel, np.exp(height) / unit[camera], top / noise[camera])


def _taps(window: int) -> np.ndarray:
    """A little narrower than a spot, which loses little signal and parts more neighbours."""
    taps = gaussian_taps(0.14 * window)
    return taps[taps > 0.005] / taps[taps > 0.005].sum()


@functools.partial(jax.jit, static_argnames="window")
def _maxima(
    images: Array, threshold: Array, window: int
) -> tuple[Array, Bool[Array, "camera y x"]]:
    smooth = jax.vmap(lambda image: blur(image, _taps(window)))(images)
    is_peak = jax.vmap(lambda image: _is_highest(image, max(1, window // 6)))(smooth)
    return smooth, is_peak & (smooth > threshold[:, None, None])


def nearest_map(peaks: Peaks, size: tuple[int, ...], reach: float) -> Int[Array, "camera y x"]:
    """For each pixel, the nearest peak within reach: its distance, vagueness and offset in bits."""
    table, block = jnp.full(size, NONE, jnp.int32), 4096 if on_cpu() else 65536
    grade = np.round(2 * (peaks.vagueness - 1))
    rows = np.column_stack([peaks.camera, peaks.pixel, grade])
    for start in range(0, len(rows), block):
        piece = padded(rows[start : start + block], block, -100)
        table = _mark(table, piece.T, np.int32(min(math.ceil(reach), FARTHEST)))
    return table


@functools.partial(jax.jit, donate_argnums=0)
def _mark(table: Array, peaks: Float[Array, "4 n"], reach: Array) -> Array:
    camera, x, y, grade = peaks
    (_, height, width), side = table.shape, 2 * reach + 1

    def whole(values: Array) -> Array:
        return jnp.round(values).astype(jnp.int32)

    def mark(turn: Array, flat: Array) -> Array:
        column, row = whole(x) + turn % side - reach, whole(y) + turn // side - reach
        dx, dy = x - column, y - row
        bits = whole(127 * jnp.sqrt(jnp.hypot(dx, dy) / (2 * FARTHEST))) << 24 | whole(grade) << 20
        bits |= (whole(dx * PER_PIXEL) + 512) << 10 | (whole(dy * PER_PIXEL) + 512)
        is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        index = jnp.where(is_inside, (whole(camera) * height + row) * width + column, flat.size)
        return flat.at[index].min(bits, mode="drop")

    return jax.lax.fori_loop(0, side * side, mark, table.ravel()).reshape(table.shape)


def look_up(
    table: Int[Array, "camera y x"], camera: Array, x: Array, y: Array
) -> tuple[Array, Array, Array]:
    """The way (x, y) to the nearest peak, and its vagueness. With none, the way is very long."""
    _, height, width = table.shape
    column, row = jnp.round(x).clip(0, width - 1), jnp.round(y).clip(0, height - 1)
    index = (camera * height + row.astype(jnp.int32)) * width + column.astype(jnp.int32)
    column, row, index = held((column, row, index.clip(0, table.size - 1)))
    bits = held(take(table.ravel(), index))
    dx, dy = (((bits >> shift & 1023) - 512).astype(x.dtype) / PER_PIXEL for shift in (10, 0))
    vagueness = 1 + (bits >> 20 & 15).astype(x.dtype) / 2
    return held((jnp.where(bits == NONE, 1e3, dx + column - x), dy + row - y, vagueness))
