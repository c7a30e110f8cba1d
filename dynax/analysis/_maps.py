"""The usual maps of a recording of waves."""

import dataclasses
import math

import numpy as np
import scipy
from jaxtyping import Float, Int

from dynax._errors import InputError
from dynax.analysis._optical import Movie, beat_interval, smooth_known
from dynax.analysis._phase import phase, winding
from dynax.analysis._spectra import dominant_period
from dynax.analysis._waves import action_potential_duration, activation_time, conduction_velocity

Map = Float[np.ndarray, "*space"]

SMOOTHING = 0.8  # frames and cells
LEAST_LIKENESS = 0.8
LARGEST_PERIOD_GAP = 0.25


@dataclasses.dataclass(frozen=True)
class WaveMaps:
    period: float
    """NaN for a single beat."""
    beats: int
    """How many beats the maps average. Irregular beats are not averaged."""
    activation: Map
    """From the first cells to fire."""
    apd50: Map
    apd80: Map
    velocity: Float[np.ndarray, "axes *space"]
    phase: Movie

    def singularities(self) -> Int[np.ndarray, "time *space"]:
        """±1 at the first corner of each square of cells, in y and x, that a spiral tip is in."""
        if self.phase.ndim < 3:
            return np.zeros(self.phase.shape, np.int8)
        widths = [(0, 0)] * (self.phase.ndim - 2) + [(0, 1)] * 2
        return np.pad(np.asarray(winding(self.phase), np.int8), widths)

    @property
    def speed(self) -> Map:
        return np.linalg.norm(self.velocity, axis=0)


def wave_maps(movie: Movie, dt: float = 1.0, dx: float = 1.0) -> WaveMaps:
    """Measure a movie of voltage, such as `normalise_optical` gives, in the units of dt and dx."""
    if not 2 <= movie.ndim <= 4 or len(movie) < 8 or min(movie.shape) < 2:
        raise InputError(f"maps need 8 frames or more, of 1 to 3 axes, not shape {movie.shape}")
    inside = np.asarray(~np.isnan(movie).all(axis=0))
    smooth = smooth_known(movie, SMOOTHING)
    interval, period = beat_interval(smooth[:, inside]), math.nan
    if interval is not None:
        # The spectrum is the more precise, but it needs several periods and may favour a harmonic.
        period = float(dominant_period(smooth[:, inside]))
        period = period if abs(period / interval - 1) < LARGEST_PERIOD_GAP else interval
    beat, beats = (smooth, 1) if interval is None else _typical_beat(smooth, inside, period)

    level = (beat.min(axis=0) + beat.max(axis=0)) / 2
    onset = activation_time(beat, dt, level, count_start=interval is None)
    if np.isnan(np.asarray(onset)[inside]).all():
        raise InputError("these frames show no upstroke; check the frames, and --invert")
    onset = np.where(inside, onset - np.nanmin(onset[inside]), np.nan)
    angles = np.where(inside, phase(smooth_known(smooth, 2 * SMOOTHING)), np.nan)
    return WaveMaps(
        period * dt,
        beats,
        onset,
        np.where(inside, action_potential_duration(beat, dt, 0.5), np.nan),
        np.where(inside, action_potential_duration(beat, dt, 0.8), np.nan),
        np.asarray(conduction_velocity(onset, dx)),
        angles,
    )


def _typical_beat(movie: Movie, inside: np.ndarray, period: float) -> tuple[Movie, int]:
    """Two periods that begin while the fewest cells are firing, and how many beats they average."""
    frames, offsets = np.arange(len(movie)), np.arange(math.ceil(period))
    firing = np.maximum(np.diff(movie[:, inside], axis=0), 0) ** 2
    place = (frames[:-1] % period).astype(int)
    profile = np.bincount(place, firing.mean(axis=1)) / np.bincount(place)
    # A quarter of a period before the busiest moment, a paced heart is at rest.
    first = (np.argmax(profile) - period / 4) % period
    starts = np.arange(first, len(movie) - 1 - offsets[-1], period)
    if not len(starts):
        return movie[int(first) if first + period / 2 < len(movie) else 0 :], 1
    at = scipy.interpolate.make_interp_spline(frames, movie, k=1)
    sample = [at(start + offsets)[:, inside].ravel() for start in starts[:8]]
    if len(starts) == 1 or np.median(np.diag(np.corrcoef(sample), 1)) < LEAST_LIKENESS:
        start = int(starts[(len(starts) - 1) // 2])
        return movie[start : start + 2 * len(offsets)], 1
    mean = sum(at(start + offsets) for start in starts) / len(starts)
    cycle = scipy.interpolate.make_interp_spline(offsets, mean, k=1)
    return cycle(np.arange(2 * len(offsets)) % period).astype(movie.dtype), len(starts)
