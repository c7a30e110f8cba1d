"""One seed of the feedback study: a trained network, its feedback and the controls."""

import functools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax import feedback, nn
from dynax.studies._feedback_tasks import Examples, Measure, Task
from dynax.training import train

ARMS = {
    "plain": "No feedback",
    "evolved": "Evolved feedback",
    "random": "Random links, evolved",
    "shuffled": "Evolved links, shuffled",
    "wider": "Wider network",
    "longer": "Trained a second time",
}
ENTROPY_CELLS = 2**18
"""The entropies are estimated from the training examples with the first so many target values."""
SHANNON_SAMPLES = 4096
TEST_BATCH = 32


class Trial(NamedTuple):
    errors: dict[str, float]
    """On the test data, for each of `ARMS`."""
    entropy_change: float
    """What feedback adds to the Shannon entropy, as a share of it."""
    links: int
    near_largest: int
    """How many pairs exceed 0.9 of the largest transfer entropy."""
    curves: Float[np.ndarray, "2 generations"]
    """The training and validation losses during evolution, over those without feedback."""


def run_trial(task: Task, seed: int) -> Trial:
    effort, data = task.effort, task.draw(np.random.default_rng(seed))
    start, first, second, breed, place, shuffle = jax.random.split(jax.random.key(seed), 6)

    def fit(network: feedback.Network, key: PRNGKeyArray) -> feedback.Network:
        loss = _OfExample(task.loss)
        return train(network, loss, data.training, data.validation, effort.training, key=key).model

    def evolve(links: feedback.Links) -> feedback.Evolved:
        training = _first(data.training, effort.evolved_on)
        return feedback.evolve_feedback(
            plain, links, task.loss, training, data.validation, effort.breeding, key=breed
        )

    plain = fit(task.build(effort.width, start), first)
    inputs, targets = _first(data.training, ENTROPY_CELLS // data.training[1][0].size)
    if task.is_classification:  # the paper's series run through one class at a time
        inputs = inputs[np.argsort(targets, kind="stable")]
    entropies = feedback.unit_entropies(plain, inputs)
    links = feedback.select_links(entropies)
    evolved = evolve(links)
    width = feedback.matching_width(lambda width: task.build(width, start), effort.width, links)
    networks = {
        "plain": plain,
        "evolved": evolved.network,
        "random": evolve(feedback.random_links(links, place)).network,
        "shuffled": feedback.shuffle_links(evolved.network, shuffle),
        "wider": fit(task.build(width, start), first),
        "longer": fit(plain, second),
    }
    before, after = (float(_entropy(networks[arm], inputs)) for arm in ("plain", "evolved"))
    curves, bits = np.array([evolved.training, evolved.validation]), np.asarray(entropies.bits)
    return Trial(
        {arm: float(_mean(task.error, network, data.test)) for arm, network in networks.items()},
        after / before - 1,
        len(links),
        int((bits > 0.9 * bits.max()).sum()),
        curves / curves[:, :1],
    )


class _OfExample(NamedTuple):
    """A loss for `train`. Equal ones share their compiled code, which closures would not."""

    measure: Measure

    def __call__(self, network: nn.Layer, example: tuple, key: PRNGKeyArray | None) -> Array:
        return self.measure(network(example[0], key), example[1])


def _first(examples: Examples, count: int) -> Examples:
    return examples[0][:count], examples[1][:count]


@eqx.filter_jit
def _mean(measure: Measure, network: nn.Layer, examples: Examples) -> Array:
    of_one = functools.partial(_OfExample(measure), network, key=None)
    return jax.lax.map(of_one, examples, batch_size=math.gcd(len(examples[0]), TEST_BATCH)).mean()


@eqx.filter_jit
def _entropy(network: feedback.Network | feedback.FeedbackNetwork, inputs: np.ndarray) -> Array:
    series = feedback.unit_series(network, inputs)[0]
    samples = series.reshape(-1, series.shape[-1])
    # An odd stride reaches every column of a patch.
    return feedback.shannon_entropy(samples[:: len(samples) // SHANNON_SAMPLES | 1])
