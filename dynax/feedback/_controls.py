"""What feedback is compared with: random links, shuffled links and a wider network."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import is_traced
from dynax.feedback._links import Links, UnitEntropies, highest_links
from dynax.feedback._network import FeedbackNetwork


@eqx.filter_jit
def random_links(like: Links, key: PRNGKeyArray) -> Links:
    """As many distinct links between each two layers, placed at random."""
    lots = UnitEntropies(jax.random.uniform(key, (sum(like.widths),) * 2), like.widths)
    wanted = like.layer_of(like.targets) * len(like.widths) + like.layer_of(like.sources)
    return highest_links(lots, wanted)


def shuffle_links(
    network: FeedbackNetwork, key: PRNGKeyArray, probability: float = 1.0
) -> FeedbackNetwork:
    """With this probability, a link takes another source in the same layer. All else is kept."""
    if not is_traced(probability) and not 0 <= probability <= 1:
        raise InputError(f"the probability must be from 0 to 1, not {probability}")
    return _shuffle(network, key, jnp.asarray(probability))


@eqx.filter_jit
def _shuffle(
    network: FeedbackNetwork, key: PRNGKeyArray, probability: jax.Array
) -> FeedbackNetwork:
    links, widths = network.links, jnp.asarray(network.links.widths)
    layer = links.layer_of(links.sources)
    width, start = widths[layer], (widths.cumsum() - widths)[layer]
    chance, lot = jax.random.uniform(key, (2, len(links)))
    shift = jnp.where(chance < probability, 1 + (lot * (width - 1)).astype(int), 0)
    sources = start + (links.sources - start + shift) % width
    return eqx.tree_at(lambda n: n.links.sources, network, sources.astype(links.sources.dtype))


def matching_width(build: Callable[[int], PyTree], width: int, links: Links) -> int:
    """The least width at which `build` has as many parameters as `build(width)` with the links."""

    def parameters(width: int) -> int:
        shapes = jax.eval_shape(lambda: eqx.filter(build(width), eqx.is_inexact_array))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    count = parameters(width)
    wanted = count + len(links)
    while count < wanted:
        width, narrower = width + 1, count
        if (count := parameters(width)) <= narrower:
            raise InputError("build(width) must gain parameters with every step in width")
    return width
