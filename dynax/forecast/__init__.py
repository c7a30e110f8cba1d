"""Learn from a recorded series, and continue it."""

from dynax.forecast._attention import attention_map
from dynax.forecast._baselines import (
    Autoregression,
    Persistence,
    fit_autoregression,
    fit_persistence,
)
from dynax.forecast._continue import Continuation, Trial, continue_series
from dynax.forecast._echo_state import EchoState, fit_echo_state
from dynax.forecast._ensemble import Ensemble, Forecast, calibrate
from dynax.forecast._field_fit import fit_vector_field
from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._hybrid import Hybrid
from dynax.forecast._hybrid_fit import Phases, fit_hybrid
from dynax.forecast._series import Series, as_runs
from dynax.forecast._vector_field import VectorField

__all__ = [
    "AbstractForecaster",
    "Autoregression",
    "Continuation",
    "EchoState",
    "Ensemble",
    "Forecast",
    "Hybrid",
    "Persistence",
    "Phases",
    "Series",
    "Trial",
    "VectorField",
    "as_runs",
    "attention_map",
    "calibrate",
    "continue_series",
    "fit_autoregression",
    "fit_echo_state",
    "fit_hybrid",
    "fit_persistence",
    "fit_vector_field",
]
