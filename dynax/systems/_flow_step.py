"""One lattice Boltzmann step over the grid, arranged to suit XLA on each device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dynax.stencil import GPU_UNROLL, on_cpu
from dynax.systems._d2q9 import CX, CY, Moments, collide, moments_of, population
from dynax.systems._flow_boundary import Boundary

Padded = Float[Array, "y+2 x"]
Stream = Callable[[Moments], Moments]

IN_BULK = -1


def pad_rows(field: Array, value: bool = False) -> Array:
    """Add a spare row at each end, so that a row which is read one cell off stays in memory."""
    return jnp.pad(field, ((1, 1), (0, 0)), constant_values=value)


def crop_rows(field: Padded) -> Float[Array, "y x"]:
    return field[1:-1]


def make_advance(
    boundary: Boundary, solid: Bool[Array, "y x"], rate: Float[Array, ""]
) -> Callable[[Moments, Float[Array, " steps"]], Moments]:
    """The `advance` of a `Loop` over moments with spare rows. A step streams, then collides."""
    boundary = boundary._replace(sources=boundary.sources + solid.shape[1])
    make_stream, unroll = (_stream_in_passes, 1) if on_cpu() else (_stream_in_one_pass, GPU_UNROLL)
    stream = make_stream(boundary, pad_rows(solid, True))

    def step(moments: Moments, _: None) -> tuple[Moments, None]:
        # Without the barrier XLA merges unrolled steps, and computes each many times over.
        return jax.lax.optimization_barrier(collide(stream(moments), rate)), None

    @jax.checkpoint
    def advance(moments: Moments, times: Float[Array, " steps"]) -> Moments:
        return jax.lax.scan(jax.checkpoint(step), moments, length=len(times), unroll=unroll)[0]

    return advance


def _stream_in_passes(boundary: Boundary, solid: Bool[Array, "y+2 x"]) -> Stream:
    """On a CPU each array is a pass of its own, so the populations are computed once and kept."""

    def stream(moments: Moments) -> Moments:
        bulk = moments_of([_pull(population(moments, i), i) for i in range(9)])
        listed = moments_of(boundary.arrivals(moments))
        pairs = zip(bulk, listed, strict=True)
        return Moments(*(_put(jnp.where(solid, 0, b), boundary, values) for b, values in pairs))

    return stream


def _stream_in_one_pass(boundary: Boundary, solid: Bool[Array, "y+2 x"]) -> Stream:
    """On a GPU the populations stay in registers, and listed cells look up their moments."""
    count = boundary.sources.shape[1]
    # Solid cells find zeros in the slot after the last.
    slots = jnp.where(solid, count, IN_BULK).astype(jnp.int32)
    slots = _put(slots, boundary, jnp.arange(count, dtype=slots.dtype))

    def stream(moments: Moments) -> Moments:
        listed = jnp.pad(jnp.stack(moments_of(boundary.arrivals(moments))), ((0, 0), (0, 1)))
        pulled = [Moments(*(_pull(field, i) for field in moments)) for i in range(9)]
        bulk = moments_of([population(source, i) for i, source in enumerate(pulled)])
        pairs = zip(bulk, jax.lax.optimization_barrier(listed), strict=True)
        return Moments(
            *(jnp.where(slots == IN_BULK, b, jnp.take(v, slots, mode="clip")) for b, v in pairs)
        )

    return stream


def _put(field: Array, boundary: Boundary, values: Array) -> Array:
    listed = field.ravel().at[boundary.sources[0]]
    return listed.set(values, unique_indices=True, mode="promise_in_bounds").reshape(field.shape)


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
