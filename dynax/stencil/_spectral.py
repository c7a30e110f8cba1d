"""Join a spectral method on a ring to the path that runs it."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.core import Adjoint, Loop, scan_steps
from dynax.stencil._fourier import Stepping, Values, fourier_pair
from dynax.stencil._path import Backend, choose_path

MOST_POINTS = 1024  # more do not fit in a block's registers


def spectral_loop(
    stepping: Stepping,
    source: Values,
    weights: Sequence[Float[Array, " modes"]],
    *,
    adjoint: Adjoint,
    backend: Backend,
) -> Loop:
    """The loop that advances a state of one field, on a ring like `source`."""
    points = len(source)

    def obstacle() -> str | None:
        if 4 <= points <= MOST_POINTS and points.bit_count() == 1:
            return None
        return f"the fused kernel needs a power of two from 4 to {MOST_POINTS} points, not {points}"

    path = choose_path(source.dtype, adjoint, backend, obstacle)
    if path.name == "xla":
        loop = _in_modes(stepping, source, weights)
        return Loop(loop.advance, lambda y: loop.enter(y[0]), lambda m: loop.leave(m)[None], path)

    def advance(state: Array, times: Float[Array, " steps"]) -> Array:
        interpret, stacked = backend == "interpret", jnp.stack(weights)
        return _on_chip(stepping, len(times), interpret, state[0], source, stacked)[None]

    return Loop(advance, path=path)


def _in_modes(stepping: Stepping, source: Values, weights: Sequence[Array]) -> Loop:
    pair = fourier_pair(len(source), source.dtype)
    step = stepping(pair, source, *weights)
    return Loop(scan_steps(lambda modes, _: step(modes)), pair.analyse, pair.synthesise)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _on_chip(stepping: Stepping, steps: int, interpret: bool, *arrays: Array) -> Values:
    from dynax.stencil._ring import advance_ring  # slow to import

    return advance_ring(stepping, steps, interpret, *arrays)


@_on_chip.defjvp
def _differentiate_in_modes(
    stepping: Stepping, steps: int, _: bool, primals: tuple, tangents: tuple
) -> tuple[Values, Values]:
    @jax.checkpoint
    def advance(values: Values, source: Values, weights: Array) -> Values:
        loop = _in_modes(stepping, source, list(weights))
        return loop.leave(loop.advance(loop.enter(values), jnp.zeros(steps)))

    return jax.jvp(advance, primals, tangents)
