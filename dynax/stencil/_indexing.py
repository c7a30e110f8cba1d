"""Sorting and gathering in the forms that XLA runs fastest, for cell lists."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int


def sorting_order(keys: Int[Array, " count"]) -> Int[Array, " count"]:
    """A stable `argsort` of keys from zero on. XLA sorts one array several times faster than two,
    so each key shares a word with its index."""
    halves = jnp.stack([jnp.arange(len(keys), dtype=jnp.int32), keys], axis=-1)
    with jax.enable_x64(True):
        words = jax.lax.sort(jax.lax.bitcast_convert_type(halves, jnp.int64), is_stable=False)
        halves = jax.lax.bitcast_convert_type(words, jnp.int32)
    return halves[:, 0]


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
