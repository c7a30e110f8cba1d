"""Herzog (2021), chapter 3: forecast wakes at new speeds and Reynolds numbers, and new geometry."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from dynax.analysis import dominant_period
from dynax.core import simulate
from dynax.forecast._hybrid_fit import Phases
from dynax.plot._hybrid import rollout_figure
from dynax.studies._field_forecast import HISTORY, LABELS, Movie, coarsened, fitted
from dynax.studies._methods import chosen_methods
from dynax.studies._report import Report, Scale, Table
from dynax.systems import CylinderFlow, Obstacle


class Case(NamedTuple):
    reynolds: int
    speed: float
    cylinders: int = 1


TRAINING = [Case(reynolds, speed) for reynolds in (100, 500, 1000) for speed in (0.02, 0.05)]
TESTS = {
    "re250": ("Re 250", Case(250, 0.04)),
    "re750": ("Re 750", Case(750, 0.04)),
    "three": ("Three cylinders, Re 750", Case(750, 0.04, 3)),
}
"""The settings were tuned on other cases: Re 350 at 0.03, and Re 600 at 0.035."""
COLUMNS = {
    "strouhal": "True Strouhal number",
    "frequency_error": "Frequency error, %",
    "rmsd_period": "RMSD over a period",
    "rmsd": "RMSD over all",
}
PIECE = 20
"""Frames that are simulated at once. Equal pieces compile once."""
NEAR_WAKE = 4
"""Shedding is measured within this many radii behind the first cylinder's centre."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    shape: tuple[int, int]
    """The lattice of one cylinder. Three have one twice as long and wide."""
    coarsening: int
    every: int
    """Lattice steps between frames."""
    transient: float
    """In units of diameter/speed."""
    training_frames: int
    test_frames: int
    steps: Phases
    options: Mapping[str, Any]
    """For `fit_hybrid`."""


SETTINGS: dict[Scale, Settings] = {
    "smoke": Settings(
        shape=(36, 104),
        coarsening=4,
        every=50,
        transient=1,
        training_frames=20,
        test_frames=20,
        steps=Phases(),
        options={"memory": 1, "patch": 1},
    ),
    "cpu": Settings(
        shape=(72, 208),
        coarsening=4,
        every=100,
        transient=40,
        training_frames=300,
        test_frames=200,
        steps=Phases(features=2000, end_to_end=1000),
        options={},
    ),
    "paper": Settings(
        shape=(180, 520),
        coarsening=1,
        every=100,
        transient=40,
        training_frames=1000,
        test_frames=1000,
        steps=Phases(autoencoder=2000, features=6000, end_to_end=2000),
        options={"patch": 10, "channels": 48, "width": 64, "batch": 6},
    ),
}


class _Velocity(NamedTuple):
    coarsening: int

    def __call__(self, state: Array) -> Float[Array, "2 y x"]:
        return coarsened(state[:2], self.coarsening)


def obstacle_of(case: Case, settings: Settings) -> Obstacle:
    if case.cylinders == 1:
        return Obstacle.one_cylinder(settings.shape)
    return Obstacle.three_cylinders([2 * size for size in settings.shape])


def solid_share(case: Case, settings: Settings) -> Float[np.ndarray, "y x"]:
    return np.asarray(coarsened(jnp.asarray(obstacle_of(case, settings).mask), settings.coarsening))


def wake(case: Case, settings: Settings, frames: int, seed: int) -> Movie:
    """The velocity in lattice units, averaged over blocks of cells."""
    obstacle, every = obstacle_of(case, settings), settings.every
    flow = CylinderFlow(obstacle=obstacle, reynolds=case.reynolds, speed=case.speed)
    state, pieces = flow.initial_state(jax.random.key(seed)), []
    skipped = settings.transient * 2 * float(obstacle.radius) / case.speed / every
    for _ in range(math.ceil((skipped + frames) / PIECE)):
        run = simulate(
            flow, state, PIECE * every, every=every, observe=_Velocity(settings.coarsening)
        )
        state, pieces = run.final, [*pieces, np.asarray(run.ys)]
    return np.concatenate(pieces)[-frames:]


def shedding_period(movie: Movie, settings: Settings) -> float:
    """In frames, from the cross flow just behind the first cylinder. NaN after a blow-up."""
    if not np.isfinite(movie).all():
        return math.nan
    rows, columns = (size / settings.coarsening for size in settings.shape)
    radius, y, x = rows / 9, movie.shape[2] / 2, columns / 4
    near = np.s_[
        round(y - radius) : round(y + radius), round(x + radius) : round(x + NEAR_WAKE * radius)
    ]
    return float(dominant_period(movie[:, 1, *near]))


def deviation(truth: Movie, forecast: Movie) -> Float[np.ndarray, " time"]:
    """The root mean square over the cells of the velocity's distance from the truth."""
    return np.sqrt(np.square(forecast - truth, dtype=float).sum(1).mean((1, 2)))


def run(scale: Scale = "cpu", method: str | None = None) -> Report:
    settings, methods = SETTINGS[scale], chosen_methods(method, list(LABELS))
    cases = tqdm(TRAINING, desc="simulating", disable=None)
    training = [wake(case, settings, settings.training_frames, 0) for case in cases]
    options = {"periodic": (True, False), "mask": solid_share(TRAINING[0], settings), "products": 0}
    models = dict(
        fitted(methods, training, settings.every, settings.steps, {**options, **settings.options})
    )

    rows, curves, shown = {}, {}, {}
    times = settings.every * (1 + np.arange(settings.test_frames))
    for key, (label, case) in TESTS.items():
        movie, mask = wake(case, settings, HISTORY + len(times), 1), solid_share(case, settings)
        past, truth = movie[:HISTORY], movie[HISTORY:]
        period, diameter = shedding_period(truth, settings), 2 * settings.shape[0] / 9
        forecasts = {
            name: np.asarray(model.on_grid(mask.shape, mask).predict(past, len(truth)))
            for name, model in models.items()
        }
        for name, forecast in [*forecasts.items(), ("persistence", past[-1:])]:
            errors = deviation(truth, forecast) / case.speed
            row: dict[str, Any] = {"label": f"{label}: {LABELS.get(name, name).lower()}"}
            row |= {"rmsd_period": errors[: math.ceil(period)].mean(), "rmsd": errors.mean()}
            if name in models:
                row["strouhal"] = diameter / (case.speed * period * settings.every)
                row["frequency_error"] = 100 * (period / shedding_period(forecast, settings) - 1)
            rows[f"{key}_{name}"] = row
        curves[label] = (times, deviation(truth, forecasts[methods[0]]) / case.speed)
        shown |= {
            f"{label}: true uy": truth[:, 1],
            f"{label}: forecast": forecasts[methods[0]][:, 1],
        }

    caption = "The deviation (RMSD) is the velocity's, over the inflow's, averaged in time"
    figure = rollout_figure(shown, times, curves, xlabel="lattice steps", ylabel="RMSD / inflow")
    description = (
        f"Trained on Re 100, 500 and 1000 at speeds 0.02 and 0.05, and tested at 0.04. A lattice "
        f"of {settings.shape[0]} × {settings.shape[1]}, seen as means of {settings.coarsening}² "
        f"cells every {settings.every} steps; forecasts of {times[-1]} steps"
    )
    table = Table("wake", caption, COLUMNS, rows)
    return Report("Forecasting wakes (Herzog 2021)", description, [], figure, tables=[table])
