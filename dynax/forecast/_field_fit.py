"""Learn a vector field from a series."""

import dataclasses
from collections.abc import Sequence
from operator import itemgetter

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from dynax._errors import InputError
from dynax.core import require_count, require_positive
from dynax.forecast import _evaluate as evaluate
from dynax.forecast._gauss_newton import Descent, Segments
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
ROUNDS = 10
BENDS = (0.05, 0.7)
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

    def first_guess(coupling: Coupling, periodic: bool, bend: float) -> tuple[float, VectorField]:
        terms, network = library(fields, space, coupling, radius, 1 if units else degree), None
        if units and key is not None:
            taps = taps_of(fields, space, coupling, radius)
            _require_few(units * (len(taps) + 1 + fields) + fields * len(terms))
            network = _random_network(runs, taps, periodic, units, bend, key)
        found = regress(runs, dt, terms, periodic, network)
        return found.score, VectorField(
            entries=found.entries,
            coefficients=found.coefficients,  # pyright: ignore
            forcing=np.zeros((fields, *space)),  # pyright: ignore
            network=found.network,
            periodic=periodic,
            scheme="etdrk4" if coupling == "spectral" else "rk4",
            substeps=1,
            dt=np.float64(dt),
            noise=np.zeros(fields),  # pyright: ignore
            gain=np.float64(1),
            history=1,
        )

    with jax.enable_x64(True):
        geometries = _geometries(runs, periodic, coupling)
        by_bend = (
            [first_guess(*own, bend) for own in geometries] for bend in BENDS[: 1 + bool(units)]
        )
        return _refined([min(found, key=itemgetter(0))[1] for found in by_bend], runs)


def _require_few(weights: int) -> None:
    if weights > MOST_WEIGHTS:
        raise InputError(
            f"Gauss-Newton takes up to {MOST_WEIGHTS} weights, and this network has {weights}; "
            "use fewer variables, units or neighbours"
        )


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
    if not may_wrap or periodic is None:
        found.append(("stencil", False))
    return [geometry for geometry in found if coupling in (None, geometry[0])]


def _random_network(
    runs: Sequence[Run], taps: list[Tap], periodic: bool, units: int, bend: float, key: PRNGKeyArray
) -> RateNetwork:
    """Its units' inputs have a spread of about `bend`, and so are nearly linear for a small one."""
    fields = runs[0].shape[1]
    frames = windows(runs, 1, 64)[:, 0]
    values = jax.vmap(lambda frame: evaluate.read_cells(frame, taps, periodic))(frames)
    mean, scale = field_scales([np.asarray(values)])
    layer = Dense(len(taps), units, gain=bend, key=key)
    weight = np.asarray(layer.weight, float) / scale[:, None]
    bias = np.linspace(-1, 1, units) - mean @ weight
    layer = eqx.tree_at(lambda layer: (layer.weight, layer.bias), layer, (weight, bias))
    return RateNetwork(layer, np.zeros((units, fields)), tuple(taps))  # pyright: ignore[reportArgumentType]


def _refined(guesses: Sequence[VectorField], runs: Sequence[Run]) -> VectorField:
    """From whichever guess leads after a few rounds."""
    scale, longest = field_scales(runs)[1], max(map(len, runs))
    descents = [Descent(guess, _segments(guess, runs, SHORT, 16_000), scale) for guess in guesses]
    if len(descents) > 1:
        for descent in descents:
            descent.run(rounds=3, choose_scheme=_can_choose_scheme(descent.model))
    descent = min(descents, key=lambda descent: descent.cost / descent.residuals.size)
    # A small network can afford many more rounds, and needs them.
    rounds = int(np.clip(ROUNDS * (300 / max(1, len(descent.values))) ** 2, ROUNDS, 100))
    descent.run(
        rounds if descent.model.network else ROUNDS, choose_scheme=_can_choose_scheme(descent.model)
    )
    if (model := descent.result()).gain < 0.6:
        descent = Descent(model, _segments(model, runs, min(LONG, longest // 2), 400_000), scale)
        descent.run(ROUNDS // 2, choose_scheme=False)
        model = descent.result()
    history = 1 if model.gain == 1 else round((SETTLING + WINDOW) / float(model.gain))
    return dataclasses.replace(model, history=max(1, min(history, longest // 2)))


def _can_choose_scheme(model: VectorField) -> bool:
    """A network on a stencil would absorb a coarse scheme's error, and so takes a fine one."""
    return model.network is None or model.scheme == "etdrk4"


def _segments(model: VectorField, runs: Sequence[Run], length: int, values: int) -> Segments:
    """About this long, and with about this many values in all."""
    unknowns = sum(np.size(x) for x in jax.tree.leaves((model.coefficients, model.network)))
    frames = max(2, min(values, JACOBIAN_SIZE // max(1, unknowns)) // model.forcing.size)
    # A forcing is told from chance by the scatter between segments, so 16 are wanted.
    length = min(length, max(SHORT, length // 2, frames // 16))
    count = max(frames // length, min(16, 2**16 // model.forcing.size), 1)
    return windows(runs, length, min(count, 256), length - 1)
