"""The hybrid's autoencoder: a projection of each patch, which networks correct."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.nn._layers import Dense, Features, Sequential
from dynax.nn._local_network import LocalNetwork, Periodic


class PatchAutoencoder(eqx.Module):
    """Between the `values` of each patch and its latent `channels`.

    With as many channels as values it is exact, and has no networks. With fewer it starts as the
    projection, and with more it starts exact, with random features in the extra channels.
    """

    projection: Float[Array, "values channels"]
    encoder: Sequential | None
    decoder: Sequential | None

    def __init__(
        self,
        values: int,
        channels: int,
        periodic: Periodic,
        *,
        context: int = 0,
        width: int = 32,
        key: PRNGKeyArray,
    ) -> None:
        def network(inputs: int, outputs: int, silent: int, key: PRNGKeyArray) -> Sequential:
            body = LocalNetwork(inputs + context, width, 1, periodic, key=key)
            last = Dense(width, outputs, gain=0.5, key=jax.random.fold_in(key, 1))
            weight = last.weight * (np.arange(outputs) >= silent)
            return Sequential((body, eqx.tree_at(lambda dense: dense.weight, last, weight)))

        self.projection = jnp.asarray(np.eye(values, channels, dtype=np.float32))
        self.encoder = self.decoder = None
        if channels != values:
            self.encoder = network(values, channels, values, jax.random.fold_in(key, 0))
            self.decoder = network(channels, values, values, jax.random.fold_in(key, 1))

    def encode(self, patches: Features, context: Features) -> Features:
        return _corrected(patches, context, self.projection, self.encoder)

    def decode(self, latent: Features, context: Features) -> Features:
        return _corrected(latent, context, self.projection.T, self.decoder)


def _corrected(
    x: Features, context: Features, matrix: Array, network: Sequential | None
) -> Features:
    if network is None:
        return x
    return jnp.matmul(x, matrix, precision="highest") + network(jnp.concatenate([x, context], -1))
