"""A network with feedback, unrolled once."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from dynax import nn
from dynax._errors import InputError
from dynax.feedback._links import Links
from dynax.feedback._units import (
    Features,
    Network,
    Widths,
    run_layers,
    side_by_side,
    spans,
    widths_of,
)


class FeedbackNetwork(nn.Layer):
    """Runs `network` twice. The second time, each link adds its weight times its source's
    activation from the first time to its target, just before the target's non-linearity.

    A link between feature maps acts at every cell, so the network still takes images of any size.
    """

    network: Network
    links: Links
    weights: Float[Array, " links"] = eqx.field(converter=jnp.asarray)

    def __check_init__(self) -> None:
        if self.weights.shape != self.links.sources.shape:
            raise InputError(
                f"{len(self.links)} links need as many weights, not an array {self.weights.shape}"
            )

    def __call__(self, x: Features, key: PRNGKeyArray | None = None) -> Features:
        return self.second_pass(x, self.first_pass(x, key), key)[0]

    def first_pass(self, x: Features, key: PRNGKeyArray | None = None) -> list[Features]:
        """For each layer but the last, all later activations on its grid. No weight matters yet."""
        activations = run_layers(self.network, x, key=key)[1]
        if widths_of(activations) != self.links.widths:
            raise InputError(
                f"the links are for layers of {self.links.widths} units, but the network has "
                f"{widths_of(activations)}; select them for this network"
            )
        return [
            side_by_side(activations[later:], layer.shape[:-1])
            for later, layer in enumerate(activations[:-1], 1)
        ]

    def second_pass(
        self, x: Features, heard: Sequence[Features], key: PRNGKeyArray | None = None
    ) -> tuple[Features, list[Features]]:
        """The output and the activations, given the result of `first_pass`."""
        links = self.links
        matrix = jnp.zeros((sum(links.widths),) * 2, heard[0].dtype)
        matrix = matrix.at[links.sources, links.targets].add(self.weights.astype(matrix.dtype))
        drives = [
            later @ matrix[own.stop :, own]
            for later, own in zip(heard, spans(links.widths)[:-1], strict=True)
        ]
        return run_layers(self.network, x, drives, key)


@eqx.filter_jit
def unit_series(
    network: Network | FeedbackNetwork, inputs: Float[ArrayLike, "examples *space channels"]
) -> tuple[Float[Array, "examples cells units"], Widths]:
    """Every unit's activation on the network's coarsest grid, and how many units each layer has."""
    inputs = jnp.asarray(inputs)
    if inputs.ndim < 2 or not inputs.size:
        raise InputError(
            f"inputs must have the shape (examples, ..., channels), not {inputs.shape}"
        )

    def activations(x: Features) -> list[Features]:
        if isinstance(network, FeedbackNetwork):
            return network.second_pass(x, network.first_pass(x))[1]
        return run_layers(network, x)[1]

    layers = jax.vmap(activations)(inputs)
    grids = [layer.shape[1:-1] for layer in layers if layer.ndim > 2]
    space = min(grids, key=math.prod, default=())
    series = jax.vmap(lambda layers: side_by_side(layers, space))(layers)
    return series.reshape(len(inputs), -1, series.shape[-1]), widths_of(layers)
