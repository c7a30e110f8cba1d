"""Turn a fluorescence movie into voltage between 0 and 1."""

import math

import numpy as np
import scipy
from jaxtyping import Float, Shaped

from dynax._errors import InputError
from dynax.analysis._cells import VALUES_AT_ONCE

SMOOTHING_FRAMES = 1.5
LEAST_ASYMMETRY = 0.4
LEAST_SIGNAL = 2.0  # a pixel's smoothed variance, over what its noise alone would give

Movie = Float[np.ndarray, "time *space"]


def normalise_optical(
    recording: Shaped[np.ndarray, "time *space"],
    *,
    invert: bool = False,
    frames: slice = slice(None),
) -> Movie:
    """Remove each pixel's drifting baseline, and scale its action potentials to a height of 1.

    The result is not smoothed. Pixels that hold only noise become NaN.

    Args:
        recording: The camera's counts, with NaN for what is missing.
        invert: Whether the signal falls as the voltage rises, as with most dyes.
        frames: The frames to return. The others still help to find the baseline.
    """
    dtype, sign = np.result_type(recording.dtype, np.float32), -1 if invert else 1
    movie = np.multiply(np.asarray(recording), sign, dtype=dtype, order="C")
    smooth = smooth_known(movie, (SMOOTHING_FRAMES,) + (0,) * (movie.ndim - 1))
    movie, smooth = (values.reshape(len(values), -1) for values in (movie, smooth))
    interval, cubes = _interval_despite_drift(smooth), []
    # A few cells at a time stay in the processor's cache, and need no more copies of the movie.
    size = max(1, VALUES_AT_ONCE // len(movie))
    for cells in (np.s_[:, start : start + size] for start in range(0, movie.shape[1], size)):
        movie[cells][frames], own = _scaled(movie[cells], smooth[cells].copy(), interval, frames)
        cubes.append(own)
    if np.isnan(movie[frames]).all():
        raise InputError("no pixel holds a signal above its noise; check the frames and the axes")
    # Action potentials rise faster than they fall.
    signed, absolute = map(sum, zip(*cubes, strict=True))
    if signed < -LEAST_ASYMMETRY * absolute:
        raise InputError(
            "the signal falls faster than it rises, so it looks upside down; change --invert"
        )
    return movie.reshape(recording.shape)[frames]


def _scaled(
    movie: Movie, smooth: Movie, interval: float | None, frames: slice
) -> tuple[Movie, tuple[float, float]]:
    """The voltage, and the sum of its changes' cubes with and without their signs."""
    noise = _mean(np.diff(movie, 2, axis=0) ** 2) / 6
    baseline = 0 if interval is None else _lower_envelope(smooth, round(1.1 * interval))
    movie, smooth = (movie - baseline)[frames], (smooth - baseline)[frames]
    smoothed_noise = noise / (2 * math.sqrt(math.pi) * SMOOTHING_FRAMES)
    variance = _mean(np.where(np.isnan(movie), np.nan, smooth - smooth.mean(axis=0)) ** 2)
    low, high = np.quantile(smooth, 0.05, axis=0), smooth.max(axis=0)
    has_signal = (variance > LEAST_SIGNAL * smoothed_noise) & (high > low)
    height = np.where(has_signal, high - low, np.nan)
    changes = np.diff(smooth, axis=0)[:, has_signal] / height[has_signal]
    cubes = changes * changes**2
    return (movie - low) / height, (cubes.sum(), np.abs(cubes).sum())


def smooth_known(
    values: Float[np.ndarray, "*shape"], sigma: float | tuple[float, ...]
) -> np.ndarray:
    """Gaussian smoothing that skips NaN, and fills wide gaps from the nearest known value."""
    known = ~np.isnan(values)
    if known.all():
        return scipy.ndimage.gaussian_filter(values, sigma)
    # Mostly the same cells are missing in every frame, and then one frame's gaps serve for all.
    is_steady = (known == known[0]).all()
    pattern = known[:1] if is_steady else known
    weight = scipy.ndimage.gaussian_filter(pattern.astype(values.dtype), sigma)
    smooth = scipy.ndimage.gaussian_filter(np.where(known, values, 0), sigma)
    smooth /= np.maximum(weight, 1e-3)
    if (is_gap := weight < 1e-3).any():
        # Axes that are not smoothed hold other signals, so they count as far away.
        spacing = np.where(np.broadcast_to(sigma, values.ndim) > 0, 1, values.size)
        nearest = scipy.ndimage.distance_transform_edt(is_gap, spacing, False, return_indices=True)
        nearest = np.asarray(nearest)[:, is_gap]
        if is_steady:
            smooth[:, is_gap[0]] = smooth[:, *nearest[1:]]
        else:
            smooth[is_gap] = smooth[*nearest]
    return smooth


def beat_interval(movie: Movie) -> float | None:
    """The usual number of frames between a cell's upstrokes, or None if it has only one."""
    traces = movie.reshape(len(movie), -1)
    low, high = traces.min(axis=0), traces.max(axis=0)
    is_high, is_low = traces > low + 0.65 * (high - low), traces < low + 0.35 * (high - low)
    # Hysteresis: a cell counts as excited until it has clearly recovered.
    is_entry = is_high | is_low
    is_entry[1:] &= (is_high[1:] != is_high[:-1]) | (is_low[1:] != is_low[:-1])
    cells, frames = np.nonzero(is_entry.T)
    excited = is_high[frames, cells]
    was_excited = np.roll(excited, 1) & (np.diff(cells, prepend=-1) == 0)
    rises = excited & ~was_excited & (frames > 0)
    cells, frames = cells[rises], frames[rises]
    intervals = np.diff(frames)[np.diff(cells) == 0]
    return float(np.median(intervals)) if len(intervals) >= traces.shape[1] / 2 else None


def _interval_despite_drift(smooth: Movie) -> float | None:
    detrended = scipy.ndimage.uniform_filter1d(smooth, max(1, len(smooth) // 2), axis=0)
    spread = np.ptp(np.subtract(smooth, detrended, out=detrended), axis=0)
    return beat_interval(detrended.compress(spread >= np.median(spread), axis=1))


def _lower_envelope(smooth: Movie, length: int) -> Movie:
    # An opening follows a steady drift exactly, where a running minimum lags behind it.
    lowest = scipy.ndimage.minimum_filter1d(smooth, length, axis=0)
    envelope = scipy.ndimage.maximum_filter1d(lowest, length, axis=0)
    return scipy.ndimage.uniform_filter1d(envelope, length, axis=0)


def _mean(values: Movie) -> Float[np.ndarray, "*space"]:
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
