"""One explicit Runge-Kutta step, with its stages written out so that XLA can fuse them."""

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


def unfused(t: Time, compute: Callable[[], Array]) -> Array:
    """XLA would fuse a stage into the next, once per neighbour; only a `cond` stops it."""
    like = jax.eval_shape(compute)
    return jax.lax.cond(jnp.isnan(t), lambda: jnp.full_like(like, jnp.nan), compute)
