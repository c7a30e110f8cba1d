"""Two minimisers that call an already compiled objective, and step back from any NaN.

Compiling a gradient through a simulator takes seconds, and a fit restarts its minimiser many
times. So the loops run on the host, and become part of the program only under `jit` or `vmap`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from dynax.core import is_traced

Vector = Float[Array, " unknowns"]
Scalar = Float[Array, ""]
Tick = Callable[[], Any]

MEMORY = 20
SIGNIFICANT = 0.5  # in half a chi-square, the gain of moving by one standard error
LEAST_DAMPING = 1e-3
PATIENCE = 10


def iterate[Carry](
    step: Callable[[Carry], Carry],
    start: Carry,
    done: Callable[[Carry], Any],
    most: int,
    tick: Tick,
) -> Carry:
    if is_traced(start):
        return jax.lax.while_loop(
            lambda c: (c[0] < most) & ~done(c[1]), lambda c: (c[0] + 1, step(c[1])), (0, start)
        )[1]
    for _ in range(most):
        if done(start):
            break
        start = step(start)
        tick()
    return start


@jax.jit
def choose[Carry](condition: Bool[Array, ""], yes: Carry, no: Carry) -> Carry:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


class Quadratic(NamedTuple):
    """A sum of squares near a point: its value, and half its gradient and Gauss-Newton Hessian."""

    cost: Scalar
    slope: Vector
    curvature: Float[Array, "unknowns unknowns"]


def quadratic(residuals: Callable[[Vector], Float[Array, " residuals"]], x: Vector) -> Quadratic:
    jacobian, values = jax.jacfwd(lambda x: (residuals(x),) * 2, has_aux=True)(x)
    with jax.default_matmul_precision("highest"):
        found = Quadratic(values @ values, values @ jacobian, jacobian.T @ jacobian)
    is_finite = jnp.isfinite(found.cost + found.curvature.sum())
    return found._replace(cost=jnp.where(is_finite, found.cost, jnp.inf))


class _Marquardt(NamedTuple):
    x: Vector
    at: Quadratic
    damping: Scalar
    done: Bool[Array, ""]


@jax.jit
def _damped_step(state: _Marquardt) -> Vector:
    curvature = state.at.curvature
    diagonal = jnp.diag(curvature) + LEAST_DAMPING * jnp.diag(curvature).mean()
    step = -jnp.linalg.solve(curvature + state.damping * jnp.diag(diagonal), state.at.slope)
    return state.x + step / jnp.maximum(1, jnp.abs(step).max())


@jax.jit
def _judge_step(state: _Marquardt, x: Vector, at: Quadratic) -> _Marquardt:
    gain = 1 - at.cost / state.at.cost
    settled = (gain < 3e-4) & (state.damping < 1e-3)
    accepted = _Marquardt(x, at, state.damping / 5, settled)
    stuck = ~(jnp.abs(x - state.x).max() > 1e-6) | (gain > -1e-4)
    return choose(gain > 0, accepted, state._replace(damping=state.damping * 8, done=stuck))


def levenberg_marquardt(
    evaluate: Callable[[Vector], Quadratic],
    x: Vector,
    most: int,
    tick: Tick = lambda: None,
) -> tuple[Vector, Scalar]:
    """The minimum and its cost, for unknowns of order one.

    Each unknown is damped by its own curvature, plus a small share of the mean of all.
    """

    def step(state: _Marquardt) -> _Marquardt:
        trial = _damped_step(state)
        return _judge_step(state, trial, evaluate(trial))

    at = evaluate(x)
    start = _Marquardt(x, at, jnp.asarray(0.03, x.dtype), jnp.isinf(at.cost))
    end = iterate(step, start, lambda state: state.done, most, tick)
    return end.x, end.at.cost


class _Search(NamedTuple):
    x: Vector
    cost: Scalar
    gradient: Vector
    direction: Vector
    memory: Any
    length: Scalar
    too_short: Scalar
    too_long: Scalar
    idle: Scalar
    """Evaluations since the cost last fell by a significant amount, from `mark`."""
    mark: Scalar


def _turn(
    x: Vector, cost: Scalar, gradient: Vector, memory: Any, idle: Scalar, mark: Scalar
) -> _Search:
    direction, memory = optax.scale_by_lbfgs(MEMORY).update(gradient, memory, x)
    one = jnp.ones_like(cost)
    return _Search(x, cost, gradient, -direction, memory, one, 0 * one, jnp.inf * one, idle, mark)  # pyright: ignore


@jax.jit
def _begin(x: Vector, cost: Scalar, gradient: Vector, length: Scalar) -> _Search:
    search = _turn(x, cost, gradient, optax.scale_by_lbfgs(MEMORY).init(x), 0 * cost, cost)
    return search._replace(direction=-length * gradient)


@jax.jit
def _next(search: _Search, cost: Scalar, gradient: Vector) -> _Search:
    """Bisect for the weak Wolfe conditions, which tolerate the kinks that bounds put in a cost."""
    slope, new_slope = (
        jnp.sum(search.gradient * search.direction),
        jnp.sum(gradient * search.direction),
    )
    descends = (cost <= search.cost + 1e-4 * search.length * slope) & jnp.isfinite(new_slope)
    too_short = jnp.where(descends, search.length, search.too_short)
    too_long = jnp.where(descends, search.too_long, search.length)
    length = jnp.where(jnp.isinf(too_long), 3 * too_short, 0.7 * too_short + 0.3 * too_long)
    gained = descends & (cost < search.mark - SIGNIFICANT)
    idle, mark = jnp.where(gained, 0, search.idle + 1), jnp.where(gained, cost, search.mark)
    return choose(
        descends & (new_slope >= 0.9 * slope),
        _turn(
            search.x + search.length * search.direction, cost, gradient, search.memory, idle, mark
        ),
        search._replace(
            length=length, too_short=too_short, too_long=too_long, idle=idle, mark=mark
        ),
    )


@jax.jit
def _is_finished(search: _Search, enough: Scalar) -> Bool[Array, ""]:
    return (search.idle >= PATIENCE) | ~(search.cost > enough)


@jax.jit
def _along(search: _Search, length: Scalar) -> Vector:
    return jnp.where(length > 0, search.x + length * search.direction, search.x)


def lbfgs(
    evaluate: Callable[[Vector], tuple[Scalar, Vector]],
    x: Vector,
    *,
    first_length: Scalar,
    enough: Scalar,
    most: int,
    tick: Tick,
) -> Vector:
    """The minimum of half a chi-square for many unknowns, or a point whose cost is `enough`."""

    def step(search: _Search) -> _Search:
        return _next(search, *evaluate(_along(search, search.length)))

    start = _begin(x, *evaluate(x), first_length)
    end = iterate(step, start, lambda s: _is_finished(s, enough), most, tick)
    return _along(end, end.too_short)
