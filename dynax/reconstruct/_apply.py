"""Run a model over a recording of any length and intensity scale."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynax._errors import InputError
from dynax.core import keeps_precision, require_memory
from dynax.reconstruct._frames import (
    Frames,
    Rescaled,
    float_type,
    levelled,
    read_frames,
    with_field_axis,
)
from dynax.reconstruct._gaps import fill_gaps
from dynax.reconstruct._intensity import Units, on_model_scale
from dynax.reconstruct._model import Reconstructor
from dynax.reconstruct._plausible import check_motion

VALUES_AT_ONCE = 2**22  # small enough that the allocator reuses its memory, which saves page faults
LEAST_SIDE = 2

Piece = Float[np.ndarray, "time outputs *space"]
Outside = Bool[np.ndarray, "time *space"] | None
"""The cells that get no estimate."""


@dataclasses.dataclass(frozen=True)
class Reconstruction:
    """Iterating over it computes consecutive pieces, in bounded memory."""

    model: Reconstructor
    movie: Frames
    rescaled: Rescaled | None
    """How the recording was brought to the model's scale, if it had to be."""
    frames: range
    """The recording's frames that get an estimate."""
    stride: int

    def __iter__(self) -> Iterator[Piece]:
        return (self._finished(np.array(piece), outside) for piece, outside in self._computed())

    def whole(self) -> Piece:
        whole, done = None, 0
        for piece, outside in self._computed():
            if whole is None:
                whole = np.empty((len(self.frames), *piece.shape[1:]), float_type(self.movie))
            part, done = whole[done : done + len(piece)], done + len(piece)
            part[:] = piece
            self._finished(part, outside)
        assert whole is not None
        return whole

    def _computed(self) -> Iterator[tuple[Piece, Outside]]:
        """The device works on the next piece while the host copies this one."""
        started = itertools.chain(self._started(), [None])
        for now, _ in itertools.pairwise(started):
            assert now is not None
            estimates, count, outside = now
            yield np.asarray(estimates)[:count], None if outside is None else outside[:count]

    def _started(self) -> Iterator[tuple[Array, int, Outside]]:
        task, movie = self.model.task, self.rescaled or self.movie
        cells = math.prod(movie.shape[2:]) * self.model.encoding.instrument.enlarge**task.dimensions
        most = max(1, VALUES_AT_ONCE // (cells * max(task.channels, len(task.inputs))))
        count = math.ceil(len(self.frames) / math.ceil(len(self.frames) / most))
        # Every piece has the same shape, and so the same compiled code.
        reach = np.arange(count)[:, None] + self.stride * np.array(task.offsets)
        needed, windows = np.unique(reach, return_inverse=True)
        windows, centre = windows.reshape(reach.shape), task.offsets.index(0)
        for first in self.frames[::count]:
            frames = read_frames(movie, np.clip(first + needed, 0, movie.shape[0] - 1))
            estimates, outside = self._estimates(frames, windows, centre)
            estimates.copy_to_host_async()
            yield estimates, self.frames.stop - first, outside

    def _estimates(
        self, frames: np.ndarray, windows: np.ndarray, centre: int
    ) -> tuple[Array, Outside]:
        instrument = self.model.encoding.instrument
        if self.rescaled is not None:
            for level in instrument.stuck:  # rescaling has rounded them
                frames[np.isclose(frames, level, rtol=0, atol=1e-6)] = level
        if instrument.has_gaps or not (missing := np.isnan(frames)).any():
            return self.model.at(frames, windows), None
        # The network has never seen a gap, so it is not trusted within one.
        return self.model.at(_filled(frames), windows), missing[windows[:, centre]].any(axis=1)

    def _finished(self, estimates: Piece, outside: Outside) -> Piece:
        """In the recording's units. It works in place, since a copy takes as long as a GPU."""
        estimates = estimates.astype(float_type(self.movie), copy=False)
        if outside is not None:
            inner = tuple(range(1, 1 + estimates.ndim - outside.ndim))
            np.copyto(estimates, np.nan, where=np.expand_dims(outside, inner))
        is_restored = self.model.encoding.instrument.restores and not self.model.task.layers
        if self.rescaled is not None and is_restored:
            gain, offset = self.rescaled.gain, self.rescaled.offset
            statistics = len(self.model.endings)
            values, *uncertainty = (x[:, : len(gain)] for x in np.split(estimates, statistics, 1))
            values[:] = values * gain + offset
            if uncertainty:
                spread, low, high = uncertainty
                spread *= np.abs(gain)
                low[:], high[:] = np.sort([low * gain + offset, high * gain + offset], axis=0)
        return estimates


@keeps_precision
@jax.jit
def _filled(frames: Float[Array, "time fields *space"]) -> Float[Array, "time fields *space"]:
    return jnp.reshape(fill_gaps(frames.reshape(-1, *frames.shape[2:])), frames.shape)


def apply(
    model: Reconstructor,
    movie: Frames,
    *,
    dt: float | None = None,
    dx: float | None = None,
    units: Units = "auto",
    invert: bool = False,
) -> Reconstruction:
    """Check that a recording fits a model, and set up its reconstruction.

    Restored fields come back in the recording's units, and hidden ones in the model's.

    Args:
        movie: (time, *space), (time, field, *space), or from `dynax.io.open_recording`.
        dt: The time between frames, in the model's units; by default the model's own.
        dx: The distance between pixels, in the model's units, if it is known.
        units: "model" takes the values as they are, and "camera" maps their range onto the
            model's. "auto" does the first if the ranges agree.
        invert: The signal falls where the model's rises.
    """
    task, instrument = model.task, model.encoding.instrument
    movie = with_field_axis(movie, task.dimensions, len(task.inputs))
    if 0 in movie.shape or (task.is_blind and movie.shape[2] < LEAST_SIDE):
        raise InputError(f"a movie of shape {movie.shape} is too small; check its axes")
    if (
        dx
        and task.spacing
        and not math.isclose(dx, own := task.spacing * instrument.enlarge, rel_tol=0.05)
    ):
        raise InputError(
            f"the pixels are {dx:g} apart, but the model reads pixels {own:g} apart; train it for "
            "this spacing, or give the spacing in the model's units with --dx"
        )
    needed = 4 * math.prod(movie.shape[2:]) * (task.channels + len(task.inputs))
    require_memory(needed, "reconstructing one frame", "cut the frames into tiles")
    stride = _stride(model, dt)
    frames = model.frames_for(movie.shape[0], stride)
    if stride > 1 and stride * (len(task.offsets) - 1) >= movie.shape[0]:
        raise InputError(
            f"the model reads {len(task.offsets)} frames {task.interval:g} apart, which is longer "
            "than the movie; give the movie's spacing in the model's units with --dt"
        )
    if task.is_blind:
        if movie.shape[0] < len(task.offsets):
            raise InputError(
                f"denoising needs {len(task.offsets)} frames, and the movie has {movie.shape[0]}"
            )
        return Reconstruction(model, movie, levelled(movie), frames, stride)
    rescaled = on_model_scale(
        movie,
        model.ranges,
        instrument.stuck,
        units=units,
        invert=invert,
        is_simulated=bool(task.fields),
        is_surface=bool(task.layers),
    )
    if task.fields and len(task.offsets) > 1 and units != "model":
        middle = frames[len(frames) // 2] + stride * np.array(task.offsets)
        check_motion(
            model.encoding, read_frames(rescaled or movie, middle.clip(0, movie.shape[0] - 1))
        )
    return Reconstruction(model, movie, rescaled, frames, stride)


def _stride(model: Reconstructor, dt: float | None) -> int:
    """How many of the recording's frames make one of the model's."""
    interval = model.task.interval
    if dt is None or interval is None or len(model.task.offsets) == 1:
        return 1
    stride = round(interval / dt)
    if not math.isclose(stride * dt, interval, rel_tol=0.02):
        raise InputError(
            f"the frames are {dt:g} apart, but the model reads frames {interval:g} apart; train it "
            "for this spacing, or give the spacing in the model's units with --dt"
        )
    return stride
