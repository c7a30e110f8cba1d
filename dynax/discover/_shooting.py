"""Run a field along windows of tracks, and find how its misses depend on what is unknown.

Compiling takes longer than fitting, so a field is compiled just twice: in `run` and in `_slopes`.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from dynax.discover._model import NeuralODE
from dynax.discover._motion import Samples
from dynax.discover._structures import Scalar, State
from dynax.discover._windows import Window
from dynax.systems._runge_kutta import RK4

Columns = Float[np.ndarray | Array, "examples residuals 1+weights"]
"""Each residual, and its derivative by each weight."""

WINDOWS, STEPS = 16, 32
"""The shape of a chunk of windows. A chunk of samples has as many steps."""
FARTHEST = 100.0
"""In standard deviations of the data. A run that blows up is held there, and stays finite."""


def weights_of(model: NeuralODE) -> tuple[np.ndarray, Callable[[np.ndarray], NeuralODE]]:
    """The structure's weights as one vector, and the model that any such vector makes."""
    weights, rest = eqx.partition(model.structure, eqx.is_inexact_array)
    leaves, layout = jax.tree.flatten(weights)
    ends = np.cumsum([leaf.size for leaf in leaves])

    def rebuild(vector: np.ndarray) -> NeuralODE:
        parts = zip(np.split(vector, ends[:-1]), leaves, strict=True)
        weights = jax.tree.unflatten(layout, [part.reshape(old.shape) for part, old in parts])
        return with_structure(model, eqx.combine(jax.device_put(weights), rest))

    return np.concatenate([np.ravel(np.asarray(leaf)) for leaf in leaves]), rebuild


def with_structure(model: NeuralODE, structure: PyTree) -> NeuralODE:
    return eqx.tree_at(lambda model: model.structure, model, structure)


def rate_columns(model: NeuralODE, samples: Samples) -> Columns:
    """In units of the data's rates."""
    states, rates, times, _ = samples
    found, _, by_weights = map(np.asarray, _slopes(model, states, times))
    learned = slice(-model.layout.learned, None)
    missed = found - np.asarray(rates)[:, learned]
    return np.dstack([missed, by_weights]) / np.asarray(model.units.rate)[learned, None]


def window_columns(model: NeuralODE, windows: Window) -> Columns:
    """The misses that are left when each window's start is chosen too, for any weights."""
    return _shoot(model, windows, with_weights=True)[1]


def settled_starts(
    model: NeuralODE, windows: Window, *, with_weights: bool = True
) -> Float[Array, "windows state"]:
    """The starts from which the field best follows the windows, by one step of Gauss-Newton.

    The weights play no part, but outside `jit` the code that has them is already compiled.
    """
    return _shoot(model, windows, with_weights=with_weights)[0]


@eqx.filter_jit
def run(
    model: NeuralODE,
    starts: Float[ArrayLike, "windows state"],
    origins: Float[ArrayLike, " windows"],
    times: Float[ArrayLike, "windows steps+1"],
) -> tuple[Float[Array, "windows steps state"], Float[Array, "windows*steps state"], Array]:
    """By RK4: the state after each step; and the state and the time in the middle of each."""
    reach, centre = FARTHEST * model.units.scale, model.units.centre
    shares = jnp.asarray(
        [[sum(row), weight] for row, weight in zip(*RK4, strict=True)], reach.dtype
    )

    def step(
        state: State, span: tuple[Scalar, Scalar]
    ) -> tuple[State, tuple[State, State, Scalar]]:
        def stage(carry: tuple[State, State], shares: Array) -> tuple[tuple[State, State], State]:
            at = jnp.clip(state + shares[0] * dt * carry[0], centre - reach, centre + reach)
            rate = model.vector_field(at, time + shares[0] * dt)
            return (rate, carry[1] + shares[1] * dt * rate), at

        time, dt = span
        (_, after), stages = jax.lax.scan(stage, (jnp.zeros_like(state), state), shares)
        after = jnp.clip(after, centre - reach, centre + reach)
        return after, (after, (stages[1] + stages[2]) / 2, time + dt / 2)

    def one(start: State, origin: Scalar, times: Array) -> tuple[Array, Array, Array]:
        return jax.lax.scan(step, start, (origin + times[:-1], jnp.diff(times)))[1]

    with jax.default_matmul_precision("highest"):
        states, middles, moments = jax.vmap(one)(starts, origins, times)  # pyright: ignore
    return states, middles.reshape(-1, len(reach)), moments.ravel()


def _shoot(model: NeuralODE, windows: Window, with_weights: bool) -> tuple[Array, Array]:
    states, *middles = run(model, windows.start, windows.origin, windows.times)
    _, by_state, by_weights = _slopes(model, *middles)
    by_weights = by_weights if with_weights else by_weights[..., :0]
    return _settle_all(windows, states, by_state, by_weights)


@eqx.filter_jit
def _slopes(model: NeuralODE, states: ArrayLike, times: ArrayLike) -> tuple[Array, Array, Array]:
    """The learned rates at each state, and their derivatives by it and by the weights."""
    weights, rest = eqx.partition(model.structure, eqx.is_inexact_array)

    def one(state: State, time: Scalar) -> tuple[Array, Array, Array]:
        def rates(weights: PyTree, state: State) -> tuple[Array, Array]:
            whole = eqx.combine(weights, rest).rates(state, time, model.units)
            return (whole[-model.layout.learned :],) * 2

        (by_weights, by_state), found = jax.jacrev(rates, (0, 1), has_aux=True)(weights, state)
        parts = [leaf.reshape(len(found), -1) for leaf in jax.tree.leaves(by_weights)]
        return found, by_state, jnp.concatenate(parts, axis=1)

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(states, times)  # pyright: ignore


@jax.jit
def _settle_all(
    windows: Window, states: Array, by_state: Array, by_weights: Array
) -> tuple[Array, Array]:
    def one(window: Window, states: Array, by_state: Array, by_weights: Array) -> tuple:
        columns = jnp.shape(window.measured)[1]
        totals = _sensitivities(jnp.diff(window.times), by_state, by_weights)
        missed = states[window.checks, :columns] - window.measured
        both = jnp.dstack([missed, totals[window.checks, :columns]])
        both /= jnp.asarray(window.tolerance)[:, None]
        return _settle(window, jnp.where(jnp.asarray(window.is_used)[:, None, None], both, 0))

    slopes = (x.reshape(*states.shape[:2], *x.shape[1:]) for x in (by_state, by_weights))
    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(windows, states, *slopes)


def _sensitivities(
    dts: Float[Array, " steps"],
    by_state: Float[Array, "steps learned state"],
    by_weights: Float[Array, "steps learned weights"],
) -> Float[Array, "steps state state+weights"]:
    """Each state's derivatives by the start and by the weights, by the exponential midpoint rule.

    They only steer the search, so they need not be as exact as the run.
    """
    steps, learned, size = by_state.shape
    eye = jnp.eye(size, dtype=dts.dtype)
    velocities = jnp.broadcast_to(eye[learned:], (steps, size - learned, size))
    change = dts[:, None, None] * jnp.concatenate([velocities, by_state], axis=1)
    mean = eye + change @ (eye + change @ (eye + change / 4) / 3) / 2

    def advance(total: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        carried, mixed, direct = step
        total = _times(carried, total) + jnp.pad(_times(mixed, direct), ((0, 0), (size, 0)))
        return total, total

    first = jnp.eye(size, size + by_weights.shape[-1], dtype=dts.dtype)
    mixed = dts[:, None, None] * mean[..., -learned:]
    return jax.lax.scan(advance, first, (eye + change @ mean, mixed, by_weights))[1]


def _times(small: Float[Array, "a b"], wide: Float[Array, "b c"]) -> Float[Array, "a c"]:
    """A product that fuses with what is around it."""
    return sum(small[:, n, None] * wide[n] for n in range(len(wide)))  # pyright: ignore


def _settle(window: Window, both: Float[Array, "checks columns 1+state+weights"]) -> tuple:
    """The best start, and the columns that it leaves.

    A start moves only as far as its uncertainty allows beside the misses, so a field that does not
    fit cannot hide that by starting elsewhere.
    """
    size, eps = len(window.start), jnp.finfo(both.dtype).eps  # pyright: ignore
    count = jnp.maximum(jnp.sum(window.is_used) * both.shape[1], 1).astype(both.dtype)
    missed, by_start, by_weights = jnp.split(both.reshape(-1, both.shape[-1]), [1, 1 + size], 1)
    by_start, columns = by_start * window.uncertainty, jnp.hstack([missed, by_weights])
    floor = 10 * eps * (jnp.sum(by_start**2) + eps)

    def best_shift(variance: Array, columns: Array) -> Array:
        gram = by_start.T @ by_start + variance * jnp.eye(size, dtype=both.dtype)
        return -jnp.linalg.solve(gram, by_start.T) @ columns

    def variance_left(_: int, variance: Array) -> Array:
        return jnp.sum((missed + by_start @ best_shift(variance, missed)) ** 2) / count + floor

    variance = jax.lax.fori_loop(0, 3, variance_left, jnp.sum(missed**2) / count + floor)
    shift = best_shift(variance, columns)
    left = jnp.concatenate([columns + _times(by_start, shift), jnp.sqrt(variance) * shift])
    return window.start + shift[:, 0] * window.uncertainty, left
