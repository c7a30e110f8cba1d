"""Learn to forecast Lorenz-96 at least as far as the best echo state network that we found.

reservoirpy is told that network's settings, and is handed each site's stencil as a ready series.
dynax runs `fit_vector_field` with its defaults, and its time includes compilation. Only learning
is timed. The error is the inverse of the median horizon, in Lyapunov times, on other runs.
"""

import functools
import importlib
from typing import Any

import equinox as eqx
import jax
import numpy as np
import scipy.sparse

import dynax
from benchmarks._case import Case, Job
from dynax.forecast._skill import backtest, frames_within
from dynax.studies._lorenz96 import TaylorLorenz96

SITES, DT, EXPONENT, THRESHOLD = 32, 0.01, 1.64, 0.35
FRAMES, WASHOUT, STARTS, LEADS = 10_000, 8, 16, 500
UNITS, WIDTH, RIDGE = 1000, 7, 1e-13


def runs(count: int, frames: int, seed: int) -> np.ndarray:
    jax.config.update("jax_enable_x64", True)
    system = dynax.systems.Lorenz96()

    def run(key: jax.Array) -> jax.Array:
        state = dynax.simulate(system, system.initial_state(key, (SITES,), float), 3000).final
        return dynax.simulate(TaylorLorenz96(), state, frames, every=1).ys

    return np.asarray(jax.vmap(run)(jax.random.split(jax.random.key(seed), count)))


class Error:
    """Measured when it is read, which is after the clock has stopped."""

    def __init__(self, model: dynax.forecast.AbstractForecaster) -> None:
        self.model = model

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        errors = backtest(self.model, runs(STARTS, 200 + LEADS, seed=1), LEADS, np.ones(1))
        return np.array([1 / (np.median(frames_within(errors, THRESHOLD)) * DT * EXPONENT)])


def ours() -> Job:
    series, fit = runs(1, FRAMES, seed=0)[0], dynax.forecast.fit_vector_field
    return lambda: Error(fit(series, DT))


def theirs(package: str) -> Job:
    import joblib

    nodes = importlib.import_module(f"{package}.nodes")
    series = runs(1, FRAMES, seed=0)[0, :, 0]
    mean, scale = series.mean(), series.std()
    settings = {"leak": 1.0, "spectral_radius": 0.1, "input_scale": 0.07, "bias": 2.0}
    sizes = {"dimensions": 1, "width": WIDTH, "units": UNITS, "density": 8 / UNITS}
    network = dynax.nn.LocalESN(**sizes, **settings, periodic=True, key=jax.random.key(0))
    weights, scaled = network.reservoir, (series.T - mean) / scale
    stencils = [np.roll(scaled[:, :-1], -int(shift), 0) for shift in network.offsets[:, 0]]
    inputs, changes = np.stack(stencils, axis=-1), np.diff(scaled)[:, WASHOUT:]
    reservoir = nodes.Reservoir(
        W=scipy.sparse.csr_array(np.asarray(weights.matrix)),
        Win=np.asarray(weights.input_scale * weights.input_weights),
        bias=np.asarray(weights.bias * weights.bias_weights),
        lr=1.0,
    )
    reservoir.initialize(inputs)

    def fit() -> Error:
        with joblib.parallel_config("loky", idle_worker_timeout=5):
            states = reservoir.run(inputs, workers=-1)
        features = np.concatenate([states[:, WASHOUT:], inputs[:, WASHOUT:]], axis=-1)
        readout = nodes.Ridge(ridge=RIDGE * changes.size)
        readout.fit(features.reshape(changes.size, -1), changes.reshape(-1, 1))
        found = np.append(readout.bias, readout.Wout)[None]
        trained = eqx.tree_at(lambda network: network.readout, network, found)
        return Error(dynax.forecast.EchoState(trained, [mean], [scale], [0], DT, WASHOUT))

    return fit


CASES = [
    Case(
        "forecast",
        f"{FRAMES} frames of Lorenz-96 on {SITES} sites; reservoirs of {UNITS} units",
        FRAMES * SITES,
        ours,
        {"reservoirpy": functools.partial(theirs, "reservoirpy")},
        is_training=True,
    )
]
