"""Estimate each cell's own forcing from the mean of its residuals, a Fourier mode at a time."""

import numpy as np
from jaxtyping import Complex, Float

Field = Float[np.ndarray, "fields *space"]
Modes = Complex[np.ndarray, "fields *modes"]
Residuals = Float[np.ndarray, "segments time fields *space"]

FEWEST_SEGMENTS = 8
SIGNIFICANT = 16
"""In squared standard errors."""


def response_to(pulse: Field, change: Residuals) -> Modes:
    """How each mode of a forcing moves that mode of the mean residual."""
    return _modes(change.mean(axis=(0, 1)), pulse.ndim - 1) / _modes(pulse, pulse.ndim - 1)


def cancelling(residuals: Residuals, forcing: Field, response: Modes, rounding: float) -> Field:
    """The forcing that would leave no mean, in the modes where that is beyond chance.

    `rounding` is the variance of one residual, below which nothing is real.
    """
    space = forcing.shape[1:]
    means = _modes(residuals.mean(axis=1), len(space))
    wanted = response * _modes(forcing, len(space)) - means.mean(axis=0)
    chance = SIGNIFICANT * means.var(axis=0, ddof=1) / len(means) + rounding * forcing[0].size
    is_real = (np.abs(wanted) ** 2 > chance) & (response != 0)
    is_real[(slice(None), *[0] * len(space))] = False  # that is the constant term
    modes = np.divide(wanted, response, np.zeros_like(wanted), where=is_real)
    return np.fft.irfftn(modes, space, axes=tuple(range(1, modes.ndim)))


def without_cell_means(values: np.ndarray, axes: int) -> np.ndarray:
    """What no forcing could explain, of values whose last `axes` are space and first two time."""
    means = values.mean(axis=(0, 1))
    return values - (means - means.mean(axis=tuple(range(-axes, 0)), keepdims=True))


def _modes(values: np.ndarray, axes: int) -> np.ndarray:
    return np.fft.rfftn(values, axes=tuple(range(-axes, 0)))
