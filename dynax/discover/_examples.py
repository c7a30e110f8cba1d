"""The samples and windows that a fit learns from, and those that tell it when to stop."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool

from dynax.discover._field import STEPS
from dynax.discover._motion import Motion, Samples
from dynax.discover._trajectories import spread
from dynax.discover._windows import CHECKS, Window, followable, lay_steps, windows

MOST_VALIDATION = 2048
BLOCKS, HELD = 18, 6
"""The samples are cut into so many blocks, and one in so many is for validation."""


@dataclasses.dataclass(frozen=True)
class Examples:
    motion: Motion
    steps: int = STEPS
    """Of the solver, in a window."""

    @functools.cached_property
    def is_validation(self) -> Bool[np.ndarray, " samples"]:
        is_followed = self.motion.data.left > 0
        number = np.cumsum(is_followed) - is_followed
        block = max(4, is_followed.sum() // BLOCKS)
        return number // block % HELD == min(HELD // 2, is_followed.sum() // block - 1)

    def samples(self, most: int) -> tuple[Samples, Samples]:
        taught, held = np.flatnonzero(~self.is_validation), np.flatnonzero(self.is_validation)
        return self.motion.samples(taught, most), self.motion.samples(held, _fewer(most))

    def windows(self, most: int) -> tuple[Window, Window]:
        motion = self.motion
        data = followable(motion.data, motion.step)
        data = data.cut(np.diff(self.is_validation, prepend=False))
        reach = self.steps * motion.step / data.interval

        def some(keep: Bool[np.ndarray, " samples"], most: int) -> Window:
            left = data.left * keep
            is_long = left >= max(1, min(reach / 2, np.median(left[keep])))
            starts = spread(np.flatnonzero(is_long), most)
            nodes = lay_steps(data, starts, data.last[starts], motion.step, self.steps)
            return windows(motion, starts, nodes.lasting(self.steps), min(CHECKS, self.steps))

        return some(~self.is_validation, most), some(self.is_validation, _fewer(most))


def _fewer(examples: int) -> int:
    return min(examples // 4, MOST_VALIDATION)
