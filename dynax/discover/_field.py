"""A field at many states: its runs and its derivatives, on the host or inside a program.

Compiling takes longer than fitting. So a field is compiled just twice, for pieces of one shape.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from dynax.core import is_traced
from dynax.discover._chunks import in_chunks
from dynax.discover._model import NeuralODE, rates_at
from dynax.discover._structures import Scalar, State
from dynax.systems._runge_kutta import RK4

WINDOWS, STEPS = 16, 32
"""The shape of a piece of runs. A piece of samples has as many steps."""
FARTHEST = 100.0
"""In standard deviations of the data. A run that blows up is held there, and stays finite."""


def rates(model: NeuralODE, states: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.asarray(rates_at(model, states, times))


def run(
    model: NeuralODE,
    starts: Float[Any, "runs state"],
    origins: Float[Any, " runs"],
    times: Float[Any, "runs steps+1"],
) -> tuple[Float[Any, "runs steps state"], Float[Any, "runs steps state"]]:
    """By RK4: the state after each step, and that in its middle."""
    if is_traced((model, starts, times)):
        return _compiled_run(model, starts, origins, times)
    steps, pieces = times.shape[1] - 1, []
    times = np.pad(times, ((0, 0), (0, -steps % STEPS)), "edge")
    compiled = functools.partial(_compiled_run, jax.device_put(model))
    for first in range(0, steps, STEPS):
        own = times[:, first : first + STEPS + 1]
        pieces.append(in_chunks(compiled, WINDOWS, starts, origins, own))
        starts = pieces[-1][0][:, -1]
    states, middles = np.concatenate(pieces, axis=2)[:, :, :steps]
    return states, middles


def slopes(
    model: NeuralODE, states: Float[Any, "n state"], times: Float[Any, " n"], with_weights: bool
) -> tuple[Any, ...]:
    """The learned rates at each state, and their derivatives by it and by any weights."""
    if is_traced((model, states)):
        found = _compiled_slopes(model, states, times)
        return *found[:2], found[2][..., : None if with_weights else 0]
    placed = jax.device_put(model)

    def piece(states: np.ndarray, times: np.ndarray) -> tuple[Any, ...]:
        found, by_state, by_weights = _compiled_slopes(placed, states, times)
        return found, by_state, np.asarray(by_weights)[..., : None if with_weights else 0]

    return in_chunks(piece, WINDOWS * STEPS, states, times)


@eqx.filter_jit
@jax.default_matmul_precision("highest")
def _compiled_run(model: NeuralODE, starts: Any, origins: Any, times: Any) -> tuple:
    field, units = jax.vmap(model.vector_field), model.units
    low, high = (units.centre + sign * FARTHEST * units.scale for sign in (-1, 1))
    shares = jnp.asarray([[sum(row) for row in RK4[0]], RK4[1]], low.dtype)[..., None, None]

    # A loop over the stages, so that the field is compiled once.
    def step(state: Any, span: tuple) -> tuple[Any, Any]:
        def stage(carry: tuple, own: tuple) -> tuple[tuple, Any]:
            ahead, weight, now = own
            at = jnp.clip(state + ahead * carry[0], low, high)
            rate = field(at, now)
            return (rate, carry[1] + weight * rate), at

        time, dt = span
        ahead, weights = shares * dt[:, None]
        inputs = (ahead, weights, time + ahead[..., 0])
        (_, after), stages = jax.lax.scan(stage, (jnp.zeros_like(state), state), inputs)
        after = jnp.clip(after, low, high)
        return after, jnp.stack([after, (stages[1] + stages[2]) / 2])

    spans = (origins + times[:, :-1].T, jnp.diff(times).T)
    return tuple(jax.lax.scan(step, starts, spans)[1].transpose(1, 2, 0, 3))


@eqx.filter_jit
def _compiled_slopes(model: NeuralODE, states: Any, times: Any) -> tuple[Array, Array, Array]:
    weights, rest = eqx.partition(model.structure, eqx.is_inexact_array)

    def one(state: State, time: Scalar) -> tuple[Array, Array, Array]:
        def rates(weights: PyTree, state: State) -> tuple[Array, Array]:
            whole = eqx.combine(weights, rest).rates(state, time, model.units)
            return (whole[-model.layout.learned :],) * 2

        (by_weights, by_state), found = jax.jacrev(rates, (0, 1), has_aux=True)(weights, state)
        parts = [leaf.reshape(len(found), -1) for leaf in jax.tree.leaves(by_weights)]
        return found, by_state, jnp.concatenate(parts, axis=1)

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(states, times)
