"""Runs as the data of gradient descent: most to draw windows from, and the rest to judge by."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from dynax._errors import InputError
from dynax.forecast._forecaster import Frames
from dynax.forecast._series import Run, split_end
from dynax.training import Stream, draw_row

HELD_OUT = 0.1
FEWEST_HELD_STEPS = FEWEST_WINDOWS = 4
MANY_RUNS = 5

Augment = Callable[[Frames, PRNGKeyArray], Frames]


class Split(NamedTuple):
    training: list[Run]
    held_out: list[Run]
    """With the frames that lead into them."""


def split_runs(runs: Sequence[Run], history: int, block: int) -> Split:
    """Hold out the end of each run; or, of many short runs, the last ones whole."""
    length = history + block
    runs = [run for run in runs if len(run) >= length]
    if len(runs) >= MANY_RUNS and HELD_OUT * reach(runs, 0) < FEWEST_HELD_STEPS * block:
        held = max(1, round(HELD_OUT * len(runs)))
        data = Split(runs[:-held], runs[-held:])
    else:
        data = Split([], [])
        for run in runs:
            share = max(HELD_OUT, block / len(run))
            kept, held = split_end([run], share, history)
            is_long = bool(kept) and len(kept[0]) >= length
            data.training.extend(kept if is_long else [run])
            data.held_out.extend(held if is_long else [])
    if count_windows(data.training, length) < FEWEST_WINDOWS or not data.held_out:
        raise InputError(
            f"the series is too short: forecasting {block} frames from {history} takes at least "
            f"{FEWEST_WINDOWS} such windows to learn from and one to check by; record more, or "
            "lower memory or block"
        )
    return data


def count_windows(runs: Sequence[Run], length: int) -> int:
    return sum(max(len(run) - length + 1, 0) for run in runs)


def reach(runs: Sequence[Run], history: int) -> int:
    """How many frames can be forecast in one piece, in the runs that hold half of them."""
    lengths = np.sort([max(len(run) - history, 0) for run in runs])
    return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])


def random_windows(runs: Sequence[Run], length: int, augment: Augment | None) -> Stream:
    ends = np.cumsum([len(run) for run in runs])
    firsts = [
        np.arange(end - len(run), end - length + 1) for run, end in zip(runs, ends, strict=True)
    ]
    pool = (np.concatenate(runs), np.concatenate(firsts))
    return Stream(lambda _: jax.tree.map(jnp.asarray, pool), _Draw(length, augment))


class _Draw(NamedTuple):
    """Equal ones share a compiled training step."""

    length: int
    augment: Augment | None

    def __call__(self, pool: tuple[Array, Array], key: PRNGKeyArray) -> Array:
        frames, firsts = pool
        window = jax.lax.dynamic_slice_in_dim(frames, draw_row(firsts, key), self.length)
        return window if self.augment is None else self.augment(window, jax.random.fold_in(key, 1))
