"""Fit a small model by Levenberg-Marquardt, and stop when held-out examples stop gaining."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, PyTree

from dynax.assimilation._minimise import Quadratic, Vector, levenberg_marquardt
from dynax.discover._model import NeuralODE
from dynax.discover._shooting import Columns, weights_of

Examples = TypeVar("Examples")
Linearise = Callable[[NeuralODE, Any], Columns]

NETWORK_FLOOR = 10.0
"""Damping all weights alike makes the early steps smooth, and so worth stopping at."""
PATIENCE, GAIN = 5, 0.98
EXACT = 1e-12
"""A mean square, in the data's variances, that is not worth lowering."""


def chunks(examples: Examples, size: int) -> list[tuple[Examples, int]]:
    """Pieces of one size, which compile once for any data, and how much of each counts."""
    count = len(jax.tree.leaves(examples)[0])
    places = np.resize(np.arange(count), (math.ceil(count / size), size))
    return [
        (jax.tree.map(lambda x, own=own: jnp.asarray(x[own]), examples), count - n * size)
        for n, own in enumerate(places)
    ]


def least_squares(
    model: NeuralODE,
    linearise: Linearise,
    data: list[tuple[PyTree, int]],
    validation: list[tuple[PyTree, int]],
    iterations: int,
) -> NeuralODE:
    """The model that did best on the validation data; without networks, the one that fits best."""
    first, rebuild = weights_of(model)
    first, is_network = np.asarray(first), model.structure.is_network
    # Parameters of any size change by factors, and can still pass through zero.
    sizes = np.where(first == 0, 1, np.abs(first))

    def weights(x: Vector) -> np.ndarray:
        return np.asarray(x) if is_network else sizes * np.sinh(x)

    def columns(x: Vector, pieces: list[tuple[PyTree, int]]) -> list[np.ndarray]:
        found = [_columns(linearise, model, weights(x), examples) for examples, _ in pieces]
        used = (np.asarray(own)[:count] for own, (_, count) in zip(found, pieces, strict=True))
        return [own.reshape(-1, own.shape[-1]) for own in used]

    def evaluate(x: Vector) -> Quadratic:
        gram = sum(map(_gram, columns(x, data)))
        gram = np.triu(gram) + np.triu(gram, 1).T
        chain = np.append(1, np.ones_like(x) if is_network else sizes * np.cosh(x))
        gram = (gram * chain * chain[:, None]).astype(first.dtype)
        cost = gram[0, 0] if np.isfinite(gram).all() else np.inf * np.ones((), first.dtype)
        return Quadratic(*map(jnp.asarray, (cost, gram[0, 1:], gram[1:, 1:])))

    tried: list[tuple[float, Vector]] = []

    def is_enough(x: Vector) -> bool:
        if not tried or not np.array_equal(x, tried[-1][1]):
            misses = np.concatenate([own[:, 0] for own in columns(x, validation)])
            tried.append((float(np.nan_to_num(np.mean(misses**2), nan=np.inf)), x))
        costs = [cost for cost, _ in tried]
        is_stale = min(costs[-PATIENCE:]) > GAIN * min(costs[:-PATIENCE], default=np.inf)
        return is_stale or costs[-1] < EXACT

    if is_network:
        options = {"floor": NETWORK_FLOOR, "is_enough": is_enough}
        is_enough(levenberg_marquardt(evaluate, jnp.asarray(first), iterations, **options)[0])
        best = min(tried, key=lambda trial: trial[0])[1]
    else:
        best = levenberg_marquardt(evaluate, jnp.asarray(np.arcsinh(first / sizes)), iterations)[0]
    return rebuild(jnp.asarray(weights(best)))


def _gram(columns: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "columns columns"]:
    """Its upper half, for half the work."""
    return scipy.linalg.get_blas_funcs("syrk", [columns])(1.0, columns.T)  # pyright: ignore


@eqx.filter_jit
def _columns(linearise: Linearise, model: NeuralODE, weights: Any, examples: PyTree) -> Array:
    with jax.default_matmul_precision("highest"):
        model = weights_of(model)[1](weights)
        return jax.vmap(lambda example: linearise(model, example))(examples)
