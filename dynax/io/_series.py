"""Read an evenly sampled series from any format, and write what follows it in the same form."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from dynax._errors import InputError
from dynax.io._axes import (
    AXIS_NAMES,
    MOST_FIELDS,
    check_frames,
    coordinate_of,
    is_dated,
    labels_of,
    listed,
    unit_of,
)
from dynax.io._clock import (
    Calendar,
    Times,
    count_dates,
    grid_places,
    is_counter,
    likely_clock,
    named_clock,
    read_dates,
)
from dynax.io._damage import naming_damage
from dynax.io._formats import Arrays, beside, open_arrays
from dynax.io._images import IMAGE_SUFFIXES
from dynax.io._recording import open_recording
from dynax.io._table import open_table, read_table
from dynax.io._write import write_fields

TABLES = (".csv", ".tsv", ".txt", ".dat")
WORKING_BYTES = 4
"""For each value of a series: whatever learns from it takes a copy in floats."""


class Axis(NamedTuple):
    values: np.ndarray
    attributes: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Series:
    values: Shaped[np.ndarray, "time fields *space"]
    names: tuple[str, ...]
    dt: float | None
    dx: float | None
    last: float | None
    """The time of the last frame."""
    count: int
    """How many of the file's frames lead up to the end of these."""
    order: str
    """The letter of each of the file's axes."""
    header: tuple[str | None, bool] = (None, True)
    """Of a table: the name of its column of times, and whether it names its columns at all."""
    calendar: Calendar | None = None
    """Of a table whose times are dates, and of netCDF's months and years."""
    axes: Mapping[int, Axis] = dataclasses.field(default_factory=dict)
    """The coordinates that the file has, by their place in (time, *space)."""

    def spaced(self, dt: float) -> "Series":
        """It keeps the file's own origin and dates, if `dt` is the file's own spacing."""
        if self.last is not None and self.dt and np.isclose(dt, self.dt, rtol=1e-3):
            return dataclasses.replace(self, dt=dt)
        space = {place: axis for place, axis in self.axes.items() if place}
        last = dt * (self.count - 1)
        return dataclasses.replace(self, dt=dt, last=last, calendar=None, axes=space)

    def times_after(self, frames: int) -> Times:
        """Of a series that is `spaced`."""
        assert self.last is not None and self.dt is not None
        return self.last + self.dt * np.arange(1, frames + 1)


def read_series(
    path: str | Path,
    *,
    variable: str | None = None,
    axes: str | None = None,
    frames: slice | None = None,
    time: str | None = None,
) -> Series:
    """Read a table with a row for each time, or any recording with all its fields.

    Rows that are missing from a table's column of times become NaN. `time` names that column,
    or is "none". See `read_recording`.
    """
    path = Path(path)
    if path.suffix.lower() in TABLES:
        return _from_table(path, variable, axes, frames, time)
    if time is not None:
        raise InputError(f"{path} is no table, so it has no column for --time; leave that out")
    with open_arrays(path) as arrays, naming_damage(path, "a file of numbers", "save it again"):
        names = _series_in(arrays) if variable is None else [variable]
        shapes = [getattr(arrays.get(name), "shape", ()) for name in names]
        if shapes and all(np.prod(shape) == max(shape, default=0) > 0 for shape in shapes):
            return _from_vectors(path, beside(arrays, names[0]), names, frames)
        if len(names) > 2 * MOST_FIELDS and len({re.sub(r"\d+", "", name) for name in names}) == 1:
            raise InputError(
                f"{path} holds {listed(names)}, which may be frames or fields; save them as one "
                "array, or choose one with --variable"
            )
        has_fields = shapes and len(shapes[0]) > 2 and shapes[0][1] <= MOST_FIELDS
        if axes is None and has_fields and set(labels_of(arrays, names[0])) == {"?"}:
            axes = "tf" + "zyx"[5 - len(shapes[0]) :]
    several = names if len(names) > 1 else ()
    with open_recording(path, variable=variable, axes=axes, frames=frames, wanted=several) as movie:
        movie.require_room(len(movie), WORKING_BYTES)
        values = movie[:]
    dt, last = movie.dt, None
    with open_arrays(path) as arrays:
        arrays = beside(arrays, movie.name)
        times, calendar = _times_in(arrays, movie.length)
        if times and len(chosen := times[1][movie.frames.start : movie.frames.stop]) > 1:
            dt, last = grid_places(path, times[0], chosen)[1], chosen[-1]
        kept = ["t", *(axis for axis in "zyx" if axis in movie.layout)]
        sizes = dict(zip(kept, (movie.length, *values.shape[2:]), strict=True))
        axes_found = _axes(arrays, sizes)
    fields = values.shape[1]
    names = names if len(several) == fields else [movie.name] if fields == 1 else _numbered(fields)
    is_nameless = path.is_dir() or path.suffix.lower() in (".npy", *IMAGE_SUFFIXES)
    names = ["u"] if is_nameless and list(names) in ([path.stem], [path.name]) else names
    # Axes of one cell are kept, so that the output has them too.
    found = Series(values, tuple(names), dt, movie.dx, last, movie.frames.stop, movie.order)
    return dataclasses.replace(found, calendar=calendar, axes=axes_found)


def write_series(
    path: Path,
    like: Series,
    values: Float[np.ndarray, "time fields *space"],
    times: Times,
    others: Mapping[str, Float[np.ndarray, "time fields *space"]],
    attributes: Mapping[str, Any],
) -> None:
    """Write a table, .npy in the layout that was read, or netCDF, which also takes `others`."""
    suffix = path.suffix.lower()
    if suffix in TABLES:
        import pandas

        columns = like.names if values.ndim == 2 else _numbered(values[0].size)
        table = pandas.DataFrame(values.reshape(len(values), -1), columns=list(columns))
        if like.header[0] is not None:
            column = like.calendar.dates(times).astype(str) if like.calendar else times
            table.insert(0, like.header[0], column, allow_duplicates=True)
        table.to_csv(
            path, sep="," if suffix == ".csv" else "\t", header=like.header[1], index=False
        )
        return
    movies = dict(zip(like.names, values.swapaxes(0, 1), strict=True))
    if suffix == ".npy":
        space = [axis for axis in "zyx" if axis in like.order]
        cells = (*[1] * (len(space) + 2 - values.ndim), *values.shape[2:])
        movies = {name: movie.reshape(len(movie), *cells) for name, movie in movies.items()}
    else:
        for kind, other in others.items():
            movies |= {f"{name}_{kind}": other[:, i] for i, name in enumerate(like.names)}
        movies = {name.replace("/", " per "): movie for name, movie in movies.items()}
    options = {"dx": like.dx or 1.0, "attributes": attributes, "layout": like.order}
    write_fields(path, movies, times=times, **options, force=True)
    if suffix == ".nc":
        _label_axes(path, like, times)


def _label_axes(path: Path, like: Series, times: Times) -> None:
    """Give a netCDF file the coordinates and units of the one that was read."""
    import h5netcdf

    axes = dict(like.axes)
    if like.calendar:
        times = (like.calendar.dates(times) - np.datetime64("1970-01-01")) / np.timedelta64(1, "s")
        axes[0] = Axis(times, {"units": "seconds since 1970-01-01"})
    with h5netcdf.File(path, "r+") as file:
        names = max((variable.dimensions for variable in file.variables.values()), key=len)
        for place, (values, attributes) in axes.items():
            file.variables[names[place]][:] = (values if place else times) / unit_of(attributes)
            file.variables[names[place]].attrs.update(attributes)


def _times_in(arrays: Arrays, length: int) -> tuple[tuple[str, Times] | None, Calendar | None]:
    """A file's vector of times. Monthly and yearly dates are counted in months or years."""
    times = coordinate_of(arrays, "t", length)
    if times is None or not is_dated(stored := arrays[times[0]]):
        return times, None
    import xarray

    variable = xarray.Variable("time", np.ravel(stored), dict(stored.attrs))
    try:
        dates = xarray.coders.CFDatetimeCoder(use_cftime=False).decode(variable).to_numpy()
    except ValueError, OverflowError:  # a climate model's own calendar, which NumPy lacks
        return times, None
    counts, calendar = count_dates(dates.astype("datetime64[us]"))
    return ((times[0], counts), calendar) if calendar.counted in ("Y", "M") else (times, None)


def _axes(arrays: Arrays, sizes: Mapping[str, int]) -> dict[int, Axis]:
    axes = {}
    for place, (letter, size) in enumerate(sizes.items()):
        if found := coordinate_of(arrays, letter, size):
            given = getattr(arrays[found[0]], "attrs", {})
            kept = {name: given[name] for name in ("units", "calendar") if name in given}
            axes[place] = Axis(found[1], kept)
    return axes


def _series_in(arrays: Arrays) -> list[str]:
    """The largest arrays, if they are alike; not the coordinates of an axis."""
    shapes = {
        name: array.shape
        for name, array in arrays.items()
        if hasattr(array, "shape") and array.dtype.kind in "biuf"
        if name.lower() not in AXIS_NAMES["t"] and not re.search(r"[/.](t|[tT]ime)$", name)
        if not is_dated(array) and getattr(array, "dims", None) != (name,)
    }
    largest = max(shapes.values(), key=np.prod, default=None)
    return [name for name, shape in shapes.items() if shape == largest]


def _from_vectors(path: Path, arrays: Arrays, names: list[str], frames: slice | None) -> Series:
    values = np.column_stack([np.ravel(arrays[name]) for name in names])
    order = "tf" if len(names) > 1 else "".join("tf"[n == 1] for n in arrays[names[0]].shape[:2])
    times, calendar = _times_in(arrays, len(values))
    found = _on_grid(path, values, names, times, frames, order)
    return dataclasses.replace(found, calendar=calendar, axes=_axes(arrays, {"t": len(values)}))


def _from_table(
    path: Path, variable: str | None, axes: str | None, frames: slice | None, clock: str | None
) -> Series:
    source = open_table(path)
    table = read_table(source, missing=True)
    has_header, names = table.attrs["has_header"], list(table.columns)
    place = None if clock == "none" else source.require(clock) if clock else named_clock(source)
    if place is not None and source.names[place] not in names:
        raise InputError(f"{path} has nothing in column {source.names[place]}; fill or remove it")
    time = None if place is None else names.index(source.names[place])
    columns, calendar = [column.to_numpy() for _, column in table.items()], None
    for i, column in enumerate(columns):
        if column.dtype.kind == "f":
            continue
        if (
            clock == "none"
            or time not in (None, i)
            or not (dates := read_dates(path, list(column)))
        ):
            raise InputError(
                f"{path} has text in column {names[i]}; remove it, or write it as numbers, or the "
                "times as dates such as 2020-01-31 or 2020-01-31T12:00, with no time zone"
            )
        time, (columns[i], calendar) = i, dates
    values = np.column_stack(columns)
    if axes is not None and not axes.lower().startswith("t"):
        return _on_grid(path, values.T, _numbered(len(values)), None, frames, "ft")
    if time is None and clock is None and len(names) > 1:
        time = likely_clock(path, names if has_header else [""] * len(names), columns)
    # A column without a name beside the times is a row index.
    kept = [i for i, name in enumerate(names) if i != time and name]
    if time is not None:
        own = names if has_header else ["", *names[1:]]
        kept = [i for i in kept if not is_counter(own[i], columns[i])]
    kept = kept if variable is None else [names.index(source.names[source.require(variable)])]
    if not kept:
        raise InputError(f"{path} has nothing but times; add a column of values")
    times = None if time is None else (names[time] or "index", values[:, time])
    found = _on_grid(path, values[:, kept], [names[i] for i in kept], times, frames, "tf")
    header = (None if time is None else names[time], has_header)
    return dataclasses.replace(found, header=header, calendar=calendar)


def _on_grid(
    path: Path,
    values: Shaped[np.ndarray, "time fields"],
    names: list[str],
    times: tuple[str, Times] | None,
    frames: slice | None,
    order: str,
) -> Series:
    kept = check_frames(path, frames, len(values))
    values = values[kept]
    if times is None or len(values) < 2:
        return Series(values, tuple(names), None, None, None, kept.stop, order)
    places, dt = grid_places(path, times[0], times[1][kept])
    spaced = np.full((places[-1] + 1, len(names)), np.nan, np.result_type(values, np.float32))
    spaced[places] = values
    return Series(
        spaced, tuple(names), dt, None, times[1][kept][-1], kept.start + len(spaced), order
    )


def _numbered(count: int) -> list[str]:
    return [f"u{i}" for i in range(count)]
