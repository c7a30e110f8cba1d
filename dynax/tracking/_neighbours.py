"""The nearest neighbours of points in any few dimensions, by cell lists that cannot overflow.

Points are sorted by cell, so the cells around a query are a few runs of consecutive points. The
cells start at the size that holds the wanted number of points, and double for the queries that
found too few. So neither a generous radius nor an empty region makes the search quadratic.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from dynax.stencil import on_cpu, sorting_order, take
from dynax.tracking._blocks import capacity_for, padded

KEY_BITS = 30


class Neighbours(NamedTuple):
    """Nearest first. Where there are too few, the index is -1 and the distance infinite."""

    index: Int[np.ndarray, "queries count"]  # pyright: ignore[reportIncompatibleMethodOverride]
    distance: Float[np.ndarray, "queries count"]


def nearest(
    points: Float[ArrayLike, "points axes"],
    queries: Float[ArrayLike, "queries axes"],
    count: int,
    radius: Float[ArrayLike, "*#queries"] = np.inf,
) -> Neighbours:
    """The `count` points nearest to each query, within its radius. Rows with NaN are ignored."""
    points, queries = np.asarray(points, float), np.asarray(queries, float)
    sample = points[:: len(points) // 512 + 1]
    sample = sample[np.isfinite(sample).all(axis=1)]
    if not len(points) or not len(queries):
        shape = (len(queries), count)
        return Neighbours(np.full(shape, -1, np.int32), np.full(shape, np.inf, np.float32))
    centre, spacing = centre_and_spacing(sample, len(points))
    capacity = capacity_for(max(len(points), len(queries)))
    radius = np.broadcast_to(np.asarray(radius, float), len(queries))
    index, distance = nearest_in_capacity(
        padded(points - centre, capacity, np.nan),
        padded(queries - centre, capacity, np.nan),
        count,
        padded(radius, capacity),
        np.float32(spacing),
    )
    return Neighbours(np.asarray(index)[: len(queries)], np.asarray(distance)[: len(queries)])


def centre_and_spacing(
    sample: Float[np.ndarray, "points axes"], count: int
) -> tuple[Float[np.ndarray, " axes"], float]:
    """The middle of `count` points like these, and the side of the cube that each has to itself."""
    if not len(sample):
        return np.zeros(sample.shape[1]), 1.0
    ordered, tenth = np.sort(sample, axis=0), len(sample) // 10
    sides = np.sort(ordered[-1 - tenth] - ordered[tenth])[::-1] / 0.8
    # Points in a thin sheet or on a line are spaced as in fewer dimensions.
    spacings = (np.cumprod(sides) / count) ** (1 / np.arange(1, len(sides) + 1))
    return ordered[len(sample) // 2], float(spacings.max()) or 1.0


@functools.partial(jax.jit, static_argnames="count")
def nearest_in_capacity(
    points: Float[Array | np.ndarray, "points axes"],
    queries: Float[Array | np.ndarray, "queries axes"],
    count: int,
    radius: Float[ArrayLike, "*#queries"],
    spacing: Float[ArrayLike, ""],
) -> tuple[Int[Array, "queries count"], Float[Array, "queries count"]]:
    """`nearest` for compiled code. Unused rows hold NaN, and the origin lies among the points.

    `spacing`, the usual distance between points, affects only the speed.
    """
    points, queries = jax.lax.stop_gradient((jnp.asarray(points), jnp.asarray(queries)))
    total, axes = queries.shape
    group = min(total, 256 if on_cpu() else 65536)
    is_wanted = jnp.isfinite(queries).all(axis=1)
    farthest = sum(jnp.where(jnp.isfinite(x), jnp.abs(x), 0).max() for x in (points, queries))
    radius = jnp.minimum(jnp.broadcast_to(radius, (total,)), axes * farthest + spacing)

    def search(state: tuple) -> tuple:
        side, is_open, index, squared = state
        keys = _keys(points, side)
        order = sorting_order(keys)
        keys, ordered = take(keys, order), take(points, order)
        queue = sorting_order((~is_open).astype(jnp.int32))

        def search_group(number: Array, found: tuple) -> tuple:
            members = jax.lax.dynamic_slice_in_dim(queue, number * group, group)
            is_asked = take(is_open, members)
            places, gaps = _walk(keys, ordered, take(queries, members), is_asked, side, count)
            rows = jnp.where(is_asked, members, total)
            new = (take(order, places), gaps)
            return tuple(a.at[rows].set(b, mode="drop") for a, b in zip(found, new, strict=True))

        groups = (is_open.sum(dtype=jnp.int32) + group - 1) // group
        index, squared = jax.lax.fori_loop(0, groups, search_group, (index, squared))
        is_open &= (squared[:, -1] > side**2) & (radius > side)
        return jnp.minimum(2 * side, jnp.where(is_open, radius, 0).max()), is_open, index, squared

    widest = jnp.maximum(jnp.where(is_wanted, radius, 0).max(), 1e-3 * spacing)
    side = jnp.minimum(spacing * ((count + 2) / 2.2) ** (1 / axes), widest).astype(radius.dtype)
    nothing = jnp.full((total, count), jnp.inf, points.dtype)
    start = (side, is_wanted, jnp.zeros((total, count), jnp.int32), nothing)
    _, _, index, squared = jax.lax.while_loop(lambda state: state[1].any(), search, start)
    is_found = squared <= radius[:, None] ** 2
    return jnp.where(is_found, index, -1), jnp.where(is_found, jnp.sqrt(squared), jnp.inf)


def _keys(points: Float[Array, "points axes"], side: Array) -> Int[Array, " points"]:
    """Cells in reading order. Far points share the outermost cells, which loses no neighbour."""
    cells = 2 ** min(KEY_BITS // points.shape[1], 15)
    # The hundredth to spare outweighs any rounding of a point into the next cell.
    place = jnp.clip(jnp.floor(points / (1.01 * side)) + cells // 2, 1, cells - 2)
    keys = (place.astype(jnp.int32) * _strides(points.shape[1])).sum(axis=1, dtype=jnp.int32)
    return jnp.where(jnp.isfinite(points).all(axis=1), keys, 2**KEY_BITS)


def _strides(axes: int) -> Int[np.ndarray, " axes"]:
    return (2 ** min(KEY_BITS // axes, 15)) ** np.arange(axes, dtype=np.int32)


def _walk(
    keys: Array, points: Array, queries: Array, is_asked: Array, side: Array, count: int
) -> tuple[Int[Array, "queries count"], Float[Array, "queries count"]]:
    """The nearest of the points in the cells around each query, and their squared distances."""
    axes = queries.shape[1]
    rows = np.array(list(itertools.product((-1, 0, 1), repeat=axes - 1)), np.int32)
    bounds = (rows @ _strides(axes)[1:])[:, None] + np.array([[[-1]], [[2]]], np.int32)
    method = "scan" if on_cpu() else "scan_unrolled"
    starts, stops = jnp.searchsorted(keys, _keys(queries, side) + bounds, method=method)
    ends = jnp.cumsum(jnp.where(is_asked, stops - starts, 0), axis=0, dtype=jnp.int32)
    shifts = stops - ends

    def visit(turn: Array, found: tuple) -> tuple:
        places, squared = found
        shift = shifts[-1]
        for run in reversed(range(len(rows) - 1)):
            shift = jnp.where(turn < ends[run], shifts[run], shift)
        place = jnp.where(turn < ends[-1], turn + shift, 0).astype(jnp.int32)
        offset = take(points, place) - queries
        gap = jnp.where(turn < ends[-1], sum(part**2 for part in offset.T), jnp.inf)
        # Insertion into a sorted list: each entry stays, moves down one, or is the newcomer.
        above = jnp.concatenate([jnp.full_like(squared[:1], -1), squared[:-1]])
        stays, moves = squared <= gap, above > gap
        return (
            jnp.where(stays, places, jnp.where(moves, jnp.roll(places, 1, axis=0), place)),
            jnp.where(stays, squared, jnp.where(moves, above, gap)),
        )

    shape = (count, len(queries))
    start = jnp.zeros(shape, jnp.int32), jnp.full(shape, jnp.inf, points.dtype)
    places, squared = jax.lax.fori_loop(0, ends[-1].max(), visit, start)
    return places.T, squared.T
