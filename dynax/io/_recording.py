"""Find the movie in a file, and put its axes in order."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped

from dynax._errors import InputError
from dynax.io._formats import Arrays, open_arrays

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


@dataclasses.dataclass(frozen=True)
class Recording:
    """A movie, with what its file says about it."""

    values: Shaped[np.ndarray, "time *space"]
    """In the file's number type. Missing values are NaN."""
    name: str
    dt: float | None
    dx: float | None
    start: float | None
    """The time of the first of these frames. Times with a unit are in seconds."""
    frames: range
    """Which of the file's frames these are."""
    length: int
    """How many frames the file has."""

    def times(self, dt: float) -> np.ndarray:
        """Each frame's time, from the file's own origin if `dt` is the file's own spacing."""
        if self.start is not None and self.dt is not None and np.isclose(dt, self.dt, rtol=1e-4):
            return self.start + dt * np.arange(len(self.frames))
        return dt * np.array(self.frames)


def read_recording(
    path: str | Path,
    *,
    variable: str | None = None,
    axes: str | None = None,
    frames: slice | None = None,
    fields: Sequence[str] = (),
) -> Recording:
    """Read a .npy, .npz, .mat, netCDF, HDF5 or TIFF file, or a folder of images.

    Args:
        path: The file or folder.
        variable: The array's name. Needed only where a file has several movies.
        axes: One letter per axis, from t, z, y, x and f (field): "xt", "yxt". By default the
            file's own labels, or else time first.
        frames: The frames to keep.
        fields: A model's field names. The first is preferred among several movies, and they
            name the entries of a field axis.
    """
    path = Path(path)
    with open_arrays(path) as arrays:
        name = _choose_variable(path, arrays, variable, fields)
        order = _choose_axes(path, arrays, name, axes, fields)
        array = arrays[name]
        length = array.shape[order.index("t")]
        index = {"t": _check_frames(path, frames, length)}
        if "f" in order:
            index["f"] = _choose_field(path, array.shape[order.index("f")], variable, fields)
        elif variable not in (None, name):
            raise InputError(f"{path} has no movie named {variable!r}; it holds {name}")
        values = np.asarray(array[tuple(index.get(axis, slice(None)) for axis in order)])
        times = _coordinate(arrays, "t", length)
        dt = _spacing(path, times, index["t"])
        start = None if times is None else float(times[1][index["t"]][0])
        space = [
            _coordinate(arrays, a, n) for a, n in zip(order, array.shape, strict=True) if a in "zyx"
        ]
        spacings = [abs(d) for d in (_spacing(path, axis, slice(None)) for axis in space) if d]
    if dt is not None and dt <= 0:
        raise InputError(f"{path} has times that do not increase; sort it by time")
    if spacings and max(spacings) > 1.01 * min(spacings):
        raise InputError(f"{path} has spacings {spacings} along its axes; resample it to be square")
    dx = spacings[-1] if spacings else None
    kept = order.replace("f", "")
    values = values.transpose(sorted(range(len(kept)), key=lambda i: AXIS_ORDER.index(kept[i])))
    values = values.squeeze(tuple(i for i in range(1, values.ndim) if values.shape[i] == 1))
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if np.isinf(values).any():
        raise InputError(f"{path} holds infinite values; mark what is missing with NaN")
    if np.isnan(values).all():
        raise InputError(f"{path} holds only NaN, so there is nothing to use; check the export")
    return Recording(values, name, dt, dx, start, range(length)[index["t"]], length)


def _is_numeric(array: Any) -> bool:
    return hasattr(array, "shape") and array.dtype.kind in "biuf"


def _choose_variable(
    path: Path, arrays: Arrays, variable: str | None, fields: Sequence[str]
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
    if fields and fields[0] in movies:
        return fields[0]
    most = max(arrays[name].ndim for name in movies)
    movies = [name for name in movies if arrays[name].ndim == most]
    if len(movies) > 1:
        raise InputError(f"{path} holds {', '.join(movies)}; choose one with --variable")
    return movies[0]


def _choose_axes(
    path: Path, arrays: Arrays, name: str, axes: str | None, fields: Sequence[str]
) -> str:
    shape = arrays[name].shape
    if axes is not None:
        order = axes.lower()
        is_valid = "t" in order and set(order) <= set(AXIS_ORDER) and len(set(order)) == len(order)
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
    timed = [i for i, size in enumerate(shape) if _coordinate(arrays, "t", size) is not None]
    time = labelled.index("t") if "t" in labelled else timed[0] if timed else 0
    others = [size for axis, size in enumerate(shape) if axis != time]
    # The layout that `dynax simulate` writes: no grid is only as deep as a model has fields.
    has_fields = time == 0 and len(others) > 1 and others[0] == len(fields)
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


def _choose_field(path: Path, count: int, variable: str | None, fields: Sequence[str]) -> Any:
    position = list(fields).index(variable) if variable and variable in fields else 0
    if position >= count:
        raise InputError(f"{path} has {count} fields, so {variable!r} is not among them")
    return position


def _check_frames(path: Path, frames: slice | None, count: int) -> slice:
    frames = frames or slice(None)
    is_inside = all(end is None or -count <= end <= count for end in (frames.start, frames.stop))
    if not is_inside or not range(count)[frames]:
        ends = ":".join("" if end is None else str(end) for end in (frames.start, frames.stop))
        raise InputError(f"{path} has frames 0:{count}; choose a range within them, not {ends}")
    return slice(*frames.indices(count))


def _coordinate(arrays: Arrays, letter: str, size: int) -> tuple[str, np.ndarray] | None:
    """A vector in the file that is named for an axis, and is as long."""
    for name, array in arrays.items():
        is_named = name.lower() in AXIS_NAMES[letter] and _is_numeric(array)
        if is_named and array.size == size and size in array.shape:
            unit = str(getattr(array, "attrs", {}).get("units", "")).partition(" ")[0]
            return name, np.asarray(array, np.float64).ravel() * SECONDS.get(unit, 1)
    return None


def _spacing(path: Path, coordinate: tuple[str, np.ndarray] | None, kept: slice) -> float | None:
    if coordinate is None or len(coordinate[1][kept]) < 2:
        return None
    name, values = coordinate[0], coordinate[1][kept]
    spacing = (values[-1] - values[0]) / (len(values) - 1)
    if not np.allclose(np.diff(values), spacing, rtol=0.25, atol=0):
        raise InputError(f"{path} has unevenly spaced {name}; resample it, with NaN in the gaps")
    return float(spacing)
