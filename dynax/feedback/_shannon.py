"""How orderly a network's activity is (equation 10 of Herzog et al. 2020)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.core import keeps_precision, require_count


@keeps_precision
@eqx.filter_jit
def shannon_entropy(series: Float[ArrayLike, "*samples units"], bins: int = 8) -> Float[Array, ""]:
    """−Σ p(a | b)·log₂ p(a | b) over the bins a and b of two units, averaged over all pairs.

    Each unit's range is cut into equal bins. As in the paper, the terms are not weighted by p(b):
    copies give 0, and independent, uniform units give bins·log₂(bins).
    """
    series, bins = jnp.asarray(series), require_count("bins", bins, least=2)
    if series.ndim < 2 or series.shape[-1] < 2 or not series.size:
        raise InputError(
            f"the series needs the shape (samples, 2 or more units), not {series.shape}"
        )
    units = series.shape[-1]
    series = series.reshape(-1, units)
    low, span = series.min(0), jnp.ptp(series, 0)
    levels = jnp.floor(bins * (series - low) / jnp.where(span > 0, span, 1)).clip(0, bins - 1)
    hits = jax.nn.one_hot(levels.astype(int), bins).reshape(len(series), -1)
    conditional = hits.T @ hits / jnp.maximum(hits.sum(0), 1)
    # A unit given itself has probabilities of 0 and 1 only, which add nothing.
    bits = jax.scipy.special.entr(conditional).sum() / jnp.log(2) / (units * (units - 1))
    return jnp.where(jnp.isfinite(span).all(), bits, jnp.nan)
