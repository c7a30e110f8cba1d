"""Gaussian smoothing."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def gaussian_blur(
    values: Float[Array, "*shape"],
    sigma: float,
    axes: Iterable[int] | None = None,
    *,
    periodic: bool = False,
) -> Float[Array, "*shape"]:
    """Smooth over `sigma` cells, with mirrored or periodic edges. It is its own adjoint."""
    radius = math.ceil(3 * sigma)
    if radius == 0:
        return values
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = jnp.asarray(weights / weights.sum(), values.dtype)
    for axis in range(values.ndim) if axes is None else axes:
        rows = jnp.moveaxis(values, axis, -1)
        source = np.pad(np.arange(rows.shape[-1]), radius, "wrap" if periodic else "symmetric")
        padded = rows.reshape(-1, 1, rows.shape[-1])[..., source]
        smooth = jax.lax.conv(padded, weights[None, None], (1,), "VALID", precision="highest")
        values = jnp.moveaxis(smooth.reshape(rows.shape), -1, axis)
    return values
