"""A network's units: the channels of its `Activation` layers, numbered from the input on."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dynax import nn
from dynax._errors import InputError

Network = nn.Sequential | nn.Autoencoder
Features = Float[Array, "*space channels"]
Widths = tuple[int, ...]
"""How many units each layer has."""


def run_layers(
    network: Network, x: Features, drives: Sequence[Features] = (), key: PRNGKeyArray | None = None
) -> tuple[Features, list[Features]]:
    """The output, and each layer's activations. `drives` are added just before the first ones."""
    if not isinstance(network, Network):
        raise InputError(
            f"feedback needs a Sequential or an Autoencoder, not a {type(network).__name__}"
        )
    activations: list[Features] = []

    def run(x: Features) -> Features:
        for position, layer in enumerate(_flatten(network)):
            has_units = isinstance(layer, nn.Activation)
            if has_units and len(activations) < len(drives):
                x = x + drives[len(activations)]
            x = layer(x, None if key is None else jax.random.fold_in(key, position))
            if has_units:
                activations.append(x)
        return x

    poolings = network.poolings if isinstance(network, nn.Autoencoder) else 0
    output = nn.on_multiple(run, x, 2**poolings) if poolings else run(x)
    if len(activations) < 2:
        raise InputError(
            f"feedback runs between Activation layers, and this network has {len(activations)}; "
            "it needs at least two"
        )
    return output, activations


def _flatten(network: Network) -> Iterator[nn.Layer]:
    for layer in network.layers:
        yield from _flatten(layer) if isinstance(layer, nn.Sequential) else (layer,)


def widths_of(activations: Sequence[Features]) -> Widths:
    return tuple(layer.shape[-1] for layer in activations)


def spans(widths: Widths) -> list[slice]:
    """Each layer's units."""
    return [slice(*ends) for ends in itertools.pairwise((0, *itertools.accumulate(widths)))]


def side_by_side(activations: Sequence[Features], space: tuple[int, ...]) -> Features:
    """All their channels on one grid, each cell taking the nearest of each layer."""

    def on_grid(layer: Features) -> Features:
        shape = (*space, layer.shape[-1])
        if layer.ndim == len(shape):
            return jax.image.resize(layer, shape, "nearest")
        return jnp.broadcast_to(layer.reshape(-1, shape[-1]).mean(0), shape)

    return jnp.concatenate([on_grid(layer) for layer in activations], axis=-1)
