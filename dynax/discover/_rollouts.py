"""Free runs of a field beside tracks that it has not seen."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from dynax._errors import InputError
from dynax.core import cast_floats, precision_of, require_count
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Motion
from dynax.discover._shooting import run, settled_start
from dynax.discover._trajectories import Rows, Trajectories, spread
from dynax.discover._windows import Nodes, Window, followable, lay_steps, windows

RUNS = 64
LEAST_PAST, PAST_STEPS = 4, 8
"""The samples that a run must have before it, and the solver's steps through them that it reads."""


class Rollouts(NamedTuple):
    """Runs of q, at each of the solver's steps. Inside a gap, `measured` is NaN."""

    times: Float[np.ndarray, "runs steps"]
    lead: Int[np.ndarray, "runs steps"]
    """The samples since the start."""
    predicted: Float[np.ndarray, "runs steps axes"]
    measured: Float[np.ndarray, "runs steps axes"]

    def rmse(self, samples: float = np.inf) -> float:
        """Over the coordinates, and over the first so many samples of all runs."""
        is_counted = ~np.isnan(self.measured[..., 0]) & (self.lead <= samples)
        misses = (self.predicted - self.measured)[is_counted]
        return float(np.sqrt(np.mean(np.nan_to_num(misses, nan=np.inf) ** 2)))


@dataclasses.dataclass(frozen=True)
class Course:
    """Where the runs go, so that several models can be given the same."""

    data: Trajectories
    starts: Rows
    nodes: Nodes
    step: float
    samples: int

    @classmethod
    def of(
        cls, data: Trajectories, samples: int, step: float, *, past: int = 0, runs: int = RUNS
    ) -> "Course":
        data = followable(data, step)
        has_past = np.arange(len(data)) - data.first >= past
        starts = spread(np.flatnonzero(has_past & (data.left >= samples)), runs)
        if not len(starts):
            raise InputError(
                f"no track has the {past + samples + 1} samples in a row that such a run needs; "
                "ask for fewer"
            )
        return cls(
            data, starts, lay_steps(data, starts, starts + samples, step, 2**20), step, samples
        )

    def windows(self, order: int) -> tuple[Window, Window]:
        """Backwards through each run's past, and forwards."""
        motion, back = Motion.of(self.data, order, causal=True), self.data.reversed()
        mirrored = len(back) - 1 - self.starts
        times, rows = lay_steps(back, mirrored, back.last[mirrored], self.step, PAST_STEPS)
        past = Nodes(-times, np.where(rows < 0, rows, len(back) - 1 - rows)).lasting(PAST_STEPS)
        return windows(motion, self.starts, past, PAST_STEPS), windows(
            motion, self.starts, self.nodes, 1
        )

    def compare(self, predicted: Float[np.ndarray, "runs steps axes"]) -> Rollouts:
        times, rows = self.nodes
        measured = np.where(rows[..., None] < 0, np.nan, self.data.q[rows])
        lead = np.maximum.accumulate(np.maximum(rows - self.starts[:, None], 0), axis=1)
        return Rollouts(times[:, 1:], lead, predicted, measured)

    def follow(self, model: NeuralODE) -> Rollouts:
        layout, data = model.layout, self.data
        if data.axes != layout.axes or (
            layout.order == 2 and not data.has_p and not layout.names[-1].endswith("'")
        ):
            raise InputError(
                f"the model is of {', '.join(layout.names)}, and the tracks of "
                f"{', '.join(data.names)}; give the same columns"
            )
        with precision_of(data.values):
            model = cast_floats(model, data.values.dtype)
            states = _follow(model, *self.windows(layout.order))
        return self.compare(np.asarray(states)[..., : data.axes])

    def straight(self) -> Rollouts:
        """Motion at each start's velocity."""
        motion = Motion.of(self.data, 2, causal=True)
        (value, rate, _), axes = motion.states(self.starts), self.data.axes
        velocity = value[:, axes:] if motion.p_is_velocity else rate[:, :axes]
        elapsed = self.nodes.times[:, 1:, None] - self.nodes.times[:, :1, None]
        return self.compare(value[:, None, :axes] + elapsed * velocity[:, None])

    def still(self) -> Rollouts:
        return self.compare(self.data.q[self.starts, None] + 0 * self.nodes.rows[..., None])


def rollouts(model: NeuralODE, data: Trajectories, samples: int = 50, runs: int = RUNS) -> Rollouts:
    """Free runs of so many samples, from starts all over the tracks.

    A run knows only the samples up to its start. Where p was not measured, those are at least 5.
    """
    past = LEAST_PAST * Motion.of(data, model.layout.order).lacks_p
    samples, runs = require_count("samples", samples), require_count("runs", runs)
    return Course.of(data, samples, float(model.longest_dt), past=past, runs=runs).follow(model)


@eqx.filter_jit
def _follow(model: NeuralODE, pasts: Window, futures: Window) -> Array:
    def one(past: Window, future: Window) -> Array:
        return run(model, future, settled_start(model, past))

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(pasts, futures)
