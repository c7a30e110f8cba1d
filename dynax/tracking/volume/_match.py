"""Epipolar matching: walk along a peak's line of sight to where the other cameras have peaks too.

Each step reads the nearest peak from a map, so no pairs are listed, and a line costs the same
however crowded the images are.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dynax.cameras import linearise, project, triangulate
from dynax.cameras._geometry import towards_pixel
from dynax.stencil import on_cpu
from dynax.tracking._blocks import in_blocks
from dynax.tracking.volume._held import held
from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._particles import select
from dynax.tracking.volume._peaks import look_up
from dynax.tracking.volume._region import in_image

NODES = np.cos(np.pi * (np.arange(6) + 0.5) / 6).astype(np.float32)
"""A line of sight and its images are polynomials through these places, from -1 to 1 along it."""
TO_POWERS = np.linalg.inv(np.vander(NODES)).astype(np.float32)
PROBES = 32
STRIDE = 1.3
"""The longest step in any image, in pixels."""
WIDTHS = 2.7
"""The tolerance, in standard deviations of a peak's distance from where the line predicts it."""
MISS = 6.0
"""The cost of a camera that has no peak: that of the worst one that is accepted."""
STEP_BITS = 16


class Matches(NamedTuple):
    position: Float[np.ndarray, "n 3"]
    pixel: Float[np.ndarray, "n camera 2"]
    """NaN where a camera has no peak."""
    disparity: Float[np.ndarray, "n camera 2"]
    scatter: Float[np.ndarray, " n"]
    """The standard deviation of the peaks' positions that the disparities imply."""
    cost: Float[np.ndarray, " n"]


def match(
    optics: Optics,
    table: Int[Array, "camera y x"],
    source: int,
    pixels: Float[np.ndarray, "rays 2"],
    misses: int = 0,
) -> Matches:
    """The best point on the line of sight of each of one camera's pixels, where there is one."""
    walk = functools.partial(_walk, optics, table, np.int32(source))
    position, pixel, disparity, vagueness = in_blocks(walk, pixels, size=256)
    is_found = np.isfinite(pixel[..., 0])
    found, squares = is_found.sum(axis=1), (disparity**2).sum(axis=2)
    freedom = np.maximum(2 * found - 3, 1)
    fit = squares / vagueness / (2 * (optics.tolerance / WIDTHS / 1.3) ** 2) + np.log(vagueness)
    cost = np.where(is_found, fit, MISS).sum(axis=1)
    matches = Matches(position, pixel, disparity, np.sqrt(squares.sum(axis=1) / freedom), cost)
    is_whole = found >= max(2, len(optics.cameras) - misses)
    return select(matches, is_whole & optics.region.holds(position))


def best_claims(matches: Matches, width: int, shared: int = 0) -> Matches:
    """Keep the matches that are the cheapest for each of their peaks, except `shared` of them."""
    matches = select(matches, np.argsort(matches.cost, kind="stable"))
    lost = np.zeros(len(matches.cost), int)
    for pixel in matches.pixel.swapaxes(0, 1):
        place = np.round(pixel).astype(float) @ [1, width]
        is_first = np.isnan(place)
        is_first[np.unique(place, return_index=True)[1]] = True
        lost += ~is_first
    return select(matches, lost <= shared)


@jax.jit
def _walk(optics: Optics, table: Array, source: Array, pixels: Float[Array, "n 2"]) -> tuple:
    count = len(optics.cameras)
    line, images = _line_of_sight(optics, table.shape, source, pixels)
    others = (source + 1 + np.arange(count - 1, dtype=np.int32)) % count
    images = jnp.moveaxis(images[:, others], -1, 1)  # power, x or y, camera, ray
    slopes = images[:-1] * np.arange(len(NODES) - 1, 0, -1, dtype=np.float32)[:, None, None, None]
    # Perspective makes a line fastest at one of its ends.
    speeds = jnp.hypot(*jnp.maximum(*(jnp.abs(_polynomial(slopes, end)) for end in (-1.0, 1.0))))
    lengths = 2 * speeds.max(axis=0)
    # A polynomial that has gone wild far from its target must not slow the other lines.
    longest = jnp.where(lengths < 3 * max(table.shape), lengths, 0).max()
    steps = jnp.ceil(longest / STRIDE).clip(1, 2**STEP_BITS - 1)
    block = 16 if on_cpu() else 256

    x_powers, y_powers, x_slopes, y_slopes = held(
        tuple(part[:, axis, :, None] for part in (images, slopes) for axis in (0, 1))
    )

    def examine(place: Float[Array, "step n"]) -> tuple[Array, ...]:
        """The peaks near places on the lines, by camera, and their cost after the best shift."""
        u, v = held([_polynomial(part, place[len(place) // 2]) for part in (x_slopes, y_slopes)])
        x, y = held([_polynomial(part, place) for part in (x_powers, y_powers)])
        dx, dy, vagueness = look_up(table, others[:, None, None], x, y)
        is_near = dx * dx + dy * dy < (1.3 * optics.tolerance + STRIDE / 2) ** 2
        weight = jnp.where(is_near, 1 / vagueness, 0)
        ahead, weights = (sum(list(weight * part)) for part in (u * dx + v * dy, u * u + v * v))
        shift = held(ahead / (weights + 1e-12))
        squared = (dx - shift * u) ** 2 + (dy - shift * v) ** 2
        cost = squared / vagueness * (WIDTHS / optics.tolerance) ** 2 / 2
        cost += 3 * (vagueness - 1) / (vagueness + 3)  # close to its logarithm
        return held(jnp.where(cost < MISS, cost, MISS)), x + dx, y + dy, vagueness

    def advance(number: Array, best: Array) -> Array:
        step = jnp.minimum(number * block + np.arange(block, dtype=np.int32)[:, None], steps)
        cost = functools.reduce(jnp.add, list(examine(held(2 * step / steps - 1))[0]))
        # With the step in the low bits, a plain minimum also says where it is.
        bits = (cost * (2**14 / MISS / count)).astype(jnp.int32) << STEP_BITS
        return jnp.minimum(best, held(bits | step.astype(jnp.int32)).min(axis=0))

    worst = jnp.full(len(pixels), 2**31 - 1, jnp.int32)
    best = jax.lax.fori_loop(0, steps.astype(jnp.int32) // block + 1, advance, worst)
    place = 2 * (best & 2**STEP_BITS - 1) / steps - 1
    cost, x, y, vagueness = (part[:, 0] for part in examine(place[None]))
    seen = jnp.where(cost[..., None] < MISS, jnp.stack([x, y], axis=-1), jnp.nan)
    seen = jnp.roll(jnp.concatenate([pixels[None], seen]), source, axis=0)
    vagueness = jnp.roll(jnp.pad(vagueness, [(1, 0), (0, 0)], constant_values=1), source, axis=0)
    point, disparity = triangulate(optics.cameras, seen, _polynomial(line, place[:, None]), steps=2)
    return point, seen.swapaxes(0, 1), disparity.swapaxes(0, 1), vagueness.T


def _polynomial(coefficients: Array, place: Array | float) -> Array:
    return functools.reduce(lambda total, term: total * place + term, list(coefficients))


def _line_of_sight(
    optics: Optics, size: tuple, source: Array, pixels: Array
) -> tuple[Float[Array, "power n 3"], Float[Array, "power camera n 2"]]:
    """The part of each pixel's line that is in the region and in all images, and those images."""
    region = optics.region

    def settle(points: Array) -> tuple:
        def approach(_: Array, state: tuple) -> tuple:
            seen, jacobian = linearise(optics.cameras, state[0])
            return *towards_pixel(state[0], pixels - seen[source], jacobian[source]), state[0], seen

        seen = jnp.zeros((size[0], *points.shape[:-1], 2), points.dtype)
        return jax.lax.fori_loop(0, 3, approach, (points, points, points, seen))

    middle, direction, _, _ = settle(jnp.broadcast_to(region.centre, (len(pixels), 3)))
    walls = (jnp.stack([region.low, region.high])[:, None] - middle) / (direction + 1e-12)
    near, far = walls.min(axis=0).max(axis=1), walls.max(axis=0).min(axis=1)
    stride = jnp.maximum(far - near, 0) / (PROBES - 1)
    depths = near + stride * np.arange(PROBES, dtype=np.float32)[:, None]
    seen = project(optics.cameras, middle + depths[..., None] * direction)
    is_seen = in_image(seen, size, margin=max(size) / PROBES).all(axis=0) & (far > near)
    near = jnp.maximum(jnp.where(is_seen, depths, jnp.inf).min(axis=0) - stride / 2, near)
    far = jnp.minimum(jnp.where(is_seen, depths, -jnp.inf).max(axis=0) + stride / 2, far)
    depths = jnp.where(is_seen.any(axis=0), (near + far + NODES[:, None] * (far - near)) / 2, 0)
    _, _, points, seen = settle(middle + depths[..., None] * direction)
    return (
        jnp.einsum("pk,kna->pna", TO_POWERS, points, precision="highest"),
        jnp.einsum("pk,ckna->pcna", TO_POWERS, seen, precision="highest"),
    )
