"""One reader per format. Each gives a file's arrays by name, unread where it can."""

import contextlib
import logging
import logging.handlers
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dynax._errors import InputError

Arrays = Mapping[str, Any]
Opened = contextlib.AbstractContextManager[Arrays]

NUMBER = r"\d+(?:\.\d+)?"
IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".pgm")

# The readers import their libraries on use: together those take seconds to load.


def _open_npy(path: Path) -> Opened:
    return contextlib.nullcontext({path.stem: np.lib.format.open_memmap(path, "r")})


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[Arrays]:
    with path.open("rb") as file:
        yield dict(np.lib.npyio.NpzFile(file))


def _open_mat(path: Path) -> Opened:
    import pymatreader

    def flatten(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for name, value in struct.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    return contextlib.nullcontext(dict(flatten(pymatreader.read_mat(path))))


@contextlib.contextmanager
def _open_netcdf(path: Path) -> Iterator[Arrays]:
    import xarray

    with xarray.open_dataset(path, decode_times=False, decode_timedelta=False) as data:
        yield {str(name): data[name] for name in data.variables}


@contextlib.contextmanager
def _open_hdf5(path: Path) -> Iterator[Arrays]:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        yield {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def _open_image(path: Path) -> Opened:
    return contextlib.nullcontext({path.stem: _read_image(path)})


def _read_image(path: Path) -> np.ndarray:
    """Grey levels in the file's own number type."""
    if path.suffix.lower() in (".tif", ".tiff"):
        pixels, is_colour = _read_tiff(path)
    else:
        import imageio.v3

        pixels = imageio.v3.imread(path, plugin="pillow", index=0)
        is_colour = pixels.ndim == 3
    if not is_colour:
        return pixels
    # NumPy takes a mean several times faster along the first axis than along a short last one.
    colours = np.moveaxis(pixels, -1, 0)[: 3 if pixels.shape[-1] > 2 else 1]
    grey = np.ascontiguousarray(colours).mean(axis=0)
    return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)


def _read_tiff(path: Path) -> tuple[np.ndarray, bool]:
    import tifffile

    # tifffile only logs that a stack is cut short, and returns the pages that it found.
    logger, complaints = logging.getLogger("tifffile"), logging.handlers.BufferingHandler(1000)
    complaints.setLevel(logging.ERROR)
    logger.addHandler(complaints)
    try:
        with tifffile.TiffFile(path) as file:
            series, pages = file.series[0], len(file.pages)
            out = "memmap" if pages > 1 or series.ndim > 2 else None
            if len(file.series) == pages > 1:  # written a frame at a time
                pixels, axes = file.asarray(key=range(pages), out=out), "T" + series.axes
            elif "C" in series.axes and len(series.axes.replace("S", "")) > 3:
                raise InputError(f"{path} has several channels; save the one to use on its own")
            elif len(file.series) > 1:
                raise ValueError(f"it holds {len(file.series)} separate stacks")
            else:
                pixels, axes = series.asarray(out=out), series.axes
    finally:
        logger.removeHandler(complaints)
    if complaints.buffer:
        raise ValueError(complaints.buffer[0].getMessage())
    return (np.moveaxis(pixels, axes.index("S"), -1), True) if "S" in axes else (pixels, False)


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
        yield {path.name: _stack_frames(files)}
        return
    if files[0].suffix.lower() not in OPENERS:
        raise InputError(f"{path} is not of a known type; save it as {', '.join(OPENERS)}")
    with contextlib.ExitStack() as opened:
        with _naming_damage(files[0]):
            arrays = opened.enter_context(OPENERS[files[0].suffix.lower()](files[0]))
        yield arrays


@contextlib.contextmanager
def naming_damage(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Turn a library's complaint about a file, which should be of this kind, into a clear one."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise InputError(
            f"{path} cannot be read, and may be truncated or not {kind} ({cause}); {remedy}"
        ) from error


def _naming_damage(path: Path) -> contextlib.AbstractContextManager[None]:
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty; save or copy it again")
    return naming_damage(path, f"a {path.suffix} file of numbers", "save or copy it again")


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


def series_of(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(NUMBER, "#", path.name.lower())


def _stack_frames(files: list[Path]) -> np.ndarray:
    """Decoded into a temporary file, since a recording may be larger than memory."""
    files = in_sequence(files)
    first = read_frame(files[0])
    with tempfile.TemporaryFile() as store:
        for path in files:
            store.write(read_frame_like(path, first, files[0]).tobytes())
        store.flush()
        return np.memmap(store, first.dtype, "r", shape=(len(files), *first.shape))


def read_frame_like(path: Path, first: np.ndarray, first_path: Path) -> np.ndarray:
    frame = read_frame(path)
    if (frame.shape, frame.dtype) != (first.shape, first.dtype):
        raise InputError(
            f"{path} is {frame.shape} {frame.dtype}, but {first_path.name} is "
            f"{first.shape} {first.dtype}; frames must all be alike in size and type"
        )
    return frame


def read_frame(path: Path) -> np.ndarray:
    with _naming_damage(path):
        frame = _read_image(path)
    if frame.ndim > 2:
        raise InputError(f"{path} is a stack itself; name one file, or join the stacks")
    return frame


def in_sequence(files: list[Path]) -> list[Path]:
    """Frames by their number. A lost frame or a second channel would silently distort time."""
    numbers = np.array([re.findall(NUMBER, path.stem) for path in files], float)
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    if varying.shape[1] != 1:
        raise InputError(
            f"{files[0].parent} has names such as {files[0].name} and {files[-1].name}, in which "
            "not just one number counts the frames; keep one channel or camera to a folder"
        )
    order = np.argsort(varying[:, 0])
    files, steps = [files[index] for index in order], np.diff(varying[order, 0])
    is_odd = ~np.isclose(steps, np.quantile(steps, 0.5, method="lower"), rtol=0.25)
    if is_odd.any():
        gap = np.argmax(is_odd)
        raise InputError(
            f"{files[gap]} is followed by {files[gap + 1].name}, so a frame is missing or "
            "repeated; restore the sequence"
        )
    return files
