"""Fit a small model by Levenberg-Marquardt, and stop when held-out examples stop gaining.

The steps are taken in NumPy and SciPy, so that no count of weights needs code of its own.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Float

from dynax.discover._goal import Goal
from dynax.discover._model import NeuralODE
from dynax.discover._shooting import Misses, weights_of
from dynax.training import count_examples

Vector = Float[np.ndarray, " weights"]
Measure = Callable[[NeuralODE, Any, bool], Misses]

PATIENCE, GAIN, ROUGH_GAIN = 5, 0.98, 0.87
"""A search ends unless so many steps lower the validation cost, or its own, to this share."""
EXACT = 1e-12
"""A mean square, in the data's variances, that is not worth lowering."""
PARAMETER_CAUTION, TRIES = 1e-3, 8
OVERFITTED = 2.0
"""A batch grows when the validation data are missed by this many times its own mean square."""


class Search(NamedTuple):
    iterations: int
    damping: float = 0.03
    """At first."""
    corrections: int = 2
    """Of each step, at most. The rest concerns only networks."""
    caution: float = 3.0
    """Damps all weights alike, which makes the early steps smooth."""
    is_rough: bool = False
    """End when the fit's own cost hardly falls, since another search follows."""
    first_batch: int | None = None
    """The first steps see only so many examples, for as long as that serves."""


class _Point(NamedTuple):
    x: Vector
    cost: float
    damping: float


def least_squares(
    model: NeuralODE, measure: Measure, data: Any, validation: Any, search: Search, goal: Goal
) -> NeuralODE:
    """The first model that meets the goal. Failing that, the one that did best on the validation
    data; or without networks, the one that fits best."""
    if model.structure.is_network:
        return _fit_network(model, measure, data, validation, search, goal)
    return _fit_parameters(model, measure, data, search, goal)


def _fit_network(
    model: NeuralODE, measure: Measure, data: Any, validation: Any, search: Search, goal: Goal
) -> NeuralODE:
    first, rebuild = weights_of(model)
    at, best, is_enough = _Point(first, np.inf, search.damping), first, goal.watcher()
    costs, count = [_cost(measure(model, validation, False).values)], count_examples(data)
    stride, own_costs = max(1, count // (search.first_batch or count)), []

    def misses(x: Vector, with_weights: bool) -> Misses:
        return measure(rebuild(x), jax.tree.map(lambda own: own[::stride], data), with_weights)

    for _ in range(search.iterations):
        after = _step(misses, at, search)
        at = after or at
        cost = _cost(measure(rebuild(at.x), validation, False).values)
        if cost < min(costs):
            best = at.x
            if cost < EXACT or is_enough(rebuild(best), cost):
                break
        is_gaining = cost < GAIN * min(costs)
        costs.append(cost)
        if stride > 1:
            if not is_gaining or cost > OVERFITTED * at.cost:
                stride, at, costs = stride // 2, at._replace(x=best), [min(costs)]
            continue
        own_costs.append(at.cost)
        if (
            not after
            or _is_stale(costs, GAIN)
            or (search.is_rough and _is_stale(own_costs, ROUGH_GAIN))
        ):
            break
    return rebuild(best)


def _is_stale(costs: list[float], gain: float) -> bool:
    return min(costs[-PATIENCE:]) > gain * min(costs[:-PATIENCE], default=np.inf)


def _fit_parameters(
    model: NeuralODE, measure: Measure, data: Any, search: Search, goal: Goal
) -> NeuralODE:
    """Parameters of any size change by factors, and can still pass through zero."""
    first, rebuild = weights_of(model)
    sizes = np.where(first == 0, 1, np.abs(first))

    def misses(x: Vector, with_weights: bool) -> Misses:
        values, by_weights = measure(rebuild(sizes * np.sinh(x)), data, with_weights)
        return Misses(values, by_weights * (sizes * np.cosh(x)) if with_weights else by_weights)

    at, is_enough = _Point(np.arcsinh(first / sizes), np.inf, search.damping), goal.watcher()
    for _ in range(search.iterations):
        before, at = at, _step(misses, at, search._replace(caution=PARAMETER_CAUTION)) or at
        is_settled = at.cost > (1 - 3e-4) * before.cost and before.damping < 1e-3
        if at is before or is_settled or is_enough(rebuild(sizes * np.sinh(at.x)), at.cost):
            break
    return rebuild(sizes * np.sinh(at.x))


@np.errstate(all="ignore")
def _step(misses: Callable[[Vector, bool], Misses], at: _Point, search: Search) -> _Point | None:
    """A better point, if there is one. Each weight is damped by its own curvature, plus `caution`
    times the mean of all.

    A network's valleys are curved. So a step is corrected for what its straight line did not
    foresee, which costs far less than the next Gram matrix would.
    """
    values, slopes = misses(at.x, True)
    cost, gram, gradient = _cost(values), _gram(slopes), values @ slopes
    diagonal, damping = np.diag(gram) + search.caution * np.diag(gram).mean(), at.damping
    for _ in range(TRIES if np.isfinite(cost + diagonal.sum()) else 0):
        damped = gram.copy("F")
        damped[np.diag_indices_from(gram)] += damping * diagonal
        with contextlib.suppress(np.linalg.LinAlgError):  # rounding has outweighed the damping
            factor = scipy.linalg.cho_factor(damped, True, overwrite_a=True, check_finite=False)
            straight = -scipy.linalg.cho_solve(factor, gradient, check_finite=False)
            step = straight = straight / max(1, np.abs(straight).max())
            best = at._replace(cost=np.inf)
            for left in reversed(range(search.corrections + 1)):
                found = misses(at.x + step, False).values
                if not _cost(found) < best.cost:
                    break
                best = _Point(at.x + step, _cost(found), damping / 5)
                if not left:
                    break
                unforeseen = (found - values - slopes @ step) @ slopes
                step = straight - scipy.linalg.cho_solve(factor, unforeseen, check_finite=False)
            if best.cost < cost:
                return best
        damping *= 8
    return None


def _cost(misses: Float[np.ndarray, " misses"]) -> float:
    cost = float(np.mean(np.square(misses, dtype=float)))
    return cost if cost < np.inf else np.inf


def _gram(slopes: Float[np.ndarray, "misses weights"]) -> Float[np.ndarray, "weights weights"]:
    """Its lower half, for half the work."""
    syrk = scipy.linalg.get_blas_funcs("syrk", [slopes])
    is_by_column = slopes.flags.f_contiguous
    return syrk(1.0, slopes if is_by_column else slopes.T, trans=is_by_column, lower=True)  # pyright: ignore
