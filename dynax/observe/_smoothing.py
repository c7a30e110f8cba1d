"""Gaussian smoothing."""

import functools
from collections.abc import Iterable

import jax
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
    axes = tuple(range(values.ndim) if axes is None else axes)
    return _blur(values, float(sigma), axes, bool(periodic)) if round(4 * sigma) else values


@jax.jit(static_argnums=(1, 2, 3))
def _blur(values: Array, sigma: float, axes: tuple[int, ...], periodic: bool) -> Array:
    values, radius = values.astype(jnp.result_type(values, float)), round(4 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = (weights / weights.sum()).astype(values.dtype)
    for axis in axes:
        size = values.shape[axis]
        source = np.pad(np.arange(size), radius, "wrap" if periodic else "symmetric")
        if size <= LONGEST_BY_MATRIX:  # far faster than a convolution with one channel
            matrix = np.zeros((size, size), values.dtype)
            for start, weight in enumerate(weights):
                matrix[source[start : start + size], np.arange(size)] += weight
            rows = jnp.matmul(jnp.moveaxis(values, axis, -1), matrix, precision="highest")
            values = jnp.moveaxis(rows, -1, axis)
        else:
            # Fused into the sum, whatever makes a value would run again for every weight.
            values = jax.lax.optimization_barrier(values)
            before, after = (
                jnp.take(values, ends, axis, mode="clip")
                for ends in (source[:radius], source[-radius:])
            )
            padded = jax.lax.optimization_barrier(jnp.concatenate([before, values, after], axis))
            shifted = [
                jax.lax.slice_in_dim(padded, n, n + size, axis=axis) for n in range(len(weights))
            ]
            values = functools.reduce(jnp.add, map(jnp.multiply, weights, shifted, strict=True))
    return values
