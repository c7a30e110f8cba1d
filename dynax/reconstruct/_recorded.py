"""Examples from recordings, which may be larger than memory."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynax._errors import InputError
from dynax.core import random_generator
from dynax.reconstruct._blind import hidden_rows, hide
from dynax.reconstruct._frames import Frames, levelled, read_frames, with_field_axis
from dynax.reconstruct._plan import piece_of
from dynax.reconstruct._task import Examples, Request, Split, Targets, Task, Windows, window_offsets
from dynax.reconstruct._windows import cut_short, turned

HELD_OUT, GAP = 0.1, 0.02
"""Shares of a recording: for validation and again for testing, and between two parts."""
LEAST_FRAMES = 5
MOVIE_WINDOW, DENOISING_WINDOW = 5, 13
LEAST_CONTINUITY = 0.6
"""Frames whose correlation with the next is lower are taken for unrelated images."""


class Part(NamedTuple):
    run: int
    frames: range


def split_runs(lengths: Sequence[int]) -> dict[Split, list[Part]]:
    """Whole runs where there are three or more. Otherwise the last is cut in time, with gaps."""
    parts = [Part(run, range(length)) for run, length in enumerate(lengths)]
    if len(parts) >= 3:
        held = max(1, round(HELD_OUT * len(parts)))
        rest, validation, test = parts[: -2 * held], parts[-2 * held : -held], parts[-held:]
        return {"training": rest, "validation": validation, "test": test}
    run, frames = parts.pop()
    if len(frames) < LEAST_FRAMES:
        raise InputError(
            f"{len(frames)} frames are too few to hold some out; give {LEAST_FRAMES} or more"
        )
    held = max(1, min(round(HELD_OUT * sum(lengths)), len(frames) // 3))
    gap = max(1, round(GAP * len(frames)))
    return {
        "training": parts + [Part(run, rest) for rest in [frames[: -2 * (held + gap)]] if rest],
        "validation": [Part(run, frames[-2 * held - gap : -held - gap])],
        "test": [Part(run, frames[-held:])],
    }


def pairs(
    inputs: Frames | Sequence[Frames],
    targets: Frames | Sequence[Frames],
    *,
    dimensions: int | None = None,
    window: int | None = None,
    interval: float | None = None,
) -> Examples:
    """Your own measurements with what they should give, frame for frame. NaN is missing.

    Args:
        inputs: A movie, or a list with one per run.
        targets: Likewise. They may be finer by a whole factor.
        dimensions: The axes of space. By default all but the first, so there is one field.
        window: The frames that the model sees: by default five of a movie, or one of a series
            of unrelated images.
        interval: The time between frames, against which later recordings are checked.
    """
    inputs, targets = _runs(inputs, dimensions), _runs(targets, dimensions)
    if len(inputs) != len(targets):
        raise InputError(f"there are {len(inputs)} inputs and {len(targets)} targets; pair them")
    dimensions = len(inputs[0].shape) - 2
    factor = targets[0].shape[-1] // inputs[0].shape[-1]
    for given, wanted in zip(inputs, targets, strict=True):
        if wanted.shape[0] != given.shape[0]:
            raise InputError(
                f"the inputs have {given.shape[0]} frames and the targets {wanted.shape[0]}; "
                "give one target per frame, and check the axes"
            )
        if wanted.shape[2:] != tuple(factor * size for size in given.shape[2:]):
            raise InputError(
                f"the inputs' frames are {given.shape[2:]} and the targets' {wanted.shape[2:]}; "
                "the targets must be as large, or larger by one whole factor"
            )
    if window is None:
        window = MOVIE_WINDOW if _continuity(targets[0]) > LEAST_CONTINUITY else 1
    task = Task(
        name="pairs",
        inputs=_names("input", inputs),
        outputs=_names("target", targets),
        offsets=window_offsets(window),
        dimensions=dimensions,
        interval=interval,
    )
    return Examples(task, _Reader(inputs, targets, split_runs([run.shape[0] for run in inputs])))


def denoising(
    movies: Frames | Sequence[Frames],
    *,
    dimensions: int | None = None,
    window: int | None = None,
    interval: float | None = None,
) -> Examples:
    """Noisy movies as their own targets. The noise must be independent between rows and frames."""
    runs = _runs(movies, dimensions)
    offsets, lengths = window_offsets(window or DENOISING_WINDOW), [run.shape[0] for run in runs]
    if min(lengths) < 2 * len(offsets) or min(run.shape[2] for run in runs) < 2:
        raise InputError(
            f"denoising needs {2 * len(offsets)} frames of two rows or more, not a movie of shape "
            f"{min(run.shape for run in runs)}; record more, or give a shorter --window"
        )
    names, runs = _names("signal", runs), [levelled(run) for run in runs]
    task = Task(
        name="denoise",
        inputs=names,
        outputs=names,
        offsets=offsets,
        dimensions=len(runs[0].shape) - 2,
        interval=interval,
        symmetry="mirror" if len(runs[0].shape) == 4 else "none",
        is_blind=True,
    )
    read = _Reader(runs, runs, split_runs(lengths))

    def load(request: Request) -> tuple[Windows, Targets]:
        windows, _ = read(request)
        rng = random_generator(jax.random.fold_in(request.key, 1))
        choices = rng.random((len(windows), task.dimensions + 2)) < 0.5
        return _blinded(windows, choices, offsets.index(0))

    return Examples(task, load)


@jax.jit(static_argnums=2)
def _blinded(
    windows: Float[Array, "count frames fields *space"],
    choices: Bool[Array, "count choices"],
    centre: int,
) -> tuple[Array, Array]:
    def one(window: Array, choices: Array) -> tuple[Array, Array]:
        # Not transposed: a camera's noise is often related along its rows.
        window, parity = turned(window, choices, window.ndim - 2, "mirror"), choices[-1]
        is_hidden = hidden_rows(window.shape[2:], parity)
        return hide(window, centre, parity), jnp.where(is_hidden, window[centre], jnp.nan)

    return jax.vmap(one)(windows, choices)


def _runs(movies: Frames | Sequence[Frames], dimensions: int | None) -> list[Frames]:
    runs = list(movies) if isinstance(movies, Sequence) else [movies]
    if not runs or not 1 <= (dimensions or len(runs[0].shape) - 1) <= 3:
        raise InputError("give at least one movie, with time and one to three axes of space")
    runs = [with_field_axis(run, dimensions or len(runs[0].shape) - 1) for run in runs]
    if len({run.shape[1] for run in runs}) > 1:
        raise InputError("the runs have different numbers of fields; give the same of each")
    return runs


def _names(stem: str, runs: Sequence[Frames]) -> tuple[str, ...]:
    count = runs[0].shape[1]
    return (stem,) if count == 1 else tuple(f"{stem}{number}" for number in range(count))


def _continuity(movie: Frames) -> float:
    """The correlation of some frames with the next, without what all frames have in common."""
    if movie.shape[0] < 4 * MOVIE_WINDOW:
        return 0.0
    starts = np.linspace(0, movie.shape[0] - 2, 8).astype(int)
    now, later = (np.nan_to_num(read_frames(movie, starts + lag)) for lag in (0, 1))
    variance = now.var(axis=0).mean()
    return float(1 - np.mean((later - now) ** 2) / (2 * variance)) if variance else 0.0


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Reads the windows of one pool. None reaches beyond its own part of a run."""

    inputs: Sequence[Frames]
    targets: Sequence[Frames]
    parts: dict[Split, list[Part]]

    def __call__(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        parts, rng = self.parts[request.split], random_generator(request.key)
        factor = self.targets[0].shape[-1] // self.inputs[0].shape[-1]
        smallest = tuple(np.min([run.shape[2:] for run in self.targets], axis=0).tolist())
        tile = piece_of(smallest, request.plan.tile, factor)
        ends = np.cumsum([len(part.frames) for part in parts])
        total = int(ends[-1])
        count = request.plan.count(tile)
        if all(run.shape[2:] == tile for run in self.targets):
            count = min(count, total)
        chosen = np.sort(rng.choice(total, count, replace=count > total))
        offsets = np.array(request.task.offsets)[cut_short(request, count, rng)]
        windows, targets = [], []
        for position, own in zip(chosen, offsets, strict=True):
            index = np.searchsorted(ends, position, "right")
            run, frames = parts[index]
            frame = frames[position - ends[index]]
            room = np.subtract(self.inputs[run].shape[2:], np.divide(tile, factor)) + 1
            corner = rng.integers(room.astype(int))
            fine = [slice(factor * at, factor * at + n) for at, n in zip(corner, tile, strict=True)]
            coarse = [slice(part.start // factor, part.stop // factor) for part in fine]
            window = read_frames(self.inputs[run], np.clip(frame + own, frames[0], frames[-1]))
            windows.append(window[..., *coarse].copy())
            targets.append(read_frames(self.targets[run], np.array([frame]))[0][..., *fine].copy())
        return np.stack(windows), np.stack(targets)
