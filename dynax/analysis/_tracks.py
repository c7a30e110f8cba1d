"""Drift, diffusion and velocity fields, from tables with the columns frame, particle, x, y[, z]."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dynax._errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_CELLS = 10**8


class Ordered(NamedTuple):
    """The rows that belong to a track, by track and then by frame."""

    axes: list[str]
    rows: Int[np.ndarray, " points"]
    """Their places in the table."""
    track: Int[np.ndarray, " points"]
    """Counted from 0."""
    frame: Int[np.ndarray, " points"]
    position: Float[np.ndarray, "points axes"]

    def pairs(self, lag: int) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
        """The points that are `lag` frames apart on one track, across gaps too."""
        keys = self.track * (np.ptp(self.frame) + lag + 1) + self.frame
        later = np.minimum(np.searchsorted(keys, keys + lag), len(keys) - 1)
        earlier = np.flatnonzero(keys[later] == keys + lag)
        return earlier, later[earlier]


def in_order(tracks: "DataFrame", *, branches: bool = False) -> Ordered:
    """With `branches`, a track may be in two places at once, as after a cell divides."""
    if absent := [name for name in ("frame", "particle", "x", "y") if name not in tracks]:
        raise InputError(f"the tracks have no column {absent[0]}; link them first, or rename it")
    axes = [axis for axis in "xyz" if axis in tracks]
    particle, frame = np.asarray(tracks["particle"]), np.asarray(tracks["frame"], int)
    position = np.asarray(tracks[axes], float)
    rows = np.lexsort((frame, particle))
    rows = rows[(particle[rows] >= 0) & np.isfinite(position[rows]).all(axis=1)]
    track = np.unique(particle[rows], return_inverse=True)[1]
    if not branches:
        if not len(rows):
            raise InputError("there are no tracks to measure; lower the threshold, or keep more")
        if len(twice := rows[1:][(np.diff(track) == 0) & (np.diff(frame[rows]) == 0)]):
            raise InputError(
                f"particle {particle[twice[0]]} is in frame {frame[twice[0]]} more than once, as "
                "where a cell divides; link the points again, or drop such rows"
            )
    return Ordered(axes, rows, track, frame[rows], position[rows])


def long_tracks(tracks: "DataFrame", points: int) -> "DataFrame":
    """The tracks that have at least so many points."""
    _, track, lengths = np.unique(tracks["particle"], return_inverse=True, return_counts=True)
    return tracks.loc[(lengths[track] >= points) & (np.asarray(tracks["particle"]) >= 0)]


def drift(tracks: "DataFrame") -> "DataFrame":
    """How far the particles have moved together, by frame: the sum of their mean steps."""
    import pandas

    ordered = in_order(tracks)
    earlier, later = ordered.pairs(1)
    steps = pandas.DataFrame(ordered.position[later] - ordered.position[earlier])
    frames = pandas.Index(np.unique(tracks["frame"]).astype(int), name="frame")
    means = pandas.DataFrame(steps.groupby(ordered.frame[later]).mean(), frames).fillna(0.0)
    return pandas.DataFrame(np.cumsum(np.asarray(means), axis=0), frames, ordered.axes)


def remove_drift(tracks: "DataFrame") -> "DataFrame":
    moved = drift(tracks).reindex(np.asarray(tracks["frame"], int))
    return tracks.assign(**{axis: tracks[axis] - moved[axis].to_numpy() for axis in moved.columns})


def mean_squared_displacement(
    tracks: "DataFrame", lags: int = 10, dt: float = 1.0, dx: float = 1.0
) -> "DataFrame":
    """`time`, `msd` and the number of `pairs` for each lag that occurs, pooled over all tracks.

    `dt` is the time between frames, and `dx` the length of the table's unit, such as a pixel.
    """
    import pandas

    ordered, rows = in_order(tracks), []
    for lag in range(1, lags + 1):
        earlier, later = ordered.pairs(lag)
        if len(later):
            squares = np.sum((ordered.position[later] - ordered.position[earlier]) ** 2)
            rows.append((lag, lag * dt, dx**2 * squares / len(later), len(later)))
    return pandas.DataFrame(rows, columns=["lag", "time", "msd", "pairs"]).set_index("lag")


def diffusion_coefficient(
    tracks: "DataFrame", lags: int = 10, dt: float = 1.0, dx: float = 1.0
) -> float:
    """The slope of the mean squared displacement, over twice the number of axes.

    The line has an intercept, which takes up the error of the positions and the exposure's blur.
    """
    curve = mean_squared_displacement(tracks, lags, dt, dx)
    if len(curve) < 2:
        raise InputError("a slope needs two lags; give tracks of three points or more")
    slope = np.polyfit(curve["time"], curve["msd"], 1)[0]
    return float(slope) / (2 * (3 if "z" in tracks else 2))


class VelocityField(NamedTuple):
    """Like a grid system's fields, the axes are ordered (z,) y, x."""

    centres: tuple[Float[np.ndarray, " cells"], ...]
    velocity: Float[np.ndarray, "axes *space"]
    """NaN where no particle passed."""
    steps: Int[np.ndarray, "*space"]
    """How many were averaged."""


def velocity_field(tracks: "DataFrame", cell: float, dt: float = 1.0) -> VelocityField:
    """The mean velocity in each cell of a grid. A step counts at its midpoint."""
    ordered = in_order(tracks)
    later = 1 + np.flatnonzero(np.diff(ordered.track) == 0)
    if not len(later) or not cell > 0:
        raise InputError("a velocity field needs tracks of two points, and cells of positive size")
    before, after = ordered.position[later - 1, ::-1].T, ordered.position[later, ::-1].T
    velocity = (after - before) / (dt * np.diff(ordered.frame)[later - 1])
    index = np.floor((before + after) / 2 / cell).astype(int)
    first, shape = index.min(axis=1), np.ptp(index, axis=1) + 1
    if shape.prod(dtype=float) > MOST_CELLS:
        raise InputError(f"cells of {cell:g} make a grid of {shape.tolist()}; choose larger ones")
    place = np.ravel_multi_index(tuple(index - first[:, None]), tuple(shape))
    count, *sums = (np.bincount(place, w, shape.prod()).reshape(shape) for w in (None, *velocity))
    centres = tuple(cell * (a + np.arange(n) + 0.5) for a, n in zip(first, shape, strict=True))
    return VelocityField(centres, np.stack(sums) / np.where(count, count, np.nan), count)
