"""Read the recording that a command names."""

import contextlib
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dynax import io
from dynax._errors import InputError, SimulationError
from dynax.analysis import normalise_optical

CONTEXT_FRAMES = 500
WORKING_BYTES = 3 * 4
"""For each value. Fits and maps both hold three movies of floats or more beside the recording."""


def read(options: Namespace, fields: Sequence[str], frames: slice | None) -> io.Recording:
    return io.read_recording(
        options.recording,
        variable=options.variable,
        axes=options.axes,
        frames=frames,
        fields=fields,
        working_bytes=WORKING_BYTES,
    )


def as_voltage(
    options: Namespace, fields: Sequence[str], recording: io.Recording
) -> Float[np.ndarray, "time *space"]:
    """A camera's recording between 0 and 1. The frames around it help to find its baseline."""
    chosen = recording.frames
    if len(chosen) < recording.length:
        stop = min(recording.length, chosen.stop + CONTEXT_FRAMES)
        recording = read(options, fields, slice(max(0, chosen.start - CONTEXT_FRAMES), stop))
    within = slice(chosen.start - recording.frames.start, chosen.stop - recording.frames.start)
    with about(options.recording):
        return normalise_optical(recording.values, invert=options.invert, frames=within)


def protect(inputs: Iterable[Path], *outputs: Path) -> None:
    """Not even --force may replace what a command reads."""
    kept = {path.resolve() for path in inputs}
    if lost := [path for path in outputs if path.resolve() in kept]:
        raise InputError(f"{lost[0]} would replace an input; choose another name with --out")


@contextlib.contextmanager
def about(path: Path | str) -> Iterator[None]:
    """Name the file in any complaint about its contents."""
    try:
        yield
    except (InputError, SimulationError) as error:
        raise type(error)(f"{path}: {error}") from error
