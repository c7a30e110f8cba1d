"""The spatiotemporal LSTM encoder–decoder of Stenger et al. (2023), after Wang et al. (2017)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.nn._layers import (
    Conv,
    Dense,
    Features,
    Key,
    Layer,
    from_patches,
    on_multiple,
    to_patches,
)

PATCH = 4


class Memory(NamedTuple):
    hidden: tuple[Features, ...]
    cells: tuple[Features, ...]
    """These two stay in their layers."""
    zigzag: Features
    """It rises through the layers, and goes from the top to the bottom of the next step."""


class STCell(eqx.Module):
    temporal: Conv
    spatial: Conv
    output_gate: Conv
    merge: Dense

    def __init__(self, width: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        self.temporal = Conv(2 * width, 4 * width, key=keys[0])
        self.spatial = Conv(2 * width, 3 * width, key=keys[1])
        self.output_gate = Conv(2 * width, width, key=keys[2])
        self.merge = Dense(2 * width, width, key=keys[3])

    def __call__(
        self, x: Features, hidden: Features, cell: Features, zigzag: Features
    ) -> tuple[Features, Features, Features]:
        *gates, output = jnp.split(self.temporal.in_loop(jnp.concatenate([x, hidden], -1)), 4, -1)
        cell = _updated(cell, *gates)
        gates = jnp.split(self.spatial.in_loop(jnp.concatenate([x, zigzag], -1)), 3, -1)
        zigzag = _updated(zigzag, *gates)
        both = jnp.concatenate([cell, zigzag], -1)
        output = jax.nn.sigmoid(output + self.output_gate.in_loop(both))
        return output * jnp.tanh(self.merge(both)), cell, zigzag


def _updated(memory: Features, news: Features, admit: Features, keep: Features) -> Features:
    # With the 1, a new network remembers.
    return jax.nn.sigmoid(keep + 1) * memory + jax.nn.sigmoid(admit) * jnp.tanh(news)


def _step(stack: tuple[STCell, ...], memory: Memory, x: Features) -> Memory:
    hidden, cells, zigzag = [], [], memory.zigzag
    for layer, *own in zip(stack, memory.hidden, memory.cells, strict=True):
        x, cell, zigzag = layer(x, own[0], own[1], zigzag)
        hidden.append(x)
        cells.append(cell)
    return Memory(tuple(hidden), tuple(cells), zigzag)


class STLSTM(Layer):
    """Reads a movie frame by frame, then writes a volume layer by layer.

    The input's channels are (frame, input), and the output's are (output, layer).
    """

    entry: Conv
    encoder: tuple[STCell, ...]
    decoder: tuple[STCell, ...]
    exit: Conv
    inputs: int = eqx.field(static=True)
    layers: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        layers: int,
        width: int = 64,
        cells: int = 2,
        key: PRNGKeyArray,
    ) -> None:
        first, last, *keys = jax.random.split(key, 2 * cells + 2)
        self.inputs, self.layers = inputs, layers
        self.entry = Conv(PATCH**2 * inputs, width, key=first)
        self.encoder = tuple(STCell(width, key) for key in keys[:cells])
        self.decoder = tuple(STCell(width, key) for key in keys[cells:])
        self.exit = Conv(width, PATCH**2 * outputs, key=last)

    def __call__(self, x: Features, key: Key = None) -> Features:
        return on_multiple(self._volume, x, PATCH)

    def _volume(self, x: Features) -> Features:
        def write(memory: Memory, _: None) -> tuple[Memory, Features]:
            memory = _step(self.decoder, memory, memory.hidden[-1])
            return memory, memory.hidden[-1]

        movie: Float[Array, "frames y x inputs"] = jnp.moveaxis(
            x.reshape(*x.shape[:2], -1, self.inputs), 2, 0
        )
        codes = jax.vmap(lambda frame: self.entry(to_patches(frame, PATCH)))(movie)
        empty = (jnp.zeros_like(codes[0]),) * len(self.encoder)
        # Last frame first, so that the target's own frame is the freshest in memory.
        memory, _ = jax.lax.scan(
            lambda memory, code: (_step(self.encoder, memory, code), None),
            Memory(empty, empty, empty[0]),
            codes,
            reverse=True,
        )
        _, codes = jax.lax.scan(write, memory, length=self.layers)
        volume = jax.vmap(lambda code: from_patches(self.exit(code), PATCH))(codes)
        return jnp.moveaxis(volume, 0, -1).reshape(*x.shape[:2], -1)
