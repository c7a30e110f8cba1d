"""Pieces that figures share."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(rows: int, columns: int, width: float = 3.6) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * columns, 3.0 * rows), layout="constrained", dpi=110)
    return figure, figure.subplots(rows, columns, squeeze=False)


def limits(*arrays: Float[ArrayLike, "..."], trim: float = 0.0) -> dict[str, Any]:
    """One colour range for several images, without the `trim` most extreme values at each end."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [trim, 1 - trim]) if values.size else (0, 1)
    return {"vmin": float(low), "vmax": float(high)}


def show(axes: Axes, image: Float[ArrayLike, "y x"], title: str, **style: Any) -> None:
    shown = axes.imshow(np.asarray(image), interpolation="nearest", **style)
    axes.set(title=title, xticks=[], yticks=[])
    axes.figure.colorbar(shown, ax=axes, shrink=0.85)


def show_space_time(
    axes: Axes,
    movie: Float[ArrayLike, "time x"],
    times: Float[ArrayLike, " time"],
    title: str,
    **style: Any,
) -> None:
    movie, times = np.asarray(movie), np.asarray(times)
    half = (times[-1] - times[0]) / (len(times) - 1) / 2 if len(times) > 1 else 0.5
    extent = (times[0] - half, times[-1] + half, 0, movie.shape[1])
    shown = axes.imshow(movie.T, aspect="auto", origin="lower", extent=extent, **style)
    axes.set(title=title, xlabel="time", ylabel="cell")
    axes.figure.colorbar(shown, ax=axes, shrink=0.85)
