"""Windows of some runs: most to learn from, and the rest to judge by."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dynax.forecast._forecaster import Frames
from dynax.forecast._series import Run
from dynax.training import Stream, draw_row

HELD_OUT = 0.1
FEWEST_HELD_STEPS = 4
MANY_RUNS = 5

Augment = Callable[[Frames, PRNGKeyArray], Frames]
Windows = Float[Array, "windows time fields *space"]


class _Draw(NamedTuple):
    """Equal ones share a compiled training step."""

    length: int
    augment: Augment | None

    def __call__(self, pool: tuple[Array, Array], key: PRNGKeyArray) -> Array:
        frames, firsts = pool
        window = jax.lax.dynamic_slice_in_dim(frames, draw_row(firsts, key), self.length)
        return window if self.augment is None else self.augment(window, jax.random.fold_in(key, 1))


@dataclasses.dataclass(frozen=True)
class Part:
    """The frames that may be forecast. Those before them in their run may be read."""

    frames: Run
    """All runs, end to end."""
    spans: Int[np.ndarray, "runs 3"]
    """Where each run begins, and where this part of it begins and ends."""

    def firsts(self, before: int, after: int) -> Int[np.ndarray, " windows"]:
        """The first frame of each window with `before` frames to read and `after` to forecast."""
        ranges = [np.arange(max(a, b - before), c - after - before + 1) for a, b, c in self.spans]
        return np.concatenate(ranges)

    def reach(self, before: int) -> int:
        """How many frames can be forecast in one piece, in the runs that hold half of them."""
        run, first, end = self.spans.T
        lengths = np.sort(np.maximum(end - np.maximum(first, run + before), 0))
        return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])

    def some(self, before: int, after: int, most: int) -> Windows:
        """Evenly spread."""
        firsts = self.firsts(before, after)
        firsts = firsts[np.linspace(0, len(firsts) - 1, min(most, len(firsts))).round().astype(int)]
        return jnp.asarray(self.frames[firsts[:, None] + np.arange(before + after)])

    def stream(self, before: int, after: int, augment: Augment | None) -> Stream:
        pool = (self.frames, self.firsts(before, after))
        return Stream(lambda _: jax.tree.map(jnp.asarray, pool), _Draw(before + after, augment))


class Split(NamedTuple):
    training: Part
    held_out: Part


def split_runs(runs: list[Run], history: int, block: int) -> Split:
    """Hold out the end of each run; or, of many short runs, the last ones whole."""
    lengths = np.array([len(run) for run in runs])
    held = np.maximum(HELD_OUT * lengths, block).astype(int)
    if len(runs) >= MANY_RUNS and np.median(held) < FEWEST_HELD_STEPS * block:
        usable = np.flatnonzero(lengths >= history + block)
        held = np.zeros_like(lengths)
        last = usable[-max(1, round(HELD_OUT * len(usable))) :]
        held[last] = lengths[last]
    else:
        held *= lengths - held >= history + block
    frames, ends = np.concatenate(runs), lengths.cumsum()
    begins = ends - lengths
    return Split(
        Part(frames, np.stack([begins, begins, ends - held], 1)),
        Part(frames, np.stack([begins, ends - held, ends], 1)),
    )
