"""A network whose output at a site depends only on the sites nearby, on rings and open grids."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from dynax.nn._layers import Conv, Dense, Features, Key, Layer
from dynax.nn._unet import Block

Periodic = tuple[bool, ...]
"""For each axis of space, whether it is a ring. A plain vector has no axes."""


def pad_sites(x: Features, width: int, periodic: Periodic, mode: str = "symmetric") -> Features:
    """Wrap the rings, and continue the other axes in this mode of `jnp.pad`."""
    for axis, is_ring in enumerate(periodic):
        widths = [(width, width) if other == axis else (0, 0) for other in range(x.ndim)]
        x = jnp.pad(x, widths, "wrap" if is_ring else mode)
    return x


class _NearestSites(Layer):
    """A convolution of width 3. The zeros beyond an open edge tell the network where it is."""

    conv: Conv
    periodic: Periodic = eqx.field(static=True)
    is_in_loop: bool = eqx.field(default=False, static=True)

    def __call__(self, x: Features, key: Key = None) -> Features:
        x = pad_sites(x, 1, self.periodic, "constant")
        return _in_loop(self.conv, x) if self.is_in_loop else self.conv(x)


@jax.custom_jvp
def _in_loop(conv: Conv, x: Features) -> Features:
    """Only derivatives take the detour, which would halve the speed of a plain forecast."""
    return conv(x)


_in_loop.defjvp(lambda primals, tangents: jax.jvp(Conv.in_loop, primals, tangents))


def for_loops[Model](model: Model) -> Model:
    """With its local networks in the form for gradients through `lax.scan`: see `Conv.in_loop`."""

    def is_conv(node: Any) -> bool:
        return isinstance(node, _NearestSites)

    def changed(node: Any) -> Any:
        return dataclasses.replace(node, is_in_loop=True) if is_conv(node) else node

    return jax.tree.map(changed, model, is_leaf=is_conv)


def _nearest(inputs: int, outputs: int, periodic: Periodic, key: PRNGKeyArray) -> Layer:
    if not periodic:
        return Dense(inputs, outputs, key=key)
    conv = Conv(inputs, outputs, dimensions=len(periodic), padded=False, key=key)
    return _NearestSites(conv, periodic)


class LocalNetwork(Layer):
    """A convolution to `width` channels, then gated residual blocks. Each sees one site further."""

    entry: Layer
    blocks: tuple[Block, ...]

    def __init__(
        self, inputs: int, width: int, depth: int, periodic: Periodic, *, key: PRNGKeyArray
    ) -> None:
        def block(key: PRNGKeyArray) -> Block:
            conv = _nearest(width, 2 * width, periodic, key)
            return eqx.tree_at(lambda block: block.conv, Block(width, len(periodic), 0, key), conv)

        first, *others = jax.random.split(key, depth + 1)
        self.entry = _nearest(inputs, width, periodic, first)
        self.blocks = tuple(map(block, others))

    def __call__(self, x: Features, key: Key = None) -> Features:
        x = self.entry(x)
        for block in self.blocks:
            x = block(x)
        return x
