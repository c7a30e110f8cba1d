"""Fit a small model by Levenberg-Marquardt, and stop when held-out examples stop gaining."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float

from dynax.assimilation._minimise import Quadratic, Vector, levenberg_marquardt
from dynax.discover._chunks import Chunks, in_chunks
from dynax.discover._model import NeuralODE
from dynax.discover._shooting import Columns, weights_of

Linearise = Callable[[NeuralODE, Any], Columns]

PATIENCE, GAIN = 5, 0.98
EXACT = 1e-12
"""A mean square, in the data's variances, that is not worth lowering."""


def least_squares(
    model: NeuralODE,
    linearise: Linearise,
    data: Chunks,
    validation: Chunks,
    iterations: int,
    caution: float,
) -> NeuralODE:
    """The model that did best on the validation data; without networks, the one that fits best.

    `caution` damps all of a network's weights alike, which makes the early steps smooth.
    """
    first, rebuild = weights_of(model)
    is_network = model.structure.is_network
    # Parameters of any size change by factors, and can still pass through zero.
    sizes = np.where(first == 0, 1, np.abs(first))

    def weights(x: Vector) -> np.ndarray:
        return np.asarray(x) if is_network else sizes * np.sinh(np.asarray(x))

    def columns(x: Vector, pieces: Chunks) -> np.ndarray:
        found = in_chunks(functools.partial(linearise, rebuild(weights(x))), pieces)
        return found.reshape(-1, found.shape[-1])

    def evaluate(x: Vector) -> Quadratic:
        gram = _gram(columns(x, data))
        gram = np.triu(gram) + np.triu(gram, 1).T
        chain = np.append(1, np.ones(len(x)) if is_network else sizes * np.cosh(np.asarray(x)))
        gram = (gram * chain * chain[:, None]).astype(first.dtype)
        cost = gram[0, 0] if np.isfinite(gram).all() else np.inf * np.ones((), first.dtype)
        return Quadratic(*jax.device_put((cost, gram[0, 1:], gram[1:, 1:])))

    tried: list[tuple[float, Vector]] = []

    def is_enough(x: Vector) -> bool:
        if not tried or not np.array_equal(x, tried[-1][1]):
            misses = columns(x, validation)[:, 0]
            tried.append((float(np.nan_to_num(np.mean(misses**2), nan=np.inf)), x))
        costs = [cost for cost, _ in tried]
        is_stale = min(costs[-PATIENCE:]) > GAIN * min(costs[:-PATIENCE], default=np.inf)
        return is_stale or costs[-1] < EXACT

    if is_network:
        options = {"floor": caution, "is_enough": is_enough}
        is_enough(levenberg_marquardt(evaluate, jnp.asarray(first), iterations, **options)[0])
        best = min(tried, key=lambda trial: trial[0])[1]
    else:
        best = levenberg_marquardt(evaluate, jnp.asarray(np.arcsinh(first / sizes)), iterations)[0]
    return rebuild(weights(best))


def _gram(columns: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "columns columns"]:
    """Its upper half, for half the work."""
    return scipy.linalg.get_blas_funcs("syrk", [columns])(1.0, columns.T)  # pyright: ignore
