"""Evolve the weights of a network's feedback links."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import keeps_precision, raise_if
from dynax.feedback._genetic import Breeding, Cost, evolve
from dynax.feedback._links import Links
from dynax.feedback._network import FeedbackNetwork
from dynax.feedback._units import Features, Network, run_layers
from dynax.training import count_examples

Examples = tuple[Float[ArrayLike, "examples *space channels"], PyTree[ArrayLike]]
Loss = Callable[[Features, PyTree[Array]], Float[Array, ""]]

OCTAVES = 8
"""The range of the gene that scales all weights."""


class Evolved(NamedTuple):
    """The curves have the loss without feedback, and then that of each generation's best member."""

    network: FeedbackNetwork
    training: Float[Array, " generations+2"]
    validation: Float[Array, " generations+2"]
    """Without validation examples, this is the training curve."""


@keeps_precision
def evolve_feedback(
    network: Network,
    links: Links,
    loss: Loss,
    training: Examples,
    validation: Examples | None = None,
    breeding: Breeding | None = None,
    *,
    key: PRNGKeyArray,
) -> Evolved:
    """Weight the links so as to lower the mean of `loss(output, target)`; `network` is kept.

    Every member is scored on all the (inputs, targets) of `training`. The result is whichever of
    the generations' best does best on `validation`, or has zero weights if none beats that.
    """
    evolved = _evolve(network, links, loss, training, validation, breeding, key)
    is_finite = jnp.isfinite(evolved.training[0] + evolved.validation[0])
    return raise_if(evolved, ~is_finite, _not_finite)


@eqx.filter_jit
def _evolve(
    network: Network,
    links: Links,
    loss: Loss,
    training: Examples,
    validation: Examples | None,
    breeding: Breeding | None,
    key: PRNGKeyArray,
) -> Evolved:
    # Each target's links form one chromosome.
    order = jnp.lexsort((links.sources, links.targets))
    links = Links(links.sources[order], links.targets[order], links.widths)
    silent = FeedbackNetwork(network, links, jnp.zeros(len(links)))
    cost = _cost_on(silent, loss, training)
    scales = _scales(network, links, jnp.asarray(training[0]))

    def weights(genes: Float[Array, " 1+links"]) -> Float[Array, " links"]:
        return 2 ** (OCTAVES * (genes[0] - 1) / 2) * scales * genes[1:]

    chromosomes = jnp.append(-1, links.targets)
    champions = evolve(lambda genes: cost(weights(genes)), chromosomes, breeding, key=key)
    tried = jnp.concatenate([silent.weights[None], jax.vmap(weights)(champions.genes)])
    fitted = jnp.append(cost(silent.weights), champions.costs)
    judged = (
        fitted if validation is None else jax.lax.map(_cost_on(silent, loss, validation), tried)
    )
    return Evolved(FeedbackNetwork(network, links, tried[jnp.nanargmin(judged)]), fitted, judged)


def _not_finite() -> InputError:
    return InputError("the loss is not finite even without feedback; check the examples for NaN")


def _cost_on(silent: FeedbackNetwork, loss: Loss, examples: Examples) -> Cost:
    """The mean loss of some weights. All members of all generations share the first pass."""
    count_examples(examples)
    inputs, targets = jax.tree.map(jnp.asarray, examples)
    heard = jax.vmap(silent.first_pass)(inputs)

    def cost(weights: Float[Array, " links"]) -> Float[Array, ""]:
        member = FeedbackNetwork(silent.network, silent.links, weights)
        return jax.vmap(loss)(jax.vmap(member.second_pass)(inputs, heard)[0], targets).mean()

    return cost


def _scales(network: Network, links: Links, inputs: Array) -> Float[Array, " links"]:
    """Weights at which a target's links together drive it about as hard as its inputs do."""
    layers = jax.vmap(lambda x: run_layers(network, x)[1])(inputs)
    sizes = jnp.stack([jnp.sqrt(jnp.mean(layer**2)) for layer in layers])
    source, target = (sizes[links.layer_of(ends)] for ends in (links.sources, links.targets))
    fan_in = jnp.bincount(links.targets, length=sum(links.widths))[links.targets]
    return jnp.where(source > 0, target / source, 0) / jnp.sqrt(fan_in)
