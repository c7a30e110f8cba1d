"""Choose the methods of a study, and train them."""

from collections.abc import Sequence

import jax

from dynax import reconstruct
from dynax._errors import InputError
from dynax.reconstruct import Examples, Outcome, Plan

LABELS = {
    "esn": "Echo state",
    "autoencoder": "Autoencoder",
    "st-lstm": "ST-LSTM",
    "diffusion": "Diffusion",
    "unet": "Ours",
    "unet_movie": "Ours, movie",
}
DATA_SEED = 0
"""Plans were tuned on the runs of seed 100."""
LEAST_STEPS = 40


def chosen_methods(method: str | None, known: Sequence[str]) -> Sequence[str]:
    if method not in (None, *known):
        raise InputError(f"this study's methods are {', '.join(known)}, not {method}")
    return [method] if method else known


def trained(examples: Examples, plan: Plan, method: str, share: float = 1.0) -> Outcome:
    """For this share of the plan's steps."""
    plan = plan.with_settings(steps=max(LEAST_STEPS, round(share * plan.settings.steps)))
    return reconstruct.learn(examples, plan, method=method, key=jax.random.key(0), progress=True)
