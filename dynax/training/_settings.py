"""How a model is trained, and the optimiser that follows from it."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree

from dynax._errors import InputError
from dynax.core import require_count, require_positive

Amount = Float[Any, ""]

STATISTICS_RATE = 0.1
WARM_UP = 0.03
MUON_STEP_SIZE = 0.2
"""The root mean square of Muon's updates: about Adam's, so that one learning rate suits both."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    steps: int = 1000
    batch: int = 8
    """Examples a step, over all devices."""
    learning_rate: float = 3e-3
    optimiser: Literal["muon", "adam", "lamb"] = "muon"
    """Muon orthogonalises the updates of matrices, and leaves the rest to Adam."""
    schedule: Literal["cosine", "plateau"] = "cosine"
    """After a warm-up: down to zero at the last step; or to a fifth at each plateau."""
    weight_decay: float = 0.0
    averaging: float = 0.0
    """The decay a step of the running mean of the weights, which is what is judged and kept."""
    check_every: int | None = None
    """Steps between validations and checkpoints; by default a twentieth of all."""
    plateau: int = 2
    """How many checks without improvement make a plateau."""
    patience: int | None = None
    """Stop after this many checks without improvement."""
    bfloat16: bool | None = None
    """Compute in bfloat16, with float32 weights; by default on a GPU."""

    def __post_init__(self) -> None:
        for name in ("steps", "batch", "check_every", "plateau", "patience"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_positive(learning_rate=self.learning_rate)
        require_positive(weight_decay=self.weight_decay, allow_zero=True)
        if not 0 <= self.averaging < 1:
            raise InputError(f"averaging must be from 0 to just under 1, not {self.averaging}")
        if self.optimiser not in ("muon", "adam", "lamb"):
            raise InputError(f"the optimiser must be muon, adam or lamb, not {self.optimiser!r}")
        if self.schedule not in ("cosine", "plateau"):
            raise InputError(f"the schedule must be cosine or plateau, not {self.schedule!r}")


class Amounts(NamedTuple):
    """The settings that a compiled step takes as arguments, so that other values share its code."""

    warm_up: Amount
    steps: Amount
    learning_rate: Amount
    last_share: Amount
    """Of the learning rate, at the last step."""
    weight_decay: Amount
    averaging: Amount

    @classmethod
    def of(cls, settings: Settings, pace: float = 1.0) -> "Amounts":
        """`pace` multiplies the learning rate, as plateaus lower it."""
        values = (
            *(int(WARM_UP * settings.steps), settings.steps, settings.learning_rate * pace),
            *(settings.schedule == "plateau", settings.weight_decay, settings.averaging),
        )
        return cls(*(np.asarray(value, np.float32) for value in values))

    def rate(self, step: ArrayLike) -> Array:
        rising = 0.1 + 0.9 * step / jnp.maximum(self.warm_up, 1)
        done = jnp.minimum((step - self.warm_up) / (self.steps - self.warm_up), 1)
        falling = self.last_share + (1 - self.last_share) * (1 + jnp.cos(jnp.pi * done)) / 2
        return self.learning_rate * jnp.where(step < self.warm_up, rising, falling)


def build_optimiser(name: str, amounts: Amounts) -> optax.GradientTransformation:
    rate, decay = amounts.rate, amounts.weight_decay
    if name == "muon":
        rule = optax.contrib.muon(
            rate, beta=0.9, weight_decay=decay, adam_b2=0.99, consistent_rms=MUON_STEP_SIZE
        )
    else:
        kind = optax.lamb if name == "lamb" else optax.adamw
        rule = kind(rate, b2=0.99, weight_decay=decay)
    weights = optax.chain(optax.clip_by_global_norm(1.0), rule)
    return optax.partition({"weights": weights, "statistics": optax.sgd(STATISTICS_RATE)}, _roles)


def _roles(leaves: dict[str, PyTree]) -> dict[str, str]:
    return {name: "statistics" if name.endswith("statistics") else "weights" for name in leaves}
