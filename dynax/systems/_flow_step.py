"""One lattice Boltzmann step over the grid, arranged to suit XLA on each device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dynax.stencil._device import on_cpu
from dynax.systems._d2q9 import CX, CY, Moments, collide, moments_of, population
from dynax.systems._flow_boundary import Boundary

Padded = Float[Array, "y+2 x"]
BULK, SOLID = -2, -1


def pad_rows(field: Array, value: bool = False) -> Array:
    """Add a spare row at each end, so that a row which is read one cell off stays in memory."""
    return jnp.pad(field, ((1, 1), (0, 0)), constant_values=value)


def crop_rows(field: Padded) -> Float[Array, "y x"]:
    return field[1:-1]


def make_step(
    boundary: Boundary, solid: Bool[Array, "y x"], rate: Float[Array, ""]
) -> Callable[[Moments], Moments]:
    """Stream, then collide, moments that have spare rows."""
    solid = pad_rows(solid, True)
    boundary = boundary._replace(rows=boundary.rows + 1)
    listed = (boundary.rows[0], boundary.columns[0])

    def step_in_passes(moments: Moments) -> Moments:
        bulk = moments_of([_pull(population(moments, i), i) for i in range(9)])
        edge = moments_of(boundary.arrivals(moments))
        merged = (
            jnp.where(solid, 0, b).at[listed].set(e, unique_indices=True, mode="promise_in_bounds")
            for b, e in zip(bulk, edge, strict=True)
        )
        return collide(Moments(*merged), rate)

    if on_cpu():
        return step_in_passes

    slots = jnp.arange(len(listed[0]), dtype=jnp.int32)
    slots = jnp.where(solid, SOLID, BULK).astype(slots.dtype).at[listed].set(slots)

    def step_in_one_pass(moments: Moments) -> Moments:
        edge = jnp.stack(moments_of(boundary.arrivals(moments)))
        edge = jax.lax.optimization_barrier(jnp.pad(edge, ((0, 0), (0, 1))))
        pulled = [Moments(*(_pull(field, i) for field in moments)) for i in range(9)]
        bulk = moments_of([population(source, i) for i, source in enumerate(pulled)])
        merged = (
            jnp.where(slots == BULK, b, e.at[slots].get(mode="clip"))
            for b, e in zip(bulk, edge, strict=True)
        )
        return jax.lax.optimization_barrier(collide(Moments(*merged), rate))

    return step_in_one_pass


def _pull(field: Padded, direction: int) -> Padded:
    """Each cell's upstream neighbour, periodic in y. The outer columns are the boundary's job.

    Reading whole rows at an offset leaves no branch in XLA's vectorised inner loop.
    """
    if direction == 0:
        return field
    height, length = field.shape[0] - 2, field.shape[1]
    rows = (jnp.arange(-1, height + 1) - int(CY[direction])) % height + 1
    starts = rows[:, None] * length - int(CX[direction])
    windows = jax.lax.GatherDimensionNumbers((1,), (), (0,))
    return jax.lax.gather(field.ravel(), starts, windows, (length,), mode="promise_in_bounds")
