"""Every way to learn a forecaster, by name."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from jaxtyping import PRNGKeyArray

from dynax._errors import InputError
from dynax.forecast._baselines import fit_autoregression, fit_persistence
from dynax.forecast._echo_state import fit_echo_state
from dynax.forecast._field_fit import fit_vector_field
from dynax.forecast._forecaster import AbstractForecaster
from dynax.forecast._hybrid_fit import fit_hybrid
from dynax.forecast._series import Run, looks_periodic
from dynax.forecast._terms import taps_of

Method = Literal[
    "persistence", "autoregression", "polynomial", "esn", "neural", "koopman", "hybrid"
]

WEIGHTS, MOST_UNITS, LEAST_UNITS = 480, 40, 8
BRIEF: dict[str, Any] = {"steps": 100, "rows": 30_000}


def fit(
    method: Method,
    runs: Sequence[Run],
    dt: float,
    periodic: bool | None,
    key: PRNGKeyArray,
    *,
    briefly: bool = False,
) -> AbstractForecaster:
    """With the method's defaults; or `briefly`, with less of the slowest training."""
    match method:
        case "persistence":
            return fit_persistence(runs, dt)
        case "autoregression":
            return fit_autoregression(runs, dt)
        case "polynomial":
            return fit_vector_field(runs, dt, periodic=periodic)
        case "neural":
            fields, *space = runs[0].shape[1:]
            per_unit = len(taps_of(fields, space, "stencil", None)) + 1 + fields
            units = max(LEAST_UNITS, min(MOST_UNITS, math.floor(WEIGHTS / per_unit)))
            return fit_vector_field(runs, dt, periodic=periodic, units=units, key=key)
        case "esn":
            return fit_echo_state(runs, dt, periodic=periodic, key=key)
        case "koopman" | "hybrid":
            periodic = looks_periodic(runs) if periodic is None else periodic
            latent = "linear" if method == "koopman" else "ecrf"
            effort = BRIEF if briefly else {}
            return fit_hybrid(runs, dt, periodic=periodic, latent=latent, key=key, **effort)
    raise InputError(f"there is no forecasting method {method!r}")
