"""Compare hybrids by their closed-loop forecasts of held-out runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax.forecast._hybrid import Hybrid, follow_latents
from dynax.forecast._series import Run, windows
from dynax.forecast._skill import backtest, scaled_errors
from dynax.forecast._start import GAINS
from dynax.forecast._windows import reach

STARTS, STEPS, FREE_STEPS = 16, 200, 5000
SITE_STEPS = 200_000
"""The most work in one comparison, or in one free run."""
RUNAWAY = 10.0
"""A mean error, in standard deviations, that no run among the data's values can have."""
RUNAWAY_COST = math.log(2)
"""A model that runs away in the end must halve the error of one that does not."""
LEAD_IN = 6
"""In units of 1/gain steps."""
FOLLOWING_SHARE = 0.995
"""Of the squared error of one step: the most that following the past may leave, to be worth it."""


def cost(model: Hybrid, held_out: Sequence[Run]) -> float:
    """The mean logarithm of the error along forecasts."""
    available = max(1, 2 * (reach(held_out, model.history) // model.block) // 3)
    leads = model.block * min(_affordable(model), available)
    stretches = windows(held_out, model.history + leads, STARTS)
    errors = backtest(model, stretches, leads, np.asarray(model.scale))
    return float(np.log(errors.clip(np.finfo(errors.dtype).eps, 1e3)).mean())


def best_of(models: Sequence[Hybrid], held_out: Sequence[Run]) -> Hybrid:
    """Training over a few steps can leave a growth too slow for `cost` to see."""
    if len(models) == 1:
        return models[0]
    return min(models, key=lambda m: cost(m, held_out) + RUNAWAY_COST * _runs_away(m, held_out))


class Start(NamedTuple):
    """How a hybrid follows the past before it forecasts; by default, not at all."""

    gain: float = 1.0
    lead_in: int = 0


def best_start(model: Hybrid, held_out: Sequence[Run]) -> Start:
    """The one after which the model best foresees each frame."""
    steps = min(_affordable(model), reach(held_out, model.history) // model.block)
    best, gains = Start(), [gain for gain in GAINS[1:] if gain * steps >= LEAD_IN]
    if not gains:
        return best
    stretches = jnp.asarray(windows(held_out, model.history + steps * model.block, STARTS))
    unfollowed = _surprise(model, stretches, 1.0)
    least = FOLLOWING_SHARE * unfollowed
    for gain in gains:
        if (found := _surprise(model, stretches, gain)) < least:
            least, best = found, Start(gain, round(LEAD_IN / gain))
        elif not found < unfollowed:
            break
    return best


@jax.jit
def _surprise(model: Hybrid, stretches: Array, gain: float) -> Float[Array, ""]:
    """The mean squared error of one step, once the model has settled."""
    _, surprises = jax.vmap(lambda x: follow_latents(model, model.encode(x), gain))(stretches)
    return jnp.mean(surprises[:, surprises.shape[1] // 3 :, -1] ** 2)


def _affordable(model: Hybrid) -> int:
    """The steps from each start."""
    return min(STEPS, max(SITE_STEPS // (STARTS * math.prod(model.layout.sites)), 8))


def _runs_away(model: Hybrid, held_out: Sequence[Run]) -> bool:
    steps = min(FREE_STEPS, math.ceil(SITE_STEPS / math.prod(model.layout.sites)))
    past = windows(held_out, model.history, 1)
    end = model.predict_each(past, steps * model.block)[:, -1:]
    return bool(scaled_errors(past[:, -1:], end, np.asarray(model.scale)).item() > RUNAWAY)
