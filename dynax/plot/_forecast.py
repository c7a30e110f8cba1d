"""A forecast after the past that it continues."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.figure import Figure

from dynax.plot._panels import new_figure, show_space_time

if TYPE_CHECKING:
    from dynax.forecast import Forecast

TRACES = 2


def forecast_figure(
    past: Float[ArrayLike, "time *frame"],
    forecast: "Forecast",
    times: Float[ArrayLike, " frames"],
    dt: float,
) -> Figure:
    """A line through space against time, traces with their intervals, and the expected error."""
    times = np.asarray(times)
    past = np.asarray(past)[-max(20, len(times) // 2) :]
    earlier = times[0] - dt * np.arange(len(past), 0, -1)
    both, has_space = np.concatenate([past, forecast.values]), past[0].size > 2 * TRACES
    figure, panels = new_figure(2 + has_space, 1, width=10)
    *_, traces, errors = panels[:, 0]
    if has_space:
        middle = [0, *(n // 2 for n in both.shape[2:-1])][: both.ndim - 2]
        line = both[(slice(None), *middle)]
        show_space_time(panels[0, 0], line, np.append(earlier, times), "past and forecast")

    columns = both.reshape(len(both), -1)
    measured = np.flatnonzero(np.isfinite(columns[-1]))
    chosen = np.unique(measured[np.linspace(0, len(measured), TRACES + 2).astype(int)[1:-1]])
    for colour, cell in enumerate(chosen):
        lower, upper = (
            x.reshape(len(times), -1)[:, cell] for x in (forecast.lower, forecast.upper)
        )
        traces.plot(np.append(earlier, times), columns[:, cell], color=f"C{colour}", linewidth=1)
        traces.fill_between(times, lower, upper, color=f"C{colour}", alpha=0.2, linewidth=0)
    traces.set(title="with intervals; dashed: the start, and the trust horizon", xlabel="time")
    errors.semilogy(times, np.maximum(forecast.expected_error, np.finfo(float).eps))
    errors.set(
        title="expected error, in standard deviations", xlabel="time", xlim=traces.get_xlim()
    )
    for axes in panels[:, 0]:
        for frames in (0, forecast.trusted):
            axes.axvline(earlier[-1] + dt * frames, color="black", linestyle="--", linewidth=1)
    return figure
