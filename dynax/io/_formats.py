"""One reader per format. Each gives a file's arrays by name, unread where it can."""

import contextlib
import functools
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from dynax._errors import InputError
from dynax.core import require_memory
from dynax.io._damage import PICKLED, reading_numbers, refuse_pickle
from dynax.io._images import IMAGE_SUFFIXES, open_image, series_of, stack_frames
from dynax.io._stored import Stored

Arrays = Mapping[str, Any]
Opened = contextlib.AbstractContextManager[Arrays]

# The readers import their libraries on use: together those take seconds to load.


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    return shape, dtype


def _open_npy(path: Path) -> Opened:
    with path.open("rb") as file:
        if _npy_header(file)[1].hasobject:
            raise InputError(f"{path} holds pickled Python objects, {PICKLED}")
    return contextlib.nullcontext({path.stem: np.lib.format.open_memmap(path, "r")})


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[Arrays]:
    """An array that is not asked for stays unread, so a pickled note beside a movie is harmless."""

    def load(member: zipfile.ZipInfo) -> np.ndarray:
        require_memory(member.file_size, f"reading {path}", "save it as .npy", platform="cpu")
        with reading_numbers(path), archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        arrays = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    stored = Stored(*_npy_header(file), functools.partial(load, member))
                arrays[member.filename.removesuffix(".npy")] = stored
        yield arrays


def is_matlab(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".mat" or file.read(6) == b"MATLAB"


def _open_mat(path: Path) -> Opened:
    import h5py
    import pymatreader

    def flatten(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for name, value in struct.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    needed = path.stat().st_size // 2
    if h5py.is_hdf5(path):
        with _open_datasets(path) as arrays:
            needed = sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays.values())
    remedy = "save the frames to use on their own, or as HDF5"
    require_memory(needed, f"reading {path}", remedy, platform="cpu")
    return contextlib.nullcontext(dict(flatten(pymatreader.read_mat(path))))


@contextlib.contextmanager
def _open_netcdf(path: Path) -> Iterator[Arrays]:
    import xarray

    with xarray.open_dataset(path, decode_times=False, decode_timedelta=False) as data:
        yield {str(name): data[name] for name in data.variables}


def _open_hdf5(path: Path) -> Opened:
    # MATLAB 7.3 is HDF5 with each array's axes reversed.
    return _open_mat(path) if is_matlab(path) else _open_datasets(path)


@contextlib.contextmanager
def _open_datasets(path: Path) -> Iterator[Arrays]:
    import h5py

    def add(name: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset) and entry.shape is not None:
            labels = tuple(str(axis.label) for axis in entry.dims)
            arrays[name] = Stored(entry.shape, entry.dtype, lambda: entry, labels, entry.attrs)

    arrays: dict[str, Stored] = {}
    with h5py.File(path) as file:
        file.visititems(add)
        yield arrays


def _open_image(path: Path) -> Opened:
    return contextlib.nullcontext({path.stem: open_image(path)})


OPENERS: dict[str, Callable[[Path], Opened]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".mat": _open_mat,
    **dict.fromkeys((".nc", ".nc4", ".cdf"), _open_netcdf),
    **dict.fromkeys((".h5", ".hdf5"), _open_hdf5),
    **dict.fromkeys(IMAGE_SUFFIXES, _open_image),
}


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """The arrays in a file, or in a folder of frames or with one such file."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    files = files_in(path) if path.is_dir() else [path]
    if len(files) > 1:
        yield {path.name: stack_frames(files)}
        return
    refuse_pickle(files[0])
    if files[0].suffix.lower() not in OPENERS:
        raise InputError(f"{path} is not of a known type; save it as {', '.join(OPENERS)}")
    with contextlib.ExitStack() as opened:
        with reading_numbers(files[0]):
            arrays = opened.enter_context(OPENERS[files[0].suffix.lower()](files[0]))
        yield arrays


def beside(arrays: Arrays, name: str) -> Arrays:
    """With those in the same group or struct as this one under their short names too."""
    group = re.sub(r"[^/.]*$", "", name)
    near = {key.removeprefix(group): x for key, x in arrays.items() if key.startswith(group)}
    return near | {key: x for key, x in arrays.items() if key not in near}


def files_in(folder: Path) -> list[Path]:
    def is_data(path: Path) -> bool:
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return path.suffix.lower() in OPENERS and path.is_file() and not is_hidden

    found = list(filter(is_data, folder.iterdir())) or list(filter(is_data, folder.rglob("*")))
    images = [path for path in found if path.suffix.lower() in IMAGE_SUFFIXES]
    files = sorted(images if len(images) > 1 else found)
    if not files:
        raise InputError(f"{folder} holds no images or array files; check the path")
    others = [path for path in files if series_of(path) != series_of(files[0])]
    if others or (len(files) > 1 and len(images) <= 1):
        raise InputError(
            f"{folder} holds more than one recording, such as {files[0].relative_to(folder)} and "
            f"{(others or files)[-1].relative_to(folder)}; name one file, or a folder of frames"
        )
    return files
