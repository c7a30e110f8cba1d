"""Write movies of fields, a piece at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from dynax._errors import InputError
from dynax._version import __version__
from dynax.core import Stepper, get_parameters
from dynax.io._atomic import new_files

FORMAT_VERSION = 1

Piece = Mapping[str, Float[ArrayLike, "time *space"]]


def check_format(path: str | Path) -> None:
    if Path(path).suffix.lower() not in (".nc", ".npy"):
        raise InputError(f"{path} has no known output format; end its name with .nc or .npy")


def describe(system: Stepper) -> dict[str, Any]:
    """A system's name, single-valued parameters and settings, as a file's attributes."""
    values = {name: value for name, value in get_parameters(system).items() if not np.ndim(value)}
    settings = {k: v for k, v in vars(system).items() if isinstance(v, bool | int | str)}
    return {
        "system": type(system).__name__,
        **{name: float(value) for name, value in values.items()},
        "settings": json.dumps(settings),
    }


def write_fields(
    path: str | Path,
    pieces: Piece | Iterable[Piece],
    *,
    times: Float[ArrayLike, " time"],
    dx: float = 1.0,
    maps: Mapping[str, Float[ArrayLike, "*space"]] | None = None,
    attributes: Mapping[str, Any] | None = None,
    layout: str | None = None,
    force: bool = False,
) -> None:
    """Write labelled netCDF, or a .npy array of shape (time, field, *space).

    Args:
        path: Its suffix chooses the format. It appears only when it is complete.
        pieces: Movies by name, or consecutive pieces of them; only one piece is held at once.
        times: The time of every frame.
        dx: The grid spacing.
        maps: Fields without a time axis, for netCDF.
        attributes: Numbers and text that describe the movies, for netCDF.
        layout: Another order for the axes of a .npy array, such as "yxt". A time or field axis
            that it lacks is left out if it has one entry; a time axis in netCDF too.
        force: Replace an existing file.
    """
    check_format(path)
    times = np.asarray(times)
    counted = _counted([pieces] if isinstance(pieces, Mapping) else pieces, len(times))
    with new_files(path, force=force) as (draft,):
        is_timed = "t" in (layout or "t") or len(times) > 1
        if draft.suffix.lower() == ".npy":
            _write_npy(draft, counted, len(times), layout)
        else:
            _write_netcdf(draft, counted, times, dx, maps or {}, attributes or {}, is_timed)


def _counted(pieces: Iterable[Any], total: int) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    """Each piece, with the frames that it fills."""
    done = 0
    for piece in pieces:
        piece = {name: np.asarray(values) for name, values in piece.items()}
        frames = slice(done, done + len(next(iter(piece.values()))))
        done = frames.stop
        if done > total:
            break
        yield frames, piece
    if done != total or total == 0:
        raise InputError(f"there are {total} times for {done} frames; give one time per frame")


def _write_npy(
    path: Path,
    pieces: Iterable[tuple[slice, dict[str, np.ndarray]]],
    total: int,
    layout: str | None,
) -> None:
    movie = None
    for frames, piece in pieces:
        block = np.stack(list(piece.values()), axis=1)
        if movie is None:
            movie = _new_npy(path, (total, *block.shape[1:]), block.dtype, layout)
        movie[frames] = block


def _new_npy(path: Path, shape: tuple[int, ...], dtype: np.dtype, layout: str | None) -> np.ndarray:
    """A file in this layout, seen as (time, field, *space)."""
    layout = layout or "tf" + "zyx"[5 - len(shape) :]
    sizes = dict(zip(["t", "f", *(axis for axis in "zyx" if axis in layout)], shape, strict=True))
    order = list(layout)
    if "f" not in order:
        order.insert(int(layout.startswith("t")), "f")
    if "t" not in order:
        order.insert(0, "t")
    stored = tuple(sizes[axis] for axis in order if axis in layout or sizes[axis] > 1)
    file = np.lib.format.open_memmap(path, "w+", dtype, stored)
    return file.reshape([sizes[axis] for axis in order]).transpose([*map(order.index, sizes)])


def _write_netcdf(
    path: Path,
    pieces: Iterable[tuple[slice, dict[str, np.ndarray]]],
    times: np.ndarray,
    dx: float,
    maps: Mapping[str, Any],
    attributes: Mapping[str, Any],
    is_timed: bool,
) -> None:
    import h5netcdf

    with h5netcdf.File(path, "w") as file:
        file.attrs.update(dynax_version=__version__, dynax_format=FORMAT_VERSION, **attributes)
        for frames, piece in pieces:
            if frames.start == 0:
                grid = next(iter(piece.values())).shape[1:]
                # A field may be called x or y itself, as the sites of Lorenz-96 are.
                space = [
                    f"{axis}_index" if axis in piece else axis for axis in "zyx"[3 - len(grid) :]
                ]
                axes = {name: dx * np.arange(n) for name, n in zip(space, grid, strict=True)}
                time = {"time": times} if is_timed else {}
                file.attrs.update({} if is_timed else {"time": times[0]})
                for name, values in (time | axes).items():
                    file.dimensions[name] = len(values)
                    file.create_variable(name, (name,), data=values)
                for name, values in piece.items():
                    file.create_variable(name, (*time, *space), values.dtype)
                for name, values in maps.items():
                    file.create_variable(name, space, data=np.asarray(values))
            for name, values in piece.items():
                file.variables[name][frames if is_timed else ...] = (
                    values if is_timed else values[0]
                )
