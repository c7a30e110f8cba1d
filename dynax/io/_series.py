"""Read an evenly sampled series from any format, and write what follows it in the same form."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from dynax._errors import InputError
from dynax.io._axes import AXIS_NAMES, MOST_FIELDS, check_frames, coordinate_of
from dynax.io._formats import Arrays, naming_damage, open_arrays
from dynax.io._recording import open_recording
from dynax.io._table import open_table, read_table
from dynax.io._write import write_fields

TABLES = (".csv", ".tsv", ".txt", ".dat")
JITTER = 0.02
"""How far a time may lie off the even grid, as a share of its spacing."""

Times = Float[np.ndarray, " time"]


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

    def times_after(self, frames: int, dt: float) -> Times:
        """From the file's own origin, if `dt` is the file's own spacing."""
        last = dt * (self.count - 1)
        if self.last is not None and self.dt and np.isclose(dt, self.dt, rtol=1e-3):
            last = self.last
        return last + dt * np.arange(1, frames + 1)


def read_series(
    path: str | Path,
    *,
    variable: str | None = None,
    axes: str | None = None,
    frames: slice | None = None,
) -> Series:
    """Read a table with a row for each time, or any recording with all its fields.

    Rows that are missing from a table's column of times become NaN. See `read_recording`.
    """
    path = Path(path)
    if path.suffix.lower() in TABLES:
        return _from_table(path, variable, axes, frames)
    with open_arrays(path) as arrays, naming_damage(path, "a file of numbers", "save it again"):
        names = _series_in(arrays) if variable is None else [variable]
        if (
            all(
                np.size(arrays.get(name, ())) == max(np.shape(arrays.get(name, ())), default=0) > 0
                for name in names
            )
            and names
        ):
            return _from_vectors(path, arrays, names, frames)
        shape = arrays[names[0]].shape if names and names[0] in arrays else ()
        if (
            axes is None
            and len(shape) > 2
            and shape[1] <= MOST_FIELDS
            and not hasattr(arrays[names[0]], "dims")
        ):
            axes = "tf" + "zyx"[5 - len(shape) :]
    several = names if len(names) > 1 else ()
    with open_recording(path, variable=variable, axes=axes, frames=frames, wanted=several) as movie:
        values = movie[:]
    with open_arrays(path) as arrays:
        if times := coordinate_of(arrays, "t", movie.length):
            _grid_places(path, times[0], times[1][movie.frames.start : movie.frames.stop])
    fields = values.shape[1]
    names = names if len(several) == fields else [movie.name] if fields == 1 else _numbered(fields)
    names = ["u"] if list(names) in ([path.stem], [path.name]) else names
    last = None if movie.start is None or movie.dt is None else movie.times(movie.dt)[-1]
    # Axes of one cell are kept, so that the output has them too.
    return Series(values, tuple(names), movie.dt, movie.dx, last, movie.frames.stop, movie.order)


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
            table.insert(0, like.header[0], times, allow_duplicates=True)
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


def _series_in(arrays: Arrays) -> list[str]:
    """The largest arrays, if they are alike; not the coordinates of an axis."""
    shapes = {
        name: array.shape
        for name, array in arrays.items()
        if hasattr(array, "shape") and array.dtype.kind in "biuf"
        if name.lower() not in AXIS_NAMES["t"] and getattr(array, "dims", None) != (name,)
    }
    largest = max(shapes.values(), key=np.prod, default=None)
    return [name for name, shape in shapes.items() if shape == largest]


def _from_vectors(path: Path, arrays: Arrays, names: list[str], frames: slice | None) -> Series:
    values = np.column_stack([np.ravel(arrays[name]) for name in names])
    order = "tf" if len(names) > 1 else "".join("tf"[n == 1] for n in arrays[names[0]].shape[:2])
    return _on_grid(path, values, names, coordinate_of(arrays, "t", len(values)), frames, order)


def _from_table(path: Path, variable: str | None, axes: str | None, frames: slice | None) -> Series:
    source = open_table(path)
    table = read_table(source, missing=True)
    has_header, time = table.attrs["has_header"], source.find(*AXIS_NAMES["t"])
    if text := [name for name, kind in table.dtypes.items() if kind.kind != "f"]:
        raise InputError(f"{path} has text in column {text[0]}; remove it, or write it as numbers")
    if axes is not None and not axes.lower().startswith("t"):
        values = table.to_numpy().T
        return _on_grid(path, values, _numbered(values.shape[1]), None, frames, "ft")
    names, values = list(table.columns), table.to_numpy()
    if time is None and len(names) > 1:
        steps = np.diff(values[:, 0])
        is_unnamed = not (has_header and names[0])
        is_clock = (steps > 0).all() and (is_unnamed or np.allclose(steps, steps[:1], rtol=JITTER))
        time = 0 if is_clock and len(steps) else None
    elif time is not None:
        time = names.index(source.names[time])
    # A column without a name beside the times is a row index.
    kept = [i for i, name in enumerate(names) if i != time and name]
    kept = kept if variable is None else [names.index(source.names[source.require(variable)])]
    if not kept:
        raise InputError(f"{path} has nothing but times; add a column of values")
    times = None if time is None else (names[time] or "index", values[:, time])
    found = _on_grid(path, values[:, kept], [names[i] for i in kept], times, frames, "tf")
    return dataclasses.replace(found, header=(None if time is None else names[time], has_header))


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
    places, dt = _grid_places(path, times[0], times[1][kept])
    spaced = np.full((places[-1] + 1, len(names)), np.nan, np.result_type(values, np.float32))
    spaced[places] = values
    return Series(
        spaced, tuple(names), dt, None, times[1][kept][-1], kept.start + len(spaced), order
    )


def _grid_places(path: Path, name: str, times: Times) -> tuple[np.ndarray, float]:
    """Each time's place on an even grid, and its spacing."""
    steps = np.diff(times)
    if not (steps > 0).all():
        raise InputError(
            f"{path}: {name} does not increase after {times[np.argmin(steps > 0)]:g}; sort the "
            "rows, and remove those that repeat a time or have none"
        )
    places = np.append(0, np.cumsum(np.round(steps / np.median(steps)))).astype(int)
    dt = (times[-1] - times[0]) / places[-1]
    slack = (
        JITTER * dt
        + np.spacing(np.float32(np.abs(times).max())) * (np.float32(times) == times).all()
    )
    is_even = np.abs(times[0] + dt * places - times).max() <= min(slack, dt / 4)
    if not is_even or places[-1] > 10 * len(times):
        raise InputError(
            f"{path} is unevenly sampled: {name} advances by {steps.min():g} to {steps.max():g}; "
            "resample it at one rate, with NaN in the gaps"
        )
    return places, float(dt)


def _numbered(count: int) -> list[str]:
    return [f"u{i}" for i in range(count)]
