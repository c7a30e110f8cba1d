"""What a model is to do, and where its examples come from."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import require_count
from dynax.reconstruct._plan import Plan

Symmetry = Literal["none", "mirror", "square"]
Split = Literal["training", "validation", "test"]
SPLITS: tuple[Split, ...] = ("training", "validation", "test")

Windows = Float[ArrayLike, "examples frames inputs *measured"]
Targets = Float[ArrayLike, "examples outputs *space"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """Estimate `outputs` at one frame, from `inputs` at the frames `offsets` away from it."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    offsets: tuple[int, ...] = (0,)
    dimensions: int = 2
    fields: tuple[str, ...] = ()
    """All of the simulator's outputs, in the order that its files have them; none for real data."""
    interval: float | None = None
    """The time between frames, where it is known."""
    spacing: float | None = None
    """The distance between the outputs' cells, where it is known."""
    layers: int | None = None
    """Each output is a volume this deep beneath the frame, and needs every frame of its window."""
    symmetry: Symmetry = "none"
    """The U-Net's estimate is the mean over the frames' mirror images, and transposes too."""
    is_blind: bool = False
    """Each cell is estimated without its own value, so noisy frames can be their own targets."""

    @property
    def channels(self) -> int:
        return len(self.outputs) * (self.layers or 1)


@dataclasses.dataclass(frozen=True)
class Request:
    """One pool of examples. It depends on nothing else, so training can resume."""

    task: Task
    plan: Plan
    split: Split
    number: int
    key: PRNGKeyArray


@dataclasses.dataclass(frozen=True)
class Examples:
    """Windows of measured frames, each with its target. No two splits share a run."""

    task: Task
    load: Callable[[Request], tuple[Windows, Targets]]

    def pool(
        self, plan: Plan, split: Split, number: int, key: PRNGKeyArray
    ) -> tuple[Windows, Targets]:
        own = jax.random.fold_in(key, number * len(SPLITS) + SPLITS.index(split))
        return self.load(Request(self.task, plan, split, number, own))


def window_offsets(window: int, before: int | None = None) -> tuple[int, ...]:
    """Of consecutive frames, of which this many, or else half, come before the target."""
    before = require_count("window", window) // 2 if before is None else before
    if not 0 <= before < window:
        raise InputError(
            f"0 to {window - 1} of {window} frames can precede the target, not {before}"
        )
    return tuple(range(-before, window - before))
