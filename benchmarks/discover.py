"""Train a neural ODE on noisy tracks, until its free runs from new starts reach a given error.

Both contenders have the same network, in float32. torchdiffeq has the fastest setting that we
found: L-BFGS on one RK4 step from each of many samples, on one thread, which beat Adam and longer
windows. dynax runs `fit` with its defaults. Each stops once its runs along the same clean tracks
reach the error, and has its imports and its seed ready before the clock starts.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.integrate import solve_ivp

from benchmarks._case import Case, Job
from dynax import discover

ROUND, MOST_ROUNDS = 50, 400
"""L-BFGS is checked after so many iterations, at most so many times."""


def pendulum(q: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
    return [v, -4 * np.sin(q) - 0.1 * v]


def lorenz(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def van_der_pol(q: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
    return [v, 2 * (1 - q**2) * v - q]


@dataclasses.dataclass(frozen=True)
class Problem:
    rates: Callable[..., list[np.ndarray]]
    size: int
    is_mechanical: bool
    """Whether the state is a position and its velocity, so that only an acceleration is learned."""
    dt: float
    warm_up: float
    noise: float
    width: int
    target: float
    """The RMSE of q, over 100 samples."""
    stride: int
    batch: int

    def tracks(self, count: int, samples: int, seed: int) -> np.ndarray:
        times = self.warm_up + self.dt * np.arange(samples)
        starts = np.random.default_rng(seed).uniform(-1, 1, (count, self.size)) * (1.8, 1.4)[seed]
        options = {"t_eval": times, "rtol": 1e-9, "atol": 1e-9, "method": "DOP853"}
        runs = (
            solve_ivp(lambda _, y: self.rates(*y), (0, times[-1]), x, **options) for x in starts
        )
        return np.stack([run.y.T for run in runs]).astype(np.float32)

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Noisy tracks to learn from, and clean ones to be judged by."""
        clean = self.tracks(16, 400, 0)
        noise = self.noise * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
        return clean + noise, self.tracks(16, 101, 1)

    def score(self, found: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Going beyond the target earns nothing."""
        misses = (found - test)[..., : 1 if self.is_mechanical else None]
        return np.maximum(np.sqrt(np.mean(misses.astype(float) ** 2)), [self.target])


class Error:
    """Measured when it is read, which is after the clock has stopped."""

    def __init__(self, measure: Callable[[], np.ndarray]) -> None:
        self.measure = measure

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.measure()


def ours(problem: Problem, is_warm: bool) -> Job:
    (measured, test), structure = problem.data(), "free" if problem.is_mechanical else "drift"
    times = problem.dt * np.arange(measured.shape[1])
    parts = 2 if problem.is_mechanical else 1
    first_key = jax.random.key(0)

    def fit(key: jax.Array = first_key) -> Error:
        data, held_out = (
            discover.trajectories(times[: x.shape[1]], *np.split(x, parts, axis=-1))
            for x in (measured, test)
        )
        goal = {"target": problem.target, "samples": test.shape[1] - 1, "held_out": held_out}
        model = discover.fit(data, structure, key=key, width=problem.width, **goal)
        follow = jax.vmap(lambda start: discover.solve(model, start, times[: test.shape[1]]))
        return Error(lambda: problem.score(np.asarray(follow(test[:, 0])), test))

    if is_warm:
        fit(jax.random.key(1))
    return fit


def theirs(problem: Problem) -> Job:
    import torch
    from torchdiffeq import odeint

    torch.set_num_threads(1)
    torch.manual_seed(0)
    measured, test = problem.data()
    data, width, learned = (
        torch.tensor(measured),
        problem.width,
        1 if problem.is_mechanical else problem.size,
    )
    mean, scale = data.mean((0, 1)), data.std((0, 1))
    size = (data.diff(dim=1).std((0, 1)) / problem.dt)[-learned:]
    layers = [torch.nn.Linear(problem.size, width), torch.nn.Linear(width, width)]
    output = torch.nn.Linear(width + problem.size, learned)
    for weights in output.parameters():
        torch.nn.init.zeros_(weights)

    def rates(_: Any, state: torch.Tensor) -> torch.Tensor:
        x = (state - mean) / scale
        found = size * output(torch.cat([layers[1](layers[0](x).tanh()).tanh(), x], -1))
        return torch.cat([state[..., learned:], found], -1) if problem.is_mechanical else found

    pairs = torch.stack([data[:, : -problem.stride], data[:, problem.stride :]]).flatten(1, 2)
    starts, ends = pairs[:, torch.randperm(pairs.shape[1])[: problem.batch]]
    span, times = torch.tensor([0, problem.stride * problem.dt]), problem.dt * torch.arange(101)
    weights = torch.nn.ModuleList([*layers, output]).parameters()
    exact = {"tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimiser = torch.optim.LBFGS(weights, max_iter=ROUND, **exact)

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        misses = (odeint(rates, starts, span, method="rk4")[1] - ends) / scale
        value = 1e6 * misses.square().mean()  # large, or L-BFGS would skip its updates
        value.backward()
        return value

    @torch.no_grad()
    def error() -> np.ndarray:
        runs = odeint(rates, torch.tensor(test[:, 0]), times, method="rk4")
        return problem.score(runs.transpose(0, 1).numpy(), test)

    def fit() -> np.ndarray:
        for _ in range(MOST_ROUNDS):
            optimiser.step(loss)
            if error() <= problem.target:
                break
        return error()

    return fit


PROBLEMS = {
    "pendulum": Problem(pendulum, 2, True, 0.05, 0, 0.002, 16, 0.002, 4, 1024),
    "lorenz": Problem(lorenz, 3, False, 0.01, 20, 0.002, 24, 0.04, 3, 2048),
    "van-der-pol": Problem(van_der_pol, 2, True, 0.05, 0, 0.002, 16, 0.03, 2, 1024),
}
CASES = [
    Case(
        f"neural-ode-{name}{'-compiled' * is_warm}",
        f"16 tracks of 400 samples, to an error of {problem.target}",
        16 * 400,
        functools.partial(ours, problem, is_warm),
        {"torchdiffeq": functools.partial(theirs, problem)},
        is_training=True,
    )
    for name, problem in PROBLEMS.items()
    for is_warm in (False, True)
]
