"""Pictures of training, and of what a model estimates."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynax.plot._comparison import Image
from dynax.plot._fields import slices
from dynax.plot._panels import limits, new_figure, show

if TYPE_CHECKING:
    from dynax.training import History

Curve = tuple[Float[ArrayLike, " points"], Float[ArrayLike, " points"]]
Volume = Float[ArrayLike, "depth y x"]

SHOWN_LAYERS = 5
LARGEST_PANEL = 2.4


def picture_of(frames: Float[ArrayLike, "frames *space"]) -> Image:
    """The middle frame; in 1D all of them, and in 3D the middle one's three slices."""
    frames = np.asarray(frames)
    return frames if frames.ndim == 2 else slices(frames[len(frames) // 2][None])[0]


def training_figure(images: Mapping[str, Image], history: "History | None") -> Figure:
    """Some images, then the loss curves."""
    figure, panels = new_figure(1, len(images) + (history is not None))
    for axes, (name, image) in zip(panels[0], images.items(), strict=False):
        show(axes, image, name, aspect="auto")
    if history is not None:
        curves = {
            name: (history.step, getattr(history, name)) for name in ("training", "validation")
        }
        _draw(panels[0, -1], curves, xlabel="step", ylabel="loss", yscale="log")
    return figure


def curves_figure(panels: Mapping[str, Mapping[str, Curve]], **style: str) -> Figure:
    """One plot for each title, side by side. `style` goes to `Axes.set`."""
    figure, axes = new_figure(1, len(panels), width=4.4)
    for own, (title, curves) in zip(axes[0], panels.items(), strict=True):
        _draw(own, curves, title=title, **style)
    return figure


def layers_figure(
    volumes: Mapping[str, Volume], errors: Mapping[str, Float[ArrayLike, " depth"]] | None = None
) -> Figure:
    """A row of layers for each volume; on the right, any errors against depth."""
    depth = len(np.asarray(next(iter(volumes.values()))))
    shown = np.unique(np.linspace(0, depth - 1, SHOWN_LAYERS).round().astype(int))
    size = (LARGEST_PANEL * (len(shown) + 2 * bool(errors)), LARGEST_PANEL * len(volumes))
    figure = Figure(figsize=size, layout="constrained", dpi=100)
    grid = figure.add_gridspec(len(volumes), len(shown) + 2 * bool(errors))
    for row, (name, volume) in enumerate(volumes.items()):
        for column, layer in enumerate(shown):
            axes = figure.add_subplot(grid[row, column])
            axes.imshow(np.asarray(volume)[layer], interpolation="nearest", **limits(volume))
            title, label = f"depth {layer}" * (row == 0), name * (column == 0)
            axes.set(title=title, ylabel=label, xticks=[], yticks=[])
    if errors:
        curves = {name: (np.arange(np.size(error)), error) for name, error in errors.items()}
        axes = figure.add_subplot(grid[:, len(shown) :])
        _draw(axes, curves, xlabel="depth", ylabel="mean absolute error")
    return figure


def _draw(axes: Axes, curves: Mapping[str, Curve], **style: str) -> None:
    for name, (x, y) in curves.items():
        axes.plot(np.asarray(x), np.asarray(y), ".-", label=name, markersize=4)
    axes.set(**style)
    axes.legend(fontsize="small")
