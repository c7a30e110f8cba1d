"""Measures of runs and recordings."""

from dynax.analysis._errors import forecast_horizon, jensen_shannon, mae, r_squared, rmse, rnmse
from dynax.analysis._lyapunov import Spectrum, kaplan_yorke_dimension, lyapunov_spectrum
from dynax.analysis._maps import WaveMaps, wave_maps
from dynax.analysis._optical import beat_interval, normalise_optical, smooth_known
from dynax.analysis._phase import Filament, filaments, phase, phase_singularities, winding
from dynax.analysis._spectra import dominant_period
from dynax.analysis._tracks import (
    VelocityField,
    diffusion_coefficient,
    drift,
    in_order,
    long_tracks,
    mean_squared_displacement,
    remove_drift,
    velocity_field,
)
from dynax.analysis._trajectory import Trajectory, fit_trajectory, smooth_tracks
from dynax.analysis._waves import action_potential_duration, activation_time, conduction_velocity

__all__ = [
    "Filament",
    "Spectrum",
    "Trajectory",
    "VelocityField",
    "WaveMaps",
    "action_potential_duration",
    "activation_time",
    "beat_interval",
    "conduction_velocity",
    "diffusion_coefficient",
    "dominant_period",
    "drift",
    "filaments",
    "fit_trajectory",
    "forecast_horizon",
    "in_order",
    "jensen_shannon",
    "kaplan_yorke_dimension",
    "long_tracks",
    "lyapunov_spectrum",
    "mae",
    "mean_squared_displacement",
    "normalise_optical",
    "phase",
    "phase_singularities",
    "r_squared",
    "remove_drift",
    "rmse",
    "rnmse",
    "smooth_known",
    "smooth_tracks",
    "velocity_field",
    "wave_maps",
    "winding",
]
