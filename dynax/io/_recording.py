"""Read a recording with its axes in order: whole, or a few frames at a time."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped

from dynax._errors import InputError
from dynax.core import require_memory
from dynax.io._axes import (
    AXIS_ORDER,
    check_frames,
    choose_axes,
    choose_variable,
    coordinate_of,
    spacing_of,
)
from dynax.io._damage import naming_damage
from dynax.io._formats import Arrays, beside, open_arrays
from dynax.io._images import GreyView

Parts = tuple[tuple[Any, int], ...]


@dataclasses.dataclass(frozen=True)
class _Described:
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


@dataclasses.dataclass(frozen=True)
class Recording(_Described):
    """A movie, with what its file says about it."""

    values: Shaped[np.ndarray, "time *space"]
    """In the file's number type. Missing values are NaN."""


@dataclasses.dataclass(frozen=True)
class OpenRecording(_Described):
    """A movie that stays in its file. A slice reads those frames, as (time, field, *space)."""

    path: Path
    order: str
    """The letter of each of the file's axes."""
    parts: Parts
    """Each field's array, and its place along that array's field axis."""

    @property
    def layout(self) -> str:
        """`order`, without the axes of space that have one cell."""
        sizes = zip(self.order, self.parts[0][0].shape, strict=True)
        return "".join(axis for axis, size in sizes if size > 1 or axis in "tf")

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = dict(zip(self.order, self.parts[0][0].shape, strict=True))
        space = (sizes[axis] for axis in "zyx" if axis in self.layout)
        return (len(self.frames), len(self.parts), *space)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(array.dtype for array, _ in self.parts)).newbyteorder("=")

    def __len__(self) -> int:
        return len(self.frames)

    def require_room(self, frames: int, working_bytes: int = 0) -> None:
        needed = frames * math.prod(self.shape[1:]) * (self.dtype.itemsize + working_bytes)
        job = f"{'working on' if working_bytes else 'reading'} {frames} frames of {self.path}"
        require_memory(needed, job, "choose fewer with --frames", platform="cpu")

    def __getitem__(self, frames: slice) -> Shaped[np.ndarray, "time fields *space"]:
        wanted, kept = self.frames[frames], self.order.replace("f", "")
        self.require_room(len(wanted))
        values = np.empty((len(wanted), *self.shape[1:]), self.dtype)
        for field, (array, place) in enumerate(self.parts):
            index = {"t": slice(wanted.start, wanted.stop, wanted.step), "f": place}
            with naming_damage(self.path, "a file of numbers", "save or copy it again"):
                part = np.asarray(array[tuple(index.get(a, slice(None)) for a in self.order)])
            part = part.transpose([kept.index(axis) for axis in AXIS_ORDER if axis in kept])
            values[:, field] = part.reshape(values[:, field].shape)
        if np.isinf(values).any():
            raise InputError(f"{self.path} holds infinite values; mark what is missing with NaN")
        return values


def read_recording(
    path: str | Path,
    *,
    variable: str | None = None,
    axes: str | None = None,
    frames: slice | None = None,
    fields: Sequence[str] = (),
    working_bytes: int = 0,
) -> Recording:
    """Read a .npy, .npz, .mat, netCDF, HDF5 or TIFF file, or a folder of images.

    Args:
        path: The file or folder.
        variable: The array's name. Needed only where a file has several movies.
        axes: One letter per axis, from t, z, y, x, f (field) and c (colour, which becomes grey):
            "xt", "yxt". By default the file's own labels, or else time first.
        frames: The frames to keep.
        fields: A model's field names. The first is preferred among several movies, and they
            name the entries of a field axis.
        working_bytes: The memory that the caller will need for each value. If that cannot fit,
            nothing is read.
    """
    with open_recording(path, variable=variable, axes=axes, frames=frames, fields=fields) as movie:
        first = dataclasses.replace(movie, parts=movie.parts[:1])
        first.require_room(len(first), working_bytes)
        values = first[:][:, 0]
    if np.isnan(values).all():
        raise InputError(f"{path} holds only NaN, so there is nothing to use; check the export")
    described = {field.name: getattr(movie, field.name) for field in dataclasses.fields(_Described)}
    return Recording(**described, values=values)


@contextlib.contextmanager
def open_recording(
    path: str | Path,
    *,
    variable: str | None = None,
    axes: str | None = None,
    frames: slice | None = None,
    fields: Sequence[str] = (),
    wanted: Sequence[str] = (),
    dimensions: int | None = None,
) -> Iterator[OpenRecording]:
    """Like `read_recording`, for movies that are larger than memory or have several fields.

    Args:
        wanted: Those of `fields` to read, where the file has them by name, or has all `fields`
            along an axis. Otherwise every entry of a field axis is read.
        dimensions: The number of axes of space, which tells a field axis or a lone frame.
    """
    path = Path(path)
    with open_arrays(path) as arrays:
        with naming_damage(path, "a file of numbers", "save or copy it again"):
            name = choose_variable(path, arrays, variable, wanted or fields, fields)
            arrays = beside(arrays, name)
            order = choose_axes(path, arrays, name, axes, fields, dimensions)
            sizes = dict(zip(order, arrays[name].shape, strict=True))
            kept = check_frames(path, frames, length := sizes.get("t", 1))
            times = coordinate_of(arrays, "t", length)
            dt, dx = spacing_of(path, times, kept), _cell_size(path, arrays, sizes)
        if dt is not None and dt <= 0:
            raise InputError(f"{path} has times that do not increase; sort it by time")
        start = None if times is None else float(times[1][kept][0])
        parts = _choose_fields(path, arrays, name, sizes.get("f"), variable, fields, wanted)
        if "c" in order:
            parts, order = _in_grey(path, parts, order), order.replace("c", "")
        yield OpenRecording(name, dt, dx, start, range(length)[kept], length, path, order, parts)


def _in_grey(path: Path, parts: Parts, order: str) -> Parts:
    axis = order.index("c")
    if (colours := parts[0][0].shape[axis]) not in (1, 3, 4):
        raise InputError(
            f"{path} has {colours} entries along c, so they are not RGB; use f for fields in --axes"
        )
    return tuple((GreyView(array, axis), place) for array, place in parts)


def _cell_size(path: Path, arrays: Arrays, sizes: dict[str, int]) -> float | None:
    space = [coordinate_of(arrays, axis, size) for axis, size in sizes.items() if axis in "zyx"]
    spacings = [abs(d) for d in (spacing_of(path, axis, slice(None)) for axis in space) if d]
    if spacings and max(spacings) > 1.01 * min(spacings):
        raise InputError(f"{path} has spacings {spacings} along its axes; resample it to be square")
    return spacings[-1] if spacings else None


def _choose_fields(
    path: Path,
    arrays: Arrays,
    name: str,
    count: int | None,
    variable: str | None,
    fields: Sequence[str],
    wanted: Sequence[str],
) -> Parts:
    array = arrays[name]
    if count is None:
        if variable not in (None, name):
            raise InputError(f"{path} has no movie named {variable!r}; it holds {name}")
        alike = [key for key in wanted if getattr(arrays.get(key), "shape", ()) == array.shape]
        is_named = name in alike and len(alike) == len(wanted)
        return tuple((arrays[key], 0) for key in (wanted if is_named else [name]))
    if variable is not None and variable in fields:
        if fields.index(variable) >= count:
            raise InputError(f"{path} has {count} fields, so {variable!r} is not among them")
        return ((array, fields.index(variable)),)
    places = map(fields.index, wanted) if wanted and count == len(fields) else range(count)
    return tuple((array, place) for place in places)
