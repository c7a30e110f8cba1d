"""Whole recordings, for when the result fits in memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike, Float

from dynax.cameras import Camera
from dynax.tracking._mixture import Predictor
from dynax.tracking.volume._score import Points
from dynax.tracking.volume._survey import survey
from dynax.tracking.volume._tracker import Tracker

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = ("frame", "particle", "x", "y", "z")


def follow(
    frames: Any,
    cameras: Sequence[Camera],
    *,
    max_step: float | None = None,
    gap: int = 2,
    predictor: Predictor | None = None,
    **settings: Any,
) -> list[Points]:
    """Each frame's particles. `frames` and the other settings are those of `survey`."""
    setup = survey(frames, cameras, **settings)
    tracker = Tracker(setup, max_step=max_step, gap=gap, predictor=predictor)
    return [points for frame in frames for points in tracker(frame)] + tracker.finish()


def track(frames: Any, cameras: Sequence[Camera], **settings: Any) -> "DataFrame":
    """What `follow` finds, as a table with trackpy's columns."""
    import pandas

    return pandas.DataFrame(as_columns(follow(frames, cameras, **settings)))


def reconstruct(
    images: Float[ArrayLike, "camera y x"], cameras: Sequence[Camera], **settings: Any
) -> Float[np.ndarray, "particles 3"]:
    """The particles of a single frame. The settings are those of `survey`."""
    return follow([images], cameras, **settings)[0].position


def as_columns(frames: Sequence[Points]) -> dict[str, np.ndarray]:
    frames = [Points(0, np.empty(0, int), np.empty((0, 3))), *frames]
    numbers = np.concatenate([np.full(len(points.particle), points.frame) for points in frames])
    particles = np.concatenate([points.particle for points in frames])
    positions = np.concatenate([points.position for points in frames])
    return dict(zip(COLUMNS, (numbers, particles, *positions.T), strict=True))
