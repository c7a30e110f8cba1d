"""The fit itself, by multiple shooting: free runs over windows, each from a start of its own.

The recording is cut into equal segments, and a flag says which of them begin a window. Windows
grow by clearing flags, so one compiled program serves every window length.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from dynax.assimilation._minimise import Tick, Vector, choose, lbfgs
from dynax.assimilation._nudging import nudged_run
from dynax.assimilation._problem import (
    Frames,
    Model,
    Problem,
    Scalar,
    confine,
    grid_fields,
    instability,
)
from dynax.core import Adjoint, get_parameters, is_traced

Residuals = Float[Array, " residuals"]

# How far the unknowns are expected to be from their guesses: a share of each field's spread,
# and a logarithm.
STATE_PRIOR = 0.3
MAP_PRIOR = 0.3
MAP_SMOOTHING = 1.5
SAMPLES = 8
LEAST_GAIN = 2e-4
LEAST_NOISE = 1e-3  # of the recording's spread; a closer fit is not worth its time


class Estimate(NamedTuple):
    scalars: Vector
    maps: dict[str, Array]
    starts: PyTree
    """The state at the start of each segment."""
    restarts: Bool[Array, " segments"]
    misfit: Scalar
    """The root mean square error."""


class Stage(eqx.Module):
    """A least-squares problem in scaled unknowns, which are zero at the guess."""

    problem: Problem
    guess: Estimate
    scales: PyTree
    """The spread of each field."""
    basis: Float[Array, "scalars scalars"]
    """From the leading unknowns to changes in the scalars."""
    gains: Vector
    """The scale of each of the other unknowns."""
    tether: Scalar
    """How firmly the scalars are held at the guess, as an inverse standard deviation."""
    nudged: bool = eqx.field(static=True)
    """Whether the one window is pushed towards each frame, rather than running free."""

    @property
    def segment(self) -> int:
        return math.ceil(len(self.problem.frames) / len(self.guess.restarts))

    @property
    def noise(self) -> Scalar:
        return jnp.maximum(self.guess.misfit, LEAST_NOISE * self.problem.spread)

    def _unknowns(self) -> tuple[Vector, Callable[[Vector], Any]]:
        return ravel_pytree((self.guess.scalars, self.guess.maps, self.guess.starts))

    @eqx.filter_jit
    def origin(self) -> Vector:
        return jnp.zeros_like(self._unknowns()[0])

    def decode(self, x: Vector) -> Estimate:
        problem, guess = self.problem, self.guess
        scalars, maps, starts = self._unknowns()[1](self.gains * x)
        maps = {
            name: guess.maps[name] + MAP_PRIOR * problem.smooth(change, change.ndim, MAP_SMOOTHING)
            for name, change in maps.items()
        }
        starts = jax.tree.map(
            lambda start, scale, change: start + STATE_PRIOR * scale * change,
            *(guess.starts, self.scales, jax.vmap(problem.smooth_state)(starts)),
        )
        scalars = guess.scalars + jnp.sum(self.basis * scalars, axis=1)
        return guess._replace(scalars=scalars, maps=maps, starts=starts)

    def run(
        self, estimate: Estimate, record: Callable[[Model], Any], adjoint: Adjoint
    ) -> tuple[PyTree, PyTree, PyTree]:
        """Each frame's record, each segment's start, and the jump that each start makes."""
        problem = self.problem
        model = problem.model_at(estimate.scalars, estimate.maps)

        def segment(reached: PyTree, now: tuple) -> tuple[PyTree, tuple]:
            index, start, restarts = now
            start = choose(restarts, confine(model.system, start), reached)
            jump = jax.tree.map(lambda new, old: (new - old) * (index > 0), start, reached)
            frame = index * self.segment
            run = problem.advance(model, start, frame, self.segment, adjoint, record(model))
            return run.final, (jax.tree.map(lambda ys: ys[:-1], run.ys), start, jump)

        first = jax.tree.map(lambda starts: starts[0], estimate.starts)
        segments = jnp.arange(len(estimate.restarts)), estimate.starts, estimate.restarts
        records, starts, jumps = jax.lax.scan(segment, first, segments)[1]
        count = len(problem.frames)
        return jax.tree.map(lambda r: r.reshape(-1, *r.shape[2:])[:count], records), starts, jumps

    def residuals(self, x: Vector, adjoint: Adjoint) -> tuple[Residuals, Estimate]:
        """In units of their expected size: the data's first, then the jumps and the priors."""
        problem, estimate = self.problem, self.decode(x)
        model = problem.model_at(estimate.scalars, estimate.maps)
        first = confine(model.system, jax.tree.map(lambda starts: starts[0], estimate.starts))
        if self.nudged:
            errors = problem.spread * nudged_run(problem, model, first, adjoint)[1]
            starts = jax.tree.map(lambda values: values[None], first)
            jumps = jax.tree.map(jnp.zeros_like, starts)
        else:
            predicted, starts, jumps = self.run(estimate, lambda model: model.observe, adjoint)
            errors: Frames = jnp.where(problem.known, predicted - problem.frames, 0)

        # A jump weighs as much as a frame that is off by the same share of its spread.
        jumps = ravel_pytree(jax.tree.map(jnp.divide, jumps, self.scales))[0]
        share = (problem.count / len(errors)) / (jumps.size / len(estimate.restarts))
        jumps *= jnp.sqrt(share) * problem.spread / self.noise

        unstable = instability(model.system, first)
        parts = [
            errors.ravel() / self.noise,
            jumps,
            (self.gains * x)[len(estimate.scalars) :],
            (estimate.scalars - self.guess.scalars) * self.tether,
            (0.3 * jnp.sqrt(problem.count) * unstable)[None].astype(x.dtype),
        ]
        misfit = jnp.sqrt(jnp.sum(errors**2) / problem.count)
        return jnp.concatenate(parts), estimate._replace(starts=starts, misfit=misfit)


@eqx.filter_jit
def pull(stage: Stage, x: Vector, weights: Residuals, own: Any) -> tuple[Scalar, Vector, Estimate]:
    """The cost, and `Jᵀ · weights`; or with `own`, which uses the residuals, its gradient."""
    residuals, pull_back, estimate = jax.vjp(
        lambda x: stage.residuals(x, "checkpointed"), x, has_aux=True
    )
    return jnp.sum(residuals**2) / 2, pull_back(jnp.where(own, residuals, weights))[0], estimate


@eqx.filter_jit
def push(stage: Stage, x: Vector, direction: Vector) -> tuple[Residuals, Residuals, Estimate]:
    """The residuals, and their derivative along a direction."""
    return jax.jvp(lambda x: stage.residuals(x, "forward"), (x,), (direction,), has_aux=True)


@eqx.filter_jit
def stage_from(
    problem: Problem, scalars: Vector, states: PyTree, segments: int, nudged: bool = False
) -> Stage:
    """A stage whose guess is a nudged run's states."""

    def spread(values: Array) -> Array:
        axes = (0, *range(2 - grid_fields(states).ndim, 0)) if problem.smoothing else 0
        spreads = values.std(axes, keepdims=True)
        fallback = jnp.where(spreads.max() > 0, 1e-2 * spreads.max(), 1)
        return jnp.where(spreads > 1e-3 * fallback, spreads, fallback)

    starts = jax.tree.map(lambda values: values[:: math.ceil(len(values) / segments)], states)
    maps = jax.tree.map(jnp.zeros_like, get_parameters(problem.model, problem.maps))
    guess = Estimate(scalars, maps, starts, jnp.ones(segments, bool), problem.spread)
    basis = jnp.eye(len(scalars), dtype=scalars.dtype)
    gains = jnp.ones_like(ravel_pytree((scalars, maps, starts))[0])
    # A real recording's errors are correlated, and would drag a parameter that hardly matters to
    # absurd values. So moving one by a factor e must gain a small share of the cost.
    tether = jnp.sqrt(1 + LEAST_GAIN * problem.count)
    return Stage(problem, guess, jax.tree.map(spread, states), basis, gains, tether, nudged)


def first_stage(problem: Problem, scalars: Vector, states: PyTree, segments: int) -> Stage:
    """Every segment is a window, and starts from the nudged run's state."""
    stage = stage_from(problem, scalars, states, segments)
    # Where the model is only a likeness of the data, what predicts the next frame best may do
    # worse over a window than the parameters that we were given.
    nudged = assess(stage, stage.guess)[1]
    given = assess(stage, stage.guess._replace(scalars=0 * scalars))[1]
    is_worse = (given.misfit < nudged.misfit) | jnp.isnan(nudged.misfit)
    return dataclasses.replace(stage, guess=choose(is_worse, given, nudged))


def assess(stage: Stage, guess: Estimate) -> tuple[Residuals, Estimate]:
    """A guess's residuals, and the guess with its misfit and all its starts brought up to date."""
    stage = dataclasses.replace(stage, guess=guess)
    residuals, _, guess = push(stage, stage.origin(), stage.origin())
    return residuals, guess


def is_exact(stage: Stage, estimate: Estimate) -> bool:
    """Whether an estimate is known to be as close to the data as we try to get."""
    least = LEAST_NOISE * stage.problem.spread
    return not is_traced(estimate) and bool(estimate.misfit <= least)


@jax.jit
def _signs(like: Residuals, seed: int) -> Residuals:
    return jax.random.rademacher(jax.random.key(seed), like.shape, like.dtype)


@jax.jit(static_argnums=1)
def _equalise(samples: list[Vector], count: int) -> Vector:
    """`Jᵀ` times random signs has the Hessian's diagonal as its mean square."""
    diagonal = jnp.mean(jnp.stack(samples)[:, count:] ** 2, axis=0)
    typical = jnp.mean(jnp.sqrt(diagonal)) ** 2
    return jnp.pad(jax.lax.rsqrt(diagonal / typical + 0.1), (count, 0), constant_values=1)


@jax.jit(static_argnums=1)
def _probes(gradient: Vector, count: int) -> list[Vector]:
    """The steepest direction among the states, then the axis of each scalar."""
    downhill = gradient.at[:count].set(0)
    downhill /= jnp.abs(downhill).max()
    return [
        downhill / jnp.linalg.norm(downhill),
        *jnp.eye(count, len(gradient), dtype=gradient.dtype),
    ]


@jax.jit
def _whiten(responses: list[Residuals]) -> tuple[Float[Array, "scalars scalars"], Scalar]:
    curvature, columns = jnp.nan_to_num(jnp.sum(responses[0] ** 2), nan=1), jnp.stack(responses)[1:]
    sizes, axes = jnp.linalg.eigh(jnp.matmul(columns, columns.T, precision="highest"))
    sizes = jnp.maximum(sizes, jnp.finfo(sizes.dtype).eps * sizes.max(initial=0))
    return axes * jnp.sqrt(curvature / sizes), curvature


def centre(stage: Stage, guess: Estimate) -> tuple[Stage, Scalar]:
    """Scale the unknowns at a guess so that the cost curves alike in all; also that curvature.

    One parameter moves every frame and one cell hardly any, which would stall the minimiser.
    """
    residuals, guess = assess(stage, guess)
    stage = dataclasses.replace(stage, guess=guess)
    origin = stage.origin()
    samples = [pull(stage, origin, _signs(residuals, k), np.False_)[1] for k in range(SAMPLES)]
    stage = dataclasses.replace(stage, gains=_equalise(samples, len(guess.scalars)))
    probes = _probes(pull(stage, origin, residuals, np.False_)[1], len(guess.scalars))
    basis, curvature = _whiten([push(stage, origin, probe)[1] for probe in probes])
    return dataclasses.replace(stage, basis=basis), curvature


def solve(stage: Stage, guess: Estimate, iterations: int, tick: Tick) -> Estimate:
    """The best estimate near a guess, with the guess's windows."""
    residuals, guess = assess(stage, guess)
    if is_exact(stage, guess):
        return guess
    stage, curvature = centre(stage, guess)
    problem = stage.problem
    x = lbfgs(
        lambda x: pull(stage, x, residuals, np.True_)[:2],
        stage.origin(),
        first_length=1 / curvature,
        enough=problem.count / 4 * (LEAST_NOISE * problem.spread / stage.noise) ** 2,
        most=iterations,
        tick=tick,
    )
    return pull(stage, x, residuals, np.True_)[2]
