"""Sums over the neighbours of points in a plane, by cell lists with no capacity to overflow.

Points are sorted by cell, row by row, and cut into tiles of consecutive points. A tile's
neighbours then lie in three runs of tiles: beside it, a row above and a row below. A loop walks
those runs for as long as the data needs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from dynax.core import Adjoint, Parameter
from dynax.stencil import on_cpu, sorting_order, take

Columns = Sequence[Float[Array, "..."]]
"""What is known of each point: x, y, and then anything else."""
Pair = Callable[[PyTree, Columns, Columns], PyTree]

TILE = 8
MOST_CELLS = 2**30
COLUMNS_PER_ROW_HEIGHT = 8
"""Narrow cells end each run close to the last point that is within reach."""


class _Tiles(NamedTuple):
    """The three runs of each tile, laid end to end."""

    order: Int[Array, " points"]
    ends: Int[Array, "3 tiles"]
    """How many tiles have been visited when each run ends."""
    shifts: Int[Array, "3 tiles"]
    """Visit k goes to tile k plus its run's shift."""
    out_of_reach: Float[Array, ""]
    """An x for the points that fill up the last tile."""


def sum_over_neighbours(
    pair: Pair, parameters: PyTree, points: Columns, radius: Parameter, adjoint: Adjoint
) -> PyTree[Float[Array, " points"]]:
    """For each point, the sum of `pair(parameters, point, other)` over all points, itself included.

    `pair` works elementwise, must vanish from `radius` on, and takes every traced value that it
    needs from `parameters`, which are scalars.
    """
    tiles = _find_tiles(*jax.lax.stop_gradient((points[0], points[1], radius)))
    walk = _walk if adjoint == "forward" else _walk_with_adjoint
    return walk(pair, parameters, tuple(points), tiles)


def _find_tiles(x: Array, y: Array, radius: Parameter) -> _Tiles:
    count, reach = len(x), COLUMNS_PER_ROW_HEIGHT
    rows = math.isqrt(MOST_CELLS // reach)
    columns = rows * reach

    extent = jnp.maximum(jnp.ptp(x), jnp.ptp(y))
    # The hundredth to spare outweighs any rounding of a point into the next cell.
    height = 1.01 * jnp.maximum(radius, extent / rows)
    row, column = (y - y.min()) / height, (x - x.min()) / height * reach
    keys = row.astype(jnp.int32) * columns + column.astype(jnp.int32)
    order = sorting_order(keys)
    keys = jnp.pad(take(keys, order), (0, -count % TILE), mode="edge").reshape(-1, TILE)

    first, last = keys[:, 0], keys[:, -1]
    offsets = jnp.array([[-columns], [0], [columns]], jnp.int32)
    search = functools.partial(jnp.searchsorted, method="scan" if on_cpu() else "scan_unrolled")
    starts = search(last, first + offsets - reach, side="left")
    stops = search(first, last + offsets + reach, side="right")
    # Runs overlap where a tile spans rows, and no pair may count twice.
    starts = starts.at[1:].max(stops[:-1])
    # Points that are not finite share one cell: a failed run must not take quadratic time.
    lengths = jnp.where(jnp.isfinite(extent), jnp.maximum(stops - starts, 0), 0)
    ends = jnp.cumsum(lengths, axis=0, dtype=jnp.int32)
    return _Tiles(order, ends, starts - (ends - lengths), 2 * (jnp.abs(x).max() + height))


def _walk(pair: Pair, parameters: PyTree, points: Columns, tiles: _Tiles) -> PyTree:
    count, empty = len(tiles.order), tiles.ends.shape[1]
    filler = [tiles.out_of_reach, *[0] * (len(points) - 1)]
    table = [
        jnp.pad(take(values, tiles.order), (0, -count % TILE + TILE), constant_values=fill)
        for values, fill in zip(points, filler, strict=True)
    ]
    table = jnp.stack([values.reshape(-1, TILE) for values in table], axis=1)
    # A GPU waits for the host at each turn of a loop, so it takes few and large ones.
    largest_group, visits = (32, 1) if on_cpu() else (4096, 16)

    def sum_group(members: Int[Array, " group"]) -> PyTree:
        own = jnp.unstack(take(table, members)[..., None], axis=1)
        ends, shifts = tiles.ends[:, members, None], tiles.shifts[:, members, None]

        def sum_turn(turn: Int[Array, ""] | int) -> PyTree:
            k = turn * visits + jnp.arange(visits, dtype=jnp.int32)
            shift = jnp.where(k < ends[0], shifts[0], jnp.where(k < ends[1], shifts[1], shifts[2]))
            others = take(table, jnp.where(k < ends[2], k + shift, empty))
            others = [values.reshape(len(members), 1, -1) for values in jnp.unstack(others, axis=2)]
            return _sum_last_axis(pair(parameters, own, others))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sum_turn, 0))
        turns = (ends[2].max() + visits - 1) // visits
        return jax.lax.fori_loop(0, turns, lambda turn, sums: _add(sums, sum_turn(turn)), zeros)

    # Tiles with like amounts of work go together, so that one dense flock slows only itself.
    queue = sorting_order(tiles.ends[2])
    groups = math.ceil(empty / largest_group)
    repeats = -empty % groups
    sums = jax.lax.map(sum_group, jnp.pad(queue, (repeats, 0), mode="edge").reshape(groups, -1))
    tile, slot = jnp.divmod(_inverse(tiles.order), TILE)
    place = (repeats + take(_inverse(queue), tile)) * TILE + slot
    return jax.tree.map(lambda values: take(values.ravel(), place), sums)


_walk_with_adjoint = jax.custom_vjp(_walk, nondiff_argnums=(0,))


def _walk_and_keep_inputs(pair: Pair, *inputs: PyTree) -> tuple[PyTree, PyTree]:
    return _walk(pair, *inputs), inputs


def _pull_back(pair: Pair, inputs: PyTree, cotangent: PyTree) -> tuple[PyTree, Columns, None]:
    """A loop of unknown length has no reverse. But being near is mutual, so walk it again."""
    parameters, points, tiles = inputs
    weights, layout = jax.tree.flatten(cotangent)
    known = len(points)

    def both_ways(parameters: PyTree, own: Columns, other: Columns) -> PyTree:
        def pull(a: Columns, b: Columns) -> PyTree:
            _, vjp = jax.vjp(pair, parameters, a[:known], b[:known])
            return vjp(jax.tree.unflatten(layout, a[known:]))

        # With a copy of everything for each pair, the derivative is elementwise too.
        shape = jnp.broadcast_shapes(own[0].shape, other[0].shape)
        parameters, own, other = jax.tree.map(
            lambda values: jnp.broadcast_to(values, shape), (parameters, own, other)
        )
        of_parameters, as_centre, _ = pull(own, other)
        return of_parameters, _add(as_centre, pull(other, own)[2])

    of_parameters, of_points = _walk(both_ways, parameters, [*points, *weights], tiles)
    return jax.tree.map(jnp.sum, of_parameters), of_points, None


_walk_with_adjoint.defvjp(_walk_and_keep_inputs, _pull_back)


def _inverse(order: Int[Array, " count"]) -> Int[Array, " count"]:
    index = jnp.arange(len(order), dtype=order.dtype)
    return jnp.zeros_like(order).at[order].set(index, unique_indices=True)


def _add(first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, first, second)


def _sum_last_axis(terms: PyTree) -> PyTree:
    """In one reduction, so that what the terms share is computed once."""
    zeros = jax.tree.map(lambda term: jnp.zeros((), term.dtype), terms)
    return jax.lax.reduce(terms, zeros, _add, (2,))
