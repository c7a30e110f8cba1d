"""The particles of one frame, as rows of arrays."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from dynax.tracking._histograms import NEIGHBOURS
from dynax.tracking._neighbours import centre_and_spacing, nearest
from dynax.tracking.volume._optics import Optics


class Particles(NamedTuple):
    position: Float[np.ndarray, "n 3"]
    brightness: Float[np.ndarray, "n camera"]
    """The height of each spot, over the camera's gain."""
    offset: Float[np.ndarray, "n camera 2"]
    """Of each spot from the particle's projection, where the calibration has slack."""
    expected: Float[np.ndarray, "n 3"]
    precision: Float[np.ndarray, "n 3"]
    """One over the variance about `expected`, which is zero for a particle with no past."""
    usual: Float[np.ndarray, "n camera"]
    """The brightness so far, which is zero for a particle with no past."""
    least: Float[np.ndarray, " n"]
    """The evidence below which it is a ghost."""
    evidence: Float[np.ndarray, " n"]
    """The brightness that the images alone ask for, without the brightest camera."""
    clarity: Float[np.ndarray, " n"]
    """The faintest of its spots, over what is unexplained around it."""
    clutter: Float[np.ndarray, " n"]
    """The root mean square of the residual images around it."""
    track: Int[np.ndarray, " n"]
    """Its row among the tracks, or -1."""


def new_particles(position: Float[np.ndarray, "n 3"], cameras: int, **known: Any) -> Particles:
    count = len(position)
    shapes = [(3,), (cameras,), (cameras, 2), (3,), (3,), (cameras,), (), (), (), (), ()]
    known = {"position": position, "expected": position, "track": -1} | known
    return Particles._make(
        np.full((count, *shape), known.get(name, 0), np.int32 if name == "track" else np.float32)
        for name, shape in zip(Particles._fields, shapes, strict=True)
    )


def select[Rows](rows: Rows, which: Any) -> Rows:
    which = np.flatnonzero(which) if getattr(which, "dtype", None) == np.bool_ else which
    return jax.tree.map(lambda values: values[which], rows)


def join[Rows](*sets: Rows) -> Rows:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *sets)


def shuffled[Rows](rows: Rows, count: int) -> Rows:
    """Particles that are refined at once should not be neighbours."""
    return select(rows, np.random.default_rng(0).permutation(count))


def is_repeat(
    optics: Optics, points: Float[np.ndarray, "n 3"], start: int, times: float = 1.0
) -> Bool[np.ndarray, " m"]:
    """Whether each point from `start` on looks like an earlier one.

    They are within a spot's width, or far closer than any two particles should be by chance: a
    large or blurred particle would otherwise be fitted as several.
    """
    points, sigma = points @ optics.region.metric, optics.sigma.mean()
    spacing = centre_and_spacing(points[:: len(points) // 512 + 1], len(points))[1]
    radius = times * np.clip(0.05 * spacing, 1.7 * sigma, 12 * sigma)
    near = nearest(points, points[start:], NEIGHBOURS, radius).index
    return np.asarray(((near >= 0) & (near < np.arange(start, len(points))[:, None])).any(axis=1))
