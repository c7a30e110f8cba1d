"""Feature induction: add the products of base features that raise the likelihood most."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg
from jaxtyping import Int

from dynax.nn._ridge_path import Matrix, RidgePath

Product = tuple[int, ...]
"""The positions of its factors among the base features, in order."""

TRUST = 1e-2
"""Features count as noisy, with at most this share of the variance of a trivial forecast's error.

Without that, extrapolating in time explains a smooth series, by weights too large to feed back.
"""
AMPLIFICATION = 4.0
"""The noise is lowered until the forecast's error, in its units, has grown by this factor."""
ROUNDS = 8
CANDIDATES = 600
MOST_TEMPLATES, MOST_TEMPLATE_PRODUCTS, TEMPLATE_ROWS = 24, 2000, 5000
TEMPLATE_GAIN = 0.3
"""A whole template must gain this much log-likelihood for each row."""
SCREENED_DIRECTIONS = 4


def multiply(base: Matrix, products: Sequence[Product]) -> Matrix:
    """A column for each product."""
    columns = np.ones((len(products), len(base)))
    for column, product in zip(columns, products, strict=True):
        for factor in product:
            column *= base[:, factor]
    return columns.T


class _Fit:
    """A regression, and what more features would add to it."""

    def __init__(self, design: Matrix, targets: Matrix, most: float, least: float) -> None:
        """The noise on the features is chosen between `most` and `least`."""
        rows, columns = len(design), np.asfortranarray(np.hstack([design, targets]))
        basis, upper = map(np.asarray, scipy.linalg.qr(columns, overwrite_a=True, mode="economic"))
        path, noise = RidgePath(upper, targets.shape[1], rows), most
        limit = AMPLIFICATION * path.error(most, noisy=True) / most
        while noise > 2 * least and path.error(noise, noisy=True) < limit * noise:
            noise /= 2
        self.basis, self.damped, self.ridge = basis @ path.left, path.damped(noise), noise * rows
        self.left = self.unexplained(targets)
        self.residual = self.left[:rows] + self.basis @ (np.sqrt(self.damped) * self.left[rows:])
        self.costs = np.sum(self.left**2, 0) + np.finfo(float).tiny

    def unexplained(self, columns: Matrix) -> Matrix:
        """Its square is the cost that is left when the features explain these columns."""
        along = self.basis.T @ columns
        return np.vstack([columns - self.basis @ along, np.sqrt(self.damped) * along])

    def worthy(self, groups: list[Matrix], most: int) -> list[int]:
        """The groups that are left after dropping the least useful, one by one.

        Adding them one by one would fail where two are useful only together.
        """
        left = self.unexplained(np.hstack(groups))
        gram, along = left.T @ left, left.T @ self.left
        gram[np.diag_indices_from(gram)] *= 1 + 1e-12
        gram[np.diag_indices_from(gram)] += self.ridge
        owner = np.repeat(range(len(groups)), [group.shape[1] for group in groups])

        def likelihood(kept: set[int]) -> float:
            used = np.isin(owner, list(kept))
            lower = np.linalg.cholesky(gram[np.ix_(used, used)])
            explained = np.sum(
                scipy.linalg.solve_triangular(lower, along[used], lower=True) ** 2, 0
            )
            return -np.log((1 - explained / self.costs).clip(1e-12)).sum() / 2

        kept = set(range(len(groups)))
        while kept:
            losses = {group: -likelihood(kept - {group}) for group in kept}
            worst = min(losses, key=losses.__getitem__)
            is_affordable = np.isin(owner, list(kept)).sum() <= most
            if is_affordable and likelihood(kept) + losses[worst] > TEMPLATE_GAIN:
                break
            kept.remove(worst)
        return sorted(kept)

    def gains(self, candidates: Matrix, most: int, least: float) -> dict[int, float]:
        """Candidates in greedy order, each with the exact log-likelihood that it adds to a row."""
        left = self.unexplained(candidates)
        gram, along, costs = left.T @ left, left.T @ self.left, self.costs
        norms = np.diagonal(gram) + self.ridge
        # Below this, rounding in the Gram matrix would pass for a new direction.
        floor = 1e-13 * norms + self.ridge / 2
        chosen, factor = {}, np.zeros((min(most, len(gram)), len(gram)))
        for row in factor:
            shares = along**2 / np.maximum(norms, floor)[:, None] / costs
            gain = np.where(norms > floor, -np.log1p(-shares.clip(max=1 - 1e-6)).sum(1) / 2, 0)
            gain[list(chosen)] = 0
            best = int(gain.argmax())
            if gain[best] <= least:
                break
            earlier = factor[: len(chosen)]
            row[:] = (gram[best] - earlier[:, best] @ earlier) / math.sqrt(norms[best])
            along = along - np.outer(row, along[best] / math.sqrt(norms[best]))
            norms, costs = norms - row**2, costs * (1 - shares[best].clip(max=1 - 1e-6))
            chosen[best] = float(gain[best])
        return chosen


def induce(
    base: Matrix,
    targets: Matrix,
    positions: Int[np.ndarray, "*offsets time channels"] | None,
    *,
    linear: int,
    most: int,
    degree: int,
    noise: float,
    floor: float,
) -> list[Product]:
    """Up to `most` products: first whole templates, then single ones.

    Args:
        base, targets: A row for each site and time. The first base feature is 1.
        positions: Those of the base features that are values at nearby sites and times.
        linear: How many of the base features count by themselves; the others are only factors.
        most, degree: The limits on the products, and on the factors in each.
        noise: The mean squared error of a trivial forecast.
        floor: The variance of the data's rounding.
    """
    base, chosen = np.asfortranarray(base), []

    noise = TRUST * noise + floor
    templates = [] if positions is None else [t for t in _templates(positions) if len(t) <= most]
    if templates and sum(map(len, templates)) <= MOST_TEMPLATE_PRODUCTS:
        rows = slice(TEMPLATE_ROWS)
        fit = _Fit(base[rows, :linear], targets[rows], noise, noise)
        kept = fit.worthy([multiply(base[rows], template) for template in templates], most)
        chosen = [product for number in kept for product in templates[number]]

    # Twice Schwarz's price of a weight, since the best of many candidates is taken.
    price = (targets.shape[1] + 1) * math.log(len(base)) / len(base)
    for rounds_left in range(ROUNDS, 0, -1):
        if len(chosen) >= most:
            break
        fit = _Fit(np.hstack([base[:, :linear], multiply(base, chosen)]), targets, noise, floor)
        candidates = _promising(base, chosen, fit.residual, degree)
        quota = math.ceil((most - len(chosen)) / rounds_left)
        picks = fit.gains(multiply(base, candidates), quota, price)
        if not picks:
            break
        chosen += [candidates[pick] for pick in picks]
    return chosen


def _templates(positions: Int[np.ndarray, "*offsets time channels"]) -> list[list[Product]]:
    """For each product of two values at one time, its copies at all nearby sites and times."""
    *window, _, channels = positions.shape

    def each() -> Iterator[list[Product]]:
        for gap in itertools.product(*(range(min(size, 4)) for size in window)):
            first = positions[tuple(slice(size - d) for size, d in zip(window, gap, strict=True))]
            second = positions[tuple(slice(d, None) for d in gap)]
            for one, other in itertools.product(range(channels), repeat=2):
                if any(gap) or one <= other:
                    pairs = zip(first[..., one].flat, second[..., other].flat, strict=True)
                    yield [(int(a), int(b)) for a, b in pairs]

    templates = list(itertools.islice(each(), MOST_TEMPLATES + 1))
    return templates if len(templates) <= MOST_TEMPLATES else []


def _promising(base: Matrix, chosen: list[Product], residual: Matrix, degree: int) -> list[Product]:
    """The products of a feature and a base feature that are most like the residual."""
    parents = [(i,) for i in range(1, base.shape[1])] + [p for p in chosen if len(p) < degree]
    values, factors = multiply(base, parents).astype(np.float32), base.astype(np.float32)
    scaled = residual / (np.linalg.norm(residual, axis=0) + np.finfo(float).tiny)
    _, directions = np.linalg.eigh(scaled.T @ scaled)
    leading = (scaled @ directions[:, -SCREENED_DIRECTIONS:]).astype(np.float32)
    likeness = sum((values.T @ (factors * column[:, None])) ** 2 for column in leading.T)
    likeness = (likeness / ((values**2).T @ factors**2 + np.finfo(np.float32).tiny))[:, 1:]
    known, found = set(chosen), {}
    for place in np.argsort(-likeness, axis=None):
        parent, factor = divmod(int(place), likeness.shape[1])
        if (product := tuple(sorted((*parents[parent], factor + 1)))) not in known:
            found[product] = None
        if len(found) == CANDIDATES:
            break
    return list(found)
