"""An estimate beside what it estimates."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.figure import Figure

from dynax.analysis import activation_time, smooth_known
from dynax.plot._fields import Movie, slices
from dynax.plot._panels import limits, new_figure, show, show_space_time

Image = Float[ArrayLike, "y x"]


def comparison_figure(columns: Mapping[str, Mapping[str, Image]]) -> Figure:
    """A column per quantity, with its versions (truth, estimate) one above the other."""
    figure, panels = new_figure(max(map(len, columns.values())), len(columns))
    for column, (quantity, versions) in zip(panels.T, columns.items(), strict=True):
        scale = limits(*versions.values())
        for axes, (version, image) in zip(column, versions.items(), strict=False):
            show(axes, image, f"{quantity}: {version}", **scale)
    return figure


def fit_figure(
    measured: Movie, fitted: Movie, hidden: Mapping[str, Movie], times: Float[ArrayLike, " time"]
) -> Figure:
    """Space-time plots in 1D. Otherwise activation maps, a frame, traces and a hidden field."""
    both = {"measured": slices(measured), "fitted": slices(fitted)}
    hidden, times = {name: slices(movie) for name, movie in hidden.items()}, np.asarray(times)
    scale = limits(*both.values(), trim=0.001)
    if np.ndim(measured) == 2:
        rest = {"fitted − measured": both["fitted"] - both["measured"], **hidden}
        figure, panels = new_figure(2 + len(rest), 1, width=9)
        for axes, (name, movie) in zip(panels[:, 0], (both | rest).items(), strict=True):
            show_space_time(axes, movie, times, name, **(scale if name in both else {}))
        return figure

    figure, panels = new_figure(2, 3)
    level = np.mean(list(limits(both["fitted"], trim=0.001).values()))
    outside = np.isnan(both["measured"]).all(axis=0)
    maps = {}
    for name, movie in both.items():
        onset = activation_time(
            smooth_known(movie, (0.7, 0, 0)), times[1] - times[0], level, count_start=True
        )
        maps[name] = np.where(outside, np.nan, onset)
    frame = np.argmax(np.nan_to_num(both["fitted"]).std(axis=(1, 2)))
    for row, name in zip(panels, both, strict=True):
        show(
            row[0],
            maps[name],
            f"{name} activation time",
            cmap="turbo",
            **limits(*maps.values(), trim=0.02),
        )
        show(row[1], both[name][frame], f"{name} at t = {times[frame]:.4g}", **scale)

    pixels = np.argwhere(~outside)
    for colour, (y, x) in enumerate(pixels[[len(pixels) // 7, 6 * len(pixels) // 7]]):
        panels[0, 2].plot(times, both["measured"][:, y, x], ".", color=f"C{colour}", markersize=3)
        panels[0, 2].plot(times, both["fitted"][:, y, x], color=f"C{colour}")
    panels[0, 2].set(title="two pixels: measured and fitted", xlabel="time")
    if hidden:
        name, movie = next(iter(hidden.items()))
        show(
            panels[1, 2],
            np.asarray(movie)[frame],
            f"hidden {name} at t = {times[frame]:.4g}",
            cmap="magma",
        )
    else:
        panels[1, 2].remove()
    return figure
