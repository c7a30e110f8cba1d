"""From a blank state and rough parameters to a guess that free runs can start from."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from dynax.assimilation._minimise import Tick, Vector, choose
from dynax.assimilation._nudging import follow, improve_start, match_first_frame, tune
from dynax.assimilation._problem import Problem
from dynax.assimilation._shooting import solve, stage_from
from dynax.core import get_parameters, replace_parameters
from dynax.systems import AbstractSystem


def first_guess(
    problem: Problem, start: PyTree, is_blank: bool, iterations: int, tick: Tick
) -> tuple[Problem, Vector, PyTree]:
    """Scalars that predict each next frame well, and the nudged states that go with them."""
    scalars = jnp.zeros(len(problem.scalars), problem.frames.dtype)
    if is_blank:
        start = match_first_frame(problem, scalars, start)
    problem = _with_guessed_parameters(problem, scalars, start)
    start, _, began_active = improve_start(problem, scalars, start)
    # Unless the recording begins at rest, the hidden fields are wrong in the first frames.
    skip = jnp.where(began_active, len(problem.frames) // 4, 1)
    problem, scalars = tune(problem, scalars, start, skip, tick)
    start, states, _ = improve_start(problem, scalars, start)
    if not iterations:
        return problem, scalars, states

    # With the measured field held to the data, cells hardly interact, and the hidden ones at the
    # start are far easier to find than through a free run.
    for _ in range(2):
        stage = stage_from(problem, scalars, states, 1, nudged=True)
        found = solve(stage, stage.guess, max(1, iterations // 2), tick)
        values = problem.values(found.scalars, found.maps)
        problem = _setting_out_from(problem, {name: values[name] for name in problem.maps})
        start = jax.tree.map(lambda starts: starts[0], found.starts)
        problem, scalars = tune(problem, found.scalars, start, jnp.minimum(skip, 1), tick)
        states = follow(problem, scalars, start)[0]
    return problem, scalars, states


def _setting_out_from(problem: Problem, values: dict[str, Any]) -> Problem:
    return dataclasses.replace(problem, model=replace_parameters(problem.model, values))


def _with_guessed_parameters(problem: Problem, scalars: Vector, start: PyTree) -> Problem:
    """Set out from the system's own reading of the data, if that predicts better."""
    system = problem.model.system
    if not isinstance(system, AbstractSystem):
        return problem
    shape = jax.tree.leaves(jax.eval_shape(lambda state: system.outputs(state), start))[0].shape
    if math.prod(problem.frames.shape[1:]) != math.prod(shape):
        return problem
    frames = jnp.where(problem.known, problem.frames, jnp.nan).reshape(-1, *shape)
    guesses = eqx.filter_jit(system.guess_parameters)(frames, system.dt * problem.every)
    guesses = {name: value for name, value in guesses.items() if name in problem.scalars}
    if not guesses:
        return problem
    guessed, given = (
        follow(p, scalars, start)[1] for p in (_setting_out_from(problem, guesses), problem)
    )
    return _setting_out_from(
        problem, choose(guessed < given, guesses, get_parameters(problem.model, guesses))
    )
