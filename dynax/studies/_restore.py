"""Herzog (2021), chapter 2: Bueno-Orovio waves from noisy, blurred or undersampled frames."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.stats import gmean

from dynax import observe, reconstruct
from dynax.plot import curves_figure
from dynax.reconstruct import Reconstructor, Simulation
from dynax.studies._classical import best_classical
from dynax.studies._methods import DATA_SEED, LABELS, chosen_methods, trained
from dynax.studies._report import Report, Row, Scale, Table
from dynax.systems import BuenoOrovio

METHODS = ("esn", "autoencoder", "unet")
WINDOW = 9
THESIS_CELLS = 512
TEST_FRAMES = {"smoke": 2, "cpu": 24, "paper": 64}
SHARE_OF_STEPS = {"smoke": 1, "cpu": 0.8, "paper": 0.7}
LEVELS = {
    "noise": [p / 10 for p in range(1, 10)],
    "blur": list(range(20, 0, -2)),
    "undersample": [2**k for k in range(1, 8)],
}
THESIS = {
    "noise": [0.00794, 0.00835, 0.00856, 0.00900, 0.00919, 0.00961, 0.01210, 0.01156, 0.01873],
    "blur": [
        0.01644, 0.02076, 0.02667, 0.03450, 0.04532, 0.06137, 0.08913, 0.14018, 0.24689, 0.37214,
    ],
    "undersample": [0.00432, 0.00782, 0.01613, 0.04727, 0.12190, 0.27821, 0.42401],
}  # fmt: skip
THESIS_ESN = {
    "noise": [0.06193, 0.07193, 0.08070, 0.09052, 0.09344, 0.11136, 0.11889],
    "blur": [0.05220, 0.05910, 0.06245, 0.07318, 0.08476, 0.09959, 0.12325],
    "undersample": [0.00362, 0.01682, 0.03516, 0.08491, 0.20439],
}


class Case(NamedTuple):
    family: str
    level: float

    @property
    def key(self) -> str:
        return f"{self.family}_{self.level:g}"

    def observer(self, side: int, *, shrinks: bool = False) -> observe.Observer:
        """An undersampled frame either shrinks, or keeps its size and has NaN between samples."""
        if self.family == "noise":
            return observe.ImpulseNoise(self.level)
        if self.family == "blur":
            return observe.LowPass(self.level, THESIS_CELLS)
        on_lattice = np.arange(side) % self.level == 0
        return (
            observe.Subsample(int(self.level))
            if shrinks
            else observe.Mask(np.outer(on_lattice, on_lattice))
        )

    def published(self, table: dict[str, list[float]]) -> str:
        errors = dict(zip(LEVELS[self.family], table[self.family], strict=False))
        return f"{errors[self.level]:.5f}" if self.level in errors else ""


def cases_at(scale: Scale) -> list[Case]:
    kept = slice(1 if scale == "smoke" else None)
    return [Case(family, level) for family, levels in LEVELS.items() for level in levels[kept]]


def waves(scale: Scale) -> Simulation:
    return reconstruct.simulation_for(BuenoOrovio(hard_gates=True), scale, DATA_SEED)


def _models(
    simulation: Simulation, cases: list[Case], column: str, scale: Scale
) -> Iterator[tuple[Case, Reconstructor]]:
    """A network serves a whole family, unless its shape depends on the case."""
    method, window = column.removesuffix("_movie"), WINDOW if column.endswith("_movie") else 1
    for family in LEVELS:
        plan = reconstruct.plan_for(scale, family if method == "unet" else "restore", method)
        members = [case for case in cases if case.family == family]
        shrinks = method == "autoencoder" and family == "undersample"
        groups = [[case] for case in members] if shrinks or method == "esn" else [members]
        for group in groups:
            observers = [case.observer(plan.tile, shrinks=method != "unet") for case in group]
            examples = reconstruct.restoration(simulation, observers, window=window)
            model = trained(examples, plan, method, SHARE_OF_STEPS[scale] / len(groups)).model
            yield from ((case, model) for case in group)


def _error(model: Reconstructor, movies: np.ndarray, truth: np.ndarray) -> float:
    stride = model.encoding.instrument.enlarge
    frames = movies[..., ::stride, ::stride]
    rows = WINDOW * np.arange(len(movies))[:, None] + WINDOW // 2 + model.task.offsets
    estimate = model.at(frames.reshape(-1, 1, *frames.shape[-2:]), rows)
    return float(np.abs(np.asarray(estimate)[:, 0] - truth).mean())


def run(scale: Scale = "cpu", method: str | None = None) -> Report:
    columns = list(chosen_methods(method, METHODS))
    columns += ["unet_movie"] * ("unet" in columns)
    simulation, cases, plan = waves(scale), cases_at(scale), reconstruct.plan_for(scale)
    side, key = plan.tile, jax.random.key(1)
    few = dataclasses.replace(plan, cells=TEST_FRAMES[scale] * side**2)
    clean, _ = reconstruct.restoration(simulation, (), window=WINDOW).pool(few, "test", 0, key)
    clean = np.asarray(clean)[:, :, 0]
    truth = clean[:, WINDOW // 2]

    def measured(case: Case) -> np.ndarray:
        keys = jax.random.split(key, len(clean))
        return np.asarray(jax.vmap(case.observer(side).sample_movie)(clean, keys))

    rows: dict[Case, dict[str, float | str]] = {}
    for case in cases:
        error, name = best_classical(*case, measured(case)[:, WINDOW // 2], truth)
        rows[case] = {"label": case.key.replace("_", " "), "classical": error, "filter": name}
        rows[case] |= {"thesis": case.published(THESIS), "thesis_esn": case.published(THESIS_ESN)}
    for column in columns:
        for case, model in _models(simulation, cases, column, scale):
            rows[case][column] = _error(model, measured(case), truth)

    headings = {"thesis": "Thesis", "thesis_esn": "Thesis, echo state", "classical": "Classical"}
    headings |= {"filter": "by"} | {column: LABELS[column] for column in columns}
    table = Table("mae", "Mean absolute error of u.", headings, {c.key: rows[c] for c in cases})
    curves = {
        family: {
            headings[column]: tuple(
                np.array([(c.level, float(rows[c][column])) for c in cases if c.family == family]).T
            )
            for column in ("thesis", "classical", *columns)
        }
        for family in LEVELS
    }
    method_text = (
        f"Hard-gated Bueno-Orovio waves on {simulation.shape[0]}² cells. The test is "
        f"{len(truth)} frames of {side}² from unseen runs. A movie is {WINDOW} frames, "
        f"{simulation.every} steps apart; the echo state network reads the last 4, and the others "
        "one. The thesis's figures are its autoencoder's, on 512² frames."
    )
    figure = curves_figure(curves, xlabel="level", ylabel="mean absolute error", yscale="log")  # pyright: ignore
    return Report(
        "Restoring impaired frames", method_text, _ratios(rows, columns), figure, "Aim", [table]
    )


def _ratios(rows: dict[Case, dict[str, float | str]], columns: list[str]) -> list[Row]:
    def ratios(column: str, other: str, *families: str) -> list[float]:
        chosen = [row for case, row in rows.items() if case.family in families]
        return [float(row[column]) / float(row[other]) for row in chosen]

    found = []
    for column in columns:
        name, over_thesis = LABELS[column], ratios(column, "thesis", *LEVELS)
        aim = {"unet": "0.9", "unet_movie": "0.6"}.get(column, "")
        label = f"{name}: geometric mean of the error over the thesis's"
        found.append(Row(f"{column}_over_thesis", label, float(gmean(over_thesis)), aim))
        if aim:
            noise, others = (
                ratios(column, "classical", "noise"),
                ratios(column, "classical", "blur", "undersample"),
            )
            found += [
                Row(
                    f"{column}_worst_over_thesis",
                    f"{name}: the worst case of that",
                    max(over_thesis),
                ),
                Row(
                    f"{column}_noise_over_classical",
                    f"{name}: worst noise case over classical",
                    max(noise),
                    "0.5",
                ),
                Row(
                    f"{column}_rest_over_classical",
                    f"{name}: worst other case over classical",
                    max(others),
                    "1",
                ),
            ]
    return found
