"""The first guess. A model that is pushed towards each frame falls into step with the
recording, hidden fields included; how well it then predicts the next frame depends smoothly on
its parameters, even in chaos.

The push is fitted with them, since too strong or sharp a push feeds in noise.
"""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree
from optax import tree

from dynax.assimilation._minimise import (
    Quadratic,
    Tick,
    Vector,
    choose,
    levenberg_marquardt,
    quadratic,
)
from dynax.assimilation._problem import (
    Frames,
    Model,
    Problem,
    Scalar,
    confine,
    grid_fields,
    instability,
    with_grid_fields,
)
from dynax.core import Adjoint
from dynax.observe import gaussian_blur
from dynax.systems import AbstractSystem

TUNING_STEPS = 15
FIRST_FRAME_PUSHES = 6
ANALOGUE_FRAMES = 6


def _push(
    problem: Problem,
    model: Model,
    state: PyTree,
    frame: Array,
    known: Bool[Array, "..."],
    gain: Scalar | float,
    interval: Scalar | float | None = None,
) -> tuple[PyTree, Float[Array, "*frame"]]:
    """Move a state towards a frame along a smooth direction; also the error before the move.

    `interval` is the time since the state was last moved, if it was.
    """
    seen, derivative = jax.linearize(model.observe, state)
    error = jnp.where(known, frame - seen, 0) / problem.spread
    # The direction's scale cancels, but a tiny one would underflow in the gradient.
    largest = jax.lax.stop_gradient(jnp.abs(error).max())
    (direction,) = jax.linear_transpose(derivative, state)(error / (largest + (largest == 0)))
    direction = problem.smooth_state(direction, problem.smoothing)
    effect = jnp.where(known, derivative(direction), 0)
    size = jnp.sum(effect**2)
    length = gain * problem.spread * jnp.sum(error * effect) / jnp.where(size > 0, size, 1)
    if interval is not None and isinstance(model.system, AbstractSystem):
        direction = model.system.complete_correction(direction, interval)
    moved = tree.add_scale(state, length, direction)
    return confine(model.system, moved), error


def nudged_run(
    problem: Problem, model: Model, state: PyTree, adjoint: Adjoint
) -> tuple[PyTree, Frames]:
    """The state after its push at each frame, and the error of each frame's prediction."""
    gain = jax.nn.sigmoid(problem.nudging[0])
    interval = model.system.dt * problem.every

    def next_frame(state: PyTree, now: tuple) -> tuple[PyTree, tuple[PyTree, Array]]:
        index, frame, known = now
        state, error = _push(problem, model, state, frame, known, gain, interval)
        return problem.advance(model, state, index, 1, adjoint).final, (state, error)

    indices = jnp.arange(len(problem.frames))
    return jax.lax.scan(next_frame, state, (indices, problem.frames, problem.known))[1]


@eqx.filter_jit
def follow(problem: Problem, scalars: Vector, state: PyTree) -> tuple[PyTree, Scalar]:
    """The nudged state at each frame, and the mean squared error of its predictions."""
    states, errors = nudged_run(problem, problem.model_at(scalars), state, "forward")
    cost = jnp.sum(errors**2) / problem.count
    return states, jnp.where(jnp.isfinite(cost), cost, jnp.inf)


def tune(
    problem: Problem, scalars: Vector, start: PyTree, skip: Array, tick: Tick
) -> tuple[Problem, Vector]:
    """The push and the scalars that best predict all frames but the first `skip`."""
    errors = functools.partial(_prediction_errors, problem, start, skip)
    best, _ = levenberg_marquardt(errors, jnp.append(scalars, problem.nudging), TUNING_STEPS, tick)
    return dataclasses.replace(problem, nudging=best[-2:]), best[:-2]


@eqx.filter_jit
def _prediction_errors(problem: Problem, state: PyTree, skip: Array, x: Vector) -> Quadratic:
    def residuals(x: Vector) -> Float[Array, " residuals"]:
        trial, model = dataclasses.replace(problem, nudging=x[-2:]), problem.model_at(x[:-2])
        errors = nudged_run(trial, model, state, "forward")[1].reshape(len(problem.frames), -1)
        errors = jnp.where(jnp.arange(len(errors))[:, None] >= skip, errors, 0).ravel()
        # The penalties scale with the error, so that they vanish for an exact model.
        weight = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(errors**2)))
        penalties = jnp.append(0.01 * x, 0.3 * instability(model.system, state))
        return jnp.concatenate([errors, weight * penalties])

    return quadratic(residuals, x)


@eqx.filter_jit
def match_first_frame(problem: Problem, scalars: Vector, state: PyTree) -> PyTree:
    """Set what is observed of a state from the first frame that has data."""
    model = problem.model_at(scalars)
    first = jnp.argmax(problem.known.reshape(len(problem.known), -1).any(axis=1))

    def push(_: Array, state: PyTree) -> PyTree:
        return _push(problem, model, state, problem.frames[first], problem.known[first], 1.0)[0]

    return jax.lax.fori_loop(0, FIRST_FRAME_PUSHES, push, state)


@eqx.filter_jit
def analogue(problem: Problem, states: PyTree) -> PyTree:
    """A start that borrows its hidden fields from later on, when the nudged run has learnt them.

    Each cell takes the moment after which it goes most as it does after the start.
    """
    frames = len(problem.frames)
    length = max(1, min(ANALOGUE_FRAMES, frames // 4))
    moments = jnp.arange(frames // 4, frames - length + 1)
    is_grid, first = problem.smoothing > 0, jax.tree.map(lambda values: values[0], states)
    if is_grid:
        # What the nudges act on is known from the start; the rest would mislead.
        seen = grid_fields(jax.grad(lambda state: problem.model.observe(state).sum())(first)) != 0
        seen = seen.any(axis=tuple(range(1, seen.ndim)), keepdims=True)
        features = jnp.where(seen, grid_fields(states), 0)
    else:
        features = problem.frames

    def distance(moment: Array) -> Array:
        later = jax.lax.dynamic_slice_in_dim(features, moment, length)
        squares = (later - features[:length]) ** 2
        return squares.sum((0, 1)) if is_grid else squares.sum()

    distances = jax.lax.map(distance, moments)
    if not is_grid:
        return jax.tree.map(lambda values: values[moments[jnp.argmin(distances)]], states)
    distances = gaussian_blur(distances, 2 * problem.smoothing, range(1, distances.ndim))
    # Near ties are blended, or the result would be a patchwork with sharp seams.
    closest = distances.min(axis=0)
    weights = jax.nn.softmax(
        -distances / (0.2 * closest + jnp.finfo(closest.dtype).tiny ** 0.5), axis=0
    )
    return with_grid_fields(first, jnp.sum(weights[:, None] * grid_fields(states)[moments], axis=0))


def improve_start(problem: Problem, scalars: Vector, start: PyTree) -> tuple[PyTree, PyTree, Array]:
    """The best of a start and its analogues, the nudged states from it, and whether it is new."""
    states, cost = follow(problem, scalars, start)
    best, borrowed = (start, states, jnp.asarray(False)), analogue(problem, states)
    for other in (borrowed, match_first_frame(problem, scalars, borrowed)):
        states, other_cost = follow(problem, scalars, other)
        best = choose(other_cost < cost, (other, states, jnp.asarray(True)), best)
        cost = jnp.minimum(cost, other_cost)
    return best
