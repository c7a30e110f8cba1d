"""Intervals and a trust horizon from an ensemble, calibrated on forecasts whose end is known."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import require_count, require_positive
from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._series import (
    Measured,
    PerField,
    Run,
    Series,
    as_runs,
    counted,
    field_rms,
    field_scales,
    windows,
)
from dynax.forecast._skill import frames_within, history_within, scaled_errors

ByLead = Float[np.ndarray, " leads"]

TOLERANCE = 0.1
"""In standard deviations. The thesis allows 0.096 for Lorenz-96 and 0.055 for its flame fronts."""
BINS = 12
WIDEST = 1.3
"""An interval is at most this much wider than one that ignores the ensemble."""
MOST_VALUES = 2**25
"""Members times frames times their size, held at once."""


@dataclasses.dataclass(frozen=True)
class Forecast:
    """The frames that follow a past, and how far they may be off."""

    values: Run
    """One run of the model from its best start."""
    lower: Run
    upper: Run
    expected_error: ByLead
    """The likely mean absolute error of `values`, in standard deviations of the data."""
    trusted: int
    """The trust horizon: for how many frames that stays within the tolerance."""


class _Spread(NamedTuple):
    centre: Run
    width: Run
    """In standard deviations of the data, as is the next."""
    distance: ByLead
    """The members' median error, if `values` were the truth."""


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """A forecaster, with what `calibrate` learned of its errors."""

    forecaster: AbstractForecaster
    members: int
    tolerance: float
    mean: PerField
    scale: PerField
    floor: PerField
    """The error after one frame, which is mostly the recording's own noise."""
    factors: ByLead
    """What the members' spread is multiplied by, to give half an interval."""
    widest: ByLead
    ratios: ByLead
    """The true error over the members' distance."""
    measured: Measured = None

    def predict(
        self, past: Float[ArrayLike, "time fields *space"], frames: int, *, key: PRNGKeyArray
    ) -> Forecast:
        """Beyond the frames that were checked, errors grow at least linearly, up to `widest`."""
        values = np.asarray(self.forecaster.predict(past, frames))
        followed = max(len(self.factors), MOST_VALUES // (self.members * values[0].size))
        spread = self._spread(np.asarray(past), values[:followed], key)
        leads = np.arange(frames)
        checked, known = (np.minimum(leads, len(x) - 1) for x in (self.factors, spread.centre))
        growth = np.maximum(1, (leads + 1) / len(self.factors))
        half = _by_lead(growth * self.factors[checked], values) * spread.width[known]
        half = np.minimum(half, _by_lead(self.widest[checked], values)) * self._each(
            self.scale, values
        )
        centre = spread.centre[known]
        centre[followed:] = self._each(self.mean, values)
        half[followed:] = self.widest[-1] * self._each(self.scale, values)
        expected = np.minimum(
            growth * self.ratios[checked] * spread.distance[known], self.widest[checked]
        )
        trusted = min(followed, int(frames_within(expected, self.tolerance)))
        lower, upper = ((centre + side * half).astype(values.dtype) for side in (-1, 1))
        return Forecast(values, lower, upper, expected, trusted)

    def _spread(self, past: Run, values: Run, key: PRNGKeyArray) -> _Spread:
        past = past[-self.forecaster.history :]
        pasts, keys = np.stack([past] * self.members), jax.random.split(key, self.members)
        members = np.asarray(self.forecaster.predict_each(pasts, len(values), keys), float)
        scale, mean = self._each(self.scale, values), self._each(self.mean, values)
        # Members that blow up count as far away, in a way that leaves the mean alone.
        sides = np.where(np.arange(self.members) % 2, 3, -3).reshape(-1, *[1] * values.ndim)
        members = np.where(np.abs(members - mean) < 1e6 * scale, members, mean + sides * scale)
        variance = members.var(axis=0, ddof=1) / scale**2
        cells, fields = counted(self.measured)
        pooled = variance.reshape(*values.shape[:2], -1).mean(axis=2, where=cells)
        pooled = np.expand_dims(pooled, tuple(range(2, values.ndim)))
        floor = self.floor / self.scale
        width = np.sqrt(variance + 0.1 * pooled + self._each(floor, values) ** 2)
        distance = np.median(
            scaled_errors(values[None], members, self.scale, self.measured), axis=0
        )
        distance = np.hypot(np.minimum(distance, 1e6), floor.mean(where=fields))
        return _Spread(members.mean(axis=0), width, distance)

    @staticmethod
    def _each(per_field: PerField, frames: Run) -> np.ndarray:
        return per_field.reshape(-1, *[1] * (frames.ndim - 2))


def calibrate(
    forecaster: AbstractForecaster,
    held_out: Series,
    frames: int,
    *,
    level: float = 0.9,
    tolerance: float | None = None,
    members: int = 16,
    starts: int = 48,
    measured: Measured = None,
    key: PRNGKeyArray,
) -> Ensemble:
    """Scale an ensemble's spread so that it would have been right on data not used in training.

    Args:
        forecaster: Any forecaster.
        held_out: Runs with room for its history and `frames` more.
        frames: How far ahead to check.
        level: The share of values that an interval should hold.
        tolerance: The mean absolute error that ends the trust horizon, in standard deviations.
            By default 0.1, or for noisy data twice the error after one frame, up to 0.5.
        members: The ensemble's size.
        starts: The most forecasts to check.
        measured: The cells to judge by, if others hold only a filling.
        key: Draws the members.
    """
    if not 0 < level < 1:
        raise InputError(f"level is a share between 0 and 1, such as 0.9, not {level}")
    members, frames = require_count("members", members, 2), require_count("frames", frames)
    runs = as_runs(held_out, forecaster.least_history + frames)
    length = history_within(forecaster, runs, frames) + frames
    runs = [run for run in runs if len(run) >= length]
    (mean, scale), stretches = (
        field_scales(runs, measured),
        windows(runs, length, require_count("starts", starts)),
    )
    pasts, truths = stretches[:, :-frames], stretches[:, -frames:]
    values = np.stack([forecaster.predict(past, frames) for past in pasts])
    errors = np.minimum(scaled_errors(truths, values, scale, measured), 1e6)
    if tolerance is None:
        tolerance = float(np.clip(2 * np.median(errors[:, 0]), TOLERANCE, 0.5))
    require_positive(tolerance=tolerance)
    floor = field_rms(values[:, 0] - truths[:, 0], measured)
    floor = np.fmax(floor, np.finfo(values.dtype).eps * scale)
    ones, keys = np.ones(frames), jax.random.split(key, len(pasts))
    ensemble = Ensemble(
        forecaster, members, tolerance, mean, scale, floor, ones, ones, ones, measured
    )

    # First the members must lose their way when the forecasts do; factors cannot mend that later.
    some = slice(None, None, max(1, len(pasts) // 8))
    distances = np.array(
        [
            ensemble._spread(*x).distance
            for x in zip(pasts[some], values[some], keys[some], strict=True)
        ]
    )
    telling = (errors[some] < 2 * tolerance) & (distances < 2 * tolerance)
    telling &= errors[some] > 0.2 * errors[some].max(
        axis=1, where=telling, initial=0, keepdims=True
    )
    if telling.any():
        factor = np.clip(np.median(errors[some][telling] / distances[telling]), 0.1, 1e3)
        ensemble = dataclasses.replace(ensemble, forecaster=forecaster.with_noise_times(factor))

    spread = ensemble._each(scale, values[0])
    judged = np.arange(values[0, 0].size) if measured is None else np.flatnonzero(measured)
    cells = judged[np.linspace(0, len(judged) - 1, min(256, len(judged))).astype(int)]
    misses, widths, ratios = [], [], []
    for past, own, truth, error, own_key in zip(pasts, values, truths, errors, keys, strict=True):
        found = ensemble._spread(past, own, own_key)
        misses.append((np.abs(truth - found.centre) / spread).reshape(frames, -1)[:, cells])
        widths.append(found.width.reshape(frames, -1)[:, cells])
        ratios.append(error / found.distance)
    anomalies = np.abs(truths[:, 0] - ensemble._each(mean, values[0])) / spread
    usual = np.quantile(anomalies.reshape(len(truths), -1)[:, judged], level)
    return dataclasses.replace(
        ensemble,
        factors=_quantiles(np.divide(misses, widths), level),
        widest=WIDEST * np.maximum(usual, _quantiles(np.array(misses), level)),
        ratios=_quantiles(np.array(ratios), 0.5),
    )


def _by_lead(values: ByLead, frames: Run) -> np.ndarray:
    return values.reshape(-1, *[1] * (frames.ndim - 1))


def _quantiles(values: Float[np.ndarray, "starts leads *cells"], level: float) -> ByLead:
    """Pooled over neighbouring leads, fewer of them early on, and joined by straight lines."""
    leads = np.arange(values.shape[1])
    edges = np.unique(np.ceil(len(leads) * np.linspace(0, 1, BINS + 1) ** 2).astype(int))
    groups = np.split(leads, edges[1:-1])
    found = [np.quantile(values[:, group], level) for group in groups]
    return np.interp(leads, [group.mean() for group in groups], found)
