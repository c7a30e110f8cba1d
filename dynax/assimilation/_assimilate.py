"""Estimate a state and parameters from a recording."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree
from tqdm import tqdm

from dynax._errors import SimulationError
from dynax.analysis import r_squared
from dynax.assimilation._first_guess import first_guess
from dynax.assimilation._minimise import Tick, Vector, choose
from dynax.assimilation._nudging import TUNING_STEPS
from dynax.assimilation._problem import Frames, Scalar
from dynax.assimilation._set_up import set_up
from dynax.assimilation._shooting import Estimate, Stage, first_stage, solve
from dynax.assimilation._uncertainty import standard_errors
from dynax.core import (
    Stepper,
    is_traced,
    precision_of,
    raise_if,
    replace_parameters,
    require_count,
)

GROWTH = 3


class Fit(eqx.Module):
    """What `assimilate` returns."""

    system: Stepper
    observe: Callable[[PyTree], Array]
    """The system and the observer, with the fitted parameters."""
    parameters: dict[str, Array]
    uncertainty: dict[str, Float[Array, ""]]
    """One standard error of each single-valued parameter."""
    states: PyTree[Array]
    """The whole state at each frame, time first."""
    fitted: Frames
    """What the observer sees of one free run from `state`."""
    r2: Float[Array, ""]
    """The share of the recording's variance that `fitted` explains."""
    windows: Int[Array, ""]
    """How many free runs `states` consists of: more than one where chaos forbids a single one."""
    r2_windows: Float[Array, ""]
    """The share that `states` explains."""

    @property
    def state(self) -> PyTree[Array]:
        """The state at the first frame."""
        return jax.tree.map(lambda states: states[0], self.states)

    @property
    def final(self) -> PyTree[Array]:
        """The state at the last frame, from which to forecast."""
        return jax.tree.map(lambda states: states[-1], self.states)


def assimilate(
    system: Stepper,
    recording: Float[ArrayLike, "time *frame"],
    *,
    every: int = 1,
    observe: Callable[[PyTree], Array] | None = None,
    parameters: Sequence[str] | None = None,
    shape: Sequence[int] | None = None,
    state: PyTree[ArrayLike] | None = None,
    t0: float = 0.0,
    window: int = 8,
    iterations: int = 400,
    uncertainty: bool = True,
    progress: bool = False,
) -> Fit:
    """Find the state and the parameters with which a system reproduces a recording.

    Args:
        system: Any stepper. Unknown parameters set out from its values, and keep their signs.
        recording: The frames, with NaN for what is missing. Its precision is the fit's.
        every: The steps from one frame to the next.
        observe: What the instrument sees of a state. By default the whole state.
        parameters: The names of the system's or the observer's unknowns; one with a value per
            cell is fitted as a smooth map. By default the system's `free_parameters`.
        shape: The grid's shape, where the observer does not tell it.
        state: A rough state at the first frame. Needed only for steppers of your own that
            are seen in part.
        t0: The time of the first frame.
        window: The frames in the first free runs. They should span less than a Lyapunov time.
        iterations: The most gradients to spend on all window lengths together.
        uncertainty: Whether to compute standard errors, which adds about a third to the time.
        progress: Show a progress bar on standard error.
    """
    require_count("window", window)
    require_count("iterations", iterations)
    with precision_of(recording, system, observe, state):
        problem, start = set_up(system, recording, every, observe, parameters, shape, state, t0)
        segments = math.ceil(len(problem.frames) / window)
        segments = math.ceil(len(problem.frames) / math.ceil(len(problem.frames) / segments))
        directions = max(40, 4 * len(problem.scalars)) * (uncertainty and bool(problem.scalars))
        is_partial = math.prod(problem.frames.shape[1:]) < sum(
            x.size for x in jax.tree.leaves(start)
        )
        nudged = iterations // 3 if is_partial else 0
        total = 3 * TUNING_STEPS + iterations + directions
        with tqdm(
            total=total, desc="fitting", disable=not progress, leave=False, mininterval=1
        ) as bar:
            problem, scalars, states = first_guess(
                problem, start, state is None, nudged, bar.update
            )
            stage = first_stage(problem, scalars, states, segments)
            estimate = _grow_windows(stage, iterations - nudged, bar.update)
            estimate = raise_if(estimate, ~jnp.isfinite(estimate.misfit), _no_fit)
            errors = None
            if directions:
                errors = standard_errors(stage, estimate, directions, bar.update)
        return _report(stage, estimate, errors)


def _no_fit() -> Exception:
    return SimulationError(
        "the model blows up on this recording; check the recording's scale and axes, dx and dt"
    )


def _grow_windows(stage: Stage, iterations: int, tick: Tick) -> Estimate:
    """Lengthen the windows for as long as the model can follow the recording through them."""
    segments = np.arange(len(stage.guess.restarts))
    lengths = [1]
    while lengths[-1] < len(segments):
        lengths.append(lengths[-1] * GROWTH)
    # Later windows say most about the parameters, and the last gets a double share.
    share = max(1, iterations // (len(lengths) + 1))
    best = solve(stage, stage.guess, share * (1 + (len(lengths) == 1)), tick)
    for length in lengths[1:]:
        guess = best._replace(restarts=jnp.asarray(segments % length == 0))
        found = solve(stage, guess, share * (1 + (length == lengths[-1])), tick)
        follows = _still_follows(found.misfit, best.misfit, stage.problem.spread)
        if not is_traced(follows) and not follows:
            return solve(stage, best, share, tick)
        best = choose(follows, found, best)
    return best


@jax.jit
def _still_follows(misfit: Scalar, before: Scalar, spread: Scalar) -> Array:
    return misfit**2 <= 1.5 * before**2 + 5e-3 * spread**2


@eqx.filter_jit
def _report(stage: Stage, estimate: Estimate, errors: Vector | None) -> Fit:
    problem = stage.problem
    values = problem.values(estimate.scalars, estimate.maps)
    system, observe = replace_parameters(problem.model, values)
    uncertainty = {}
    if errors is not None:
        slopes = jax.jvp(problem.values, (estimate.scalars,), (errors,))[1]
        uncertainty = {name: jnp.abs(slopes[name]) for name in problem.scalars}

    def states_with(restarts: Array) -> PyTree:
        return stage.run(estimate._replace(restarts=restarts), lambda _: None, "forward")[0]

    once = jnp.arange(len(estimate.restarts)) == 0
    both = jax.lax.map(states_with, jnp.stack([once, estimate.restarts]))
    fitted, tracked = jax.vmap(jax.vmap(observe))(both)
    recording = jnp.where(problem.known, problem.frames, jnp.nan)
    return Fit(
        system=system,
        observe=observe,
        parameters=OrderedDict(values),
        uncertainty=OrderedDict(uncertainty),
        states=jax.tree.map(lambda states: states[1], both),
        fitted=fitted,
        r2=r_squared(recording, fitted),
        windows=estimate.restarts.sum(),
        r2_windows=r_squared(recording, tracked),
    )
