"""Find the movie among a file's arrays, and what each of its axes is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynax._errors import InputError
from dynax.io._formats import Arrays

MOST_FIELDS = 4
SECONDS = {
    "ms": 1e-3,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
    "minutes": 60,
}
AXIS_ORDER = "tfzyx"
AXIS_NAMES = {"t": ("t", "tt", "time", "times"), "f": ("field",), "x": ("x", "xx")}
AXIS_NAMES |= {"y": ("y",), "z": ("z",)}


def _is_numeric(array: Any) -> bool:
    return hasattr(array, "shape") and array.dtype.kind in "biuf"


def choose_variable(
    path: Path,
    arrays: Arrays,
    variable: str | None,
    preferred: Sequence[str],
    fields: Sequence[str],
) -> str:
    listing = ", ".join(
        f"{name} {array.shape} {array.dtype}"
        for name, array in arrays.items()
        if hasattr(array, "shape")
    )
    movies = [
        name
        for name, array in arrays.items()
        if _is_numeric(array) and sum(size > 1 for size in array.shape) > 1 and 0 not in array.shape
    ]
    if not movies:
        raise InputError(
            f"{path} holds no real-valued array of time and space, only: {listing or 'nothing'}"
        )
    if variable in movies:
        return str(variable)
    # A field's name may stand for an entry of the only array's field axis.
    if variable is not None and not (variable in fields and len(arrays) == 1):
        raise InputError(f"{path} has no movie named {variable!r}; it holds {listing}")
    if preferred and preferred[0] in movies:
        return preferred[0]
    most = max(arrays[name].ndim for name in movies)
    movies = [name for name in movies if arrays[name].ndim == most]
    if len(movies) > 1:
        raise InputError(f"{path} holds {', '.join(movies)}; choose one with --variable")
    return movies[0]


def choose_axes(
    path: Path,
    arrays: Arrays,
    name: str,
    axes: str | None,
    fields: Sequence[str],
    dimensions: int | None,
) -> str:
    """A letter for each axis. Only given the `dimensions` of space can it be a lone frame."""
    shape = arrays[name].shape
    if axes is not None:
        order = axes.lower()
        is_valid = set(order) <= set(AXIS_ORDER) and len(set(order)) == len(order)
        is_valid &= "t" in order or dimensions is not None
        if not is_valid or len(order) != len(shape):
            raise InputError(
                f"{path} has shape {shape}, which --axes {axes} does not describe; give "
                f"{len(shape)} different letters from {AXIS_ORDER}, one of them t"
            )
        return order
    letters = {label: letter for letter, labels in AXIS_NAMES.items() for label in labels}
    letters["frame"] = "t"
    labelled = [letters.get(str(dim).lower(), "?") for dim in getattr(arrays[name], "dims", ())]
    if "?" not in labelled and "t" in labelled and len(set(labelled)) == len(shape):
        return "".join(labelled)
    timed = [i for i, size in enumerate(shape) if coordinate_of(arrays, "t", size) is not None]
    if dimensions == len(shape) and not timed and "t" not in labelled:
        return "zyx"[3 - len(shape) :]
    time = labelled.index("t") if "t" in labelled else timed[0] if timed else 0
    others = [size for axis, size in enumerate(shape) if axis != time]
    # The layout that `dynax simulate` writes: no grid is only as deep as a model has fields.
    has_fields = time == 0 and len(others) > 1 and others[0] == len(fields)
    has_fields = has_fields if dimensions is None else len(others) == dimensions + 1
    space = len(others) - has_fields
    may_be_fields = len(others) > 2 and not has_fields and 1 < others[0] <= MOST_FIELDS
    may_be_time_last = (
        not timed
        and "t" not in labelled
        and len(shape) > 2
        and shape[-1] > 4 * max(shape[:-1])
        and not has_fields
    )
    if space > 3 or may_be_fields or may_be_time_last:
        raise InputError(
            f"{path} has shape {shape}; say what each axis is with --axes, such as tyx, yxt for "
            "time last, or tfyx for several fields"
        )
    rest = "f" * has_fields + "zyx"[3 - space :]
    return rest[:time] + "t" + rest[time:]


def check_frames(path: Path, frames: slice | None, count: int) -> slice:
    frames = frames or slice(None)
    is_inside = all(end is None or -count <= end <= count for end in (frames.start, frames.stop))
    if not is_inside or not range(count)[frames]:
        ends = ":".join("" if end is None else str(end) for end in (frames.start, frames.stop))
        raise InputError(f"{path} has frames 0:{count}; choose a range within them, not {ends}")
    return slice(*frames.indices(count))


def coordinate_of(arrays: Arrays, letter: str, size: int) -> tuple[str, np.ndarray] | None:
    """A vector in the file that is named for an axis, and is as long."""
    for name, array in arrays.items():
        is_named = name.lower() in AXIS_NAMES[letter] and _is_numeric(array)
        if is_named and array.size == size and size in array.shape:
            return name, np.asarray(array, np.float64).ravel() * unit_of(
                getattr(array, "attrs", {})
            )
    return None


def unit_of(attributes: Mapping[str, Any]) -> float:
    """What a coordinate's values are multiplied by when they are read."""
    return SECONDS.get(str(attributes.get("units", "")).partition(" ")[0], 1)


def spacing_of(path: Path, coordinate: tuple[str, np.ndarray] | None, kept: slice) -> float | None:
    if coordinate is None or len(coordinate[1][kept]) < 2:
        return None
    name, values = coordinate[0], coordinate[1][kept]
    spacing = (values[-1] - values[0]) / (len(values) - 1)
    if not np.allclose(np.diff(values), spacing, rtol=0.25, atol=0):
        raise InputError(f"{path} has unevenly spaced {name}; resample it, with NaN in the gaps")
    return float(spacing)
