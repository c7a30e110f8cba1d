"""A one-agent vector field for a flock of boids (Herzog 2021, chapter 4)."""

import dataclasses
import time
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.spatial.distance import cdist
from tqdm import tqdm

from dynax import discover, plot
from dynax.core import simulate
from dynax.discover import NeuralODE, Trajectories
from dynax.discover._fit import THESIS_DESCENT
from dynax.discover._rollouts import Course
from dynax.studies._methods import DATA_SEED, chosen_methods
from dynax.studies._report import Report, Row, Scale, Table
from dynax.systems import Boids
from dynax.training import Settings

Paths = Float[np.ndarray, "agents time state"]

AHEAD, HELD = 100, 5
SKIP, EVERY = 4, 20
"""In a free run: the solver's step, and that between comparisons of whole runs."""
LABELS = {
    "thesis": "The thesis's Hamiltonian",
    "hamiltonian": "Hamiltonian",
    "friction": "Hamiltonian with friction",
    "free": "Free-form",
}


class Size(NamedTuple):
    agents: int
    steps: int
    runs: int
    training: dict[str, int]
    """The optimiser's steps for each method that runs unasked."""


SIZES: dict[Scale, Size] = {
    "smoke": Size(40, 300, 16, {"free": 10}),
    "cpu": Size(1000, 5000, 1024, {"thesis": 8000, "hamiltonian": 1500, "free": 10_000}),
    "paper": Size(1000, 5000, 4096, dict.fromkeys(LABELS, 10_000)),
}


def run(scale: Scale, method: str | None = None) -> Report:
    size = SIZES[scale]
    flock, other = (_flock(size, seed) for seed in (DATA_SEED, DATA_SEED + 1))
    is_held = np.arange(size.agents) % HELD == 0
    training = _tracks(flock[~is_held])
    courses = {
        name: Course.of(_tracks(paths), AHEAD, SKIP, runs=size.runs)
        for name, paths in {"held_out": flock[is_held], "other": other[is_held]}.items()
    }
    rows: dict[str, dict[str, Any]] = {}
    models = {}
    for name in tqdm(
        chosen_methods(method, list(LABELS)) if method else size.training, disable=None
    ):
        began = time.perf_counter()
        model = models[name] = _fit(
            training, name, size.training.get(name, min(size.training.values()))
        )
        rows[name] = {"label": LABELS[name], "seconds": time.perf_counter() - began}
        rows[name] |= {key: course.follow(model).rmse() for key, course in courses.items()}
        rows[name] |= _deviations(model, flock[~is_held], other)
    best = min(models, key=lambda name: rows[name]["held_out"])
    rows["straight"] = {"label": "Straight lines"}
    rows["straight"] |= {key: course.straight().rmse() for key, course in courses.items()}
    rows["published"] = {"label": "As published", "own": "7", "nearest": "80", "seconds": "3294"}
    columns = {
        "held_out": f"RMSE over {AHEAD} steps, held-out agents",
        "other": "another flock",
        "own": "Deviation from own path",
        "nearest": "new agents, from the nearest",
        "seconds": "Training, s",
    }
    ratios = [
        Row(f"best_over_{name}", f"Best error over that of: {rows[name]['label']}", ratio)
        for name in ("thesis", "straight")
        if name in rows and (ratio := rows[best]["held_out"] / rows[name]["held_out"])
    ]
    text = (
        f"{size.agents} boids fly for {size.steps} steps. Each field learns an agent's motion from "
        f"its own position and velocity, and one agent in {HELD} is held out. The other flock has "
        "another random start. A deviation is a mean distance at equal times over the whole run, "
        "and the table has the median of the agents: from their own paths for training agents, and "
        "from the nearest training path for new ones. The thesis does not give its flock's rules, "
        "so its figures are only context."
    )
    figure = plot.field_figure(models.get("thesis", models[best]), training)
    return Report(
        "A flock as one field",
        text,
        ratios,
        figure,
        tables=[Table("flock", "In a box of 1000", columns, rows)],
    )


def _fit(data: Trajectories, name: str, steps: int) -> NeuralODE:
    key = jax.random.key(0)
    if name == "thesis":
        settings = dataclasses.replace(THESIS_DESCENT, steps=steps)
        return discover.fit(data, name, key=key, settings=settings)
    settings = Settings(steps=steps, batch=128, learning_rate=0.012, bfloat16=False)
    network = {"separable": False, "momenta": True, "width": 96, "depth": 3}
    shooting = {"on": "trajectories", "window": 10, "step": AHEAD / 10}
    return discover.fit(data, name, key=key, settings=settings, **network, **shooting)


def _flock(size: Size, seed: int) -> Paths:
    system = Boids(box=(1000 * size.agents) ** 0.5)
    state = system.initial_state(jax.random.key(seed), (size.agents,))
    run = simulate(system, state, size.steps, every=1, include_start=True)
    return np.concatenate(run.ys, axis=-1).swapaxes(0, 1)


def _tracks(paths: Paths) -> Trajectories:
    q, p = np.split(paths, 2, axis=-1)
    return discover.trajectories(np.arange(paths.shape[1]), q, p, names=("x", "y", "vx", "vy"))


def _deviations(model: NeuralODE, training: Paths, other: Paths) -> dict[str, float | str]:
    steps = training.shape[1] - 1
    truth = training[:, EVERY::EVERY, :2]
    own, new = (np.asarray(_runs(model, x[:, 0], steps)) for x in (training, other))
    apart = sum(cdist(new[:, n], truth[:, n]) for n in range(truth.shape[1])) / truth.shape[1]
    found = {"own": np.linalg.norm(own - truth, axis=-1).mean(axis=1), "nearest": apart.min(axis=1)}
    medians = {key: np.median(np.nan_to_num(x, nan=np.inf)) for key, x in found.items()}
    return {key: float(x) if np.isfinite(x) else "runs away" for key, x in medians.items()}


@eqx.filter_jit
def _runs(model: NeuralODE, starts: ArrayLike, steps: int) -> Array:
    model = dataclasses.replace(model, symplectic=False, dt=SKIP)  # five times as fast

    def one(start: Array) -> Array:
        return simulate(model, start, steps // SKIP, every=EVERY // SKIP, throw=False).ys[:, :2]

    return jax.vmap(one)(starts)  # pyright: ignore
