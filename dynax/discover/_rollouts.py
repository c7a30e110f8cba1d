"""Free runs of a field beside tracks that it has not seen."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dynax._errors import InputError
from dynax.core import precision_of, require_count
from dynax.discover._field import run
from dynax.discover._model import NeuralODE, in_precision
from dynax.discover._motion import Motion
from dynax.discover._shooting import settled_starts
from dynax.discover._trajectories import Rows, Trajectories, spread
from dynax.discover._windows import CHECKS, Nodes, Window, followable, lay_steps, windows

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
        squares, counts = self._sums(samples)
        return float(np.sqrt(squares.sum() / counts.sum()))

    def median(self, samples: float = np.inf) -> float:
        """The same of the middle run, which a few that stray do not change."""
        squares, counts = self._sums(samples)
        return float(np.sqrt(np.median(squares[counts > 0] / counts[counts > 0])))

    def _sums(self, samples: float) -> tuple[np.ndarray, np.ndarray]:
        is_counted = ~np.isnan(self.measured[..., 0]) & (self.lead <= samples)
        squares = np.mean((self.predicted - self.measured).astype(float) ** 2, axis=2)
        squares = np.where(is_counted, np.where(np.isnan(squares), np.inf, squares), 0)
        return squares.sum(axis=1), is_counted.sum(axis=1)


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
        before = np.where(data.left >= samples, np.arange(len(data)) - data.first, -1)
        # A start is better known after a while, if the tracks have that much to spare.
        settling = min(PAST_STEPS * step / data.interval, before.max() // 2)
        starts = spread(np.flatnonzero(before >= max(past, int(settling))), runs)
        if not len(starts):
            raise InputError(
                f"no track has the {past + samples + 1} samples in a row that such a run needs; "
                "ask for fewer"
            )
        return cls(
            data, starts, lay_steps(data, starts, starts + samples, step, 2**20), step, samples
        )

    @functools.cached_property
    def _pasts(self) -> Callable[[int], Window]:
        """For a state of either order, each run's past as a window backwards in time."""
        back = self.data.reversed()
        mirrored = len(back) - 1 - self.starts
        times, rows = lay_steps(back, mirrored, back.last[mirrored], self.step, PAST_STEPS)
        past = Nodes(-times, np.where(rows < 0, rows, len(back) - 1 - rows))
        return functools.cache(
            lambda order: windows(Motion.of(self.data, order, True), self.starts, past, CHECKS)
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
        past, times = self._pasts(layout.order), self.nodes.times
        with precision_of(data.values), np.errstate(all="ignore"):
            model = in_precision(model, data.values.dtype)
            elapsed = (times - times[:, :1]).astype(data.values.dtype)
            states, _ = run(model, settled_starts(model, past), past.origin, elapsed)
        return self.compare(states[..., : data.axes])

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
