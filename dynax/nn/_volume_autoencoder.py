"""The 3D convolutional autoencoder of Stenger et al. (2023)."""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from dynax.nn._layers import (
    Activation,
    BatchNorm,
    Dense,
    Downsample,
    Features,
    Key,
    Layer,
    Sequential,
    Upsample,
    on_multiple,
)

LEVELS = 3
SHRINK = 2**LEVELS


class VolumeAutoencoder(Layer):
    """Strided convolutions over space and time, dense layers, and their mirror image in depth.

    The input's channels are (frame, input), and the output's are (output, layer). The dense layers
    turn time into depth at each place, so that a surface may have any size.
    """

    encoder: Sequential
    code: Sequential
    decoder: Sequential
    inputs: int = eqx.field(static=True)
    layers: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        frames: int,
        layers: int,
        width: int = 32,
        key: PRNGKeyArray,
    ) -> None:
        keys = iter(jax.random.split(key, 2 * LEVELS + 2))
        widths = [width * 2**level for level in range(LEVELS)]

        def blocks(kind: type[Downsample | Upsample], channels: list[int]) -> list[Layer]:
            return [
                layer
                for a, b in itertools.pairwise(channels)
                for layer in (kind(a, b, dimensions=3, key=next(keys)), BatchNorm(b), relu)
            ]

        relu = Activation("relu")
        times, depths = (widths[-1] * math.ceil(n / SHRINK) for n in (frames, layers))
        self.inputs, self.layers = inputs, layers
        self.encoder = Sequential(blocks(Downsample, [inputs, *widths]))
        self.code = Sequential(
            [Dense(times, depths, key=next(keys)), relu, Dense(depths, depths, key=next(keys))]
        )
        self.decoder = Sequential(blocks(Upsample, [*widths[::-1], outputs])[:-2])

    def __call__(self, x: Features, key: Key = None) -> Features:
        def network(x: Features) -> Features:
            movie = x.reshape(*x.shape[:2], -1, self.inputs)
            rest = -movie.shape[2] % SHRINK
            coded = self.encoder(jnp.pad(movie, [(0, 0), (0, 0), (0, rest), (0, 0)], "edge"), key)
            deep = self.code(coded.reshape(*coded.shape[:2], -1))
            volume = self.decoder(deep.reshape(*coded.shape[:2], -1, coded.shape[-1]), key)
            return volume[:, :, : self.layers].swapaxes(2, 3).reshape(*x.shape[:2], -1)

        return on_multiple(network, x, SHRINK)
