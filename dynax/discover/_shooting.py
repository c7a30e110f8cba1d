"""Run a field along a window of a track, and find how its misses depend on what is unknown."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from dynax.discover._model import NeuralODE
from dynax.discover._structures import Scalar, State
from dynax.discover._windows import Window
from dynax.systems._runge_kutta import RK4, explicit_step

Columns = Float[Array, "residuals 1+weights"]
"""Each residual, and its derivative by each weight."""
Sample = tuple[State, State, Scalar]
"""A state, its rate, and its time."""

FARTHEST = 100.0
"""In standard deviations of the data. A run that blows up is held there, and stays finite."""


def weights_of(model: NeuralODE) -> tuple[Array, Callable[[Array], NeuralODE]]:
    """The structure's weights as one vector, and the model that any such vector makes."""
    weights, rest = eqx.partition(model.structure, eqx.is_inexact_array)
    vector, unravel = ravel_pytree(weights)
    return vector, lambda vector: with_structure(model, eqx.combine(unravel(vector), rest))


def with_structure(model: NeuralODE, structure: PyTree) -> NeuralODE:
    return eqx.tree_at(lambda model: model.structure, model, structure)


def rate_misses(model: NeuralODE, sample: Sample) -> Float[Array, " learned"]:
    state, rate, time = sample
    misses = (model.vector_field(state, time) - rate) / model.units.rate
    return misses[-model.layout.learned :]


def rate_columns(model: NeuralODE, sample: Sample) -> Columns:
    return jnp.column_stack(_by_weights(lambda model, _: rate_misses(model, sample), model)[:2])


def run(model: NeuralODE, window: Window, start: State) -> Float[Array, "steps state"]:
    def advance(state: State, span: tuple[Scalar, Scalar]) -> tuple[State, State]:
        return (_step(model, state, *span),) * 2

    return jax.lax.scan(advance, start, _spans(window))[1]


def misses(
    model: NeuralODE, window: Window, checked: Float[Array, "checks state"]
) -> Float[Array, " residuals"]:
    """In standard deviations of the data."""
    columns = jnp.shape(window.measured)[1]
    return _standard(model, window, checked[:, :columns] - window.measured)


def settled_start(model: NeuralODE, window: Window) -> State:
    """The start from which the field best follows the window, by one step of Gauss-Newton."""

    def missed(start: State) -> tuple[Array, Array]:
        return (misses(model, window, run(model, window, start)[window.checks]),) * 2

    by_start, missed_now = jax.jacfwd(missed, has_aux=True)(jnp.asarray(window.start))
    shift, _ = _settle(window, by_start, missed_now[:, None])
    return window.start + shift[:, 0] * window.uncertainty


def window_columns(model: NeuralODE, window: Window) -> Columns:
    """The misses that are left when the window's start is chosen too, for any weights.

    Each step is differentiated apart from the others and in reverse, so that the weights' count
    does not multiply the cost of a run.
    """
    start = jnp.asarray(window.start)
    states = run(model, window, start)

    def slopes(state: State, time: Scalar, dt: Scalar) -> tuple[Array, Array]:
        return _by_weights(lambda m, state: _step(m, state, time, dt), model, state)[1:]

    def chain(total: Array, slopes: tuple[Array, Array]) -> tuple[Array, Array]:
        direct, by_state = slopes
        total = sum(by_state[:, n, None] * total[n] for n in range(len(total)))
        return (total + jnp.pad(direct, ((0, 0), (len(start), 0))),) * 2

    steps = jax.vmap(slopes)(jnp.concatenate([start[None], states[:-1]]), *_spans(window))
    first = jnp.eye(len(start), len(start) + steps[0].shape[-1], dtype=start.dtype)
    totals = jax.lax.scan(chain, first, steps)[1][window.checks, : jnp.shape(window.measured)[1]]
    totals = jax.vmap(functools.partial(_standard, model, window), -1, -1)(totals)
    missed = misses(model, window, states[window.checks])
    by_start, by_weights = jnp.split(totals, [len(start)], axis=1)
    return _settle(window, by_start, jnp.column_stack([missed, by_weights]))[1]


def _settle(window: Window, by_start: Array, columns: Columns) -> tuple[Array, Columns]:
    """The start's shift in its standard errors, and the columns that it leaves.

    A start moves only as far as its uncertainty allows beside the misses, so a field that does not
    fit cannot hide that by starting elsewhere.
    """
    by_start = by_start * window.uncertainty
    count = jnp.maximum(jnp.sum(window.is_used) * jnp.shape(window.measured)[1], 1)
    floor = jnp.finfo(columns.dtype).eps * (jnp.sum(by_start**2) + jnp.finfo(columns.dtype).eps)
    variance = jnp.sum(columns[:, 0] ** 2) / count.astype(columns.dtype) + 10 * floor
    gram = by_start.T @ by_start + variance * jnp.eye(by_start.shape[1], dtype=columns.dtype)
    shift = -jnp.linalg.solve(gram, by_start.T) @ columns
    return shift, jnp.concatenate([columns + by_start @ shift, jnp.sqrt(variance) * shift])


def _standard(model: NeuralODE, window: Window, values: Float[Array, "checks columns"]) -> Array:
    scale = model.units.scale[: values.shape[1]]
    return jnp.where(jnp.asarray(window.is_used)[:, None], values / scale, 0).ravel()


def _spans(window: Window) -> tuple[Array, Array]:
    times = jnp.asarray(window.times)
    return window.origin + times[:-1], jnp.diff(times)


def _step(model: NeuralODE, state: State, time: Scalar, dt: Scalar) -> State:
    reach = FARTHEST * model.units.scale
    low, high = model.units.centre - reach, model.units.centre + reach

    def rates(state: State, time: Scalar) -> State:
        return model.vector_field(jnp.clip(state, low, high), time)

    return jnp.clip(explicit_step(RK4, rates, dt, state, time), low, high)  # pyright: ignore


def _by_weights(
    function: Callable[[NeuralODE, State | None], Array],
    model: NeuralODE,
    state: State | None = None,
) -> tuple[Array, Array, Array]:
    """A vector, and its derivatives by the weights and by the state."""
    weights, rest = eqx.partition(model.structure, eqx.is_inexact_array)

    def both(weights: PyTree, state: State | None) -> tuple[Array, Array]:
        return (function(with_structure(model, eqx.combine(weights, rest)), state),) * 2

    (by_weights, by_state), value = jax.jacrev(both, (0, 1), has_aux=True)(weights, state)
    parts = [leaf.reshape(len(value), -1) for leaf in jax.tree.leaves(by_weights)]
    return value, jnp.concatenate(parts, axis=1), by_state
