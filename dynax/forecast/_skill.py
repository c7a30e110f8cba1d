"""Score forecasts against what followed."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._series import Measured, PerField, Run, counted
from dynax.forecast._windows import reach

Stretches = Float[np.ndarray, "starts time fields *space"]
Errors = Float[np.ndarray, "*starts leads"]


def scaled_errors(
    truth: Float[ArrayLike, "#starts leads fields *space"],
    forecasts: Float[ArrayLike, "starts leads fields *space"],
    scale: PerField,
    measured: Measured = None,
) -> Errors:
    """Each frame's mean absolute error in units of the fields' scales; infinite after a blow-up."""
    cells, fields = counted(measured)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(np.asarray(forecasts) - np.asarray(truth))
        errors = gaps.reshape(*gaps.shape[:3], -1).mean(axis=3, where=cells) / scale
        errors = errors.mean(axis=2, where=fields)
    return np.where(np.isnan(errors), np.inf, errors)


def history_within(model: AbstractForecaster, runs: Sequence[Run], leads: int) -> int:
    """As much of the past as the model reads and most of these runs leave room for."""
    return int(np.clip(reach(runs, leads), model.least_history, model.history))


def backtest(
    model: AbstractForecaster, stretches: Stretches, leads: int, scale: PerField
) -> Errors:
    """The errors of forecasting each stretch's last frames from those before them."""
    forecasts = model.predict_each(stretches[:, :-leads], leads)
    return scaled_errors(stretches[:, -leads:], forecasts, scale)


def digits(errors: Errors) -> float:
    """The decimal digits that forecasts keep, averaged over starts and lead times.

    Unlike a horizon it needs no threshold, and still ranks models that never cross one.
    """
    worst_so_far = np.maximum.accumulate(errors, axis=-1)
    return float(-np.log10(np.clip(worst_so_far, np.finfo(float).eps, 1)).mean())


def frames_within(errors: Errors, tolerance: float) -> Float[np.ndarray, "*starts"]:
    return np.cumprod(errors <= tolerance, axis=-1).sum(axis=-1)
