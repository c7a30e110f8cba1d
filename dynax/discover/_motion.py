"""What tracks say of a state and its rate of change, before any model is fitted."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from dynax._errors import InputError
from dynax.discover._smoothing import Smoother, choose_smoother
from dynax.discover._trajectories import Rows, Trajectories, spread

SURVEYED_ROWS, INCREMENTS, MANY_STEPS = 2048, 8192, 1000
STEP = 0.25
"""The solver's step, in radians of the fastest motion."""
LONGEST_STEP = 3.5
"""In median intervals."""
VELOCITY_MISMATCH = 0.05
PRECISE = 1e-3
"""Columns that are known better than this share of their spread count alike."""
SLOPE_BIAS = 0.05


class States(NamedTuple):
    value: Float[np.ndarray, "rows state"]
    rate: Float[np.ndarray, "rows state"]
    uncertainty: Float[np.ndarray, "rows state"]
    """Of the value."""


class Samples(NamedTuple):
    """One state with its rate, or with a first axis many."""

    state: Float[Any, "*samples state"]
    rate: Float[Any, "*samples state"]
    time: Float[Any, "*samples"]
    span: Float[Any, "*samples"]
    """Over which the rate was taken, if it is that of a chord."""


@dataclasses.dataclass(frozen=True)
class Motion:
    """Tracks, read as a state of q alone (order 1), or of q and p (order 2).

    Where p was not measured, it is the velocity.
    """

    data: Trajectories
    order: int
    causal: bool = False
    """Estimate each state from its past alone, as a forecast must."""
    given_step: float | None = None
    may_be_velocity: bool = True

    @classmethod
    def of(cls, data: Trajectories, order: int, causal: bool = False) -> "Motion":
        if not isinstance(data, Trajectories):
            raise InputError(
                f"tracks must come from `trajectories` or `from_table`, not a {type(data).__name__}"
            )
        return cls(data if order == 2 else data.positions(), order, causal)

    @functools.cached_property
    def smoother(self) -> Smoother:
        return choose_smoother(self.data, causal=self.causal)

    @property
    def names(self) -> tuple[str, ...]:
        names = self.data.names
        return (*names, *(f"{name}'" for name in names)) if self.lacks_p else names

    @property
    def lacks_p(self) -> bool:
        return self.order == 2 and not self.data.has_p

    @property
    def is_uncertain(self) -> bool:
        """Whether states are only estimates, which a model can improve."""
        return self.lacks_p or not self.smoother.is_exact

    @property
    def noise(self) -> float:
        """Of a measured position."""
        noise = self.smoother.noise[: self.data.axes] * (not self.smoother.is_exact)
        return float(np.sqrt(np.mean(noise**2)))

    def states(self, rows: Rows) -> States:
        derivatives, spreads = self.smoother(rows)
        errors = spreads * self.smoother.noise
        if self.lacks_p:
            return States(
                *(np.hstack(list(x)) for x in (derivatives[:2], derivatives[1:], errors[:2]))
            )
        value = self.data.values[rows] if self.is_random else derivatives[0]
        return States(value, derivatives[1], errors[0])

    @functools.cached_property
    def surveyed(self) -> Rows:
        """Rows from all over the tracks, away from their ends, where derivatives are poor."""
        return spread(np.flatnonzero(self.room >= min(3, self.room.max())), SURVEYED_ROWS)

    @functools.cached_property
    def room(self) -> Rows:
        pieces = self.smoother.data
        return np.minimum(np.arange(len(pieces)) - pieces.first, pieces.left)

    @functools.cached_property
    def typical(self) -> States:
        return self.states(self.surveyed)

    @functools.cached_property
    def p_is_velocity(self) -> bool:
        if self.order == 1 or self.lacks_p or not self.may_be_velocity:
            return self.lacks_p
        axes, (value, rate, _) = self.data.axes, self.typical
        p, velocity = value[:, axes:], rate[:, :axes]
        # A regression, since the noise of either may be large.
        slope = np.sum(p * velocity, axis=0) / np.sum(p**2, axis=0)
        rest = np.mean((velocity - p) ** 2, axis=0) / np.mean(p**2, axis=0)
        spreads = self.smoother(self.surveyed).spreads
        noise = np.mean(spreads[1] ** 2) * self.smoother.noise[:axes] ** 2 / np.mean(p**2, axis=0)
        is_alike = np.abs(slope - 1) < VELOCITY_MISMATCH
        return bool(np.all(is_alike & (rest < 4 * (VELOCITY_MISMATCH**2 + noise))))

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether q walks at random, as opposed to moving smoothly behind white noise.

        The variance of a second difference is level with the lag for noise, grows in proportion
        for a random walk, and with the fourth power for smooth motion.
        """
        data = self.unbroken
        if self.order == 2:
            return False
        lag = 2 if np.sum(data.left >= 16) > max(MANY_STEPS, len(data) / 4) else 1
        if np.mean(data.left >= 8) < 0.2:  # short tracks show only whether steps are alike
            rows, steps = np.flatnonzero(data.left >= 2), np.diff(data.q, axis=0)
            steps = steps - steps[data.left[:-1] > 0].mean(axis=0)
            return bool(np.sum(steps[rows] * steps[rows + 1]) < 0.3 * np.sum(steps[rows] ** 2))
        rows = spread(np.flatnonzero(data.left >= 8 * lag), INCREMENTS)

        def variance(lag: int) -> Float[np.ndarray, " axes"]:
            times, q = (x[[rows, rows + lag, rows + 2 * lag]] for x in (data.time, data.q))
            share = ((times[1] - times[0]) / (times[2] - times[0]))[:, None]
            return np.mean((q[1] - q[0] - share * (q[2] - q[0])) ** 2, axis=0)

        near = variance(lag) + np.finfo(float).tiny
        middle, far = (np.mean(variance(n * lag) / near) for n in (2, 4))
        has_grown = far > 1.2 + 8 / math.sqrt(len(rows) * data.axes)
        # Smooth motion that is sampled coarsely also stops growing, but only at its full size.
        return bool(has_grown and far - middle < 6 * (middle - 1) and middle < 5)

    @functools.cached_property
    def step(self) -> float:
        """A time step that resolves the motion, and is short beside the tracks."""
        if self.given_step is not None:
            return self.given_step
        data, (value, rate, _) = self.data, self.typical
        fastest = np.quantile(np.abs(rate), 0.98, axis=0) / 1.5
        pace = np.max(fastest / value.std(axis=0))
        if self.order == 1 and not self.is_random:
            turning = self.smoother(self.surveyed).derivatives[2]
            pace = max(pace, np.linalg.norm(turning) / np.linalg.norm(rate))
        duration = np.median(data.time[data.last] - data.time[data.first])
        longest = max(duration / 8, data.interval)
        step = min(STEP / pace, longest)
        if step < data.interval:
            return data.interval / math.ceil(data.interval / step - 0.2)
        return data.interval * int(step / data.interval)

    @functools.cached_property
    def bias(self) -> Float[np.ndarray, " state"]:
        """A velocity's error beyond its noise: a polynomial's, or a sensor's lag."""
        axes, (value, rate, _) = self.data.axes, self.typical
        bias = np.zeros(len(self.names))
        if self.lacks_p:
            bias[axes:] = SLOPE_BIAS * value[:, axes:].std(axis=0)
        elif self.p_is_velocity:
            noise = np.mean(self.smoother(self.surveyed).spreads[1] ** 2) * self.smoother.noise**2
            apart = np.mean((value[:, axes:] - rate[:, :axes]) ** 2, axis=0)
            bias[axes:] = np.sqrt(np.maximum(apart - noise[:axes], 0))
        return bias

    @functools.cached_property
    def tolerance(self) -> Float[np.ndarray, " columns"]:
        """What a miss in each measured column is divided by: its spread, or more if it is poor."""
        value, _, noise = (x[:, : self.data.values.shape[1]] for x in self.typical)
        scale = value.std(axis=0)
        errors = np.hypot(np.hypot(noise.mean(axis=0), self.bias[: len(scale)]) / scale, PRECISE)
        return scale * errors / errors.min()

    @functools.cached_property
    def unbroken(self) -> Trajectories:
        """In pieces whose every step is short enough to be taken at once."""
        return self.data.cut_at_gaps(LONGEST_STEP * self.data.interval)

    def samples(self, within: Rows, most: int) -> Samples:
        """At some of these rows."""
        data = self.unbroken
        if self.is_random:
            # A drift shows only in the next step: a centred slope averages to zero.
            lag = max(1, min(math.ceil(len(data) / INCREMENTS), round(self.step / data.interval)))
            is_start = ((within - data.first[within]) % lag == 0) & (data.left[within] > 0)
            rows = spread(within[is_start], 8 * most)
            later = np.minimum(rows + lag, data.last[rows])
            state, span = data.q[rows], data.time[later] - data.time[rows]
            rate = (data.q[later] - state) / span[:, None]
        else:
            room = self.room[within]
            rows = spread(within[room >= min(3, np.median(room))], most)
            (state, rate, _), span = self.states(rows), np.zeros(len(rows))
        return Samples._make(x.astype(data.q.dtype) for x in (state, rate, data.time[rows], span))
