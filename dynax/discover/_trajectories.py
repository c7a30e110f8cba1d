"""Measured tracks of any lengths, laid end to end."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from dynax._errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = Int[np.ndarray, " rows"]

LEAST_SAMPLES = 16
SPIKE = 5
"""In large steps: how far a spike goes, before it comes straight back."""
WRAP, ORDINARY = 0.7, 0.25
"""As shares of a coordinate's range: a step that wraps around, and one that does not."""


@dataclasses.dataclass(frozen=True)
class Trajectories:
    """Samples in order of track and then of time. Make them with `trajectories`."""

    track: Int[np.ndarray, " samples"]
    time: Float[np.ndarray, " samples"]
    values: Float[np.ndarray, "samples columns"]
    """The columns of q, and then those of p if it was measured."""
    axes: int
    """How many columns q has."""
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.time)

    @property
    def q(self) -> Float[np.ndarray, "samples axes"]:
        return self.values[:, : self.axes]

    @property
    def has_p(self) -> bool:
        return self.values.shape[1] > self.axes

    @functools.cached_property
    def first(self) -> Rows:
        """For each sample, the row at which its track begins."""
        return np.searchsorted(self.track, self.track, "left")

    @functools.cached_property
    def last(self) -> Rows:
        return np.searchsorted(self.track, self.track, "right") - 1

    @functools.cached_property
    def left(self) -> Int[np.ndarray, " samples"]:
        """How many samples of its track follow each."""
        return self.last - np.arange(len(self))

    @functools.cached_property
    def interval(self) -> float:
        """The median time between samples."""
        return float(np.median(np.diff(self.time)[self.left[:-1] > 0]))

    @functools.cached_property
    def is_even(self) -> bool:
        """Whether all steps are alike, but for the rounding of float64."""
        return bool(np.ptp(np.diff(self.time)[self.left[:-1] > 0]) < 1e-10 * self.interval)

    def select(self, keep: Bool[np.ndarray, " samples"]) -> "Trajectories":
        """These samples. A track is cut where some are left out."""
        track = self.cut(np.diff(keep.astype(int), prepend=0) > 0).track
        return dataclasses.replace(
            self, track=track[keep], time=self.time[keep], values=self.values[keep]
        )

    def cut(self, before: Bool[np.ndarray, " samples"]) -> "Trajectories":
        """With a new track from each of these samples on."""
        is_new = before | (np.diff(self.track, prepend=-1) != 0)
        return dataclasses.replace(self, track=np.cumsum(is_new) - 1)

    def cut_at_gaps(self, longest: float) -> "Trajectories":
        return self.cut(np.diff(self.time, prepend=self.time[0]) > longest)

    def reversed(self) -> "Trajectories":
        """With time running backwards, and its sign changed."""
        track = self.track.max() - self.track[::-1]
        return dataclasses.replace(
            self, track=track, time=-self.time[::-1], values=self.values[::-1]
        )

    def positions(self) -> "Trajectories":
        return dataclasses.replace(self, values=self.q, names=self.names[: self.axes])


def spread(rows: Rows, most: int) -> Rows:
    """At most so many of the rows. They are drawn, since even steps may beat with the motion."""
    if len(rows) <= most:
        return rows
    edges = np.linspace(0, len(rows), most + 1).astype(int)
    return rows[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def trajectories(
    times: Any,
    q: Any,
    p: Any = None,
    *,
    track: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> Trajectories:
    """Gather measurements, in any order. A sample with a NaN is a gap, and so is a lone spike.

    Args:
        times: Of each sample.
        q: Positions, as (samples,) or (samples, axes). Several tracks are a list of those with a
            list of times, or one array (tracks, samples, axes).
        p: Momenta or velocities, laid out like q, if they were measured.
        track: Each sample's track, as numbers or text. Without it, a track ends where time starts
            again.
        names: Of the columns of q, and then of p.
    """
    if (isinstance(q, list | tuple) and len(q) and np.ndim(q[0]) > 0) or np.ndim(q) == 3:
        if np.ndim(times[0]) == 0:
            times = [times] * len(q)
        if [len(own) for own in times] != [len(own) for own in q]:
            raise InputError("each track needs as many times as positions")
        track = np.repeat(np.arange(len(q)), [len(own) for own in q])
        times, q, p = (x if x is None else np.concatenate(list(x)) for x in (times, q, p))
    time = np.asarray(times, float)
    parts = [np.asarray(x).reshape(len(x), -1) for x in (q, p) if x is not None and np.size(x)]
    shapes = [time.shape, *(part.shape for part in parts)]
    if not parts or time.shape != parts[0].shape[:1] or parts[0].shape != parts[-1].shape:
        raise InputError(f"each time needs a q, and any p the shape of q; these have {shapes}")
    values, axes = np.hstack(parts), parts[0].shape[1]
    values = values.astype(np.result_type(values, np.float32))
    names = tuple(names or _names(axes, len(parts)))
    if len(set(names)) != values.shape[1]:
        raise InputError(f"the {values.shape[1]} columns need a name each, not {', '.join(names)}")

    known = np.isfinite(time) & np.isfinite(values).all(axis=1)
    if track is not None and np.shape(track) != time.shape:
        raise InputError(f"there are {len(time)} samples, but track has shape {np.shape(track)}")
    time, values = time[known], values[known]
    labels = _restarts(time) if track is None else np.asarray(track)[known]
    number = np.unique(labels, return_inverse=True)[1]
    order = np.lexsort((time, number))
    data = Trajectories(number[order], time[order], values[order], axes, names)
    _check(data, None if track is None else labels[order])
    return _cut_at_wraps(_without_spikes(data))


def from_table(
    table: "DataFrame",
    time: str = "frame",
    q: Sequence[str] | None = None,
    p: Sequence[str] = (),
    track: str | None = "particle",
) -> Trajectories:
    """The tracks of a table, by default one with trackpy's columns, without its particle -1."""
    q = q or [axis for axis in "xyz" if axis in table] or ["x"]
    if absent := [name for name in (time, *q, *p, track or time) if name not in table]:
        raise InputError(f"the table has no column {absent[0]}; name the one that holds it")
    if track is not None:
        table = table.loc[table[track].notna() & (table[track] != -1)]
    return trajectories(
        table[time].to_numpy(),
        table[list(q)].to_numpy(),
        table[list(p)].to_numpy() if p else None,
        track=None if track is None else table[track].to_numpy(),
        names=[*q, *p],
    )


def _names(axes: int, kinds: int) -> list[str]:
    return [f"{kind}{axis if axes > 1 else ''}" for kind in "qp"[:kinds] for axis in range(axes)]


def _restarts(time: Float[np.ndarray, " samples"]) -> Int[np.ndarray, " samples"]:
    """Recordings written one after another, as opposed to one whose rows are out of order."""
    number = np.cumsum(np.diff(time, prepend=np.inf) < 0)
    return number * (len(time) >= LEAST_SAMPLES * number.max(initial=0))


def _check(data: Trajectories, labels: np.ndarray | None) -> None:
    is_followed = data.left > 0
    if is_followed.sum() < LEAST_SAMPLES:
        raise InputError(
            f"the tracks have {is_followed.sum()} steps without missing values, and a field needs "
            f"at least {LEAST_SAMPLES}; record more"
        )
    if len(twice := np.flatnonzero(is_followed[:-1] & (np.diff(data.time) == 0))):
        time = data.time[twice[0]]
        if labels is None:
            raise InputError(
                f"time {time:g} comes more than once; name the column that tells the tracks apart, "
                "or save the times with more digits"
            )
        raise InputError(f"track {labels[twice[0]]} has time {time:g} twice; drop one of the rows")
    is_moving = np.diff(data.values, axis=0)[is_followed[:-1]].any(axis=0)
    if not is_moving.all():
        name = data.names[np.argmin(is_moving)]
        raise InputError(f"{name} never changes along a track, so it has no law; leave it out")


def _without_spikes(data: Trajectories) -> Trajectories:
    """A detector's rare blunder would otherwise outweigh all the good samples."""
    rows = spread(np.flatnonzero(data.left[:-1] > 0), 2**16)
    steps = np.diff(data.q, axis=0)
    usual = np.quantile(np.abs(steps[rows]), 0.9, axis=0)
    is_large = np.abs(steps) > np.maximum(SPIKE * usual, 0.05 * data.q.std(axis=0))
    is_large &= (data.left[:-1] > 0)[:, None]
    is_undone = np.abs(steps[:-1] + steps[1:]) < 0.5 * np.abs(steps[1:])
    keep = ~np.pad((is_large[:-1] & is_large[1:] & is_undone).any(axis=1), 1)
    kept = {name: getattr(data, name)[keep] for name in ("track", "time", "values")}
    return dataclasses.replace(data, **kept)


def _cut_at_wraps(data: Trajectories) -> Trajectories:
    """An angle that wraps around, or a periodic box, is not a motion to be learned."""
    steps = np.abs(np.diff(data.q, axis=0, prepend=data.q[:1])) / np.ptp(data.q, axis=0)
    is_smooth = np.quantile(steps[1:][data.left[:-1] > 0], 0.75, axis=0) < ORDINARY
    return data.cut((is_smooth & (steps > WRAP)).any(axis=1))
