"""Lyapunov exponents and dimensions of Lorenz-96 and Kuramoto-Sivashinsky (Herzog 2021)."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from dynax.analysis._lyapunov import Spectrum, lyapunov_spectrum
from dynax.studies._report import Report, Row, Scale
from dynax.systems import AbstractSystem, KuramotoSivashinsky
from dynax.systems._lorenz96 import Lorenz96

PUBLISHED = {32: (1.64, 21.7), 64: (1.72, 43.0), 128: (1.77, 86.6), 256: (1.79, 173.3)}
"""The largest exponent and the dimension of Lorenz-96, by number of sites."""
RINGS = {22: (64, 0.0), 100: (256, 0.01), 200: (512, 0.01)}
"""The points and the forcing of Kuramoto-Sivashinsky, by length."""
EVERY = 100
SHARE_OF_SPECTRUM = 0.75
"""The exponents' sum turns negative about two thirds of the way down."""


class Effort(NamedTuple):
    runs: int
    transient: int
    steps: int


@dataclasses.dataclass(frozen=True)
class Settings:
    """The largest exponent converges slowly but needs one tangent; a dimension is the reverse."""

    sites: tuple[int, ...]
    lengths: tuple[int, ...]
    exponent: Effort
    dimension: Effort
    kuramoto_sivashinsky: Effort


SETTINGS: dict[Scale, Settings] = {
    "smoke": Settings(
        (32,), (22,), Effort(4, 3000, 20_000), Effort(4, 3000, 5000), Effort(4, 1000, 10_000)
    ),
    "cpu": Settings(
        tuple(PUBLISHED),
        tuple(RINGS),
        exponent=Effort(16, 30_000, 200_000),
        dimension=Effort(8, 4000, 10_000),
        kuramoto_sivashinsky=Effort(16, 4000, 40_000),
    ),
    "paper": Settings(
        tuple(PUBLISHED),
        tuple(RINGS),
        exponent=Effort(100, 30_000, 200_000),
        dimension=Effort(16, 5000, 50_000),
        kuramoto_sivashinsky=Effort(100, 4000, 40_000),
    ),
}


def run(scale: Scale) -> Report:
    settings = SETTINGS[scale]
    figure = Figure(figsize=(13, 4), layout="constrained")
    lorenz_axes, spectrum_axes, ring_axes = figure.subplots(1, 3)
    rows = []

    for sites in tqdm(settings.sites, "Lorenz-96", disable=None):
        system, key, label = Lorenz96(), f"lorenz96_{sites}", f"Lorenz-96, N = {sites}"
        exponent, dimension = PUBLISHED[sites]
        leading = _ensemble(system, sites, 1, settings.exponent)
        spectra = _ensemble(system, sites, round(SHARE_OF_SPECTRUM * sites), settings.dimension)
        rows += _rows(key, label, "exponent", leading.exponents[:, 0], f"{exponent:.2f}")
        rows += _rows(key, label, "dimension", spectra.dimension, f"{dimension:.1f}")
        (line,) = lorenz_axes.plot(*_running_mean(leading, system), label=f"N = {sites}")
        lorenz_axes.axhline(exponent, color=line.get_color(), linestyle=":")
        mean = np.asarray(spectra.exponents).mean(axis=0)
        spectrum_axes.plot((np.arange(len(mean)) + 0.5) / sites, mean, label=f"N = {sites}")

    for length in tqdm(settings.lengths, "Kuramoto-Sivashinsky", disable=None):
        points, forcing = RINGS[length]
        system = KuramotoSivashinsky(dx=length / points, forcing=forcing, wavelength=100.0)
        key, label = f"kuramoto_sivashinsky_{length}", f"Kuramoto-Sivashinsky, L = {length}"
        leading = _ensemble(system, points, 1, settings.kuramoto_sivashinsky)
        rows += _rows(key, label, "exponent", leading.exponents[:, 0])
        ring_axes.plot(*_running_mean(leading, system), label=f"L = {length}")

    running = {"xlabel": "averaging time", "ylabel": "largest exponent", "xscale": "log"}
    lorenz_axes.set(title="Lorenz-96 (dotted: Herzog 2021)", **running)
    spectrum_axes.set(title="Lorenz-96 spectrum", xlabel="position / N", ylabel="exponent")
    spectrum_axes.axhline(0, color="grey", linewidth=0.5)
    ring_axes.set(title="Kuramoto-Sivashinsky", **running)
    for axes in figure.axes:
        axes.legend()
    method = (
        f"Tangent vectors in float32, made orthonormal every {EVERY} steps. Each figure is a mean "
        "over independent runs, whose scatter gives its standard error."
    )
    return Report("Lyapunov exponents and Kaplan-Yorke dimensions", method, rows, figure)


def _ensemble(system: AbstractSystem, points: int, count: int, effort: Effort) -> Spectrum:
    def member(key: jax.Array) -> Spectrum:
        state_key, tangent_key = jax.random.split(key)
        return lyapunov_spectrum(
            system,
            system.initial_state(state_key, (points,)),
            effort.steps,
            count=count,
            every=EVERY,
            transient=effort.transient,
            key=tangent_key,
        )

    return jax.jit(jax.vmap(member))(jax.random.split(jax.random.key(count), effort.runs))


def _rows(key: str, label: str, name: str, values: jax.Array, published: str = "") -> list[Row]:
    runs = np.asarray(values, float)
    error = runs.std(ddof=1) / np.sqrt(len(runs))
    quantity = {"exponent": "largest exponent", "dimension": "Kaplan-Yorke dimension"}[name]
    return [
        Row(f"{key}_{name}", f"{label}: {quantity}", float(runs.mean()), published),
        Row(f"{key}_{name}_error", f"{label}: standard error of the {name}", float(error)),
    ]


def _running_mean(spectra: Spectrum, system: AbstractSystem) -> tuple[np.ndarray, np.ndarray]:
    """The ensemble's largest exponent against the averaging time, without its wild beginning."""
    local = np.asarray(spectra.local, float)[..., 0].mean(axis=0)
    intervals = np.arange(1, len(local) + 1)
    return (EVERY * float(system.dt) * intervals)[10:], (local.cumsum() / intervals)[10:]
