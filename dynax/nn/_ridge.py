"""Ridge regression from sums that are gathered piece by piece."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

ROWS_PER_BAND = 100


class Sums(eqx.Module):
    """Sums over samples of x − origin, and of its outer product, kept on the device.

    The origin is the mean of the first samples, so that a large mean cannot swamp the spread in
    float32. XLA has no symmetric product: `products` holds the blocks of the lower half.
    """

    count: Int[Array, ""]
    origin: Float[Array, " rows"]
    total: Float[Array, " rows"]
    products: list[list[Array]]

    @staticmethod
    def empty(rows: int, dtype: np.dtype) -> "Sums":
        count = -(-rows // ROWS_PER_BAND) if jax.default_backend() == "cpu" else 1
        sizes = [len(band) for band in np.array_split(range(rows), count)]
        products = [[jnp.zeros((m, n), dtype) for n in sizes[: i + 1]] for i, m in enumerate(sizes)]
        return Sums(jnp.zeros((), int), jnp.zeros(rows, dtype), jnp.zeros(rows, dtype), products)

    def add(self, samples: Float[Array, "rows samples"], used: Bool[Array, " samples"]) -> "Sums":
        origin = jax.lax.cond(
            self.count > 0,
            lambda: self.origin,
            lambda: jnp.where(used, samples, 0).sum(axis=1) / jnp.maximum(used.sum(), 1),
        )
        bands = jnp.array_split(jnp.where(used, samples - origin[:, None], 0), len(self.products))
        with jax.default_matmul_precision("highest"):
            total = jnp.concatenate([band @ jnp.ones_like(band[0]) for band in bands])
            products = [
                [block + band @ other.T for block, other in zip(blocks, bands, strict=False)]
                for blocks, band in zip(self.products, bands, strict=True)
            ]
        return Sums(self.count + used.sum(), origin, self.total + total, products)


@dataclasses.dataclass(frozen=True)
class Moments:
    """The count, mean and lower half of the centred Gram matrix, on the host and in float64.

    Leading axes are a batch.
    """

    count: Any = 0
    mean: Any = 0.0
    gram: Any = 0.0

    def merged(self, sums: Sums) -> "Moments":
        parts = (sums.count, sums.origin, sums.total, sums.products)
        count, origin, total, products = jax.device_get(parts)
        gram, top = np.zeros((*total.shape, total.shape[-1])), 0
        for blocks in products:
            band = np.concatenate(blocks, axis=-1)
            gram[..., top : band.shape[-1], : band.shape[-1]], top = band, band.shape[-1]
        count = count[..., None].astype(float)
        offset, share = total / count, count / (self.count + count)
        gap = origin + offset - self.mean
        # Centre the piece on its own mean, and add the spread between the two means.
        vectors = np.stack([offset, gap], axis=-1)
        weights = np.stack([-count, self.count * share], axis=-1)
        gram += np.einsum("...ik,...jk->...ij", weights * vectors, vectors)
        gram += self.gram
        return Moments(self.count + count, self.mean + share * gap, gram)


def ridge_readouts(
    total: Moments, outputs: int, ridges: Sequence[float]
) -> Float[np.ndarray, "*batch ridges outputs features"]:
    """For each ridge, the [intercept, weights] that predict the last rows from the others.

    They minimise the mean squared error plus `ridge·|weights|²`. One decomposition serves all.
    """
    covariance = total.gram / total.count[..., None]
    variances, axes = np.linalg.eigh(covariance[..., :-outputs, :-outputs], UPLO="L")
    along = covariance[..., -outputs:, :-outputs] @ axes
    # Rounding can make a vanishing variance negative, and it must not cancel the ridge.
    damped = np.abs(variances)[..., None, None, :] + np.asarray(ridges)[:, None, None]
    weights = (along[..., None, :, :] / damped) @ axes.swapaxes(-1, -2)[..., None, :, :]
    mean = total.mean[..., None, :, None]
    intercept = mean[..., -outputs:, :] - weights @ mean[..., :-outputs, :]
    return np.concatenate([intercept, weights], axis=-1)
