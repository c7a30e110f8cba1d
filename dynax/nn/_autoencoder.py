"""The two convolutional autoencoders of Herzog (2021)."""

from collections.abc import Iterator

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from dynax._errors import InputError
from dynax.nn._layers import (
    Activation,
    BatchNorm,
    Conv,
    Dropout,
    Features,
    Key,
    Layer,
    MaxPool,
    Sequential,
    Upsample,
    on_multiple,
)

DROPOUT = 0.05
MOST_DOUBLINGS = 3


class Autoencoder(Layer):
    """Pairs of convolutions between poolings, then between transposed convolutions; no skips.

    With `enlarge`, it is the thesis's network for undersampled frames, which only grows its
    input. The filters start at `width` and double at each coarser level, up to eight times that.
    """

    layers: tuple[Layer, ...]
    poolings: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        dimensions: int = 2,
        width: int = 32,
        poolings: int = 2,
        enlarge: int = 1,
        key: PRNGKeyArray,
    ) -> None:
        if enlarge & (enlarge - 1):
            raise InputError(f"the autoencoder enlarges by powers of two, not by {enlarge}")
        self.poolings = poolings if enlarge == 1 else 0
        levels = self.poolings + enlarge.bit_length() - 1
        widths = [width * 2 ** min(level, MOST_DOUBLINGS) for level in range(levels + 1)]
        keys = iter(jax.random.split(key, 5 * levels + 3))

        def pair(inputs: int, outputs: int) -> Iterator[Layer]:
            for channels in (inputs, outputs):
                yield Conv(channels, outputs, dimensions=dimensions, key=next(keys))
                yield from (BatchNorm(outputs), Activation("leaky_relu"))

        layers: list[Layer] = []
        for level in range(self.poolings):
            layers += [*pair(inputs, widths[level]), MaxPool(), Dropout(DROPOUT)]
            inputs = widths[level]
        for level in range(levels, 0, -1):
            layers += pair(inputs, widths[level])
            inputs = widths[level - 1]
            layers.append(Upsample(widths[level], inputs, dimensions=dimensions, key=next(keys)))
            layers += [Dropout(DROPOUT)] * (level > 1)
        last = Conv(width, outputs, dimensions=dimensions, key=next(keys))
        self.layers = (*layers, *pair(inputs, width), last)

    def __call__(self, x: Features, key: Key = None) -> Features:
        network = Sequential(self.layers)
        if not self.poolings:
            return network(x, key)
        return on_multiple(lambda x: network(x, key), x, 2**self.poolings)
