"""Which data are held out, how long the runs through them are, and which errors count as equal."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from dynax._errors import InputError
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Motion
from dynax.discover._rollouts import LEAST_PAST, Course, Rollouts
from dynax.discover._trajectories import LEAST_SAMPLES, Trajectories
from dynax.discover._windows import followable

LEAST_RUN, LONGEST_RUN = 50, 256
"""In samples, and in the solver's steps."""
LOST = 0.25
"""Runs end where even the best has this share of the error of standing still."""
ALIKE, NEGLIGIBLE = 1.1, 0.002
"""Errors count as equal within this factor, plus this share of that of standing still."""
STRAYS = 0.05
"""The share that a few stray runs may add."""
LIVELY = 0.6
"""A held-out stretch must move this much beside its whole track, unlike the end of a ring-down."""


class Candidate(NamedTuple):
    model: NeuralODE
    rmse: float
    """Of q in its units, over the held-out runs."""
    runs: Rollouts

    @property
    def structure(self) -> str:
        return self.model.layout.structure


@dataclasses.dataclass(frozen=True)
class Judge:
    samples: int
    still: float
    noise: float
    """A difference that the measurements cannot resolve."""

    @classmethod
    def of(
        cls, course: Course, candidates: list[Candidate], noise: float, is_fixed: bool
    ) -> "Judge":
        """Chaos defeats every model in the end, and would then make them all look alike."""

        def is_lost(samples: int) -> bool:
            return min(own.runs.rmse(samples) for own in candidates) > LOST * still.rmse(samples)

        still, samples = course.still(), course.samples
        least = max(min(LEAST_RUN, samples), still.lead[:, 0].max())
        while samples > least and not is_fixed and is_lost(samples):
            samples = max(least, int(0.8 * samples))
        if not still.rmse(samples) > 0:
            raise InputError("the held-out tracks stand still; leave out what is at rest")
        return cls(int(samples), still.rmse(samples), noise / 2)

    @property
    def margin(self) -> float:
        return NEGLIGIBLE * self.still + self.noise

    def error(self, candidate: Candidate) -> float:
        return candidate.runs.rmse(self.samples)

    def is_as_good(self, candidate: Candidate, other: Candidate) -> bool:
        return self.error(candidate) <= ALIKE * self.error(other) + self.margin

    def is_mostly_as_good(self, candidate: Candidate, other: Candidate) -> bool:
        """A run that leaves the training data says little about an assumption."""
        own, others = (each.runs.median(self.samples) for each in (candidate, other))
        is_usual = own <= ALIKE * others + self.margin
        is_bounded = self.error(candidate) < self.error(other) + STRAYS * self.still
        return self.is_as_good(candidate, other) or (is_usual and is_bounded)

    def rank(self, candidates: dict[str, Candidate]) -> list[Candidate]:
        """The candidates come with the most restrictive first."""
        scored = [own._replace(rmse=self.error(own)) for own in candidates.values()]
        by_error = sorted(scored, key=self.error)
        first = next(own for own in scored if self.is_mostly_as_good(own, by_error[0]))
        return [first, *(own for own in by_error if own is not first)]


def split(data: Trajectories) -> tuple[Trajectories, Trajectories]:
    """A fifth of the tracks; or of a few, the last fifth of each that is still in motion."""
    length = data.last - data.first + 1
    wanted = LEAST_RUN + LEAST_PAST + 1
    long = np.unique(data.track[length >= min(wanted, np.quantile(length, 0.8))])
    is_held = np.isin(data.track, long[2::5]) if len(long) >= 5 else np.zeros(len(data), bool)
    for rows in (np.flatnonzero(data.track == track) for track in long if len(long) < 5):
        size = max(len(rows) // 5, min(wanted, 2 * len(rows) // 3))
        blocks = [rows[end - size : end] for end in range(len(rows), size - 1, -(size // 4 + 1))]
        spreads = np.array([np.linalg.norm(data.q[own].std(axis=0)) for own in blocks])
        enough = min(LIVELY * np.linalg.norm(data.q[rows].std(axis=0)), np.quantile(spreads, 0.8))
        is_held[blocks[np.argmax(spreads >= enough)]] = True
    training = data.select(~is_held)
    if np.sum(training.left > 0) < LEAST_SAMPLES:
        raise InputError(
            f"{len(data)} samples are too few to learn from some and check by the rest; record more"
        )
    return training, data.select(is_held)


def held_out_course(data: Trajectories, samples: int | None, motions: list[Motion]) -> Course:
    step = min(motion.step for motion in motions)
    past = LEAST_PAST * any(motion.lacks_p for motion in motions)
    if samples is None:
        pieces = followable(data, step)
        lengths = pieces.last - pieces.first
        past = min(past, int(lengths.max()) // 2)
        usual, longest = int(0.8 * (np.median(lengths) - past)), int(lengths.max()) - past
        affordable = math.ceil(LONGEST_RUN * step / data.interval)
        samples = max(min(usual, affordable), min(LEAST_RUN, longest))
    return Course.of(data, samples, step, past=past)
