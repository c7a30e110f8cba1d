"""Detection and linking together, for a whole movie or a whole table."""

import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Shaped

from dynax._errors import InputError
from dynax.tracking._centres import Spots
from dynax.tracking._histograms import NEIGHBOURS, first_velocities
from dynax.tracking._link import Linker
from dynax.tracking._mixture import Predictor
from dynax.tracking._neighbours import centre_and_spacing, nearest

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = ("frame", "particle", "x", "y", "mass", "signal")


def frame_rows(spots: Spots, linker: Linker, frame: int) -> dict[str, np.ndarray]:
    """Link one frame's spots, and give their part of the track table."""
    particles = linker(spots.position, frame)
    values = (np.full(len(particles), frame), particles, *spots.position.T, *spots[1:])
    return dict(zip(COLUMNS, values, strict=True))


def track(
    images: Iterable[Shaped[np.ndarray, "y x"]],
    detect: Callable[[np.ndarray], Spots],
    max_step: float,
    gap: int = 0,
    predictor: Predictor | None = None,
) -> "DataFrame":
    """The tracks in a movie. `detect` is a `Detector`, or `region_centres` for masks."""
    import pandas

    linker = Linker(max_step, gap, predictor)
    rows = [frame_rows(detect(image), linker, frame) for frame, image in enumerate(images)]
    if not rows:
        raise InputError("there are no images to track; give at least one")
    return pandas.DataFrame({name: np.concatenate([r[name] for r in rows]) for name in COLUMNS})


def link(
    points: "DataFrame", max_step: float, gap: int = 0, predictor: Predictor | None = None
) -> "DataFrame":
    """A table of frame, x, y[, z] in any order, with the column `particle` set."""
    if absent := [name for name in ("frame", "x", "y") if name not in points]:
        raise InputError(f"the points have no column {absent[0]}; rename the one that holds it")
    frames = np.asarray(points["frame"], float)
    if (frames != np.round(frames)).any():
        raise InputError("the column frame has fractions or NaN; it must count in whole numbers")
    positions = np.asarray(points[[axis for axis in "xyz" if axis in points]], float)
    if "z" in points and len(points) and np.ptp(positions[:, 2]) == 0:
        positions = positions[:, :2]
    linker, particles = Linker(max_step, gap, predictor), np.empty(len(points), int)
    order = np.argsort(frames, kind="stable")
    numbers, starts = np.unique(frames[order], return_index=True)
    for number, rows in zip(numbers, np.split(order, starts)[1:], strict=True):
        particles[rows] = linker(positions[rows], int(number))
    return points.assign(particle=particles)


def longest_step(frames: Iterable[Float[np.ndarray, "points axes"]], least: float) -> float:
    """A generous `max_step`, from the motion between the first frames that have points."""
    pairs = (pair for pair in itertools.pairwise(frames) if all(map(len, pair)))
    steps, seen = [], 0
    for before, after in itertools.islice(pairs, 10):
        spacing = centre_and_spacing(after, len(after))[1]
        step = first_velocities(before, after, max(2.8 * spacing, least)).step
        misses = nearest(after, before + step, NEIGHBOURS).distance[:, 0]
        steps.append(np.quantile(np.linalg.norm(step, axis=1), 0.99) * 1.25 + 5 * np.median(misses))
        if (seen := seen + len(before)) > 500:
            break
    return max(least, float(np.median(steps or [0])))
