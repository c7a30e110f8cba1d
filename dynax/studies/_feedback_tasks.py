"""The networks and data on which feedback is tried."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dynax import nn, observe
from dynax.feedback import Breeding
from dynax.reconstruct import simulation_for
from dynax.studies._report import Scale
from dynax.systems import BuenoOrovio
from dynax.training import Settings

Examples = tuple[np.ndarray, np.ndarray]
Measure = Callable[[Array, Array], Float[Array, ""]]

BOUNDARIES = {"gentle": 1.0, "steep": 3.0}
"""How many waves the curve between the two classes makes across the square."""
IMPAIRMENTS: dict[str, tuple[str, observe.Observer, int, str]] = {
    "noise": ("noise, p = 0.5", observe.ImpulseNoise(0.5), 1, "5.56"),
    "blur": ("blur, m = 20", observe.LowPass(20, cells=512), 1, "9.13"),
    "undersampling": ("every 4th pixel", observe.Subsample(4), 4, "0.5"),
}
"""A label, the observer, how much it shrinks a frame, and the thesis's gain over all such cases."""
LEAST_FRAMES = 32
"""The fewest frames that each split's patches are cut from."""


class Splits(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples


@dataclasses.dataclass(frozen=True)
class Effort:
    width: int
    examples: tuple[int, int, int]
    """For training, validation and the test."""
    evolved_on: int
    """How many of the training examples score each member."""
    training: Settings
    breeding: Breeding
    seeds: int


@dataclasses.dataclass(frozen=True)
class Task:
    key: str
    label: str
    build: Callable[[int, PRNGKeyArray], nn.Sequential | nn.Autoencoder]
    """From a width."""
    draw: Callable[[np.random.Generator], Splits]
    is_classification: bool
    effort: Effort
    published: str = ""

    @property
    def loss(self) -> Measure:
        return _cross_entropy if self.is_classification else _absolute_error

    @property
    def error(self) -> Measure:
        return _is_wrong if self.is_classification else _absolute_error


def _cross_entropy(scores: Float[Array, " classes"], label: Int[Array, ""]) -> Float[Array, ""]:
    return optax.softmax_cross_entropy_with_integer_labels(scores.astype(jnp.float32), label)


def _is_wrong(scores: Float[Array, " classes"], label: Int[Array, ""]) -> Float[Array, ""]:
    return (scores.argmax() != label).astype(jnp.float32)


def _absolute_error(output: Array, target: Array) -> Float[Array, ""]:
    return jnp.abs(output - target).mean()


def point_tasks(effort: Effort, depths: tuple[int, ...], boundaries: tuple[str, ...]) -> list[Task]:
    """Points in a square, on either side of a curve."""
    return [
        Task(
            f"points_{name}_{depth}",
            f"Points, {name} curve, {depth} hidden layers",
            functools.partial(_perceptron, depth),
            functools.partial(_points, BOUNDARIES[name], effort.examples),
            True,
            effort,
        )
        for depth in depths
        for name in boundaries
    ]


def _points(waves: float, counts: tuple[int, ...], generator: np.random.Generator) -> Splits:
    def draw(count: int) -> Examples:
        points = generator.uniform(-1, 1, (count, 2)).astype(np.float32)
        curve = 0.6 * np.sin(np.pi * waves * points[:, 0])
        return points * 3**0.5, (points[:, 1] > curve).astype(np.int32)

    return Splits(*map(draw, counts))


@eqx.filter_jit
def _perceptron(depth: int, width: int, key: PRNGKeyArray) -> nn.Sequential:
    *keys, last = jax.random.split(key, depth + 1)
    layers: list[nn.Layer] = []
    for inputs, own in zip([2, *[width] * (depth - 1)], keys, strict=True):
        layers += [nn.Dense(inputs, width, gain=2**0.5, key=own), nn.Activation("relu")]
    return nn.Sequential([*layers, nn.Dense(width, 2, key=last)])


def digits_task(effort: Effort) -> Task:
    """scikit-learn's 1797 handwritten digits of 8 × 8 pixels (Alpaydin and Kaynak 1998)."""
    from sklearn.datasets import load_digits

    pixels, labels = map(np.asarray, load_digits(return_X_y=True))
    images = (pixels / 16).astype(np.float32).reshape(-1, 8, 8, 1)

    def draw(generator: np.random.Generator) -> Splits:
        rows = np.split(generator.permutation(len(images)), np.cumsum(effort.examples))[:-1]
        return Splits(*((images[own], labels[own].astype(np.int32)) for own in rows))

    return Task("digits", "Digits", _classifier, draw, True, effort)


@eqx.filter_jit
def _classifier(width: int, key: PRNGKeyArray) -> nn.Sequential:
    keys, relu = iter(jax.random.split(key, 4)), nn.Activation("relu")

    def conv(inputs: int, outputs: int) -> Iterator[nn.Layer]:
        yield from (nn.Conv(inputs, outputs, gain=2**0.5, key=next(keys)), relu)

    features = [*conv(1, width), nn.MaxPool(), *conv(width, 2 * width), nn.MaxPool()]
    features += conv(2 * width, 2 * width)
    return nn.Sequential([*features, nn.Flatten(), nn.Dense(8 * width, 10, key=next(keys))])


def restoration_tasks(
    effort: Effort, scale: Scale, cases: tuple[str, ...], side: int
) -> list[Task]:
    """Square patches of Bueno-Orovio's u. Each split has its own runs, which all seeds share."""
    simulation = simulation_for(BuenoOrovio(hard_gates=True), scale, 0)

    def draw(observer: observe.Observer, shrink: int, generator: np.random.Generator) -> Splits:
        splits = []
        for split, count in zip(("training", "validation", "test"), effort.examples, strict=True):
            runs = np.asarray(simulation.movies(("u",), split))
            frames = runs.reshape(-1, *runs.shape[-2:])
            needed = max(LEAST_FRAMES, math.ceil(count * side**2 / frames[0].size))
            clean = frames[generator.permutation(len(frames))[:needed]]
            impaired = _impair(observer, clean, jax.random.key(generator.integers(2**31)))
            inputs, targets = _tiles(np.asarray(impaired), side // shrink), _tiles(clean, side)
            rows = generator.permutation(len(inputs))[:count]
            splits.append((inputs[rows], targets[rows]))
        return Splits(*splits)

    tasks = []
    for case in cases:
        label, observer, shrink, published = IMPAIRMENTS[case]
        build = functools.partial(_autoencoder, shrink)
        data = functools.partial(draw, observer, shrink)
        tasks.append(Task(case, f"Autoencoder, {label}", build, data, False, effort, published))
    return tasks


@eqx.filter_jit
def _impair(observer: observe.Observer, frames: np.ndarray, key: PRNGKeyArray) -> Array:
    return observer.sample_movie(frames, key)


def _tiles(frames: Float[np.ndarray, "frames y x"], side: int) -> Float[np.ndarray, "tiles y x 1"]:
    windows = np.lib.stride_tricks.sliding_window_view(frames, (1, side, side))
    return windows[:, ::side, ::side].reshape(-1, side, side, 1)


@eqx.filter_jit
def _autoencoder(enlarge: int, width: int, key: PRNGKeyArray) -> nn.Autoencoder:
    return nn.Autoencoder(1, 1, width=width, enlarge=enlarge, key=key)
