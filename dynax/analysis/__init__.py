"""Measures of runs and recordings."""

from dynax.analysis._errors import r_squared
from dynax.analysis._waves import action_potential_duration, activation_time

__all__ = ["action_potential_duration", "activation_time", "r_squared"]
