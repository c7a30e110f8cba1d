"""Runs of a chaotic system for the forecasting studies, and what is measured of them."""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.core import Parameter, Stepper, simulate
from dynax.forecast import AbstractForecaster
from dynax.forecast._forecaster import Frame, Frames
from dynax.systems import AbstractSystem

Runs = Float[np.ndarray, "runs time fields cells"]
Integrator = tuple[Stepper, int]
"""A stepper, and how many of its steps make a frame."""

CONDITIONS = {"float64": "float64", "float32": "float32", "noise": "1% noise"}
TRANSIENT, PAST, TRAINING_RUNS, NOISE = 4000, 280, 4, 0.01


@dataclasses.dataclass(frozen=True)
class Case:
    key: str
    label: str
    draw: AbstractSystem
    """Draws the starts, and takes them to the attractor."""
    points: int
    data: Integrator
    equations: Integrator
    exponent: float
    threshold: float
    thesis: str

    @property
    def dt(self) -> float:
        return float(self.draw.dt)

    def frames_in(self, lyapunov_times: float) -> int:
        return math.ceil(lyapunov_times / self.exponent / self.dt)


class Data(NamedTuple):
    """Each run has a random start of its own."""

    training: Runs
    held_out: Runs
    pasts: Runs
    futures: Runs
    """Without the noise."""
    noise: float = 0.0

    def recorded(self, condition: str) -> "Data":
        if condition == "float64":
            return self
        if condition == "float32":
            return Data._make([*(runs.astype(np.float32, copy=False) for runs in self[:4]), 0.0])
        random, noise = np.random.default_rng(0), NOISE * self.training.std()
        noisy = [runs + noise * random.standard_normal(runs.shape) for runs in self[:3]]
        return Data._make([*noisy, self.futures, noise])


class TrueEquations(AbstractForecaster):
    """Starts from the last frame as it was recorded."""

    system: Stepper
    substeps: int

    history: ClassVar[int] = 1
    prefers_float64: ClassVar[bool] = True

    @property
    def dt(self) -> Parameter:
        return self.system.dt * self.substeps

    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> Frame:
        return past[-1]

    def step(self, state: Frame, t: Float[Array, ""]) -> Frame:
        loop = self.system.loop(state, "forward")
        return loop.leave(loop.advance(loop.enter(state), jnp.full(self.substeps, t)))

    def output(self, state: Frame) -> Frame:
        return state


def draw_data(case: Case, starts: int, training: int, frames: int, key: PRNGKeyArray) -> Data:
    """`training` frames in each of a few runs, and `frames` of future for each start."""
    keys = jax.random.split(key, 2 * TRAINING_RUNS + starts)
    states = _settled(case.draw, keys, case.points)
    long = np.asarray(_records(*case.data, states[: 2 * TRAINING_RUNS], training))
    # One run, since restarting from a frame would add rounding.
    tests = np.asarray(_records(*case.data, states[2 * TRAINING_RUNS :], PAST + frames))
    return Data(long[:TRAINING_RUNS], long[TRAINING_RUNS:], tests[:, :PAST], tests[:, PAST:])


@eqx.filter_jit
def _settled(system: AbstractSystem, keys: PRNGKeyArray, points: int) -> Array:
    def settle(key: PRNGKeyArray) -> Array:
        return simulate(system, system.initial_state(key, (points,), float), TRANSIENT).final

    return jax.vmap(settle)(keys)


@eqx.filter_jit
def _records(system: Stepper, every: int, states: Array, frames: int) -> Array:
    def record(state: Array) -> Array:
        return simulate(system, state, frames * every, every=every, throw=False).ys

    return jax.vmap(record)(states)
