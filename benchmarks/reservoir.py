"""Fit a local echo state network to noisy spiral waves, beside reservoirpy with the same weights.

The sizes are the thesis's, for noise and for deformation. reservoirpy is handed each pixel's
stencil as a ready series, while dynax gathers them within its time. All are compared by what
their readouts predict on another run.
"""

import functools
import importlib
from typing import Any

import jax
import numpy as np
import scipy.sparse

import dynax
from benchmarks._case import Case, Job
from dynax.nn._esn_fit import fit_esn
from dynax.nn._local_esn import LocalESN, stencil_pixels

SPACE, FRAMES, WASHOUT, RIDGE, NOISE = (32, 16), 256, 16, 1e-4, 0.3
PIXELS = SPACE[0] * SPACE[1]
KEY = jax.random.key(0)


def movies(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A noisy and a clean view of a patch of waves."""
    system = dynax.systems.Barkley()
    state = system.initial_state(jax.random.key(seed), (64, 64))
    run = dynax.simulate(system, state, 4 * FRAMES, every=4, observe=dynax.observe.Field())
    clean = np.array(run.ys)[:, : SPACE[0], : SPACE[1], None]
    return clean + NOISE * np.random.default_rng(seed).standard_normal(clean.shape, "f4"), clean


def series(network: LocalESN, movie: np.ndarray) -> np.ndarray:
    """Each pixel's input, as (pixels, time, points)."""
    read = stencil_pixels(np.asarray(network.offsets), np.arange(PIXELS), SPACE, periodic=False)
    return np.ascontiguousarray(movie.reshape(len(movie), -1)[:, read].transpose(2, 0, 1))


def prepare(units: int, density: float) -> tuple[LocalESN, np.ndarray]:
    """The network, and each pixel's [1; state; input] late in another run."""
    network = LocalESN(units=units, density=density, leak=0.2, key=KEY)
    movie = movies(1)[0][:64]
    state = np.asarray(network.run(None, movie)[0]).reshape(units, -1).T
    return network, np.hstack([np.ones((PIXELS, 1)), state, series(network, movie)[:, -1]])


def ours(units: int, density: float, every: int) -> Job:
    (network, test), data = prepare(units, density), movies(0)
    options = {"ridge": RIDGE, "pixels": PIXELS, "washout": WASHOUT, "every": every, "key": KEY}
    return lambda: test @ np.asarray(fit_esn(network, *data, **options).readout)[0]


def theirs(package: str, units: int, density: float, every: int) -> list[Job]:
    import joblib

    nodes = importlib.import_module(f"{package}.nodes")
    (network, test), (noisy, clean) = prepare(units, density), movies(0)
    arrays: Any = jax.numpy if package.endswith("jax") else np
    inputs, scored = arrays.asarray(series(network, noisy)), np.s_[:, WASHOUT::every]
    targets = arrays.asarray(clean.reshape(FRAMES, PIXELS, 1).swapaxes(0, 1)[scored])
    weights = network.reservoir

    def job(matrix: Any, workers: int) -> Job:
        reservoir = nodes.Reservoir(
            W=matrix,
            Win=arrays.asarray(weights.input_weights),
            bias=arrays.asarray(weights.bias_weights),
            lr=float(weights.leak),
            dtype=np.float32,
        )
        reservoir.initialize(inputs)
        readout = nodes.Ridge(ridge=RIDGE * targets.size)

        def fit() -> np.ndarray:
            # Its own resting state is float64, which would widen all the NumPy arithmetic.
            reservoir.state = {"out": arrays.zeros(units, np.float32)}
            # Idle workers would otherwise keep this process from ending for five minutes.
            with joblib.parallel_config("loky", idle_worker_timeout=5):
                states = reservoir.run(inputs, workers=workers)
            features = arrays.concatenate([states[scored], inputs[scored]], axis=-1)
            # One long series makes one large product, which is faster than one per pixel.
            readout.fit(features.reshape(targets.size, -1), targets.reshape(-1, 1))
            return test @ np.append(readout.bias, readout.Wout)

        return fit

    matrix = arrays.asarray(weights.matrix)
    if arrays is not np:
        return [job(matrix, 1)]  # this back end refuses JAX's sparse matrices
    return [job(scipy.sparse.csr_array(matrix), -1)]  # NumPy's dense products are slower


def case(units: int, density: float, every: int) -> Case:
    return Case(
        f"reservoir-{units}-every-{every}",
        f"{units} units of density {density}, {PIXELS} pixels × {FRAMES} frames, "
        f"regressing on 1 frame in {every}",
        PIXELS * FRAMES,
        functools.partial(ours, units, density, every),
        {
            package: functools.partial(theirs, package, units, density, every)
            for package in ("reservoirpy", "reservoirpy.jax")
        },
        tolerance=1e-2,
    )


CASES = [case(250, 0.1, every=1), case(600, 0.05, every=4)]
