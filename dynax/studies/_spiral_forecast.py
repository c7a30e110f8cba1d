"""Herzog (2021), chapter 3: forecast chaotic Bueno-Orovio spirals, also from the voltage alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import trange

from dynax.analysis import jensen_shannon
from dynax.forecast._hybrid_fit import Phases
from dynax.plot._hybrid import rollout_figure
from dynax.reconstruct import Simulation
from dynax.reconstruct._task import Split
from dynax.reconstruct._windows import turned
from dynax.studies._field_forecast import HISTORY, LABELS, Movie, coarsened, fitted
from dynax.studies._methods import chosen_methods
from dynax.studies._report import Report, Row, Scale, Table
from dynax.systems import BuenoOrovio

THRESHOLD = 0.02
STEP = 0.1
FIELDS = BuenoOrovio.fields
ROWS = LABELS | {"u_alone": "Hybrid, from u alone", "persistence": "Persistence"}
ROWS |= {"constant": "A constant field"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runs:
    count: int
    transient: float
    duration: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    side: int = 512
    coarsening: int
    dt: float
    """Between frames."""
    training: Runs
    test: Runs
    """Other runs than those on which the settings were tuned."""
    starts: int = 3
    """In each test run."""
    leads: tuple[int, ...] = (100, 250, 500, 1000, 2000)
    """The times that are tabulated. The last is the forecasts' length."""
    steps: Phases
    options: Mapping[str, Any]
    """For `fit_hybrid`."""


SETTINGS: dict[Scale, Settings] = {
    "smoke": Settings(
        side=48,
        coarsening=4,
        dt=2,
        training=Runs(count=1, transient=20, duration=80),
        test=Runs(count=1, transient=20, duration=80),
        starts=2,
        leads=(10, 20),
        steps=Phases(reader=20),
        options={"width": 8, "depth": 1},
    ),
    "cpu": Settings(
        coarsening=4,
        dt=25,
        training=Runs(count=3, transient=1000, duration=2400),
        test=Runs(count=3, transient=2000, duration=2400),
        steps=Phases(features=4500, end_to_end=1000, reader=700),
        options={"batch": 1, "learning_rate": 1e-2},
    ),
    "paper": Settings(
        coarsening=1,
        dt=5,
        training=Runs(count=5, transient=2000, duration=2500),
        test=Runs(count=5, transient=2000, duration=2400),
        starts=2,
        steps=Phases(features=8000, end_to_end=1500, reader=1500),
        options={"patch": 2, "width": 64, "batch": 2, "rollout": 6},
    ),
}


def movies(settings: Settings, split: Split) -> list[Movie]:
    """Runs that neither die nor settle, averaged over blocks of cells."""
    runs = settings.training if split == "training" else settings.test
    frames, made = round(runs.duration / settings.dt), []
    for seed in trange(runs.count, desc=f"simulating {split} runs", disable=None):
        simulation = Simulation(
            system=BuenoOrovio(dt=STEP, hard_gates=True),
            shape=(settings.side, settings.side),
            transient=round(runs.transient / STEP),
            every=round(settings.dt / STEP),
            frames=frames,
            least_frames=frames,
            is_chaotic=True,
            seed=seed,
        )
        made.append(np.asarray(coarsened(simulation.movies(FIELDS, split)[0], settings.coarsening)))
    return made


def run(scale: Scale = "cpu", method: str | None = None) -> Report:
    settings, methods = SETTINGS[scale], chosen_methods(method, list(LABELS))
    options = {"memory": 1, "products": 0, "observed": [0], "augment": _any_way_up}
    options |= settings.options
    training, length = movies(settings, "training"), round(settings.leads[-1] / settings.dt)
    forecasters = {}
    for name, model in fitted(methods, training, settings.dt, settings.steps, options):
        forecasters[name] = lambda past, model=model: model.from_all_fields().predict(past, length)
        if model.layout.observed:
            forecasters["u_alone"] = lambda past, model=model: model.predict(past[:, :1], length)
    forecasters["persistence"] = lambda past: past[-1]
    forecasters["constant"] = lambda past: past.mean((0, 2, 3), keepdims=True)

    each, shown = {name: [] for name in forecasters}, {}
    for movie in movies(settings, "test"):
        for start in np.linspace(HISTORY, len(movie) - length, settings.starts).astype(int):
            past, truth = movie[start - HISTORY : start], movie[start : start + length]
            shown.setdefault("True u", truth[:, 0])
            for name, forecaster in forecasters.items():
                forecast = np.broadcast_to(forecaster(past), truth.shape)
                # A blow-up counts as the largest divergence.
                each[name].append(np.nan_to_num(jensen_shannon(truth, forecast, (2, 3)), nan=1))
                if name not in ("persistence", "constant"):
                    shown.setdefault(ROWS[name], forecast[:, 0])
    return _report(settings, {name: np.array(values) for name, values in each.items()}, shown)


def _any_way_up(frames: Array, key: PRNGKeyArray) -> Array:
    return turned(frames, jax.random.bernoulli(key, shape=(3,)), 2, "square")


def _report(
    settings: Settings,
    divergences: Mapping[str, Float[np.ndarray, "starts time fields"]],
    shown: Mapping[str, Float[np.ndarray, "time y x"]],
) -> Report:
    medians = {name: np.median(values, 0) for name, values in divergences.items()}
    times = settings.dt * (1 + np.arange(len(medians["constant"])))
    frame_at = {lead: round(lead / settings.dt) - 1 for lead in settings.leads}
    by_lead, by_field, horizons, middle = {}, {}, {}, settings.leads[-2]
    for name, values in divergences.items():
        horizons[name] = settings.dt * np.cumprod(values[..., 0] < THRESHOLD, 1).sum(1)
        by_lead[name] = {"label": ROWS[name], "horizon": np.median(horizons[name])}
        by_lead[name] |= {str(lead): medians[name][frame, 0] for lead, frame in frame_at.items()}
        by_field[name] = {"label": ROWS[name]}
        by_field[name] |= dict(zip(FIELDS, medians[name][frame_at[middle]], strict=True))
    columns = {"horizon": f"Time under {THRESHOLD}"} | {str(t): f"t = {t}" for t in settings.leads}
    tables = [
        Table("u", "Jensen-Shannon divergence of u, in bits", columns, by_lead),
        Table("fields", f"Of each variable at t = {middle}", {f: f for f in FIELDS}, by_field),
    ]
    first = next(iter(horizons))
    rows = [
        Row(
            "horizon",
            f"{ROWS[first]}: median time under {THRESHOLD}",
            np.median(horizons[first]),
            "1000",
        ),
        Row("shortest", "The shortest", horizons[first].min()),
        Row("longest", "The longest", horizons[first].max()),
    ]
    curves = {ROWS[name]: (times, median[:, 0]) for name, median in medians.items()}
    curves["Threshold"] = (times[[0, -1]], np.full(2, THRESHOLD))
    figure = rollout_figure(
        shown, times, curves, xlabel="time", ylabel="divergence of u", yscale="log"
    )
    method = (
        f"Bueno-Orovio with hard gates on {settings.side}² cells, seen as means of "
        f"{settings.coarsening}² every {settings.dt:g} time units. Medians of "
        f"{len(horizons[first])} forecasts in {settings.test.count} runs that were not trained on"
    )
    return Report("Forecasting spiral waves (Herzog 2021)", method, rows, figure, "Thesis", tables)
