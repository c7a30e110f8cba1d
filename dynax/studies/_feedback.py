"""Evolved feedback and its controls (Herzog, Tetzlaff and Wörgötter 2020; Herzog 2021)."""

import numpy as np
import scipy.stats
from jaxtyping import Float
from matplotlib.figure import Figure
from tqdm import tqdm

from dynax.feedback import Breeding
from dynax.studies._feedback_tasks import (
    BOUNDARIES,
    IMPAIRMENTS,
    Effort,
    Task,
    digits_task,
    point_tasks,
    restoration_tasks,
)
from dynax.studies._feedback_trial import ARMS, Trial, run_trial
from dynax.studies._report import Report, Row, Scale, Table
from dynax.training import Settings

CONFIDENCE = 0.95
DIGITS = (700, 297, 800)

Results = list[tuple[Task, list[Trial]]]


def tasks_at(scale: Scale) -> list[Task]:
    def adam(steps: int, batch: int) -> Settings:
        return Settings(steps=steps, batch=batch, optimiser="adam", learning_rate=0.01)

    curves, cases = tuple(BOUNDARIES), tuple(IMPAIRMENTS)
    if scale == "smoke":
        # One task only, since each network takes ten seconds to compile.
        tiny = Effort(8, (128, 128, 512), 128, adam(40, 16), Breeding(members=8, generations=8), 3)
        return point_tasks(tiny, (2,), curves[:1])
    if scale == "cpu":
        breeding = Breeding(members=32, generations=40, at_once=4)
        points = Effort(50, (1000, 1000, 16_000), 1000, adam(1500, 64), breeding, 8)
        digits = Effort(8, DIGITS, 700, adam(600, 32), breeding, 8)
        frames = Effort(8, (4096, 32, 512), 8, Settings(steps=250, learning_rate=0.01), breeding, 4)
        return [
            *point_tasks(points, (3,), curves),
            digits_task(digits),
            *restoration_tasks(frames, scale, cases[:2], side=32),
        ]
    points = Effort(50, (1000, 1000, 16_000), 1000, adam(2000, 64), Breeding(), 5)
    digits = Effort(16, DIGITS, 700, adam(2000, 32), Breeding(), 20)
    frames = Effort(32, (16_384, 128, 1024), 16, Settings(steps=4000, batch=16), Breeding(), 5)
    return [
        *point_tasks(points, tuple(range(2, 11)), curves),
        digits_task(digits),
        *restoration_tasks(frames, scale, cases, side=64),
    ]


def run(scale: Scale) -> Report:
    tasks = tasks_at(scale)
    results: Results = [(task, []) for task in tasks]
    work = [(task, trials, seed) for task, trials in results for seed in range(task.effort.seeds)]
    for task, trials, seed in tqdm(work, "feedback", disable=None):
        trials.append(run_trial(task, seed))

    rows = [
        Row(f"{task.key}_gain", f"{task.label}: gain, %", mean, task.published, margin)
        for task, trials in results
        for mean, margin in [interval(gains(trials, "evolved"))]
    ]
    method = (
        "A gain is the share of the test error that is removed, compared with the same seed's "
        f"network without feedback. Each ± and each range is a {CONFIDENCE:.0%} confidence "
        "interval over seeds (Student's t). Feedback is evolved on training data, and chosen on "
        "validation data. The published gains are means over all cases of an impairment."
    )
    tables = [*(_arms(*result) for result in results), _networks(results)]
    return Report("Evolved feedback", method, rows, _figure(results), tables=tables)


def gains(trials: list[Trial], arm: str) -> Float[np.ndarray, " seeds"]:
    """In percent of the mean error without feedback, since one seed's error may be zero."""
    plain, other = (np.array([trial.errors[name] for trial in trials]) for name in ("plain", arm))
    return 100 * (plain - other) / (plain.mean() or 1)


def interval(values: Float[np.ndarray, " seeds"]) -> tuple[float, float]:
    """The mean, and half the width of its confidence interval."""
    quantile = scipy.stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1)
    # Gains that cancel would otherwise be printed as float32's rounding error.
    mean = round(float(values.mean()), 4) + 0.0
    return mean, float(quantile * values.std(ddof=1) / np.sqrt(len(values)))


def _arms(task: Task, trials: list[Trial]) -> Table:
    rows: dict[str, dict[str, float | str]] = {}
    for arm, label in ARMS.items():
        rows[arm] = {"label": label, "error": float(np.mean([t.errors[arm] for t in trials]))}
        if arm != "plain":
            mean, margin = interval(gains(trials, arm))
            rows[arm] |= {"gain": mean, "low": mean - margin, "high": mean + margin}
    error = "Share misclassified" if task.is_classification else "Mean absolute error"
    columns = {"error": error, "gain": "Gain, %", "low": "From", "high": "To"}
    return Table(task.key, f"{task.label}; {len(trials)} seeds", columns, rows)


def _networks(results: Results) -> Table:
    columns = {
        "links": "Links",
        "near_largest": "Pairs over 0.9 of the largest",
        "training_gain": "Gain in training loss, %",
        "entropy_change": "Shannon entropy, % change",
        "entropy_margin": "±",
    }
    rows: dict[str, dict[str, float | str]] = {}
    for task, trials in results:
        cells = (
            trials[0].links,
            float(np.mean([trial.near_largest for trial in trials])),
            float(np.mean([100 * (1 - trial.curves[0, -1]) for trial in trials])),
            *interval(np.array([100 * trial.entropy_change for trial in trials])),
        )
        rows[task.key] = {"label": task.label, **dict(zip(columns, cells, strict=True))}
    return Table("networks", "The feedback, as means over seeds", columns, rows)


def _figure(results: Results) -> Figure:
    figure = Figure(figsize=(10, 1 + 1.8 * len(results)), layout="constrained")
    arms = [arm for arm in ARMS if arm != "plain"]
    panels = figure.subplots(len(results), 2, squeeze=False)
    for (task, trials), (gain_axes, curve_axes) in zip(results, panels, strict=True):
        means, margins = np.transpose([interval(gains(trials, arm)) for arm in arms])
        gain_axes.errorbar(means, [ARMS[arm] for arm in arms], xerr=margins, fmt="o")
        gain_axes.axvline(0, color="grey", linewidth=0.5)
        gain_axes.set(title=task.label, ylim=(len(arms) - 0.5, -0.5))
        curves = np.mean([trial.curves[:, 1:] for trial in trials], axis=0)
        curve_axes.plot(curves.T, label=["training", "validation"])
        curve_axes.axhline(1, color="grey", linewidth=0.5)
        curve_axes.set(ylabel="relative loss")
    panels[0, 1].legend()
    panels[-1, 0].set(xlabel="gain on the test data, %")
    panels[-1, 1].set(xlabel="generation")
    return figure
