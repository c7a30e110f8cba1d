"""Deal with the missing values of a series."""

import numpy as np
import scipy

from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._series import Run, stretches_of

SHORT_GAP = 4
ENOUGH = 200
"""With stretches this long between its gaps, a series is used as it is."""


def bridged(series: Run) -> Run:
    """With short gaps interpolated in time, if they would otherwise cut it into scraps."""
    whole = stretches_of(series)
    usable = sum(stop - start for start, stop in whole if stop - start >= ENOUGH)
    if len(whole) == 1 or usable > len(series) / 2:
        return series
    filled, times = series.reshape(len(series), -1).copy(), np.arange(len(series))
    for trace in filled.T:
        known = np.flatnonzero(np.isfinite(trace))
        if 1 < len(known) < len(trace):
            after = np.clip(np.searchsorted(known, times), 1, len(known) - 1)
            is_short = np.isnan(trace) & (known[after] - known[after - 1] <= SHORT_GAP + 1)
            spline = scipy.interpolate.CubicSpline(known, trace[known], extrapolate=False)
            trace[is_short] = spline(times[is_short])
    return filled.reshape(series.shape)


def recent_past(model: AbstractForecaster, series: Run) -> Run:
    """The frames that a forecast starts from, with the model's own forecasts in their gaps."""
    whole = stretches_of(series)
    start, stop = whole[whole[:, 1] - whole[:, 0] >= model.least_history][-1]
    past = series[max(start, stop - model.history) :].copy()
    for at in np.flatnonzero(np.isnan(past).reshape(len(past), -1).any(axis=1)):
        past[at] = np.where(np.isnan(past[at]), model.predict(past[:at], 1)[0], past[at])
    return past[-model.history :]
