"""The second point of a track, for which there is no velocity yet."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from dynax.tracking._assign import assign
from dynax.tracking._neighbours import centre_and_spacing

MOST_PARTNERS = 128
VOTERS, GRIDS = 80, 4
"""The points that share a histogram, and the number of shifted histograms."""
BIN = 2.5
"""In pixels."""
STRAY = 1.0
"""By how many pixels a step differs from that of a neighbour that moves alike."""


def first_links(
    before: Float[np.ndarray, "n 3"],
    after: Float[np.ndarray, "m 3"],
    guides: Float[np.ndarray, "n guides 3"],
    reach: float,
) -> Int[np.ndarray, " n"]:
    """Each point's partner in the next frame, or -1. All lengths are in pixels.

    A step is likely if it is like one of the `guides`, the steps of nearby tracks; or is a peak in
    the local histogram of all displacements; or is short and has no rivals. The histogram's peaks
    stand out even when most points are ghosts, as they are when a dense recording starts.
    """
    if not len(before) or not len(after):
        return np.full(len(before), -1)
    near = np.asarray(KDTree(after).query(before, MOST_PARTNERS, distance_upper_bound=reach)[1])
    row, place = np.nonzero(near < len(after))
    partner = near[row, place]
    step = after[partner] - before[row]
    rivals = (np.bincount(row, minlength=len(before))[row] - 0.9) / (4.2 * reach**3)

    density = 0.1 * _normal(step, reach / 3)
    for guide in guides.swapaxes(0, 1):
        density += np.nan_to_num(_normal(step - guide[row], STRAY)) / guides.shape[1]
    density += _histogram_peaks(before, row, step, rivals)
    cost = np.full((len(before), int(place.max(initial=0)) + 1), np.inf)
    cost[row, place] = -np.log(density / rivals + 1e-30)
    partners = np.where(near < len(after), near, -1)[:, : cost.shape[1]]
    best = np.argsort(cost, axis=1)[:, :4]
    return assign(np.take_along_axis(partners, best, 1), np.take_along_axis(cost, best, 1), 0.0)


def _normal(offset: Float[np.ndarray, "n 3"], sigma: float) -> Float[np.ndarray, " n"]:
    return np.exp(np.einsum("na,na->n", offset, offset) / (-2 * sigma**2)) / (15.75 * sigma**3)


def _histogram_peaks(
    before: np.ndarray, row: np.ndarray, step: np.ndarray, rivals: np.ndarray
) -> Float[np.ndarray, " pairs"]:
    """The probability density of each step, as far as nearby points repeat it beyond chance."""
    side = centre_and_spacing(before, len(before))[1] * VOTERS ** (1 / 3)
    votes, voters = np.zeros(len(row)), np.zeros(len(row))
    for shift in np.random.default_rng(0).random((GRIDS, 2, 3)):
        cells = np.floor((before - before.min(axis=0)) / side + shift[0]) @ [1, 2**16, 2**32]
        _, cell, members = np.unique(cells, return_inverse=True, return_counts=True)
        bins = np.floor(step / BIN + shift[1]).astype(np.int64) % 1024 @ [1, 2**10, 2**20]
        _, which, counts = np.unique(
            cell[row] << 30 | bins, return_inverse=True, return_counts=True
        )
        votes += (counts[which] - 1) / GRIDS
        voters += (members[cell[row]] - 1) / GRIDS
    chance = voters * rivals * BIN**3
    return np.maximum(votes - chance - 2 * np.sqrt(chance) - 0.25, 0) / (voters + 1) / BIN**3 * 4
