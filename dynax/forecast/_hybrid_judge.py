"""Compare hybrids by their closed-loop forecasts of held-out runs."""

import math
from collections.abc import Sequence

import numpy as np

from dynax.forecast._hybrid import Hybrid
from dynax.forecast._series import Run, windows
from dynax.forecast._skill import backtest, scaled_errors
from dynax.forecast._windows import reach

STARTS, STEPS, FREE_STEPS = 16, 200, 5000
SITE_STEPS = 200_000
"""The most work in one comparison, or in one free run."""
RUNAWAY = 10.0
"""A mean error, in standard deviations, that no run among the data's values can have."""
RUNAWAY_COST = math.log(2)
"""A model that runs away in the end must halve the error of one that does not."""


def cost(model: Hybrid, held_out: Sequence[Run]) -> float:
    """The mean logarithm of the error along forecasts."""
    affordable = max(SITE_STEPS // (STARTS * math.prod(model.layout.sites)), 8)
    available = max(1, 2 * (reach(held_out, model.history) // model.block) // 3)
    leads = model.block * min(STEPS, affordable, available)
    stretches = windows(held_out, model.history + leads, STARTS)
    errors = backtest(model, stretches, leads, np.asarray(model.scale))
    return float(np.log(errors.clip(np.finfo(errors.dtype).eps, 1e3)).mean())


def best_of(models: Sequence[Hybrid], held_out: Sequence[Run]) -> Hybrid:
    """Training over a few steps can leave a growth too slow for `cost` to see."""
    if len(models) == 1:
        return models[0]
    return min(models, key=lambda m: cost(m, held_out) + RUNAWAY_COST * _runs_away(m, held_out))


def _runs_away(model: Hybrid, held_out: Sequence[Run]) -> bool:
    steps = min(FREE_STEPS, math.ceil(SITE_STEPS / math.prod(model.layout.sites)))
    past = windows(held_out, model.history, 1)
    end = model.predict_each(past, steps * model.block)[:, -1:]
    return bool(scaled_errors(past[:, -1:], end, np.asarray(model.scale)).item() > RUNAWAY)
