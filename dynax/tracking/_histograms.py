"""First velocities, from two frames alone: the displacement that a neighbourhood agrees on."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from dynax.tracking._blocks import in_blocks
from dynax.tracking._neighbours import centre_and_spacing, nearest

NEIGHBOURS = 8
"""One number for most searches, so that they share their compiled code."""
FEWEST_POINTS = 12
MOST_CANDIDATES = 128


class Velocities(NamedTuple):
    step: Float[np.ndarray, "points axes"]
    """The expected displacement of each point."""
    spread: float
    """The standard deviation about it, along each axis."""


def first_velocities(
    before: Float[ArrayLike, "points axes"], after: Float[ArrayLike, "later axes"], max_step: float
) -> Velocities:
    """The local peak of the histogram of all displacements from `before` to `after`.

    The histogram is joint over the axes, and has no bins: each of a point's displacements is
    scored by how closely its neighbours can repeat it. Where the peaks predict no better than one
    common drift, or than rest, as in Brownian motion, the simpler answer is given.
    """
    before, after = np.asarray(before, float), np.asarray(after, float)
    axes, rest = before.shape[1], np.zeros_like(before)
    if min(len(before), len(after)) < FEWEST_POINTS:
        return Velocities(rest, max_step / 2)
    spacing = centre_and_spacing(after[:: len(after) // 4096 + 1], len(after))[1]
    tried = slice(None, None, len(before) // 4096 + 1)

    def miss(guess: np.ndarray, share: float = 0.5) -> float:
        misses = nearest(after, (before + guess)[tried], NEIGHBOURS, max_step).distance[:, 0]
        return float(np.quantile(np.minimum(misses, max_step), share))

    step, least = rest, miss(rest)
    # Chance cannot put most points this near to one of the next frame, so they barely move.
    if miss(rest, 0.8) > min(spacing / 4, 0.9 * max_step):
        local = _local_peaks(before, after, max_step, spacing)
        for guess in (rest + np.median(local, axis=0), local):
            if (missed := miss(guess)) < 0.8 * least:
                step, least = guess, missed
    # The median length of a normal vector is close to the root of (axes - 2/3).
    return Velocities(step, max(1.2 * least / math.sqrt(axes - 2 / 3), 1e-3 * max_step))


def _local_peaks(
    before: np.ndarray, after: np.ndarray, max_step: float, spacing: float
) -> np.ndarray:
    axes = before.shape[1]
    in_reach = min(len(after), 1.3 * (axes + 1) * (max_step / spacing) ** axes)
    count = next((n for n in (NEIGHBOURS, 32) if n >= in_reach), MOST_CANDIDATES)
    # Work grows with the square of the candidates, so fewer points are asked where there are many.
    anchors = before[:: max(1, min(count**2 // 128, len(before) // 500))]
    near = nearest(before, anchors, NEIGHBOURS).index
    # The neighbours of the farthest neighbour double the votes.
    voters = np.concatenate([near, nearest(before, before[near[:, -1]], NEIGHBOURS).index], axis=1)
    is_repeat = np.tril(voters[:, :, None] == voters[:, None], -1).any(axis=2)
    asked = np.unique(voters)
    partners = nearest(after, before[asked], count, max_step).index
    moves = np.full((len(asked) + 1, count, axes), np.nan, np.float32)
    moves[:-1] = np.where(partners[..., None] >= 0, after[partners] - before[asked, None], np.nan)
    moves, voters = moves / max_step, np.where(is_repeat, -1, np.searchsorted(asked, voters))
    peaks = max_step * in_blocks(lambda rows: _peak(moves[rows]), voters, size=256)
    is_known = np.isfinite(peaks).all(axis=1)
    if not is_known.any():
        return np.zeros_like(before)
    around = nearest(anchors[is_known], before, NEIGHBOURS).index
    # The median rejects the chance peaks of points that have no partner.
    return np.median(peaks[is_known][np.where(around >= 0, around, around[:, :1])], axis=1)


@jax.jit
@jax.vmap
def _peak(moves: Float[Array, "voters candidates axes"]) -> Float[Array, " axes"]:
    """Of the first voter's displacements, the one that the others come closest to."""
    own, others = moves[0].T, jnp.moveaxis(moves[1:], -1, 0)
    squared = sum((a - b[..., None]) ** 2 for a, b in zip(own, others, strict=True))
    closest = jnp.where(jnp.isnan(squared), 1, squared).min(axis=1)
    score = jnp.log(jnp.minimum(closest, 1) + 1e-4).sum(axis=0)
    return moves[0, jnp.argmin(score)]
