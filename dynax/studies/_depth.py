"""Stenger et al. (2023): the layers beneath one face of a chaotic Barkley cube."""

import dataclasses
import time
from typing import NamedTuple

import jax
import numpy as np

from dynax import observe, reconstruct
from dynax.core import get_parameters, replace_parameters
from dynax.plot import curves_figure
from dynax.reconstruct import Medium, Reconstructor, Tested
from dynax.studies._methods import DATA_SEED, LABELS, chosen_methods, trained
from dynax.studies._report import Report, Row, Scale, Table
from dynax.systems import Barkley

METHODS = ("autoencoder", "st-lstm", "diffusion", "unet")
DEPTHS = (1, 5, 10, 15, 20, 25, 31)
FIRST_AUTHOR = {
    1: (0.025, 0.053, 0.129, 0.218, 0.292, 0.333, 0.354, 0.206),
    8: (0.023, 0.029, 0.075, 0.165, 0.255, 0.313, 0.346, 0.176),
    32: (0.025, 0.029, 0.051, 0.100, 0.183, 0.263, 0.319, 0.139),
}
"""The ST-LSTM's errors at those depths, then the mean of all (RolandGit95/FromSurface2Depth)."""
SHALLOW = 16
NOISE, MISMATCH = 0.05, 0.1
CPU_TEST_SHAPE, CPU_TEST_CUBES = (96, 96, 96), 3
SHARES = {"smoke": 1, "cpu": 0.12, "paper": 0.3}
"""Of a full training, for each of the many models. A GPU trains the headline cases fully."""


class View(NamedTuple):
    window: int = 32
    before: int = 0
    stride: int = 1


LONG_MOVIE, PAST = View(48, 16, 4), View(32, 31)
Cells = dict[str, float | str]


@dataclasses.dataclass(frozen=True)
class _Bench:
    scale: Scale
    training: Medium
    test: Medium

    def train(self, method: str, view: View, share: float) -> tuple[Reconstructor, float]:
        plan = reconstruct.plan_for(self.scale, "depth", method)
        model, history = trained(
            reconstruct.depth(self.training, **view._asdict()), plan, method, share
        )
        assert history is not None
        return model, float(history.seconds[-1])

    def score(
        self,
        model: Reconstructor,
        view: View,
        *observers: observe.Observer,
        test: Medium | None = None,
    ) -> Tested:
        examples = reconstruct.depth(test or self.test, **view._asdict(), observers=observers)
        plan = reconstruct.plan_for(self.scale, "depth")
        return reconstruct.evaluate(model, examples, plan, key=jax.random.key(1))

    def inference_ms(self, model: Reconstructor) -> float:
        frames = len(model.task.offsets)
        movie = jax.device_put(np.zeros((frames, 1, *self.test.shape[1:]), np.float32))
        model.at(movie, np.arange(frames)[None]).block_until_ready()
        start = time.perf_counter()
        model.at(movie, np.arange(frames)[None]).block_until_ready()
        return 1000 * (time.perf_counter() - start)


def _bench(scale: Scale) -> _Bench:
    training = test = reconstruct.medium_for(Barkley(), scale, DATA_SEED)
    if scale != "paper":  # a CPU cannot afford to simulate again for each model
        training = test = dataclasses.replace(training, reach=(0, 31))
    if scale == "cpu":
        test = dataclasses.replace(training, shape=CPU_TEST_SHAPE, unseen=CPU_TEST_CUBES)
    return _Bench(scale, training, test)


def _cells(label: str, errors: np.ndarray) -> Cells:
    at_depths = {f"d{depth}": float(errors[depth]) for depth in DEPTHS if depth < len(errors)}
    means = {"shallow": float(errors[:SHALLOW].mean()), "mean": float(errors.mean())}
    return {"label": label, **at_depths, **means}


def run(scale: Scale = "cpu", method: str | None = None) -> Report:
    methods, bench = chosen_methods(method, METHODS), _bench(scale)
    share = SHARES[scale]
    headline = share if scale == "cpu" else 1
    grid: dict[str, Cells] = {}
    curves, rows, others = {}, [], {}
    for window in [8] if scale == "smoke" else FIRST_AUTHOR:
        *published, mean = FIRST_AUTHOR[window]
        cells = {f"d{d}": f"{x:.3f}" for d, x in zip(DEPTHS, published, strict=True)}
        grid[f"t{window}_paper"] = {
            "label": f"T = {window}: first author",
            **cells,
            "mean": f"{mean}",
        }
        own_curves = curves[f"T = {window}"] = {"first author": (DEPTHS, published)}
        for own in methods:
            model, seconds = bench.train(own, View(window), headline if window == 32 else share)
            tested = bench.score(model, View(window))
            errors, times = (
                tested.by_depth(),
                {"train_s": seconds, "infer_ms": bench.inference_ms(model)},
            )
            grid[f"t{window}_{own}"] = _cells(f"T = {window}: {LABELS[own]}", errors) | times
            own_curves[LABELS[own]] = (np.arange(len(errors)), errors)  # pyright: ignore
            if tested.uncertainty:
                label = f"T = {window}: share of values within the diffusion model's 90% interval"
                rows.append(Row(f"coverage_t{window}", label, tested.coverage(), "0.85 to 0.95"))
    for name, errors in _baselines(tested).items():  # pyright: ignore
        grid[name] = _cells(name.replace("_", " ").capitalize(), errors)
    if "unet" in methods:
        others = _beyond_the_paper(bench, headline, model, View(window))  # pyright: ignore

    layers = bench.test.layers
    headings = {f"d{depth}": str(depth) for depth in DEPTHS if depth < layers}
    headings |= {"shallow": f"0–{min(layers, SHALLOW) - 1}", "mean": f"0–{layers - 1}"}
    headings |= {"train_s": "Training, s", "infer_ms": "One face, ms"}
    tables = [Table("mae", "Mean absolute error of u at each depth.", headings, grid)]
    tables += [Table("default", "Our default, beyond the paper's cases.", headings, others)] * bool(
        others
    )
    text = (
        f"Trained on cubes of {bench.training.shape[0]}³ cells, and tested on "
        f"{6 * bench.test.unseen} faces of unseen cubes of {bench.test.shape[0]}³. The target "
        "is at the first of T frames. The first author's figures are an ST-LSTM's, on 120³. "
        f"Models have {share:.0%} of their full training; at T = 32 and from the long movie, "
        f"{headline:.0%}."
    )
    figure = curves_figure(curves, xlabel="depth", ylabel="mean absolute error")
    return Report("From surface to depth", text, rows, figure, "Aim", tables)


def _baselines(tested: Tested) -> dict[str, np.ndarray]:
    truth = tested.truth[:, 0]
    guesses = {"constant": np.median(truth), "copied_surface": truth[:, :1]}
    return {name: np.abs(truth - guess).mean((0, 2, 3)) for name, guess in guesses.items()}


def _beyond_the_paper(
    bench: _Bench, share: float, model: Reconstructor, view: View
) -> dict[str, Cells]:
    """Other windows, and what noise and wrong parameters do to a model that never met them."""
    rows: dict[str, Cells] = {}

    def add(key: str, label: str, view: View, share: float) -> Reconstructor:
        model, seconds = bench.train("unet", view, share)
        times = {"train_s": seconds, "infer_ms": bench.inference_ms(model)}
        rows[key] = _cells(label, bench.score(model, view).by_depth()) | times
        return model

    if bench.scale != "smoke":
        add("past", "32 past frames", PAST, SHARES[bench.scale])
        add("long", "48 frames, 64 steps apart", LONG_MOVIE, share)
    if share < 1:
        model = add("full", "T = 32, fully trained", view, 1)
    noisy = bench.score(model, view, observe.GaussianNoise(NOISE))
    rows["noise"] = _cells(f"T = {view.window} with {NOISE:.0%} noise", noisy.by_depth())
    system = bench.test.system
    for sign, word in ((1, "high"), (-1, "low")):
        true = get_parameters(system, system.free_parameters)
        off = replace_parameters(system, {k: v * (1 + sign * MISMATCH) for k, v in true.items()})
        tested = bench.score(model, view, test=dataclasses.replace(bench.test, system=off))
        rows[word] = _cells(
            f"T = {view.window}, all parameters {MISMATCH:.0%} {word}", tested.by_depth()
        )
    return rows
