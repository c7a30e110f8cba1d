"""An error of free runs at which a fit may stop."""

import dataclasses
import math
from collections.abc import Callable

from dynax.discover._model import NeuralODE
from dynax.discover._rollouts import Course

LONGEST_WAIT = 0.01
"""The runs are tried again at the latest when a fit's cost has fallen to this share."""


@dataclasses.dataclass
class Goal:
    """Without a course, it is never reached."""

    course: Course | None = None
    rmse: float = 0.0
    error: float = math.inf
    """Of the last model that was tried."""

    @property
    def is_reached(self) -> bool:
        return self.error <= self.rmse

    def is_met(self, model: NeuralODE) -> bool:
        if self.course is not None and not self.is_reached:
            self.error = self.course.follow(model).rmse()
        return self.is_reached

    def watcher(self) -> Callable[[NeuralODE, float], bool]:
        """`is_met` for the models of one fit, with their mean square misses.

        Runs cost as much as a step. Their error falls about as the root of that cost, so they
        wait until the cost alone has fallen by the factor that they lacked.
        """
        due = math.inf

        def is_enough(model: NeuralODE, cost: float) -> bool:
            nonlocal due
            if cost <= due and not self.is_met(model):
                due = cost * max(self.rmse / self.error, LONGEST_WAIT)
            return self.is_reached

        return is_enough
