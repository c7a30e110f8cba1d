"""Tell whether a recording is on the intensity scale that a model was trained on."""

import dataclasses
import functools
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from dynax._errors import InputError
from dynax.reconstruct._frames import Frames, Rescaled, read_frames
from dynax.reconstruct._task import Windows

Units = Literal["auto", "model", "camera"]

SAMPLED_FRAMES = 16
TAIL = 0.005
MOST_OVERSHOOT = 0.25
LEAST_SPAN = 0.6
PLATEAU_CELLS, MOST_PLATEAU_SHIFT = 5, 0.06
LEAST_SPAN_OF_PAIRS = 0.05


@dataclasses.dataclass(frozen=True)
class Range:
    """One input's values in training, without the rarest at each end."""

    low: float
    high: float
    """Of a typical example."""
    lowest: float
    highest: float
    narrowest: float
    """The span of the faintest tenth of examples."""


def ranges_of(windows: Windows, *, is_surface: bool) -> tuple[Range, ...]:
    found = []
    for field in np.moveaxis(np.asarray(windows), 2, 0):
        examples = field[:: max(1, len(field) // 256)]
        if is_surface:
            examples = _plateaus(field[:: len(field) // 32 + 1, :: field.shape[1] // 4 + 1])
        lows, highs = np.array([_ends(one) for one in examples if not np.isnan(one).all()]).T
        ends = np.median(lows), np.median(highs), lows.min(), highs.max()
        found.append(Range(*map(float, (*ends, np.quantile(highs - lows, 0.1)))))
    return tuple(found)


def _plateaus(frames: np.ndarray) -> np.ndarray:
    """Without the noise, which would widen the range."""
    return ndimage.median_filter(frames, PLATEAU_CELLS, axes=(-2, -1))


def _ends(values: np.ndarray) -> Float[np.ndarray, " 2"]:
    known = values[~np.isnan(values)]
    # An odd stride, so that it does not keep to a few columns.
    return np.quantile(known[:: len(known) // 100_000 * 2 + 1], [TAIL, 1 - TAIL])


def on_model_scale(
    movie: Frames,
    ranges: tuple[Range, ...],
    stuck: tuple[float, ...],
    *,
    units: Units,
    invert: bool,
    is_simulated: bool,
    is_surface: bool,
) -> Rescaled | None:
    """The movie on the model's scale, or None if it is already.

    A simulator's units are arbitrary, so a recording may be mapped onto them. The users' own
    pairs have units that mean something, so other values are refused. A movie of a surface
    shows both rest and excitation, so its two levels must match closely.
    """
    if units not in ("auto", "model", "camera"):
        raise InputError(f"the units must be auto, model or camera, not {units!r}")
    chosen = np.unique(np.linspace(0, movie.shape[0] - 1, SAMPLED_FRAMES).astype(int))
    fields = np.moveaxis(read_frames(movie, chosen), 1, 0) * (-1 if invert else 1)
    if any(np.isnan(field).all() for field in fields):
        raise InputError("the recording holds only NaN, so there is nothing to use")
    ends = np.array([_ends(_plateaus(field) if is_surface else field) for field in fields])
    if units == "model" and invert:
        raise InputError("a recording in the model's units cannot be inverted; drop one option")
    if units == "model":
        return None
    if units == "auto" and not invert:
        least = LEAST_SPAN if is_simulated else LEAST_SPAN_OF_PAIRS
        fits = _has_levels if is_surface else functools.partial(_fits, least_span=least)
        odd = [(r, own) for r, own in zip(ranges, ends, strict=True) if not fits(r, own)]
        if not odd:
            return None
        if not is_simulated:
            trained, (low, high) = odd[0]
            raise InputError(
                f"the recording spans {low:.4g} to {high:.4g}, but the model was trained on "
                f"{trained.lowest:.4g} to {trained.highest:.4g}; give --units camera to rescale "
                "it, or --units model to take it as it is"
            )
    if (ends[:, 0] == ends[:, 1]).any():
        raise InputError("the recording is constant, so its scale is unknown; give --units model")
    wanted = np.array([(r.low, r.high) for r in ranges])
    gain = np.diff(ends)[:, 0] / np.diff(wanted)[:, 0]
    offset = ends[:, 0] - gain * wanted[:, 0]
    if len(stuck) == 2 and len(fields) == 1 and (levels := _stuck_levels(fields[0])) is not None:
        gain = np.diff(levels) / np.diff(stuck)
        offset = levels[:1] - gain * stuck[0]
    sign, shape = -1 if invert else 1, (-1, *[1] * (len(movie.shape) - 2))
    return Rescaled(movie, sign * offset.reshape(shape), sign * gain.reshape(shape))


def _fits(trained: Range, ends: Float[np.ndarray, " 2"], least_span: float) -> bool:
    low, high = ends
    margin = MOST_OVERSHOOT * (trained.highest - trained.lowest)
    is_inside = trained.lowest - margin <= low and high <= trained.highest + margin
    return is_inside and high - low >= least_span * trained.narrowest


def _has_levels(trained: Range, ends: Float[np.ndarray, " 2"]) -> bool:
    shift = np.abs(ends - (trained.low, trained.high)).max()
    return shift <= MOST_PLATEAU_SHIFT * (trained.high - trained.low)


def _stuck_levels(field: np.ndarray) -> Float[np.ndarray, " 2"] | None:
    """Two values that are far more common than any other."""
    values, counts = np.unique(field[~np.isnan(field)], return_counts=True)
    order = np.argsort(counts)[::-1]
    if len(values) < 3 or counts[order[1]] < 5 * counts[order[2]]:
        return None
    return np.sort(values[order[:2]]).astype(np.float64)
