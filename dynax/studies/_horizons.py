"""Compare every forecaster on chaotic systems: horizons, intervals and long free runs."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from tqdm import tqdm

from dynax import plot
from dynax.core import cast_floats, simulate
from dynax.forecast import AbstractForecaster, calibrate, fit_echo_state
from dynax.forecast._methods import fit
from dynax.forecast._skill import frames_within, scaled_errors
from dynax.studies._chaos_runs import (
    CONDITIONS,
    TRAINING_RUNS,
    Case,
    Data,
    TrueEquations,
    draw_data,
)
from dynax.studies._methods import DATA_SEED, chosen_methods
from dynax.studies._report import Report, Table

Rows = dict[str, dict[str, Any]]

LABELS = {
    "true": "True equations",
    "polynomial": "Polynomial field",
    "hybrid": "Hybrid",
    "esn": "Echo state",
    "neural": "Neural field",
    "koopman": "Koopman",
    "persistence": "Persistence",
}
NETWORKS = ("hybrid", "esn", "neural", "koopman")
CHUNK, FREE_RUN = 50, 10_000


@dataclasses.dataclass(frozen=True)
class Effort:
    cases: int
    cases_for_networks: int
    starts: int = 100
    training: int = 5000
    """The frames in each training run."""
    lyapunov_times: float = 38
    """The longest horizon that can be measured."""


def compare(name: str, cases: Sequence[Case], effort: Effort, method: str | None) -> Report:
    methods = ["true", *chosen_methods(method, list(LABELS)[1:])]
    horizons: Rows = {}
    trust: Rows = {}
    free: Rows = {}
    curves = collections.defaultdict(dict)
    is_quick = effort.starts < 100
    with jax.enable_x64(True):
        for place, case in enumerate(tqdm(cases[: effort.cases], name, disable=None)):
            frames, key = case.frames_in(effort.lyapunov_times), jax.random.key(DATA_SEED)
            exact = draw_data(case, effort.starts, effort.training, frames, key)
            is_full = place < effort.cases_for_networks or method
            for condition, label in list(CONDITIONS.items())[: 1 if is_quick else None]:
                data, row = exact.recorded(condition), f"{case.key}_{condition}"
                horizons[row] = {"label": f"{case.label}, {label}"}
                horizons[row]["thesis"] = case.thesis * (condition == "float64")
                for own in (own for own in methods if is_full or own not in NETWORKS):
                    model = _model(own, case, data, condition)
                    errors = _errors(model, case, data)
                    horizons[row][own] = _lyapunov_times(
                        case, frames_within(errors, case.threshold)
                    )
                    if place > 0:
                        continue
                    times = case.exponent * case.dt * np.arange(1, errors.shape[1] + 1)
                    curves[label][LABELS[own]] = (times[::10], np.median(errors, axis=0)[::10])
                    if condition == "float64" and own != "persistence" and not is_quick:
                        free[own] = {"label": LABELS[own], **_free_run(model, data)}
                    if own == "polynomial" or (own, condition) == (method, "noise"):
                        checked = min(frames, case.frames_in(1.5 * horizons[row][own] + 1))
                        found = _intervals(model, case, data, min(checked, effort.training // 2))
                        trust[f"{own}_{condition}"] = {"label": f"{LABELS[own]}, {label}", **found}

    columns = {"thesis": "Thesis"} | {own: LABELS[own] for own in methods}
    tables = [
        Table("horizon", "Median horizon in Lyapunov times", columns, horizons),
        Table("trust", f"Ensembles, {cases[0].label}", _TRUST_COLUMNS, trust),
        Table("free", f"A free run of {FREE_RUN} frames, {cases[0].label}", _FREE_COLUMNS, free),
    ]
    figure = plot.curves_figure(
        curves, xlabel="Lyapunov times", ylabel="median error", yscale="log"
    )
    text = (
        f"Each method learns from {TRAINING_RUNS} runs of {effort.training} frames, and forecasts "
        f"{effort.starts} other runs until its mean absolute error exceeds {cases[0].threshold}. "
        "The training data and the past are in float64, rounded to float32, or carry white noise "
        "of 1% of their standard deviation. Empty cells are left to `--method` or `--scale paper`."
    )
    return Report(f"Forecasting {name}", text, [], figure, tables=[t for t in tables if t.rows])


_TRUST_COLUMNS = {
    "coverage": "Coverage of 90% intervals",
    "predicted": "Predicted horizon",
    "actual": "Actual horizon",
    "miss": "Median miss",
    "blind_miss": "… of a constant guess",
}
_FREE_COLUMNS = {"largest": "Largest value, over the data's", "spectrum": "Error of the spectrum"}


def _model(method: Any, case: Case, data: Data, condition: str) -> AbstractForecaster:
    if method == "true":
        return TrueEquations(*case.equations)  # pyright: ignore[reportCallIssue]
    runs, key = list(data.training), jax.random.key(0)
    if method == "esn" and condition == "float64":  # the comparison that matters most
        return fit_echo_state(runs, case.dt, periodic=True, units=1000, samples=300_000, key=key)
    return fit(method, runs, case.dt, True, key)


def _lyapunov_times(case: Case, frames: Any) -> float:
    return float(np.median(frames)) * case.dt * case.exponent


def _errors(model: AbstractForecaster, case: Case, data: Data) -> Float[np.ndarray, "starts leads"]:
    """Until more than half of the forecasts have failed, which settles the median."""
    pasts = jnp.asarray(data.pasts[:, -model.history :], float if model.prefers_float64 else None)
    model = cast_floats(model, pasts.dtype)
    states, errors = _starts(model, pasts), np.zeros((len(pasts), 0))
    while (done := errors.shape[1]) < data.futures.shape[1]:
        states, frames = _chunks(model, states)
        truth = data.futures[:, done : done + CHUNK]
        found = scaled_errors(truth, np.asarray(frames)[:, : truth.shape[1]], np.ones(1))
        errors = np.hstack([errors, found])
        if np.mean(errors.max(axis=1) > case.threshold) > 0.5:
            break
    return errors


@eqx.filter_jit
def _starts(model: AbstractForecaster, pasts: Array) -> PyTree:
    return jax.vmap(model.start)(pasts)


@eqx.filter_jit
def _chunks(model: AbstractForecaster, states: PyTree) -> tuple[PyTree, Array]:
    def chunk(state: PyTree) -> tuple[PyTree, Array]:
        run = simulate(model, state, CHUNK, every=1, throw=False, observe=model.output)
        return run.final, run.ys

    return jax.vmap(chunk)(states)


def _free_run(model: AbstractForecaster, data: Data) -> dict[str, float | str]:
    """The spectrum's error is the share of the power that lies at the wrong wavenumbers."""
    run = np.asarray(model.predict(data.pasts[0], FREE_RUN))
    is_bounded = (np.abs(run) < 100 * np.abs(data.training).max()).all(axis=(1, 2))
    if not is_bounded.all():
        return {"largest": f"runs away at frame {np.argmin(is_bounded)}"}
    ours, true = (
        np.mean(np.abs(np.fft.rfft(x - x.mean())).reshape(-1, x.shape[-1] // 2 + 1) ** 2, axis=0)
        for x in (run, data.held_out)
    )
    largest = np.abs(run).max() / np.abs(data.held_out).max()
    return {"largest": largest, "spectrum": np.abs(ours - true).sum() / true.sum()}


def _intervals(model: AbstractForecaster, case: Case, data: Data, frames: int) -> dict[str, float]:
    """Over one and a half horizons. With noise, the intervals are for what will be recorded."""
    starts, tolerance = len(data.pasts), case.threshold / data.held_out.std()
    keys = jax.random.split(jax.random.key(1), starts + 1)
    options = {"tolerance": tolerance, "starts": min(48, starts), "key": keys[-1]}
    ensemble = calibrate(model, list(data.held_out), frames, **options)
    covered, predicted, actual, random = [], [], [], np.random.default_rng(1)
    for past, future, key in zip(data.pasts, data.futures[:, :frames], keys, strict=False):
        found = ensemble.predict(past, frames, key=key)
        recorded = future + data.noise * random.standard_normal(future.shape)
        covered.append(np.mean((found.lower <= recorded) & (recorded <= found.upper)))
        predicted.append(found.trusted)
        errors = scaled_errors(recorded[None], found.values[None], np.ones(1))
        actual.append(frames_within(errors, case.threshold)[0])
    return {
        "coverage": float(np.mean(covered)),
        "predicted": _lyapunov_times(case, predicted),
        "actual": _lyapunov_times(case, actual),
        "miss": _lyapunov_times(case, np.abs(np.subtract(predicted, actual))),
        "blind_miss": _lyapunov_times(case, np.abs(np.subtract(actual, np.median(actual)))),
    }
