"""Compare tracks with the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from dynax._errors import InputError
from dynax.tracking._assign import assign


class Points(NamedTuple):
    """One frame's particles."""

    frame: int
    particle: Int[np.ndarray, " n"]
    position: Float[np.ndarray, "n 3"]


class Scores(NamedTuple):
    """By frame."""

    found: Float[np.ndarray, " frames"]
    """The share of the true particles that have a point of their own within the radius."""
    matched: Float[np.ndarray, " frames"]
    """The share that also keep their identity: the same track had them in the frame before, or
    has them in the next if they have just appeared."""
    ghosts: Float[np.ndarray, " frames"]
    """The share of the points that belong to no true particle."""
    error: Float[np.ndarray, " frames"]
    """The root mean square distance of the found particles."""
    track_length: Float[np.ndarray, " frames"]
    """For how many frames its present track has followed the average true particle."""
    true_length: Float[np.ndarray, " frames"]
    """For how many it has been there."""


def score(tracked: Sequence[Points], truth: Sequence[Points], radius: float) -> Scores:
    """Scores for consecutive frames. In each, points and particles are paired one to one."""
    if [points.frame for points in tracked] != [points.frame for points in truth]:
        raise InputError("the tracks and the truth must list the same frames, in order")
    names = np.unique(np.concatenate([points.particle for points in truth]))
    places = [np.searchsorted(names, points.particle) for points in truth]
    pairs = [_pair(ours, true, radius) for ours, true in zip(tracked, truth, strict=True)]
    owner, run, age = np.full(len(names), -1), np.zeros(len(names)), np.zeros(len(names))
    rows = []
    for n, (here, (track, distance)) in enumerate(zip(places, pairs, strict=True)):
        is_found, goes_on = track >= 0, track == owner[here]
        following = np.full(len(names), -1)
        after = min(n + 1, len(pairs) - 1)
        following[places[after]] = pairs[after][0]
        is_kept = np.where(age[here] > 0, goes_on, track == following[here])
        run[here], owner[here] = is_found * (1 + goes_on * run[here]), track
        age[here] += 1
        ours, true = len(tracked[n].particle), max(len(here), 1)
        sums = (is_found, is_found & is_kept, run[here], age[here])
        found, matched, length, true_length = (part.sum() / true for part in sums)
        error = np.sqrt(np.mean(distance[is_found] ** 2)) if is_found.any() else np.nan
        rows.append(
            (found, matched, (ours - is_found.sum()) / max(ours, 1), error, length, true_length)
        )
    return Scores(*np.array(rows).T)


def _pair(ours: Points, true: Points, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Each true particle's track, or -1, and how far away it is."""
    tree = KDTree(np.reshape(ours.position, (-1, 3)))
    distance, index = map(np.asarray, tree.query(true.position, 4, distance_upper_bound=radius))
    partner = assign(np.where(np.isfinite(distance), index, -1), distance**2, 1.001 * radius**2)
    gap = np.where(index == partner[:, None], distance, np.inf).min(axis=1)
    return np.append(ours.particle, -1)[partner], gap
