"""Fit a state and parameters to a recording, through any stepper and observer."""

from dynax.assimilation._assimilate import Fit, assimilate
from dynax.assimilation._recordings import (
    RecordingFit,
    fit_optical,
    fit_recording,
    is_in_model_units,
)

__all__ = ["Fit", "RecordingFit", "assimilate", "fit_optical", "fit_recording", "is_in_model_units"]
