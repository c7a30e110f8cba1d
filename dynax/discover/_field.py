"""A field at many states: its runs and its derivatives, on the host or inside a program.

Compiling takes longer than fitting. So a field is compiled just twice, for pieces of one shape, and
a free-form one not at all.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from dynax.core import is_traced
from dynax.discover._chunks import in_chunks
from dynax.discover._model import NeuralODE, rates_at
from dynax.discover._perceptron import Perceptron
from dynax.discover._structures import FreeForm, Scalar, State, Units
from dynax.systems._runge_kutta import RK4

Field = Callable[[Any, Any], Any]
"""From many states and their times to their rates."""

WINDOWS, STEPS = 16, 32
"""The shape of a piece of runs. A piece of samples has as many steps."""
FARTHEST = 100.0
"""In standard deviations of the data. A run that blows up is held there, and stays finite."""


def rates(model: NeuralODE, states: np.ndarray, times: np.ndarray) -> np.ndarray:
    if isinstance(model.structure, FreeForm):
        return Perceptron(model.structure, model.units).rates(states, times)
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
    if isinstance(model.structure, FreeForm):
        field, units = Perceptron(model.structure, model.units), jax.device_get(model.units)
        return _run(field.rates, units, starts, origins, times, np)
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
    if isinstance(model.structure, FreeForm):
        return Perceptron(model.structure, model.units).slopes(states, with_weights)
    placed = jax.device_put(model)

    def piece(states: np.ndarray, times: np.ndarray) -> tuple[Any, ...]:
        found, by_state, by_weights = _compiled_slopes(placed, states, times)
        return found, by_state, np.asarray(by_weights)[..., : None if with_weights else 0]

    return in_chunks(piece, WINDOWS * STEPS, states, times)


def scan(step: Callable[[Any, tuple], tuple], carry: Any, inputs: tuple, xp: Any) -> tuple:
    """As `jax.lax.scan`, for NumPy too. Each step takes a tuple of arrays, and gives one array."""
    if xp is jnp:
        return jax.lax.scan(step, carry, inputs)
    outputs = []
    for own in zip(*inputs, strict=True):
        carry, output = step(carry, own)
        outputs.append(output)
    return carry, np.array(outputs)


def _run(field: Field, units: Units, starts: Any, origins: Any, times: Any, xp: Any) -> tuple:
    low, high = (units.centre + sign * FARTHEST * units.scale for sign in (-1, 1))
    shares = xp.asarray([[sum(row) for row in RK4[0]], RK4[1]], low.dtype)[..., None, None]

    def step(state: Any, span: tuple) -> tuple[Any, Any]:
        def stage(carry: tuple, own: tuple) -> tuple[tuple, Any]:
            ahead, weight, now = own
            at = xp.minimum(xp.maximum(state + ahead * carry[0], low), high)
            rate = field(at, now)
            return (rate, carry[1] + weight * rate), at

        time, dt = span
        ahead, weights = shares * dt[:, None]
        inputs = (ahead, weights, time + ahead[..., 0])
        (_, after), stages = scan(stage, (xp.zeros_like(state), state), inputs, xp)
        after = xp.minimum(xp.maximum(after, low), high)
        return after, xp.asarray([after, (stages[1] + stages[2]) / 2])

    spans = (origins + times[:, :-1].T, xp.diff(times).T)
    return tuple(scan(step, starts, spans, xp)[1].transpose(1, 2, 0, 3))


@eqx.filter_jit
def _compiled_run(model: NeuralODE, starts: Any, origins: Any, times: Any) -> tuple:
    with jax.default_matmul_precision("highest"):
        return _run(jax.vmap(model.vector_field), model.units, starts, origins, times, jnp)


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
