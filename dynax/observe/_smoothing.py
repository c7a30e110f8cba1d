"""Gaussian smoothing."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

LONGEST_BY_MATRIX = 512


def gaussian_blur(
    values: Float[Array, "*shape"],
    sigma: float,
    axes: Iterable[int] | None = None,
    *,
    periodic: bool = False,
) -> Float[Array, "*shape"]:
    """Smooth over `sigma` cells, with mirrored or periodic edges. It is its own adjoint."""
    radius = round(4 * sigma)
    if radius == 0:
        return values
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = (weights / weights.sum()).astype(values.dtype)
    for axis in range(values.ndim) if axes is None else axes:
        rows = jnp.moveaxis(values, axis, -1)
        size = rows.shape[-1]
        source = np.pad(np.arange(size), radius, "wrap" if periodic else "symmetric")
        if size <= LONGEST_BY_MATRIX:  # far faster than a convolution with one channel
            matrix = np.zeros((size, size), values.dtype)
            for start, weight in enumerate(weights):
                matrix[source[start : start + size], np.arange(size)] += weight
            rows = jnp.matmul(rows, matrix, precision="highest")
        else:
            padded = rows[..., source]
            shifted = [padded[..., start : start + size] for start in range(len(weights))]
            rows = jnp.tensordot(weights, jnp.stack(shifted), 1, precision="highest")
        values = jnp.moveaxis(rows, -1, axis)
    return values
