"""Find the movie among a file's arrays, and what each of its axes is."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynax._errors import InputError
from dynax.io._damage import PICKLED
from dynax.io._formats import Arrays, is_matlab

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
LABELS = {label: letter for letter, labels in AXIS_NAMES.items() for label in labels}
LABELS |= dict.fromkeys(("frame", "frames", "step", "date"), "t")
LABELS |= dict.fromkeys(("rgb", "rgba", "color", "colour"), "c")
LABELS |= dict.fromkeys(("lat", "latitude", "lon", "longitude"), "s")
"""The letter of each name that files give to axes. An s is space, in the file's own order."""


def _is_numeric(array: Any) -> bool:
    return hasattr(array, "shape") and array.dtype.kind in "biuf"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)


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
    pickled = [name for name, x in arrays.items() if getattr(x, "dtype", None) == np.dtype(object)]
    if path.suffix.lower() == ".npz" and pickled and (not movies or variable in pickled):
        raise InputError(f"{path} holds {pickled[0]} as pickled Python objects, {PICKLED}")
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
        raise InputError(f"{path} holds {listed(movies)}; choose one with --variable")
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
        is_valid = set(order) <= set(f"{AXIS_ORDER}c") and len(set(order)) == len(order)
        is_valid &= "t" in order or dimensions is not None
        if not is_valid or len(order) != len(shape):
            raise InputError(
                f"{path} has shape {shape}, which --axes {axes} does not describe; give "
                f"{len(shape)} different letters from {AXIS_ORDER}c, one of them t"
            )
        return order
    labelled = labels_of(arrays, name)
    if "t" in labelled and len({*labelled} - {"?", "s"}) == len(shape):
        return labelled
    candidate = "t" if "t" in labelled else "?"
    free = [axis for axis, letter in enumerate(labelled) if letter == candidate]
    timed = [axis for axis in free if "t" in labelled or coordinate_of(arrays, "t", shape[axis])]
    if dimensions == len(shape) and not timed and not _suggests_colour(shape):
        return "zyx"[3 - len(shape) :]
    if not free:
        raise InputError(
            f"{path} has the axes {', '.join(arrays[name].dims)} of shape {shape}, and none for "
            "time; give a movie, or say which axis is time with --axes, such as "
            f"{'t' + 'zyx'[4 - len(shape) :]}"
        )
    time = (timed or free)[0]
    others = [size for axis, size in enumerate(shape) if axis != time]
    # The layout that `dynax simulate` writes: no grid is only as deep as a model has fields.
    has_fields = time == 0 and len(others) > 1 and others[0] == len(fields)
    has_fields = has_fields if dimensions is None else len(others) == dimensions + 1
    space = others[has_fields:]
    fits_both_ends = len(shape) > 2 and timed == [0, len(shape) - 1]
    is_time_unsure = len(timed or free) > 1 and not (has_fields and others[0] <= MOST_FIELDS)
    is_time_unsure = is_time_unsure and (
        time > 0 or fits_both_ends or _suggests_time_last(arrays[name], path)
    )
    if (
        len(space) > 3
        or (len(space) == 3 and 1 < space[0] <= MOST_FIELDS)
        or (labelled[-1] in "?c" and _suggests_colour(space))
        or is_time_unsure
    ):
        raise InputError(
            f"{path} has shape {shape}; say what each axis is with --axes, such as tyx, yxt for "
            "time last, tfyx for several fields, or tyxc for colour"
        )
    rest = "f" * has_fields + "zyx"[3 - len(space) :]
    return rest[:time] + "t" + rest[time:]


def labels_of(arrays: Arrays, name: str) -> str:
    """The file's own word on each axis, as a letter of `LABELS`, or ?."""
    dims = getattr(arrays[name], "dims", ()) or [""] * arrays[name].ndim
    return "".join(
        "t" if is_dated(arrays.get(dim)) else LABELS.get(str(dim).lower(), "?") for dim in dims
    )


def is_dated(array: Any) -> bool:
    """Whether it counts from a date, as netCDF's times do."""
    return " since " in str(getattr(array, "attrs", {}).get("units", ""))


def _suggests_colour(space: Sequence[int]) -> bool:
    return max(space, default=0) > 2 * MOST_FIELDS and any(1 < n <= MOST_FIELDS for n in space[1:])


def _suggests_time_last(array: Any, path: Path) -> bool:
    """Frames are often square and never very flat, and MATLAB's users put time last."""
    if len(shape := array.shape) < 3:
        return False
    is_matlab_movie = shape[0] < max(shape) and is_matlab(path)
    if shape[-1] != shape[-2] and (shape[0] == shape[1] or is_matlab_movie):
        return True
    if shape[-1] > 4 * max(shape[:-1]):
        return True
    return shape[-1] > max(shape[:-1]) and _is_stillest_along_last(array)


def _is_stillest_along_last(array: Any) -> bool:
    """A camera's scene differs far more from pixel to pixel than from frame to frame."""
    sparse = tuple(slice(None, None, math.ceil(size / 16)) for size in array.shape)
    sample = np.nan_to_num(np.asarray(array[sparse], float), posinf=0, neginf=0)
    *others, last = (sample.var(axis).mean() for axis in range(sample.ndim))
    return bool(1e-9 * min(others) < last < 0.1 * min(others))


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
        is_named = name.lower() in AXIS_NAMES[letter]
        if letter == "t" and getattr(array, "dims", None) == (name,):
            is_named |= is_dated(array)
        if is_named and _is_numeric(array) and array.size == size and size in array.shape:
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
