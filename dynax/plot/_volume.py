"""Figures of calibrations and of tracking in space."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from dynax.plot._panels import limits, new_figure, show
from dynax.tracking.volume import Scores


def calibration_figure(
    points: Float[np.ndarray, "n 3"],
    pixels: Float[np.ndarray, "n 2"],
    errors: Float[np.ndarray, "n 2"],
) -> Figure:
    """Where in the image a camera misses its target, and by how much."""
    figure, ((arrows, cloud),) = new_figure(1, 2, width=4.5)
    longest = np.hypot(*errors.T).max() + 1e-9
    scale = longest / (0.08 * np.ptp(pixels, axis=0).max())
    drawn = arrows.quiver(
        *pixels.T, *errors.T, points[:, 2], angles="xy", scale_units="xy", scale=scale
    )
    arrows.set(title=f"errors, {1 / scale:.3g} times enlarged", xlabel="x", ylabel="y", aspect=1)
    arrows.invert_yaxis()
    figure.colorbar(drawn, ax=arrows, label="Z")
    cloud.scatter(*errors.T, 6, points[:, 2])
    cloud.set(title="errors in pixels", xlabel="x", ylabel="y", aspect=1)
    return figure


def density_figure(
    image: Float[np.ndarray, "y x"],
    scores: Mapping[tuple[float, float], Scores],
    converged: Mapping[tuple[float, float], float],
    published: Sequence[tuple[float, float]],
) -> Figure:
    """Matched particles by frame and by density. The keys are a density and a step."""
    figure, ((sample, growth, sweep),) = new_figure(1, 3, width=4.2)
    show(sample, image, "a part of the densest image", cmap="gray", **limits(image, trim=0.002))
    densities, steps = (sorted(set(values)) for values in zip(*scores, strict=True))
    for (density, step), own in scores.items():
        style = {"color": f"C{densities.index(density)}", "linestyle": "-:"[step != steps[0]]}
        growth.plot(100 * own.matched, label=f"{density:g}" if step == steps[0] else None, **style)
    growth.set(xlabel="frame", ylabel="matched, %", title=f"dotted: {steps[-1]:g} px a frame")
    growth.legend(title="per pixel", fontsize="small")
    for step in steps:
        shares = [(density, 100 * x) for (density, own), x in converged.items() if own == step]
        sweep.plot(*zip(*shares, strict=True), "o-", label=f"{step:g} px a frame")
    sweep.plot(*zip(*published, strict=True), "kx", label="Herzog (2021)")
    sweep.set(xlabel="particles per pixel", ylabel="matched, %", title="once converged")
    sweep.legend()
    return figure
