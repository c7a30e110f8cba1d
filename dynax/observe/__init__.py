"""Observers: functions from a state to what an instrument records."""

from dynax.observe._faults import DeadPixels, Electrodes, GaussianNoise, ImpulseNoise, Mask
from dynax.observe._observers import (
    Affine,
    Blur,
    Chain,
    Coarsen,
    Field,
    Hide,
    LowPass,
    Observer,
    Resample,
    Subsample,
    Surface,
)
from dynax.observe._smoothing import gaussian_blur

__all__ = [
    "Affine",
    "Blur",
    "Chain",
    "Coarsen",
    "DeadPixels",
    "Electrodes",
    "Field",
    "GaussianNoise",
    "Hide",
    "ImpulseNoise",
    "LowPass",
    "Mask",
    "Observer",
    "Resample",
    "Subsample",
    "Surface",
    "gaussian_blur",
]
