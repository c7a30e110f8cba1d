"""Movies that are read a few frames at a time, and views of them on another intensity scale."""

import dataclasses
from typing import Protocol

import numpy as np
from jaxtyping import Float, Shaped

from dynax._errors import InputError
from dynax.io import OpenRecording

CELLS_AT_ONCE = 2**24
LEAST_GAIN = 0.6


class Frames(Protocol):
    """A movie, which may be in a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, frames: slice, /) -> Shaped[np.ndarray, "time fields *space"]: ...


def with_field_axis(movie: Frames, dimensions: int, fields: int | None = None) -> Frames:
    """A movie as (time, field, *space). One with a single field may come without that axis."""
    may_lack_it = fields in (1, None) and not isinstance(movie, OpenRecording)
    if len(movie.shape) == dimensions + 1 and may_lack_it:
        return movie[:][:, None]
    if len(movie.shape) != dimensions + 2 or fields not in (None, movie.shape[1]):
        wanted = ["time", *[f"{fields} fields"] * (fields not in (1, None)), *"zyx"[-dimensions:]]
        is_lone = isinstance(movie, OpenRecording) and movie.shape[1] == 1
        shape = (movie.shape[0], *movie.shape[1 + is_lone :])
        raise InputError(
            f"the movie has shape {shape}, where ({', '.join(wanted)}) is needed; check its "
            "axes and fields"
        )
    return movie


def read_frames(movie: Frames, frames: np.ndarray) -> Float[np.ndarray, "time fields *space"]:
    """Any frames, as float32 unless they are float64."""
    first, last = frames.min(), frames.max()
    if last - first < 2 * len(frames):
        values = np.asarray(movie[first : last + 1])[frames - first]
    else:
        values = np.concatenate([movie[frame : frame + 1] for frame in frames])
    return values.astype(float_type(movie), copy=False)


def float_type(movie: Frames) -> np.dtype:
    return np.dtype(np.float64 if movie.dtype == np.float64 else np.float32)


@dataclasses.dataclass(frozen=True)
class Rescaled:
    """`(movie − offset) / gain`, for each field or each pixel."""

    movie: Frames
    offset: Float[np.ndarray, "fields *space"]
    gain: Float[np.ndarray, "fields *space"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.movie.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    def __getitem__(self, frames: slice, /) -> Float[np.ndarray, "time fields *space"]:
        return ((self.movie[frames] - self.offset) / self.gain).astype(self.dtype)


def levelled(movie: Frames) -> Rescaled:
    """A movie without each pixel's own offset and gain, which no neighbour could tell."""
    step = max(1, CELLS_AT_ONCE // int(np.prod(movie.shape[1:])))
    origin = np.nan_to_num(movie[:1].astype(np.float64))
    sums = np.zeros((3, *movie.shape[1:]))
    for start in range(0, movie.shape[0], step):
        values = movie[start : start + step] - origin
        sums += [(~np.isnan(values)).sum(0), np.nansum(values, 0), np.nansum(values**2, 0)]
    mean, square = sums[1:] / np.maximum(sums[0], 1)
    variance = np.maximum(square - mean**2, 0)
    usual = [field[field > 0].mean() if field.any() else 1 for field in variance]
    # A pixel that holds only noise must not be raised to the height of a signal.
    floor = LEAST_GAIN**2 * np.reshape(usual, (-1, *[1] * (variance.ndim - 1)))
    offset = np.where(sums[0] > 0, origin[0] + mean, np.nan)  # a masked pixel stays masked
    return Rescaled(movie, offset, np.sqrt(np.maximum(variance, floor)))
