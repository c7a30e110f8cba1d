"""The default network for fields."""

import itertools
from collections.abc import Sequence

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
    smelu,
    to_patches,
)

Condition = Float[Array, " conditions"] | None


class Block(eqx.Module):
    """A residual step: a convolution, half of whose channels gate the others. It starts as none."""

    conv: Conv
    mix: Dense
    modulation: Dense | None

    def __init__(self, width: int, dimensions: int, conditions: int, key: PRNGKeyArray) -> None:
        self.conv = Conv(width, 2 * width, dimensions=dimensions, key=key)
        self.mix = Dense(width, width, gain=0, key=key)
        self.modulation = Dense(conditions, 4 * width, gain=0, key=key) if conditions else None

    def __call__(self, x: Features, condition: Condition = None) -> Features:
        # The 1 keeps faint features faint, while strong ones cannot feed the product unchecked.
        hidden = self.conv(x * jax.lax.rsqrt(1 + jnp.mean(x * x, -1, keepdims=True)))
        if self.modulation is not None and condition is not None:
            gain, shift = jnp.split(self.modulation(condition), 2)
            hidden = hidden * (1 + gain) + shift
        value, gate = jnp.split(hidden, 2, -1)
        return x + self.mix(value * smelu(gate))


class UNet(Layer):
    """A residual U-Net for frames of any size, over 1 to 3 axes. Its output starts at zero.

    Args:
        inputs: The channels that it reads.
        outputs: The channels that it gives.
        widths: The channels of each level. Each is half as fine as the last.
        blocks: The residual blocks of each level, on the way down and again on the way up.
        patch: The cells a side that the first level holds in one; nothing is averaged away.
        rim: The width of the first and last convolutions. Many channels make 1 the better buy.
        conditions: The length of a vector, such as a noise level's, that steers every block.
    """

    entry: Conv
    falls: tuple[Dense, ...]
    rises: tuple[Dense, ...]
    descent: tuple[tuple[Block, ...], ...]
    ascent: tuple[tuple[Block, ...], ...]
    exit: Conv
    bypass: Dense
    """From each cell's inputs straight to its outputs, for detail that the patches lose."""
    patch: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        dimensions: int = 2,
        widths: Sequence[int] = (24, 32, 48),
        blocks: int = 1,
        patch: int = 2,
        rim: int = 3,
        conditions: int = 0,
        key: PRNGKeyArray,
    ) -> None:
        keys = iter(jax.random.split(key, 2 * (blocks + 1) * len(widths) + 1))
        pairs, cells = list(itertools.pairwise(widths)), 2**dimensions

        def level(width: int) -> tuple[Block, ...]:
            return tuple(Block(width, dimensions, conditions, next(keys)) for _ in range(blocks))

        self.patch, area = patch, patch**dimensions
        self.entry = Conv(area * inputs, widths[0], rim, dimensions=dimensions, key=next(keys))
        self.falls = tuple(Dense(cells * fine, coarse, key=next(keys)) for fine, coarse in pairs)
        self.rises = tuple(
            Dense(coarse, cells * fine, gain=0.3, key=next(keys)) for fine, coarse in pairs
        )
        self.descent, self.ascent = tuple(map(level, widths)), tuple(map(level, widths))
        self.exit = Conv(
            widths[0], area * outputs, rim, dimensions=dimensions, gain=0, key=next(keys)
        )
        self.bypass = Dense(inputs, outputs, gain=0, key=next(keys))

    def __call__(self, x: Features, key: Key = None, condition: Condition = None) -> Features:
        def through(level: int, x: Features) -> Features:
            for block in self.descent[level]:
                x = block(x, condition)
            if level < len(self.falls):
                coarse = through(level + 1, self.falls[level](to_patches(x, 2)))
                x = x + from_patches(self.rises[level](coarse), 2)
            for block in self.ascent[level]:
                x = block(x, condition)
            return x

        def network(x: Features) -> Features:
            features = through(0, self.entry(to_patches(x, self.patch)))
            return from_patches(self.exit(features), self.patch)

        return on_multiple(network, x, self.patch * 2 ** len(self.falls)) + self.bypass(x)
