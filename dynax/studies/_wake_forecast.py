"""Herzog (2021), chapter 3: forecast wakes at new speeds and Reynolds numbers, and new geometry."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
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


SPEEDS = (0.02, 0.05)
TRAINING = [Case(reynolds, speed) for reynolds in (100, 500, 1000) for speed in SPEEDS]
TESTS = {
    "re250": ("Re 250", Case(250, 0.04)),
    "re750": ("Re 750", Case(750, 0.04)),
    # The model's design was chosen without these two.
    "re400": ("Re 400, speed 0.03", Case(400, 0.03)),
    "re900": ("Re 900, speed 0.045", Case(900, 0.045)),
    "three": ("Three cylinders, Re 750", Case(750, 0.04, 3)),
}
COLUMNS = {
    "strouhal": "True Strouhal number",
    "frequency_error": "Frequency error, %",
    "rmsd_period": "RMSD over a period",
    "rmsd": "RMSD over all",
}
PIECE = 20
"""Frames that are simulated at once. Equal pieces compile once."""
FINER = 4
"""Training runs are recorded this many times a frame, to be replayed at other speeds."""
DISTURBANCE = 0.1
"""The largest error that training adds, over the mean speed."""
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
        every=48,
        transient=1,
        training_frames=20,
        test_frames=20,
        steps=Phases(),
        options={"patch": 1},
    ),
    "cpu": Settings(
        shape=(72, 208),
        coarsening=4,
        every=100,
        transient=40,
        training_frames=300,
        test_frames=200,
        steps=Phases(features=2000, end_to_end=700),
        options={"rollout": 6},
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


def replays(case: Case, settings: Settings) -> list[Movie]:
    """The same flow at speeds between those of training, each in a run of equal length.

    At one Reynolds number, a flow with k times the velocity runs k times as fast. A model that saw
    only two speeds would drift to one of them.
    """
    fine = dataclasses.replace(settings, every=settings.every // FINER)
    movie = wake(case, fine, FINER * settings.training_frames, 0)
    slowest, fastest = (round(FINER * speed / case.speed) for speed in SPEEDS)
    frames = round(settings.training_frames * SPEEDS[0] / SPEEDS[1])
    return [movie[::stride][-frames:] * stride / FINER for stride in range(slowest, fastest + 1)]


def disturbed(frames: Array, key: PRNGKeyArray) -> Array:
    """With errors in the first frame, which the model learns to damp.

    The true flux is the same through every cross-section, so the data never show how an error in it
    decays. Such errors start from zero at the inlet, which is what fixes the speed.
    """
    keys, (fields, rows, columns) = jax.random.split(key, 4), frames.shape[1:]
    flux = jax.random.normal(keys[0], (fields, 1, columns)).cumsum(-1) / math.sqrt(columns)
    eddies = jax.image.resize(
        jax.random.normal(keys[1], (fields, 4, 12)), frames.shape[1:], "cubic"
    )
    grain = jax.random.normal(keys[2], (fields, rows, columns))
    error = flux + 0.5 * eddies * jnp.linspace(0, 1, columns) ** 0.5 + 0.2 * grain
    size = DISTURBANCE * jax.random.uniform(keys[3]) * frames[0, 0].mean()
    return frames.at[0].add((size * error).astype(frames.dtype))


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
    training = [movie for case in cases for movie in replays(case, settings)]
    options = {"periodic": (True, False), "mask": solid_share(TRAINING[0], settings), "products": 0}
    options |= {"memory": 1, "augment": disturbed}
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
        f"Trained on Re 100, 500 and 1000 at speeds 0.02 and 0.05, replayed at speeds between, "
        f"and tested at 0.04 unless stated. A lattice of {settings.shape[0]} × "
        f"{settings.shape[1]}, seen as means of {settings.coarsening}² cells every "
        f"{settings.every} steps; forecasts of {times[-1]} steps"
    )
    table = Table("wake", caption, COLUMNS, rows)
    return Report("Forecasting wakes (Herzog 2021)", description, [], figure, tables=[table])
