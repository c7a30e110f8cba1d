"""Try the methods that suit a series, choose one on its end, and continue it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from tqdm import tqdm

from dynax._errors import InputError, SimulationError
from dynax.core import require_count, require_memory, require_positive
from dynax.forecast._ensemble import Ensemble, Forecast, calibrate
from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._gaps import bridged, recent_past
from dynax.forecast._methods import Method, fit
from dynax.forecast._series import Measured, Run, as_runs, field_scales, split_end, windows
from dynax.forecast._skill import digits, history_within, scaled_errors

Shape = tuple[int, ...]

LEAST_FRAMES = 24
HELD_OUT = 0.2
LONGEST_CHECK = 4000
CHECKED_VALUES = 4_000_000
"""Starts times frames times their size, in the comparison and in the calibration."""
EXACT = 1e-5
"""A smaller error after one frame leaves nothing for a network to learn."""
FEWEST_CELLS, MOST_VARIABLES = 8, 50


@dataclasses.dataclass(frozen=True)
class Trial:
    """How one method did on the held-out end."""

    method: Method
    shape: Shape
    """The (fields, *space) as which it saw each frame."""
    forecaster: AbstractForecaster | None = None
    digits: float = -np.inf
    """The decimal digits that its forecasts kept, on average."""
    first_error: float = np.inf
    failure: str = ""


@dataclasses.dataclass(frozen=True)
class Continuation(Forecast):
    """A forecast in the series' own shape, with how it was made."""

    chosen: Trial
    trials: Sequence[Trial]
    ensemble: Ensemble
    interpolated: int
    """How many missing values were filled in."""


def continue_series(
    series: Float[ArrayLike, "time *frame"],
    dt: float,
    frames: int,
    *,
    method: Method | None = None,
    periodic: bool | None = None,
    level: float = 0.9,
    tolerance: float | None = None,
    key: PRNGKeyArray,
    progress: bool = False,
) -> Continuation:
    """Learn from a series, and forecast the `frames` that follow it.

    Args:
        series: (time,), (time, variables) or (time, fields, *space), with NaN in any gaps.
            Variables are tried as cells on a line too.
        dt: The time between frames.
        frames: How many to forecast.
        method: By default, the one that best forecasts the last fifth of the series.
        periodic: Whether opposite edges meet. By default the data decide.
        level: The share of values that the intervals should hold.
        tolerance: The error that ends the trust horizon, as in `calibrate`.
        key: Draws weights and ensemble members.
        progress: Show which method is being tried, on standard error.
    """
    require_positive(dt=dt)
    frames = require_count("frames", frames)
    if method not in (None, *get_args(Method)):
        raise InputError(f"the methods are {', '.join(get_args(Method))}, not {method!r}")
    given, is_outside = _checked(series)
    needed = given.nbytes + 3 * frames * given[0].nbytes
    job = f"a forecast of {frames} frames, with its intervals,"
    require_memory(needed, job, "ask for fewer", platform="cpu")
    filled = bridged(given)
    contest = _Contest(filled, is_outside, dt, frames, periodic, key)
    with tqdm(disable=not progress, leave=False, bar_format="{desc} [{elapsed}]") as bar:
        for name, shape in contest.worth_trying(method):
            bar.set_description_str(f"trying {name}")
            contest.enter(name, shape, briefly=method is None)
        bar.set_description_str("forecasting")
        chosen, model, past = contest.winner()
        held_out = contest.held_out(chosen.shape, model)
        starts = contest.starts(48 if chosen.method == "polynomial" else 24)
        options = {"level": level, "tolerance": tolerance, "starts": starts, "key": key}
        measured = contest.measured(chosen.shape)
        ensemble = calibrate(model, held_out, contest.leads, measured=measured, **options)
        found = ensemble.predict(past, frames, key=key)
    parts = (found.values, found.lower, found.upper)
    values, lower, upper = (
        np.where(is_outside, np.nan, part.reshape(frames, *given.shape[1:])) for part in parts
    )
    interpolated = int(np.isnan(given).sum() - np.isnan(filled).sum())
    how = (chosen, contest.trials, ensemble, interpolated)
    return Continuation(values, lower, upper, found.expected_error, found.trusted, *how)


def _checked(series: Float[ArrayLike, "time *frame"]) -> tuple[Run, np.ndarray]:
    """The series in floats, with its field's mean in each cell never measured; and those cells."""
    series = np.asarray(series)
    if series.dtype.kind not in "biuf" or not 1 <= series.ndim <= 5 or 0 in series.shape[1:]:
        raise InputError(
            "a series holds real numbers, as (time,), (time, variables) or (time, fields, "
            f"*space), not {series.dtype} of shape {series.shape}"
        )
    series = series.astype(np.result_type(series.dtype, np.float32))
    if len(series) < LEAST_FRAMES:
        raise InputError(
            f"the series is too short: it has {len(series)} frames, and learning takes at least "
            f"{LEAST_FRAMES}; record more, or check that time is the first axis"
        )
    if np.isinf(series).any():
        raise InputError("the series holds infinite values; mark what is missing with NaN")
    if (is_outside := np.isnan(series).all(axis=0)).all():
        raise InputError("the series holds only NaN; check the export")
    if is_outside.any():
        within = tuple(axis for axis in range(series.ndim) if axis != 1 or series.ndim == 2)
        is_known = ~np.isnan(series)
        total = series.sum(within, float, keepdims=True, where=is_known)
        means = total / np.maximum(1, is_known.sum(within, keepdims=True))
        series = np.where(is_outside, means.astype(series.dtype), series)
    if (np.nanmin(series, axis=0) == np.nanmax(series, axis=0)).all():
        raise InputError("the series is constant, so there is nothing to learn; check the export")
    return series, np.asarray(is_outside)


class _Contest:
    def __init__(
        self,
        series: Run,
        is_outside: np.ndarray,
        dt: float,
        frames: int,
        periodic: bool | None,
        key: PRNGKeyArray,
    ) -> None:
        self.series, self.dt, self.frames, self.periodic, self.key = (
            series,
            dt,
            frames,
            periodic,
            key,
        )
        self.runs = as_runs(series.reshape(len(series), -1), LEAST_FRAMES)
        self.training, end = split_end(self.runs, HELD_OUT)
        self.size = series[0].size
        most = min(2 * max(map(len, end)) // 3, LONGEST_CHECK, CHECKED_VALUES // (4 * self.size))
        self.leads = max(1, min(frames, most))
        self.trials: list[Trial] = []
        self.is_outside, self.shapes = is_outside, _shapes(series, is_outside)
        usual = self.shapes[0]
        self.scale = field_scales(_as(usual, self.runs), self.measured(usual))[1]

    def measured(self, shape: Shape) -> Measured:
        return ~self.is_outside.reshape(shape) if self.is_outside.any() else None

    def starts(self, most: int) -> int:
        return int(np.clip(CHECKED_VALUES // (self.leads * self.size), 4, most))

    def held_out(self, shape: Shape, model: AbstractForecaster) -> list[Run]:
        return _as(shape, split_end(self.runs, HELD_OUT, self._history(model))[1])

    def worth_trying(self, method: Method | None) -> Iterator[tuple[Method, Shape]]:
        """The cheap methods first, and the others only while they might still win."""
        usual = self.shapes[0]
        if method:
            for shape in self.shapes[: 1 + (method == "polynomial")]:
                yield method, shape
            return
        yield "persistence", usual
        yield "autoregression", usual
        for shape in self.shapes:
            yield "polynomial", shape
            if self._best().first_error < EXACT and self._best().method == "polynomial":
                return
        yield "esn", usual
        best = self._best()
        if not getattr(best.forecaster, "is_sparse", False) and best.digits < 4:
            yield "neural", usual
            yield "hybrid", usual

    def enter(self, method: Method, shape: Shape, briefly: bool) -> None:
        try:
            runs = _as(shape, self.training)
            model = fit(method, runs, self.dt, self.periodic, self.key, briefly=briefly)
            held_out = self.held_out(shape, model)
            stretches = windows(held_out, self._history(model) + self.leads, self.starts(12))
        except (InputError, SimulationError) as error:
            self.trials.append(Trial(method, shape, failure=str(error)))
            return
        # One at a time, as later calls will be, since compiling takes longer than running.
        forecasts = np.stack(
            [model.predict(past, self.leads) for past in stretches[:, : -self.leads]]
        )
        alike = (len(stretches), self.leads, *self.shapes[0])
        truth = stretches[:, -self.leads :].reshape(alike)
        errors = scaled_errors(
            truth, forecasts.reshape(alike), self.scale, self.measured(self.shapes[0])
        )
        self.trials.append(Trial(method, shape, model, digits(errors), np.median(errors[:, 0])))

    def winner(self) -> tuple[Trial, AbstractForecaster, Run]:
        """The best that stays in bounds for the whole forecast, and the past to start from."""
        self.trials.sort(key=lambda trial: -trial.digits)
        for rank, trial in enumerate(self.trials):
            if (model := trial.forecaster) is None:
                continue
            past = recent_past(model, self.series.reshape(-1, *trial.shape))
            stays = self._in_bounds(np.asarray(model.predict(past, self.frames)), trial)
            if stays.all():
                return trial, model, past
            failure = f"its forecast runs away after {np.argmin(stays)} frames; ask for fewer"
            self.trials[rank] = dataclasses.replace(trial, failure=failure)
        raise InputError(f"{self.trials[0].method} cannot be used: {self.trials[0].failure}")

    def _history(self, model: AbstractForecaster) -> int:
        return history_within(model, split_end(self.runs, HELD_OUT, model.history)[1], self.leads)

    def _best(self) -> Trial:
        return max(self.trials, key=lambda trial: trial.digits)

    def _in_bounds(self, forecast: Run, trial: Trial) -> np.ndarray:
        """Room is left for a trend. An exact model may grow as it likes."""
        known = self.series.reshape(len(self.series), self.shapes[0][0], -1)
        low, high = (extreme(known, axis=(0, 2))[:, None] for extreme in (np.nanmin, np.nanmax))
        room = np.maximum(high - low, 1e-3 * np.abs(high).max()) * (1 + self.frames / len(known))
        gaps = np.abs(forecast.reshape(self.frames, *known.shape[1:]) - (low + high) / 2)
        is_exact = trial.digits > 4
        return (np.isfinite(gaps) if is_exact else gaps <= 1.5 * room).all(axis=(1, 2))


def _as(shape: Shape, runs: Sequence[Run]) -> list[Run]:
    return [run.reshape(len(run), *shape) for run in runs]


def _shapes(series: Run, is_outside: np.ndarray) -> list[Shape]:
    """The ways to see a frame, the likelier first: as a grid, or as so many variables."""
    size, spread = series[0].size, np.nanstd(series, axis=0)[~is_outside]
    grid = series.shape[1:] if series.ndim > 2 else (1, size)
    if size == grid[0] or (series.ndim <= 2 and size < FEWEST_CELLS):
        return [(size,)]
    if size > MOST_VARIABLES:
        return [grid]
    are_alike = series.ndim > 2 or spread.max() < 3 * spread.min()
    return [grid, (size,)] if are_alike else [(size,), grid]
