"""The usual maps of a recording of waves."""

import dataclasses
import itertools
import math

import numpy as np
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
    movie = np.asarray(movie, np.result_type(movie.dtype, np.float32))
    inside = np.asarray(~np.isnan(movie).all(axis=0))
    smooth = smooth_known(movie, SMOOTHING)
    period, beat, beats = _rhythm(smooth, inside)

    level = (beat.min(axis=0) + beat.max(axis=0)) / 2
    onset = activation_time(beat, dt, level, count_start=math.isnan(period))
    if np.isnan(np.asarray(onset)[inside]).all():
        raise InputError("these frames show no upstroke; check the frames, and --invert")
    onset = np.where(inside, onset - np.nanmin(onset[inside]), np.nan)
    smooth = smooth_known(smooth, 2 * SMOOTHING)
    angles = np.where(inside, phase(smooth), np.nan)
    return WaveMaps(
        period * dt,
        beats,
        onset,
        np.where(inside, action_potential_duration(beat, dt, 0.5), np.nan),
        np.where(inside, action_potential_duration(beat, dt, 0.8), np.nan),
        np.asarray(conduction_velocity(onset, dx)),
        angles,
    )


def _rhythm(movie: Movie, inside: np.ndarray) -> tuple[float, Movie, int]:
    """The period in frames, a typical beat, and how many beats that averages."""
    traces = movie.reshape(len(movie), -1).compress(inside.ravel(), axis=1)
    if (interval := beat_interval(traces)) is None:
        return math.nan, movie, 1
    # The spectrum is the more precise, but it needs several periods and may favour a harmonic.
    period = float(dominant_period(traces))
    period = period if abs(period / interval - 1) < LARGEST_PERIOD_GAP else interval
    return period, *_typical_beat(movie, traces, period)


def _typical_beat(movie: Movie, traces: Movie, period: float) -> tuple[Movie, int]:
    """Two periods that begin while the fewest cells are firing, and how many beats they average."""
    frames, offsets = np.arange(len(movie)), np.arange(math.ceil(period))
    firing = [np.mean(np.maximum(b - a, 0) ** 2) for a, b in itertools.pairwise(traces)]
    place = (frames[:-1] % period).astype(int)
    profile = np.bincount(place, firing) / np.bincount(place)
    # A quarter of a period before the busiest moment, a paced heart is at rest.
    first = (np.argmax(profile) - period / 4) % period
    starts = np.arange(first, len(movie) - 1 - offsets[-1], period)
    if not len(starts):
        return movie[int(first) if first + period / 2 < len(movie) else 0 :], 1
    sample = [_at(traces, start + offsets).ravel() for start in starts[:8]]
    if len(starts) == 1 or np.median(np.diag(np.corrcoef(sample), 1)) < LEAST_LIKENESS:
        start = int(starts[(len(starts) - 1) // 2])
        return movie[start : start + 2 * len(offsets)], 1
    mean = sum(_at(movie, start + offsets) for start in starts) / len(starts)
    return _at(np.asarray(mean), np.arange(2 * len(offsets)) % period), len(starts)


def _at(movie: Movie, times: np.ndarray) -> Movie:
    """At fractional frames. SciPy's interpolation would copy the whole movie into float64."""
    before = np.minimum(times.astype(int), len(movie) - 2)
    share = (times - before).astype(movie.dtype).reshape(-1, *[1] * (movie.ndim - 1))
    return (1 - share) * movie[before] + share * movie[before + 1]
