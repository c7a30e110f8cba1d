"""What training lowers."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dynax import nn
from dynax.reconstruct._pools import Example


@dataclasses.dataclass(frozen=True)
class Loss:
    """The mean of the error to this power, over the cells whose targets are known."""

    power: int
    emphasis: tuple[float, ...] | float = 1.0
    """Of each output channel."""

    def __call__(
        self, network: nn.Layer, example: Example, key: PRNGKeyArray | None
    ) -> Float[Array, ""]:
        wanted = jnp.nan_to_num(example.residual)
        if isinstance(network, nn.Diffusion):
            error = network.recover(example.features, wanted, _key_for(wanted, key)) - wanted
        else:
            error = network(example.features, key) - wanted
            # Beyond a limit that the target is at, clipping makes the estimate exact.
            error = jnp.where(error * example.at_limit > 0, 0, error)
        error = jnp.where(jnp.isnan(example.residual), 0, error)
        emphasis = jnp.asarray(self.emphasis, error.dtype)
        return jnp.mean(example.weight * emphasis * jnp.abs(error) ** self.power)


def _key_for(target: Array, key: PRNGKeyArray | None) -> PRNGKeyArray:
    """In validation each example has its own noise, which is the same at every check."""
    if key is not None:
        return key
    return jax.random.key(jax.lax.bitcast_convert_type(target.sum(dtype=jnp.float32), jnp.int32))
