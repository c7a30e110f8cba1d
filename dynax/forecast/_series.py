"""The data that forecasters learn from."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from dynax._errors import InputError

Run = Float[np.ndarray, "time fields *space"]
Series = Float[ArrayLike, "time fields *space"] | Sequence[Float[ArrayLike, "time fields *space"]]
"""One evenly sampled run, or a list of runs of any lengths. A frame with NaN is a gap."""


def as_runs(series: Series, least: int = 2) -> list[Run]:
    """The stretches without gaps that have `least` frames or more, in float32 or float64."""
    given = [np.asarray(run) for run in (series if isinstance(series, Sequence) else [series])]
    if not given or any(run.ndim < 2 or run.shape[1:] != given[0].shape[1:] for run in given):
        raise InputError(
            "a series is an array (time, fields, *space), or a list of them with frames of one "
            f"shape; got {[run.shape for run in given[:3]]}"
        )
    dtype = np.float64 if any(run.dtype == np.float64 for run in given) else np.float32
    stretches = []
    for run in given:
        is_whole = np.isfinite(run).all(axis=tuple(range(1, run.ndim)))
        edges = np.flatnonzero(np.diff(is_whole, prepend=False, append=False)).reshape(-1, 2)
        stretches += [run[start:stop].astype(dtype, copy=False) for start, stop in edges]
    if not (runs := [run for run in stretches if len(run) >= least]):
        raise InputError(
            f"the series is too short: it takes {least} frames in a row without a gap, and its "
            f"longest stretch has {max(map(len, stretches), default=0)}; record more"
        )
    return runs
