"""Observers: functions from a state to what an instrument records."""

from dynax.observe._observers import (
    Blur,
    Chain,
    Coarsen,
    Field,
    GaussianNoise,
    Observer,
    Subsample,
    Surface,
)
from dynax.observe._smoothing import gaussian_blur

__all__ = [
    "Blur",
    "Chain",
    "Coarsen",
    "Field",
    "GaussianNoise",
    "Observer",
    "Subsample",
    "Surface",
    "gaussian_blur",
]
