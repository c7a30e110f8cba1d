"""Work on each cell's trace, a block of cells at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

VALUES_AT_ONCE = 2**20


def map_cells(
    function: Callable[[Float[Array, " time"]], Float[Array, " results"]],
    movie: Float[Array, "time *space"],
) -> Float[Array, "results *space"]:
    """Like `vmap`, whose every intermediate array would be as large as the movie."""
    traces = movie.reshape(len(movie), -1)
    cells = traces.shape[1]
    block = max(1, min(cells, VALUES_AT_ONCE // len(movie)))

    def fill(number: Array, results: Array) -> Array:
        start = jnp.minimum(number * block, cells - block)  # the last block overlaps
        part = jax.vmap(function, 1, 1)(jax.lax.dynamic_slice_in_dim(traces, start, block, 1))
        return jax.lax.dynamic_update_slice_in_dim(results, part, start, 1)

    one = jax.eval_shape(function, jax.ShapeDtypeStruct((len(movie),), movie.dtype))
    results = jnp.zeros((*one.shape, cells), one.dtype)
    results = jax.lax.fori_loop(0, -(-cells // block), fill, results) if cells else results
    return results.reshape(*one.shape, *movie.shape[1:])
