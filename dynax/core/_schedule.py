"""Cut a run into pieces, so that its gradient holds about √steps states."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from dynax.core._stepper import Loop

Clock = Callable[[Int[Array, "..."]], Float[Array, "..."]]
Recorder = Callable[[PyTree, Int[Array, ""]], PyTree]

SHORTEST_PIECE = 16


def piece_length(total: int, target: int) -> int:
    """A length near the target; a divisor if there is one, since a remainder compiles twice."""
    if total <= 1.5 * target:
        return total
    near = range(math.ceil(target / 1.5), math.floor(1.5 * target) + 1)
    return min(near, key=lambda length: (total % length != 0, abs(length - target)))


def roll_out(
    loop: Loop, carry: PyTree, clock: Clock, record: Recorder, *, steps: int, every: int
) -> tuple[PyTree, PyTree]:
    """Take `steps` steps, calling `record(carry, index)` after each `every` of them."""
    target = max(SHORTEST_PIECE, math.isqrt(steps))

    def advance(carry: PyTree, first: Int[Array, ""] | int, count: int) -> PyTree:
        length = piece_length(count, target)

        def piece(carry: PyTree, start: Int[Array, ""] | int, size: int = length) -> PyTree:
            return loop.advance(carry, clock(start + jnp.arange(size)))

        pieces, left = divmod(count, length)
        carry = jax.lax.fori_loop(0, pieces, lambda i, c: piece(c, first + i * length), carry)
        return piece(carry, first + count - left, left) if left else carry

    def records_at(carry: PyTree, indices: Int[Array, " records"]) -> tuple[PyTree, PyTree]:
        def stride(carry: PyTree, index: Int[Array, ""]) -> tuple[PyTree, PyTree]:
            carry = advance(carry, index * every, every)
            return carry, record(carry, index)

        return jax.lax.scan(stride, carry, indices)

    records, tail = divmod(steps, every)
    indices = jnp.arange(records)
    if records <= 3 * target:
        carry, ys = records_at(carry, indices)
    else:
        # One checkpoint per record would be too many: keep one per group.
        size = piece_length(records, math.isqrt(records))
        grouped = records - records % size
        carry, ys = jax.lax.scan(
            jax.checkpoint(records_at), carry, indices[:grouped].reshape(-1, size)
        )
        ys = jax.tree.map(lambda y: y.reshape(grouped, *y.shape[2:]), ys)
        if grouped < records:
            carry, rest = records_at(carry, indices[grouped:])
            ys = jax.tree.map(lambda *parts: jnp.concatenate(parts), ys, rest)
    return (advance(carry, steps - tail, tail) if tail else carry), ys
