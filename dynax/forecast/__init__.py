"""Learn from a recorded series, and continue it."""

from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._series import Series, as_runs

__all__ = ["AbstractForecaster", "Series", "as_runs"]
