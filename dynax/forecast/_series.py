"""The data that forecasters learn from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from dynax._errors import InputError

Run = Float[np.ndarray, "time fields *space"]
PerField = Float[np.ndarray, " fields"]
Series = Float[ArrayLike, "time fields *space"] | Sequence[Float[ArrayLike, "time fields *space"]]
"""One evenly sampled run, or a list of runs of any lengths. A frame with NaN is a gap."""
Measured = Bool[np.ndarray, "fields *space"] | None
"""The cells that hold data and not a filling. None stands for all."""


def as_runs(series: Series, least: int = 2) -> list[Run]:
    """The stretches without gaps that have `least` frames or more, in float32 or float64."""
    given = [np.asarray(run) for run in (series if isinstance(series, Sequence) else [series])]
    if not given or any(run.ndim < 2 or run.shape[1:] != given[0].shape[1:] for run in given):
        raise InputError(
            "a series is an array (time, fields, *space), or a list of them with frames of one "
            f"shape; got {[run.shape for run in given[:3]]}"
        )
    dtype = np.float64 if any(run.dtype == np.float64 for run in given) else np.float32
    stretches = [run[a:b].astype(dtype, copy=False) for run in given for a, b in stretches_of(run)]
    if not (runs := [run for run in stretches if len(run) >= least]):
        raise InputError(
            f"the series is too short: it takes {least} frames in a row without a gap, and its "
            f"longest stretch has {max(map(len, stretches), default=0)}; record more"
        )
    return runs


def stretches_of(run: Run) -> Int[np.ndarray, "stretches 2"]:
    """Where each stretch without a gap starts and stops."""
    is_whole = np.isfinite(run).all(axis=tuple(range(1, run.ndim)))
    return np.flatnonzero(np.diff(is_whole, prepend=False, append=False)).reshape(-1, 2)


def counted(measured: Measured) -> tuple[Any, Any]:
    """The `where` of a mean over each field's flattened cells, and of one over the fields."""
    if measured is None:
        return True, True
    cells = measured.reshape(len(measured), -1)
    return cells | ~cells.any(axis=1, keepdims=True), cells.any(axis=1)


def field_scales(runs: Sequence[Run], measured: Measured = None) -> tuple[PerField, PerField]:
    """Each field's mean and standard deviation. A constant field gets a deviation of 1."""
    values = np.concatenate([run.swapaxes(0, 1).reshape(run.shape[1], -1) for run in runs], axis=1)
    where = True if measured is None else np.tile(counted(measured)[0], sum(map(len, runs)))
    mean, spread = (f(values, axis=1, dtype=float, where=where) for f in (np.mean, np.std))
    varies = (np.ptp(values, axis=1) > 0) & (spread > 0)
    return mean, np.where(varies, spread, 1.0)


def field_rms(
    errors: Float[np.ndarray, "time fields *space"], measured: Measured = None
) -> PerField:
    where = True if measured is None else counted(measured)[0].reshape(measured.shape)
    squares = np.square(errors, dtype=float)
    return np.sqrt(np.mean(squares, axis=(0, *range(2, errors.ndim)), where=where))


def windows(
    runs: Sequence[Run], length: int, count: int, stride: int = 1
) -> Float[np.ndarray, "windows length fields *space"]:
    """Up to `count` stretches, spread evenly over the runs and at least `stride` frames apart."""
    places = [(run, at) for run in runs for at in range(0, len(run) - length + 1, stride)]
    if not places:
        raise InputError(f"the series is too short: no stretch has {length} frames without a gap")
    chosen = np.linspace(0, len(places) - 1, min(count, len(places))).round().astype(int)
    return np.stack([run[at : at + length] for run, at in (places[i] for i in chosen)])


def split_end(runs: Sequence[Run], share: float, overlap: int = 0) -> tuple[list[Run], list[Run]]:
    """The beginning, and the last `share` of the frames with the `overlap` that leads into it."""
    kept = math.floor((1 - share) * sum(map(len, runs)))
    beginning, end = [], []
    for run in runs:
        beginning += [run[:kept]] if kept > 0 else []
        end += [run[max(0, kept - overlap) :]] if kept < len(run) else []
        kept -= len(run)
    return beginning, end


def looks_periodic(runs: Sequence[Run]) -> bool:
    """Whether opposite edges are as alike as neighbouring cells."""
    frames = windows(runs, 1, 256)[:, 0].astype(float)
    for axis in range(2, frames.ndim):
        others = tuple(set(range(frames.ndim)) - {axis})
        jumps = np.mean((frames - np.roll(frames, 1, axis)) ** 2, axis=others)
        if jumps[0] > 2 * jumps[1:].max(initial=0):
            return False
    return frames.ndim > 2
