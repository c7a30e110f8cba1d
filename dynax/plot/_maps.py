"""A recording's wave maps."""

import numpy as np
from matplotlib.figure import Figure

from dynax.analysis import WaveMaps
from dynax.plot._fields import slices
from dynax.plot._panels import limits, new_figure, show


def maps_figure(maps: WaveMaps) -> Figure:
    """Activation, duration, speed and phase; in 3D, their middle slices."""
    images = {
        "activation time": maps.activation,
        "APD80": maps.apd80,
        "conduction speed": maps.speed,
        "phase, middle frame": maps.phase[len(maps.phase) // 2],
    }
    figure, panels = new_figure(2, 2, width=4.2)
    for axes, (title, image) in zip(panels.flat, images.items(), strict=True):
        if image.ndim == 1:
            axes.plot(image)
            axes.set(title=title, xlabel="cell")
        elif title.startswith("phase"):
            show(axes, slices(image[None])[0], title, cmap="twilight", vmin=-np.pi, vmax=np.pi)
        else:
            show(axes, slices(image[None])[0], title, cmap="turbo", **limits(image, trim=0.02))
    if maps.activation.ndim == 2:
        stride = max(1, max(maps.activation.shape) // 12)
        y, x = np.indices(maps.activation.shape)[:, ::stride, ::stride]
        down, across = np.ma.divide(maps.velocity, maps.speed)[:, ::stride, ::stride]
        panels[0, 0].quiver(x, y, across, down, angles="xy")
    return figure
