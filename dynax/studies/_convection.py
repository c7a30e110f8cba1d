"""From four cameras on a roll flow to its velocity field (after Herzog 2021, section 5.3)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from dynax import discover, plot
from dynax.discover import NeuralODE
from dynax.studies._methods import DATA_SEED
from dynax.studies._report import Report, Row, Scale, Table
from dynax.studies._rolls import SIDE, Recording, paths
from dynax.tracking import volume

Tracks = Float[np.ndarray, "seeds records 3"]

SPEED, DENSITY = 8.0, 0.03
HARD_DENSITY, HARD_STRIDE, HARD_NOISE = 0.1, 5, 250.0
EVERY, SLACK, CHECKED = 10, 0.02, 2000


class Size(NamedTuple):
    pixels: int
    frames: int
    seeds: int
    steps: int
    hard_frames: int
    training: int


SIZES: dict[Scale, Size] = {
    "smoke": Size(48, 28, 100, 100, 6, 0),
    "cpu": Size(224, 50, 50_000, 2000, 24, 3000),
    "paper": Size(960, 250, 50_000, 2000, 60, 20_000),
}


def run(scale: Scale) -> Report:
    size, key = SIZES[scale], jax.random.key(0)
    recording = Recording(size.pixels, DENSITY, size.frames, SPEED, DATA_SEED)
    table = volume.track(recording, recording.cameras)
    data = discover.from_table(table.astype(dict.fromkeys("xyz", np.float32)))
    field = discover.fit(data, "divergence-free", key=key)
    forecaster = discover.fit_track_forecaster(data, key=key, steps=size.training)

    seeds = SIDE * np.random.default_rng(DATA_SEED + 1).random((size.seeds, 3), np.float32)
    true, learned = (
        np.asarray(jax.vmap(own.vector_field)(seeds)) for own in (recording.flow, field)
    )
    error = 100 * float(np.linalg.norm(learned - true) / np.linalg.norm(true))
    truth = np.asarray(paths(recording.flow, seeds[:CHECKED], size.steps, EVERY))
    by_field = np.asarray(
        paths(dataclasses.replace(field, dt=EVERY / 2), seeds, size.steps // EVERY * 2, 2)
    )
    by_forecaster = discover.seed_tracks(forecaster, seeds, size.steps, every=EVERY)
    seeded = {
        "field": {"label": "Divergence-free field", **_judged(by_field, truth)},
        "forecaster": {"label": "Autoencoder with eCRF", **_judged(by_forecaster, truth)},
    }
    columns = {"inside": "Never leave the cell, %", "miss_10": "Median miss after 10 steps, mm"}
    columns |= {"miss_100": "after 100", "speed": "Late speed over the true tracks'"}
    tables = [
        Table("seeded", f"{size.seeds} seeded tracks of {size.steps} steps", columns, seeded),
        _guided(field, data, size),
    ]
    text = (
        "A synthetic stand-in for the thesis's convection cell: steady rolls in a cube of "
        f"{SIDE:g} mm, with {len(recording.paths)} particles, {size.frames} frames and four "
        "cameras, which are all that the tracker knows. The field's error is taken at the seeds, "
        f"which fill the cube. A track has left once it is {SLACK:.0%} of a side outside. The "
        f"predictors are compared on a new recording with {HARD_DENSITY} particles per pixel, at "
        f"{HARD_STRIDE} times the interval between frames and with more noise."
    )
    figure = plot.seeded_figure({"true": truth, "field": by_field, "forecaster": by_forecaster})
    rows = [Row("field_error", "RMS error of the field, %", error)]
    return Report("Convection, from images to a field", text, rows, figure, tables=tables)


def _judged(tracks: Tracks, truth: Tracks) -> dict[str, float]:
    is_inside = (np.abs(tracks / SIDE - 0.5) < 0.5 + SLACK).all(axis=(1, 2))
    misses = np.median(np.linalg.norm(tracks[: len(truth)] - truth, axis=-1), axis=0)
    ours, true = (np.median(np.linalg.norm(x[:, -1] - x[:, -2], axis=-1)) for x in (tracks, truth))
    found = {"miss_10": misses[10 // EVERY - 1], "miss_100": misses[100 // EVERY - 1]}
    return {"inside": 100 * is_inside.mean(), **found, "speed": ours / true}


def _guided(field: NeuralODE, data: discover.Trajectories, size: Size) -> Table:
    speed = HARD_STRIDE * SPEED
    recording = Recording(
        size.pixels, HARD_DENSITY, size.hard_frames, speed, DATA_SEED + 2, HARD_NOISE
    )
    predictors = {
        "mixture": ("Gaussian mixture", None),
        "field": ("Learned field", discover.field_predictor(field, data, HARD_STRIDE)),
    }
    rows: dict[str, dict[str, Any]] = {}
    for name, (label, predictor) in predictors.items():
        found = volume.follow(recording, recording.cameras, predictor=predictor)
        scores = volume.score(found, list(recording.truth()), 1.5 * SIDE / size.pixels)
        rows[name] = {"label": label, "length": scores.track_length[-1]}
        rows[name] |= {"matched": 100 * scores.matched.mean(), "ghosts": 100 * scores.ghosts.mean()}
    columns = {"length": "Track length at the end", "matched": "Matched, %", "ghosts": "Ghosts, %"}
    return Table(
        "predictor", f"The tracker's predictor, over {len(recording)} frames", columns, rows
    )
