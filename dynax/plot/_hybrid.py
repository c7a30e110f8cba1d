"""A forecast of a 2D field beside what happened."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.figure import Figure

from dynax.plot._learned import Curve, _draw
from dynax.plot._panels import limits

SHOWN_FRAMES = 4
PANEL = 2.6


def rollout_figure(
    movies: Mapping[str, Float[ArrayLike, "time y x"]],
    times: Float[ArrayLike, " time"],
    errors: Mapping[str, Curve],
    **style: str,
) -> Figure:
    """A row of frames for each movie, in the first one's colours, and below them some curves."""
    first, times = np.asarray(next(iter(movies.values()))), np.asarray(times)
    shown = np.linspace(0, len(first) - 1, SHOWN_FRAMES + 1).round().astype(int)[1:]
    heights = [0.3 + PANEL * first.shape[1] / first.shape[2]] * len(movies) + [3.0]
    figure = Figure(figsize=(PANEL * SHOWN_FRAMES, sum(heights)), layout="constrained", dpi=100)
    grid, colours = (
        figure.add_gridspec(len(heights), SHOWN_FRAMES, height_ratios=heights),
        limits(first),
    )
    for row, (name, movie) in enumerate(movies.items()):
        for column, frame in enumerate(shown):
            axes = figure.add_subplot(grid[row, column])
            axes.imshow(np.asarray(movie)[frame], interpolation="nearest", **colours)
            axes.set_title(f"{name}, t = {times[frame]:g}", fontsize="small")
            axes.set_axis_off()
    _draw(figure.add_subplot(grid[-1, :]), errors, **style)
    return figure
