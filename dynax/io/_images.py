"""Images, TIFF stacks and folders of frames, as grey levels in the file's own number type."""

import logging
import logging.handlers
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped

from dynax._errors import InputError
from dynax.io._damage import reading_numbers
from dynax.io._stored import Stored

NUMBER = r"\d+(?:\.\d+)?"
IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".pgm")
MOST_CHANNELS = 4

# The readers import their libraries on use: together those take seconds to load.


def to_grey(pixels: Shaped[np.ndarray, "*shape"], axis: int = -1) -> np.ndarray:
    """The mean of red, green and blue. Opacity is left out."""
    # NumPy takes a mean several times faster along the first axis than along a short last one.
    colours = np.moveaxis(pixels, axis, 0)[: 3 if pixels.shape[axis] > 2 else 1]
    grey = np.ascontiguousarray(colours).mean(axis=0)
    return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)


def open_image(path: Path) -> Stored:
    if path.suffix.lower() in (".tif", ".tiff"):
        return _open_tiff(path)
    if path.suffix.lower() == ".png":  # Pillow would cut 16-bit colour to 8 bits
        import imagecodecs

        pixels = imagecodecs.png_decode(path.read_bytes())
    else:
        import imageio.v3

        pixels = imageio.v3.imread(path, plugin="pillow", index=0)
    pixels = to_grey(pixels) if pixels.ndim == 3 else pixels
    return Stored(pixels.shape, pixels.dtype, lambda: pixels, ("y", "x"))


def _open_tiff(path: Path) -> Stored:
    import tifffile

    # tifffile only logs that a stack is cut short, and returns the pages that it found.
    logger, complaints = logging.getLogger("tifffile"), logging.handlers.BufferingHandler(1000)
    complaints.setLevel(logging.ERROR)
    logger.addHandler(complaints)
    try:
        with tifffile.TiffFile(path) as file:
            series, pages = file.series[0], len(file.pages)
            out = "memmap" if pages > 1 or series.ndim > 2 else None
            channels = series.sizes.get("C", 1)
            if len(file.series) == pages > 1:  # written a frame at a time
                pixels, axes = file.asarray(key=range(pages), out=out), "I" + series.axes
            elif channels > 1 and (series.ndim > 3 or channels <= MOST_CHANNELS):
                raise InputError(f"{path} has several channels; save the one to use on its own")
            elif len(file.series) > 1:
                raise ValueError(f"it holds {len(file.series)} separate stacks")
            else:
                pixels, axes = series.asarray(out=out), series.axes
            # ImageJ keeps the measured values, and uses a palette only to show them.
            levels = None if file.is_imagej else _grey_levels(path, series.keyframe)
    finally:
        logger.removeHandler(complaints)
    if complaints.buffer:
        raise ValueError(complaints.buffer[0].getMessage())
    if "S" in axes:
        grey, axes = GreyView(pixels, axes.index("S"), levels), axes.replace("S", "")
    else:
        grey = GreyView(pixels, None, levels)
    return Stored(grey.shape, grey.dtype, lambda: grey, _tiff_labels(axes))


def _grey_levels(path: Path, page: Any) -> np.ndarray | None:
    """What each stored value stands for, unless that is itself."""
    kind = getattr(page.photometric, "name", "unknown")
    if kind == "PALETTE":
        return to_grey(page.colormap >> 8 * int(page.colormap.max() > 255), 0).astype(page.dtype)
    if page.dtype == bool and page.software == "tifffile.py":
        return None  # it marks every mask as white at zero, and stores the values as they are
    if kind == "MINISWHITE" and page.dtype.kind in "bu" and page.bitspersample <= 16:
        return np.arange(2**page.bitspersample)[::-1].astype(page.dtype)
    if kind in ("SEPARATED", "CIELAB", "ICCLAB", "ITULAB"):
        raise InputError(f"{path} is in CMYK or Lab colours; save it as RGB or in grey")
    return None


def _tiff_labels(axes: str) -> tuple[str, ...]:
    """Programs call a movie's pages depths or channels too. Q marks an array saved as it was."""
    if "Q" in axes:
        return ()
    names = {"T": "time", "Y": "y", "X": "x"} | ({"Z": "z"} if len(axes) > 3 else {})
    return tuple(names.get(axis, "page") for axis in axes)


class GreyView:
    """Turns grey only what is indexed, since a stack may be larger than memory."""

    def __init__(
        self, pixels: Any, colour_axis: int | None, levels: np.ndarray | None = None
    ) -> None:
        self.pixels, self.colour_axis, self.levels = pixels, colour_axis, levels
        self.shape = tuple(n for axis, n in enumerate(pixels.shape) if axis != colour_axis)
        self.dtype = pixels.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        """Takes `...`, or an entry for every axis."""
        index = [slice(None)] * len(self.shape) if index is ... else list(index)
        if (axis := self.colour_axis) is None:
            values = self.pixels[tuple(index)]
        else:
            values = np.asarray(self.pixels[(*index[:axis], slice(None), *index[axis:])])
            values = to_grey(values, sum(isinstance(entry, slice) for entry in index[:axis]))
        return values if self.levels is None else self.levels[values.astype(np.intp)]


def series_of(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(NUMBER, "#", path.name.lower())


def stack_frames(files: list[Path]) -> Stored:
    files = in_sequence(files)
    first = read_frame(files[0])
    shape = (len(files), *first.shape)

    def decode() -> np.ndarray:
        """Into a temporary file, since a recording may be larger than memory."""
        with tempfile.TemporaryFile() as store:
            for path in files:
                store.write(read_frame_like(path, first, files[0]).tobytes())
            store.flush()
            return np.memmap(store, first.dtype, "r", shape=shape)

    return Stored(shape, first.dtype, decode, ("page", "y", "x"))


def read_frame_like(path: Path, first: np.ndarray, first_path: Path) -> np.ndarray:
    frame = read_frame(path)
    if (frame.shape, frame.dtype) != (first.shape, first.dtype):
        raise InputError(
            f"{path} is {frame.shape} {frame.dtype}, but {first_path.name} is "
            f"{first.shape} {first.dtype}; frames must all be alike in size and type"
        )
    return frame


def read_frame(path: Path) -> np.ndarray:
    with reading_numbers(path):
        frame = open_image(path)
    if frame.ndim > 2:
        raise InputError(f"{path} is a stack itself; name one file, or join the stacks")
    return frame[...]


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
