"""Values and derivatives at uneven times, from a polynomial through the nearby samples."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dynax.discover._trajectories import Rows, Trajectories, spread

DEGREE = 4
WIDTHS = (7, 13, 25, 49, 97)
LONGEST_GAP = 8
"""In median intervals. No polynomial reaches across a longer one."""
TRIED_ROWS = 512


class Local(NamedTuple):
    derivatives: Float[np.ndarray, "3 rows columns"]
    """The value, and its first two derivatives."""
    spreads: Float[np.ndarray, "3 rows 1"]
    """Their standard errors, for noise of size 1."""


@dataclasses.dataclass(frozen=True)
class Smoother:
    data: Trajectories
    width: int
    causal: bool
    """Whether it reads only a sample's past."""
    noise: Float[np.ndarray, " columns"]

    @property
    def is_exact(self) -> bool:
        """Whether even the narrowest polynomial errs by more than the noise."""
        return self.width == WIDTHS[0]

    def __call__(self, rows: Rows) -> Local:
        derivatives, spreads = _local(self.data, rows, self.width, self.causal)
        if self.is_exact:
            derivatives[0], spreads[0] = self.data.values[rows], 1
        return Local(derivatives, spreads)


def choose_smoother(data: Trajectories, *, causal: bool = False) -> Smoother:
    """With the width that best predicts each sample from the others."""
    data = data.cut_at_gaps(LONGEST_GAP * data.interval)
    before = np.arange(len(data)) - data.first
    room = before if causal else np.minimum(before, data.left)
    rows = spread(np.flatnonzero(room >= min(np.median(room), WIDTHS[-1])), TRIED_ROWS)
    scale, tried = data.values.std(axis=0), []
    for width in WIDTHS:
        (value, *_), (error, *_) = _local(data, rows, width, causal)
        free = np.maximum(1 - error**2, 1e-3)
        squares = (value - data.values[rows]) ** 2 / free
        cost = np.log(np.mean(squares / free, axis=0) / scale**2 + 1e-30).mean()
        tried.append((cost, width, np.sqrt(squares.mean(axis=0)) + 1e-9 * scale))
    _, width, noise = min(tried, key=lambda trial: trial[:2])
    return Smoother(data, width, causal, noise)


def _local(data: Trajectories, rows: Rows, width: int, causal: bool) -> Local:
    first, last = data.first[rows], rows if causal else data.last[rows]
    begin = np.maximum(np.minimum(rows - width // 2, last - width + 1), first)
    near = begin[:, None] + np.arange(width)
    is_used, near = near <= last[:, None], np.minimum(near, last[:, None])
    # At even times, rows with the same neighbours have the same weights.
    kinds = (rows - begin) * (width + 1) + is_used.sum(axis=1) if data.is_even else rows
    _, some, kind = np.unique(kinds, return_index=True, return_inverse=True)
    weights = _weights(data.time[near[some]] - data.time[rows[some], None], is_used[some], data)
    own = data.values[rows].astype(float)
    derivatives = np.moveaxis(weights[kind] @ (data.values[near] - own[:, None]), 1, 0)
    derivatives[0] += own
    return Local(derivatives, np.linalg.norm(weights, axis=2)[kind].T[..., None])


def _weights(
    offsets: Float[np.ndarray, "rows width"], is_used: np.ndarray, data: Trajectories
) -> Float[np.ndarray, "rows 3 width"]:
    span = np.maximum(np.abs(offsets).max(axis=1), data.interval)[:, None]
    orders = np.arange(DEGREE + 1)
    design = np.vander((offsets / span).ravel(), DEGREE + 1, True).reshape(*offsets.shape, -1)
    # A short track gets a lower degree.
    count = is_used.sum(axis=1, keepdims=True)
    is_fitted = orders < np.maximum(count - 1, np.clip(count, 2, 3))
    design = design * is_used[..., None] * is_fitted[:, None]
    gram = design.mT @ design + np.eye(DEGREE + 1) * (1e-13 + ~is_fitted[:, None])
    weights = np.linalg.solve(gram, design.mT)[:, :3]
    return weights * ([math.factorial(n) for n in range(3)] / span ** orders[:3])[..., None]
