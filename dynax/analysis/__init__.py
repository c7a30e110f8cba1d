"""Measures of runs and recordings."""

from dynax.analysis._errors import forecast_horizon, jensen_shannon, mae, r_squared, rmse, rnmse
from dynax.analysis._lyapunov import Spectrum, kaplan_yorke_dimension, lyapunov_spectrum
from dynax.analysis._maps import WaveMaps, wave_maps
from dynax.analysis._optical import beat_interval, normalise_optical, smooth_known
from dynax.analysis._phase import Filament, filaments, phase, phase_singularities, winding
from dynax.analysis._spectra import dominant_period
from dynax.analysis._waves import action_potential_duration, activation_time, conduction_velocity

__all__ = [
    "Filament",
    "Spectrum",
    "WaveMaps",
    "action_potential_duration",
    "activation_time",
    "beat_interval",
    "conduction_velocity",
    "dominant_period",
    "filaments",
    "forecast_horizon",
    "jensen_shannon",
    "kaplan_yorke_dimension",
    "lyapunov_spectrum",
    "mae",
    "normalise_optical",
    "phase",
    "phase_singularities",
    "r_squared",
    "rmse",
    "rnmse",
    "smooth_known",
    "wave_maps",
    "winding",
]
