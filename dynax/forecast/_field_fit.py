"""Learn a vector field from a series."""

import dataclasses
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from dynax._errors import InputError, SimulationError
from dynax.core import require_count, require_positive
from dynax.forecast import _evaluate as evaluate
from dynax.forecast._gauss_newton import Descent
from dynax.forecast._series import Run, Series, as_runs, field_scales, looks_periodic, windows
from dynax.forecast._start import SETTLING, WINDOW
from dynax.forecast._terms import Coupling, Tap, library, taps_of
from dynax.forecast._vector_field import RateNetwork, VectorField
from dynax.forecast._weak_form import regress
from dynax.nn import Dense

LEAST_FRAMES = 12
SHORT, LONG = 7, 96
"""The frames in a segment, to fit clean and noisy data."""
JACOBIAN_SIZE = 4_000_000
BENDS = (0.05, 0.25, 1.0)
MOST_WEIGHTS = 1200
MOST_VALUES = 2**17


def fit_vector_field(
    series: Series,
    dt: float,
    *,
    periodic: bool | None = None,
    coupling: Coupling | None = None,
    radius: int | None = None,
    degree: int | None = None,
    units: int = 0,
    key: PRNGKeyArray | None = None,
) -> VectorField:
    """Choose terms by sparse regression, then fit them through the integrator in float64.

    Args:
        series: (time, fields, *space), or a list of such runs. Without space, each variable's
            rate may depend on all the others.
        dt: The time between frames.
        periodic: Whether opposite edges meet. By default, whichever fits better.
        coupling: "stencil" reads the cells within `radius`. "spectral" takes derivatives by
            Fourier transform, and solves the linear ones exactly. By default, the better.
        radius: By default 3 for one field on a line, 2 for several, and 1 on a grid.
        degree: Of the polynomial. By default 2, and 3 within a cell.
        units: Learn a network with this many tanh units, beside linear terms alone.
        key: Draws the network.
    """
    require_positive(dt=dt)
    for name, value in {"radius": radius, "degree": degree}.items():
        require_count(name, 1 if value is None else value)
    if require_count("units", units, least=0) and key is None:
        raise InputError("a network's weights are random; give a key")
    runs = [run.astype(float) for run in as_runs(series, LEAST_FRAMES)]
    fields, *space = runs[0].shape[1:]
    if (size := runs[0][0].size) > MOST_VALUES:
        raise InputError(
            f"a vector field takes up to {MOST_VALUES} values a frame, not {size}; crop"
        )

    with jax.enable_x64(True):
        found = []
        for own_coupling, is_periodic in _geometries(runs, periodic, coupling):
            terms = library(fields, space, own_coupling, radius, 1 if units else degree)
            networks = [None]
            if units and key is not None:
                taps = taps_of(fields, space, own_coupling, radius)
                networks = [_random_network(runs, taps, is_periodic, units, g, key) for g in BENDS]
            for network in networks:
                first = regress(runs, dt, terms, is_periodic, network)
                found.append((first, own_coupling, is_periodic))
        first, own_coupling, is_periodic = min(found, key=lambda trial: trial[0].score)
        model = VectorField(
            entries=first.entries,
            coefficients=first.coefficients,
            forcing=np.zeros(runs[0].shape[1:]),
            network=first.network,
            periodic=is_periodic,
            scheme="etdrk4" if own_coupling == "spectral" else "rk4",
            substeps=1,
            dt=np.float64(dt),
            noise=np.zeros(fields),
            gain=np.float64(1),
            history=1,
        )
        return _refined(model, runs)


def _geometries(
    runs: Sequence[Run], periodic: bool | None, coupling: Coupling | None
) -> list[tuple[Coupling, bool]]:
    if coupling not in (None, "stencil", "spectral"):
        raise InputError(f"coupling must be 'stencil' or 'spectral', not {coupling!r}")
    has_space = runs[0].ndim > 2
    may_wrap = has_space and (looks_periodic(runs) if periodic is None else periodic)
    if coupling == "spectral":
        if not has_space or periodic is False:
            raise InputError("spectral coupling needs a periodic grid; use a stencil")
        return [("spectral", True)]
    found: list[tuple[Coupling, bool]] = [("stencil", True), ("spectral", True)] * may_wrap
    found += [("stencil", False)] * (not may_wrap or periodic is None)
    return [geometry for geometry in found if coupling in (None, geometry[0])]


def _random_network(
    runs: Sequence[Run], taps: list[Tap], periodic: bool, units: int, bend: float, key: PRNGKeyArray
) -> RateNetwork:
    """Its units' inputs have a spread of about `bend`, and so are nearly linear for a small one."""
    fields = runs[0].shape[1]
    if (weights := units * (len(taps) + 1 + fields)) > MOST_WEIGHTS:
        raise InputError(
            f"Gauss-Newton takes up to {MOST_WEIGHTS} weights, and this network has {weights}; "
            "use fewer units or a smaller radius"
        )
    frames = windows(runs, 1, 64)[:, 0]
    values = jax.vmap(lambda frame: evaluate.read_cells(frame, taps, periodic))(frames)
    mean, scale = field_scales([np.asarray(values)])
    layer = Dense(len(taps), units, gain=bend, key=key)
    weight = np.asarray(layer.weight, float) / scale[:, None]
    bias = np.linspace(-1, 1, units) - mean @ weight
    layer = eqx.tree_at(lambda layer: (layer.weight, layer.bias), layer, (weight, bias))
    return RateNetwork(layer, np.zeros((units, fields)), tuple(taps))  # pyright: ignore[reportArgumentType]


def _refined(model: VectorField, runs: Sequence[Run]) -> VectorField:
    scale, longest = field_scales(runs)[1], max(map(len, runs))

    def descend(
        model: VectorField, length: int, residuals: int, choose_scheme: bool
    ) -> VectorField:
        unknowns = sum(np.size(x) for x in jax.tree.leaves((model.coefficients, model.network)))
        residuals = min(residuals, JACOBIAN_SIZE // max(1, unknowns))
        frames = max(2, residuals // model.forcing.size)
        # A forcing is told from chance by the scatter between segments.
        length = min(length, max(SHORT, length // 2, frames // 16))
        count = max(frames // length, min(16, 2**16 // model.forcing.size), 1)
        descent = Descent(model, windows(runs, length, min(count, 256), length - 1), scale)
        descent.run(rounds=12 if model.network else 8, choose_scheme=choose_scheme)
        if not math.isfinite(descent.cost):
            raise SimulationError(
                "the fitted vector field blows up within a frame; the series may be sampled too "
                "coarsely, or lack some of the system's variables"
            )
        return descent.result()

    model = descend(model, SHORT, 16_000, choose_scheme=model.network is None)
    if model.gain < 0.6:
        model = descend(model, min(LONG, longest // 2), 400_000, choose_scheme=False)
    history = 1 if model.gain == 1 else round((SETTLING + WINDOW) / float(model.gain))
    return dataclasses.replace(model, history=max(1, min(history, longest // 2)))
