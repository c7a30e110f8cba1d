"""Stretches of tracks in arrays of one shape, with the solver's steps laid out along each."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from dynax.discover._motion import Motion
from dynax.discover._trajectories import Rows, Trajectories

CHECKS = 8
LONGEST_GAP = 24
"""In steps. A track is not followed across a longer one."""


class Window(NamedTuple):
    """One stretch, or with a first axis many. Steps beyond its end take no time."""

    times: Float[ArrayLike, "*windows steps+1"]
    """Since `origin`."""
    origin: Float[ArrayLike, "*windows"]
    start: Float[ArrayLike, "*windows state"]
    uncertainty: Float[ArrayLike, "*windows state"]
    """Of the start."""
    checks: Int[ArrayLike, "*windows checks"]
    """The steps whose result is compared with a measurement."""
    measured: Float[ArrayLike, "*windows checks columns"]
    is_used: Bool[ArrayLike, "*windows checks"]
    tolerance: Float[ArrayLike, "*windows columns"]


class Nodes(NamedTuple):
    """Where each step ends: its time, and its sample's row, or -1 inside a gap."""

    times: Float[np.ndarray, "windows steps+1"]
    rows: Int[np.ndarray, "windows steps"]

    def lasting(self, steps: int) -> "Nodes":
        more = ((0, 0), (0, steps - self.rows.shape[1]))
        return Nodes(np.pad(self.times, more, "edge"), np.pad(self.rows, more, constant_values=-1))


def followable(data: Trajectories, step: float) -> Trajectories:
    return data.cut_at_gaps(max(LONGEST_GAP * step, 2 * data.interval))


def lay_steps(data: Trajectories, starts: Rows, ends: Rows, step: float, most: int) -> Nodes:
    """Step to the last sample within `step`; or, where there is none, evenly towards the next."""
    elapsed = data.time - data.time[data.first]
    clock = elapsed + data.track * (elapsed.max() + 2 * step)
    row, time = starts, data.time[starts]
    times, rows = [time], []
    while len(rows) < most and (not rows or (row < ends).any()):
        now = clock[row] + time - data.time[row]
        reached = np.clip(np.searchsorted(clock, now + 1.01 * step, "right") - 1, row, ends)
        gap = data.time[np.minimum(row + 1, ends)] - time
        within = time + gap / np.maximum(np.ceil(gap / step), 1)
        time = np.where(reached > row, data.time[reached], within)
        times.append(time)
        rows.append(np.where(reached > row, reached, -1))
        row = reached
    return Nodes(np.stack(times, axis=1), np.stack(rows, axis=1))


def windows(motion: Motion, starts: Rows, nodes: Nodes, checks: int) -> Window:
    """Each is checked at up to so many of its samples, evenly spread, and always at the last."""
    counts = np.cumsum(nodes.rows >= 0, axis=1)
    ranks = np.ceil(np.arange(1, checks + 1) * counts[:, -1:] / checks)
    chosen = np.argmax(counts[:, None] >= ranks[..., None], axis=2)
    rows = np.take_along_axis(nodes.rows, chosen, axis=1)
    is_used = np.diff(ranks, axis=1, prepend=0) > 0
    value, _, uncertainty = motion.states(starts)
    if motion.causal or motion.smoother.is_exact:
        measured = motion.data.values[rows]
    else:  # smoothed, so that the samples between the checks count too
        measured = motion.smoother(rows.clip(0).ravel()).derivatives[0].reshape(*rows.shape, -1)
    origin, floats = nodes.times[:, 0], functools.partial(np.asarray, dtype=motion.data.q.dtype)
    return Window(
        times=floats(nodes.times - origin[:, None]),
        origin=floats(origin),
        start=floats(value),
        uncertainty=floats(np.hypot(uncertainty, motion.bias)),
        checks=chosen,
        measured=floats(measured),
        is_used=is_used,
        tolerance=floats(np.tile(motion.tolerance, (len(starts), 1))),
    )
