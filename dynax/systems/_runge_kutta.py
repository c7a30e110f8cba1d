"""One Runge-Kutta step, with its stages written out so that XLA can fuse them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from dynax.core import Parameter

Time = Float[Array, ""] | float
Rates = Callable[[PyTree[Array], Time], PyTree[Array]]


class Tableau(NamedTuple):
    """An explicit method."""

    stages: Sequence[Sequence[float]]
    """For each stage, the weights of the slopes before it. They add up to the stage's time."""
    weights: Sequence[float]


EULER = Tableau([()], (1,))
RK4 = Tableau([(), (1 / 2,), (0, 1 / 2), (0, 0, 1)], (1 / 6, 1 / 3, 1 / 3, 1 / 6))
GAUSS = ((1 / 4, 1 / 4 - 3**0.5 / 6), (1 / 4 + 3**0.5 / 6, 1 / 4))
GAUSS_SWEEPS = 10


def explicit_step(
    tableau: Tableau, rates: Rates, dt: Parameter, state: PyTree[Array], t: Time
) -> PyTree[Array]:
    slopes = []

    def moved(weights: Sequence[float]) -> PyTree[Array]:
        def move(leaf: Array, *slopes: Array) -> Array:
            terms = [w * slope for w, slope in zip(weights, slopes, strict=True) if w]
            return leaf + dt * functools.reduce(operator.add, terms) if terms else leaf

        return jax.tree.map(move, state, *slopes)

    for weights in tableau.stages:
        slopes.append(rates(moved(weights), t + sum(weights) * dt))
    return moved(tableau.weights)


def gauss_step(rates: Rates, dt: Parameter, state: PyTree[Array], t: Time) -> PyTree[Array]:
    """The implicit Gauss-Legendre method of order 4, which is symplectic for any Hamiltonian.

    Each sweep shrinks the stages' error by about 0.29·ω·dt.
    """

    def moved(weights: Sequence[float], slopes: PyTree[Array]) -> PyTree[Array]:
        return jax.tree.map(
            lambda leaf, two: leaf + dt * (weights[0] * two[0] + weights[1] * two[1]), state, slopes
        )

    def sweep(slopes: PyTree[Array], _: None) -> tuple[PyTree[Array], None]:
        stages = jax.tree.map(lambda *two: jnp.stack(two), *(moved(row, slopes) for row in GAUSS))
        times = jnp.stack([t + sum(row) * dt for row in GAUSS])
        return jax.vmap(rates)(stages, times), None

    still = jax.tree.map(lambda leaf: jnp.zeros((2, *leaf.shape), leaf.dtype), state)
    return moved((0.5, 0.5), jax.lax.scan(sweep, still, length=GAUSS_SWEEPS)[0])


def unfused(t: Time, compute: Callable[[], Array]) -> Array:
    """XLA would fuse a stage into the next, once per neighbour; only a `cond` stops it."""
    like = jax.eval_shape(compute)
    return jax.lax.cond(jnp.isnan(t), lambda: jnp.full_like(like, jnp.nan), compute)
