"""The parallel local echo state network as a forecaster (after Pathak et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.core import Parameter, as_parameter, cast_floats, require_count, require_positive
from dynax.forecast._forecaster import AbstractForecaster, Frame, Frames, jittered, per_field
from dynax.forecast._series import (
    Run,
    Series,
    as_runs,
    field_rms,
    field_scales,
    looks_periodic,
    split_end,
    windows,
)
from dynax.forecast._skill import backtest, digits
from dynax.nn import LocalESN
from dynax.nn._esn_fit import fit_for_ridges

State = tuple[Float[Array, "units *cells"], Frame]
"""The reservoirs before they have seen the frame, and the frame."""

LEAST_FRAMES = 60
PIECE = 128
RIDGES = (1e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2)
SEARCH_UNITS = 400
STENCILS = {0: [(1, 1)], 1: [(9, 1), (17, 2), (25, 2), (7, 1)], 2: [(3, 1), (5, 1), (9, 2)]}
CHOICES = {
    "input_scale": (0.2, 0.02, 0.07, 0.5, 1.2),
    "spectral_radius": (0.1, 0.0, 0.4, 0.9),
    "leak": (1.0, 0.3),
    "jitter": (0.0, 1e-4, 1e-2),
}
"""The first of each is where the search sets out. `jitter` is noise on the training inputs."""
CELL_STEPS = 200_000
"""Cells times steps in the long trials of one finalist."""


class EchoState(AbstractForecaster):
    """A reservoir at each cell reads the cells around it, and predicts the cell's change."""

    network: LocalESN
    mean: Float[Array, " fields"] = eqx.field(converter=as_parameter)
    scale: Float[Array, " fields"] = eqx.field(converter=as_parameter)
    noise: Float[Array, " fields"] = eqx.field(converter=as_parameter)
    dt: Parameter = eqx.field(converter=as_parameter)
    history: int = eqx.field(static=True)

    prefers_float64: ClassVar[bool] = True

    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> State:
        past = jittered(jnp.asarray(past)[-self.history :], self.noise, key)
        network = cast_floats(self.network, past.dtype)
        return network.run(None, jax.vmap(self._input)(past[:-1]))[0], past[-1]

    def step(self, state: State, t: Float[Array, ""] | float = 0.0) -> State:
        reservoirs, frame = state
        reservoirs, change = cast_floats(self.network, frame.dtype).step(
            reservoirs, self._input(frame)
        )
        change = jnp.moveaxis(change, -1, 0).reshape(frame.shape)
        return reservoirs, frame + per_field(self.scale, frame) * change

    def output(self, state: State) -> Frame:
        return state[1]

    def _input(self, frame: Frame) -> Float[Array, "*cells fields"]:
        scaled = (frame - per_field(self.mean, frame)) / per_field(self.scale, frame)
        return jnp.moveaxis(scaled, 0, -1) if frame.ndim > 1 else scaled[None]


def fit_echo_state(
    series: Series,
    dt: float,
    *,
    periodic: bool | None = None,
    units: int = 400,
    samples: int = 100_000,
    key: PRNGKeyArray,
    **fixed: Any,
) -> EchoState:
    """Fit in float64, and tune one setting at a time by forecasts of the series' last fifth.

    Args:
        series: (time, fields, *space), or a list of such runs.
        dt: The time between frames.
        periodic: Whether opposite edges meet. By default, whether they look alike.
        units: The size of each reservoir.
        samples: The most cells times frames to regress on.
        key: Draws the reservoir.
        fixed: Settings not to search: `stencil` (a width and a spacing), `input_scale`,
            `spectral_radius`, `leak` and `jitter`.
    """
    require_positive(dt=dt)
    runs = [run.astype(float) for run in as_runs(series, LEAST_FRAMES)]
    choices = {"stencil": STENCILS.get(runs[0].ndim - 2, [(3, 1)]), **CHOICES}
    choices |= {name: [value] for name, value in fixed.items()}
    periodic = looks_periodic(runs) if periodic is None else periodic
    with jax.enable_x64(True):
        search = _Search(runs, dt, periodic, min(require_count("units", units), SEARCH_UNITS), key)
        settings = {name: values[0] for name, values in choices.items()}
        fewer = min(require_count("samples", samples), 25_000)
        tried = [(settings, search.fit(settings, fewer))]
        for name, values in choices.items():
            others = [settings | {name: value} for value in values[1:]]
            tried += [(other, search.fit(other, fewer)) for other in others]
            settings = max(tried, key=lambda trial: max(trial[1]))[0]
        # A small ridge wins over a few steps, but may be unstable over many.
        for_ridge = [max(tried, key=lambda trial: trial[1][i])[0] for i in range(len(RIDGES))]
        return _Search(runs, dt, periodic, units, key).final(for_ridge, samples)


class _Search:
    def __init__(
        self, runs: Sequence[Run], dt: float, periodic: bool, units: int, key: PRNGKeyArray
    ) -> None:
        self.dt, self.periodic, self.units, self.key = dt, periodic, units, key
        self.mean, self.scale = field_scales(runs)
        self.cells = math.prod(runs[0].shape[2:])
        self.history = min(32, max(map(len, runs)) // 8)
        self.training, self.held_out = split_end(runs, 0.2, self.history)
        self.longest = max(map(len, self.held_out)) - self.history

    def fit(self, settings: dict[str, Any], samples: int) -> list[float]:
        """For each ridge, the score of short forecasts."""
        leads = max(1, min(48, self.longest // 2))
        return [
            self._score(model, leads, CELL_STEPS / 40) for model in self._models(settings, samples)
        ]

    def final(self, for_ridge: Sequence[dict[str, Any]], samples: int) -> EchoState:
        fitted = {str(settings): settings for settings in for_ridge}
        fitted = {name: self._models(settings, samples) for name, settings in fitted.items()}
        finalists = [fitted[str(settings)][i] for i, settings in enumerate(for_ridge)]
        leads = int(np.clip(CELL_STEPS / 8 / self.cells, 48, 800))
        leads = max(1, min(leads, self.longest // 2))
        best = max(finalists, key=lambda model: self._score(model, leads, CELL_STEPS))
        stretches = windows(self.held_out, self.history + 1, 16)
        errors = np.asarray(best.predict_each(stretches[:, :-1], 1))[:, 0] - stretches[:, -1]
        return eqx.tree_at(lambda model: model.noise, best, field_rms(errors))

    def _score(self, model: EchoState, leads: int, budget: float) -> float:
        starts = int(np.clip(budget / ((leads + self.history) * self.cells), 1, 32))
        stretches = windows(self.held_out, self.history + leads, starts)
        return digits(backtest(model, stretches, leads, self.scale))

    def _models(self, settings: dict[str, Any], samples: int) -> list[EchoState]:
        options = dict(settings)
        (width, spacing), jitter = options.pop("stencil"), options.pop("jitter")
        length = min(PIECE + self.history, max(map(len, self.training)))
        useful = length - self.history
        pixels = math.ceil(samples / useful)
        pieces = windows(self.training, length, max(4, 4 * pixels // self.cells), useful - 1)
        pieces = np.moveaxis(pieces, 2, -1) if pieces.ndim > 3 else pieces[:, :, None]
        pieces = (pieces - self.mean) / self.scale
        inputs = pieces[:, :-1]
        if jitter:
            inputs = inputs + jitter * np.random.default_rng(0).standard_normal(inputs.shape)
        fields = len(self.mean)
        network = LocalESN(
            fields,
            fields,
            dimensions=pieces.ndim - 3,
            width=width,
            spacing=spacing,
            periodic=self.periodic,
            units=self.units,
            density=min(1, 8 / self.units),
            bias=2.0,
            key=self.key,
            **options,
        )
        changes = pieces[:, 1:] - inputs
        networks = fit_for_ridges(
            network, inputs, changes, RIDGES, pixels, self.history - 2, 1, self.key
        )
        rest = (self.mean, self.scale, 0 * self.scale, self.dt, self.history)
        return [EchoState(network, *rest) for network in networks]  # pyright: ignore
