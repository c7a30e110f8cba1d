"""How far an estimate is from the truth. Values that are NaN in the truth are left out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


@jax.jit
def r_squared(
    truth: Float[ArrayLike, "*shape"], estimate: Float[ArrayLike, "*shape"]
) -> Float[Array, ""]:
    """The share of the truth's variance that the estimate explains, pooled over all values."""
    known = ~jnp.isnan(truth)
    residual = jnp.where(known, jnp.subtract(estimate, truth), 0)
    return 1 - jnp.sum(residual**2) / (known.sum() * jnp.nanvar(truth))
