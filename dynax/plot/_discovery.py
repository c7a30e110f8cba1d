"""Learned vector fields, and how they compare."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from dynax.core import precision_of
from dynax.plot._panels import new_figure

if TYPE_CHECKING:
    from dynax.discover import Discovery, NeuralODE, Trajectories

CELLS, DOTS, SHOWN_RUNS = 40, 3000, 3
SHOWN_SEEDS, SHOWN_RECORDS = 400, 10


def discovery_figure(found: Discovery) -> Figure:
    """The best field, the first energy or diffusion, some held-out runs, and the ranking."""
    figure, panels = new_figure(2, 2, width=5.0)
    figure.set_figheight(8.0)
    field, scalar, runs, ranks = panels.flat
    best, models = found.best, [candidate.model for candidate in found.ranking]
    _draw_field(field, best.model, found.training)
    telling = (model for model in models if model.has_energy or model.diffusion is not None)
    if (model := next(telling, None)) is None:
        scalar.remove()
    else:
        _draw_scalar(scalar, model, found.training)

    for n in np.linspace(0, len(best.runs.times) - 1, SHOWN_RUNS).astype(int):
        is_shown = best.runs.lead[n] <= found.samples
        times, _, predicted, measured = (part[n, is_shown] for part in best.runs)
        (line,) = runs.plot(times - times[0], predicted[:, 0], linewidth=1)
        runs.plot(times - times[0], measured[:, 0], ".", color=line.get_color(), markersize=2.5)
    name = best.model.layout.names[0]
    runs.set(title="free runs (lines) and held-out data", xlabel="time", ylabel=_plain(name))

    errors = {own.structure: own.rmse for own in [found.formula, *found.ranking] if own}
    colours = ["tab:blue"] * len(errors) + ["0.7"] * len(found.baselines)
    errors |= found.baselines
    ranks.barh(list(errors), np.clip(list(errors.values()), 1e-16, 1e300), color=colours, log=True)
    ranks.invert_yaxis()
    ranks.set(title=f"error over {found.samples} samples", xlabel="RMSE")
    return figure


def field_figure(model: NeuralODE, data: Trajectories) -> Figure:
    """A field over the range of these tracks, beside its energy or diffusion if it has one."""
    has_scalar = model.has_energy or model.diffusion is not None
    figure, panels = new_figure(1, 1 + has_scalar, width=4.5)
    figure.set_figheight(4.0)
    _draw_field(panels[0, 0], model, data)
    if has_scalar:
        _draw_scalar(panels[0, 1], model, data)
    return figure


def fields_side_by_side(fields: Sequence[tuple[NeuralODE, Trajectories]]) -> Figure:
    figure, panels = new_figure(1, len(fields), width=4.5)
    figure.set_figheight(4.5)
    for axes, field in zip(panels.flat, fields, strict=True):
        _draw_field(axes, *field)
    return figure


def seeded_figure(tracks: Mapping[str, Float[np.ndarray, "seeds records axes"]]) -> Figure:
    """The ends of some tracks in each set, seen along the last axis and coloured by speed."""
    figure, panels = new_figure(1, len(tracks), width=4.0)
    figure.set_figheight(4.0)
    for axes, (name, own) in zip(panels.flat, tracks.items(), strict=True):
        ends = own[:SHOWN_SEEDS, -SHOWN_RECORDS:]
        speed = np.linalg.norm(np.diff(ends, axis=1), axis=-1)
        pieces = np.stack([ends[:, :-1, :2], ends[:, 1:, :2]], axis=2).reshape(-1, 2, 2)
        axes.add_collection(LineCollection(list(pieces), array=speed.ravel(), linewidths=0.5))
        axes.autoscale()
        axes.set(title=name, aspect="equal")
    return figure


def _draw_field(axes: Axes, model: NeuralODE, data: Trajectories) -> None:
    """Streamlines in the plane of the first two coordinates, or of the first q and its p."""
    title, dots = f"{model.layout.structure} field", data.q[:: len(data) // DOTS + 1]
    shown, (x, y), rates = _section(axes, model, data, model.vector_field)
    if len(shown) == 1:
        axes.plot(x, rates[0, :, 0])
        axes.set(title=title, ylabel="rate")
        return
    if model.layout.order == 1:
        axes.plot(*dots.T[:2], ".", color="0.75", markersize=1, zorder=0)
    u, v = (rates[..., n] for n in shown)
    axes.streamplot(x, y, u, v, color=np.hypot(u / np.ptp(x), v / np.ptp(y)), linewidth=0.8)
    axes.set(title=title, xlim=x[[0, -1]], ylim=y[[0, -1]])


def _draw_scalar(axes: Axes, model: NeuralODE, data: Trajectories) -> None:
    def diffusivity(state: Any) -> Any:
        return model.diffusivity(state).diagonal().mean()

    name, function = ("energy", model.energy) if model.has_energy else ("diffusion", diffusivity)
    shown, (x, y), values = _section(axes, model, data, function, in_space=True)
    values = values - model.has_energy * values.min()
    if len(shown) == 1:
        axes.plot(x, values[0])
    else:
        axes.figure.colorbar(axes.contourf(x, y, values, 16), ax=axes)
    axes.set(title=f"{name} of the {model.layout.structure} field")


def _section(
    axes: Axes,
    model: NeuralODE,
    data: Trajectories,
    function: Callable[[Any], Any],
    in_space: bool = False,
) -> tuple[list[int], tuple[np.ndarray, np.ndarray], Float[np.ndarray, "y x ..."]]:
    """A function's values on a grid, with the rest of the state at its mean. It labels the axes."""
    layout = model.layout
    is_phase = layout.order == 2 and not (in_space and layout.axes > 1)
    shown = [0, layout.axes if is_phase else 1][: len(layout.names)]
    centre, scale = np.asarray(model.units.centre, float), np.asarray(model.units.scale, float)
    ends = np.stack([centre - 2 * scale, centre + 2 * scale])
    measured = data.values[:, : len(centre)]
    ends[:, : measured.shape[1]] = measured.min(axis=0), measured.max(axis=0)
    lines = [np.linspace(ends[0, n], ends[1, n], CELLS) for n in shown]
    states = np.tile(centre, (CELLS if len(shown) > 1 else 1, CELLS, 1))
    states[..., shown] = np.stack(np.meshgrid(*lines), axis=-1).reshape(*states.shape[:2], -1)
    with precision_of(states):
        values = np.asarray(jax.jit(jax.vmap(jax.vmap(lambda state: function(state))))(states))
    axes.set(
        **dict(zip(("xlabel", "ylabel"), (_plain(layout.names[n]) for n in shown), strict=False))
    )
    return shown, (lines[0], lines[-1]), values


def _plain(name: str) -> str:
    """A column's name, without what Matplotlib would take for mathematics or cannot encode."""
    return name.encode("utf-8", "replace").decode().replace("$", "")
