"""Measures of runs and recordings."""

from dynax.analysis._errors import r_squared
from dynax.analysis._optical import beat_interval, normalise_optical, smooth_known
from dynax.analysis._spectra import dominant_period
from dynax.analysis._waves import action_potential_duration, activation_time

__all__ = [
    "action_potential_duration",
    "activation_time",
    "beat_interval",
    "dominant_period",
    "normalise_optical",
    "r_squared",
    "smooth_known",
]
