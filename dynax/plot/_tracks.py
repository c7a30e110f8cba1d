"""Tracks, and what is measured from them."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Shaped
from matplotlib import colormaps
from matplotlib.figure import Figure

from dynax.analysis import VelocityField, in_order
from dynax.plot._panels import new_figure

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_POINTS = 20_000
COLOURS = 10


def tracks_figure(tracks: "DataFrame", image: Shaped[np.ndarray, "y x"] | None = None) -> Figure:
    """Tracks over an image, from the side too in 3D, and how long they are."""
    ordered = in_order(tracks, branches=True)
    lengths = np.bincount(ordered.track)
    views = [1, 2][: len(ordered.axes) - 1]
    figure, panels = new_figure(1, len(views) + 1, width=6.0)
    figure.set_figheight(5.0)
    stride = len(ordered.track) // MOST_POINTS + 1
    title = f"{len(lengths)} tracks" + (f", one in {stride} drawn" if stride > 1 else "")
    for axes, upward in zip(panels.flat, views, strict=False):
        for colour in range(COLOURS):
            is_drawn = ordered.track % (stride * COLOURS) == stride * colour
            breaks = 1 + np.flatnonzero(np.diff(ordered.track[is_drawn]))
            path = np.insert(ordered.position[is_drawn], breaks, np.nan, axis=0)
            style = {"color": colormaps["tab10"](colour), "linewidth": 0.7, "markersize": 0.8}
            axes.plot(path[:, 0], path[:, upward], ".-", **style)
        axes.set(title=title, xlabel="x", ylabel=ordered.axes[upward], aspect="equal")
    if image is not None:
        panels[0, 0].imshow(image, cmap="gray")
    longest = int(lengths.max(initial=1))
    panels[0, -1].hist(lengths, min(longest, 50), range=(0.5, longest + 0.5))
    panels[0, -1].set(xlabel="points in a track", ylabel="tracks")
    return figure


def msd_figure(curve: "DataFrame") -> Figure:
    """The result of `mean_squared_displacement`, beside the slope of plain diffusion."""
    figure, panels = new_figure(1, 1, width=4.5)
    time, msd = np.asarray(curve["time"]), np.asarray(curve["msd"])
    panels[0, 0].loglog(time, msd, "o", label="measured")
    panels[0, 0].loglog(time, time * np.median(msd / time), "k:", label="slope 1")
    panels[0, 0].set(xlabel="lag time", ylabel="mean squared displacement")
    panels[0, 0].legend()
    return figure


def velocity_figure(field: VelocityField) -> Figure:
    """Arrows over the speed; in 3D, those of the middle plane."""
    velocity = field.velocity
    velocity = velocity[:, velocity.shape[1] // 2] if velocity.ndim == 4 else velocity
    figure, panels = new_figure(1, 1, width=4.5)
    y, x = field.centres[-2:]
    speed = panels[0, 0].pcolormesh(x, y, np.linalg.norm(velocity, axis=0), shading="nearest")
    panels[0, 0].quiver(x, y, velocity[-1], velocity[-2], angles="xy", color="white")
    panels[0, 0].set(xlabel="x", ylabel="y", aspect="equal")
    figure.colorbar(speed, label="speed")
    return figure
