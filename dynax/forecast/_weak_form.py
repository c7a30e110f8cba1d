"""A first vector field, by regression that needs no derivative of the data.

Against a smooth bump ψ in time, `∫ψ·rate = −∫ψ'·frame`, and both sides are sums over frames
(Messenger and Bortz 2021).
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from dynax.forecast import _evaluate as evaluate
from dynax.forecast._forcing import FEWEST_SEGMENTS, without_cell_means
from dynax.forecast._forecaster import Frame, Frames
from dynax.forecast._series import Run, windows
from dynax.forecast._sparse import grow, shrink, triangle, unit_columns
from dynax.forecast._terms import Term
from dynax.forecast._vector_field import Entry, RateNetwork

WIDEST_BUMP, SMOOTHNESS = 25, 8
ROWS = 40_000
WORTH = 0.01
"""A term stays if the squared error would rise by this share without it."""
NEGLIGIBLE = 1e-11
MOST_ENTRIES = 480


class Regression(NamedTuple):
    entries: tuple[Entry, ...]
    coefficients: Float[np.ndarray, " entries"]
    network: RateNetwork | None
    score: float
    """The logarithm of the unexplained share, with a price for each term. Lower is better."""


def regress(
    runs: Sequence[Run],
    dt: float,
    terms: Sequence[Term],
    periodic: bool,
    network: RateNetwork | None,
) -> Regression:
    features, rates = _equations(runs, dt, terms, periodic, network)
    (rows, columns), fields = features.shape, rates.shape[1]
    square = triangle(np.column_stack([features, rates]))
    matrix, share = square[:, :columns], max(WORTH, 12 / rows)
    most = min(48, rows // 3, max(8, MOST_ENTRIES // fields))
    entries, coefficients, readout, scores = [], [], [], []
    for field, target in enumerate(square[:, columns:].T):
        floor = NEGLIGIBLE * (target @ target)
        if network:
            used = list(range(columns))
        else:
            grown = sorted(grow(matrix, target, most, floor))
            used = [grown[i] for i in shrink(matrix[:, grown], target, share, floor)]
        scaled, lengths = unit_columns(matrix[:, used])
        values = np.linalg.lstsq(scaled, target, rcond=1e-8 if network else None)[0] / lengths
        error = np.sum((target - matrix[:, used] @ values) ** 2)
        scores.append(math.log(error / (target @ target) + NEGLIGIBLE if floor else 1))
        scores[-1] += 2 * share * len(used)
        entries += (own := [(field, terms[i]) for i in used if i < len(terms)])
        coefficients += list(values[: len(own)])
        readout.append(values[len(own) :])
    if network:
        network = eqx.tree_at(lambda network: network.readout, network, np.transpose(readout))
    return Regression(tuple(entries), np.array(coefficients), network, float(np.mean(scores)))


def _equations(
    runs: Sequence[Run],
    dt: float,
    terms: Sequence[Term],
    periodic: bool,
    network: RateNetwork | None,
) -> tuple[Float[np.ndarray, "rows columns"], Float[np.ndarray, "rows fields"]]:
    half = min(WIDEST_BUMP // 2, max(3, max(map(len, runs)) // 8))
    s, power = np.linspace(-1, 1, 2 * half + 3)[1:-1], min(SMOOTHNESS, half)
    bump = (1 - s**2) ** power
    slope = 2 * power * s * (1 - s**2) ** (power - 1) / ((half + 1) * dt)
    space = runs[0].shape[2:]
    count = max(4, min(ROWS // math.prod(space), 4000))
    stretches = windows(runs, len(s), count, stride=max(1, half // 4))
    stretches, bump, slope = jax.device_put((stretches, bump, slope))
    found = np.asarray(_integrals(stretches, bump, slope, tuple(terms), periodic, network))
    if space:
        if len(found) >= FEWEST_SEGMENTS:  # a forcing must not be blamed on the terms
            found = without_cell_means(found[None], len(space))[0]
        found = _smoothed(found, stretches[:, half])
    table = np.moveaxis(found, 1, -1).reshape(-1, found.shape[1])
    return table[:, : -runs[0].shape[1]], table[:, -runs[0].shape[1] :]


@eqx.filter_jit
def _integrals(
    stretches: Float[Array, "windows time fields *space"],
    bump: Float[Array, " time"],
    slope: Float[Array, " time"],
    terms: tuple[Term, ...],
    periodic: bool,
    network: RateNetwork | None,
) -> Float[Array, "windows columns *space"]:
    """The terms, the network's units and then the rates, against the bump."""
    taps = evaluate.distinct_taps(terms, network.taps if network else ())
    space = stretches.shape[3:]

    def add(total: Array, weighted: tuple[Frame, Array]) -> tuple[Array, None]:
        values = evaluate.read_cells(weighted[0], taps, periodic)
        units = [network.units(values, taps)] if network else []
        products = jnp.concatenate([evaluate.multiply(values, taps, terms), *units])
        return total + weighted[1] * products, None

    def integrate(frames: Frames) -> Array:
        units = len(network.readout) if network else 0
        total = jax.lax.scan(add, jnp.zeros((len(terms) + units, *space)), (frames, bump))[0]
        if any(orders := [term.derivative for term in terms] + [()] * units):
            modes = evaluate.differentiate(evaluate.analyse(total), orders, space)
            total = evaluate.synthesise(modes, space)
        return jnp.concatenate([total, jnp.tensordot(slope, frames, 1)])

    return jax.lax.map(integrate, stretches)


def _smoothed(
    found: Float[np.ndarray, "windows columns *space"],
    frames: Float[np.ndarray, "time fields *space"],
) -> Float[np.ndarray, "windows columns *fewer"]:
    """Both sides without the scales finer than the pattern, where derivatives are all noise."""
    for axis in range(2, frames.ndim):
        jump = functools.partial(_mean_jump, frames, axis)
        if frames.shape[axis] < 8 or jump(1) > 0.5:
            continue
        # White noise adds the same to both jumps.
        width = min(0.7 * math.sqrt(3 / max(jump(2) - jump(1), 1e-9)), frames.shape[axis] / 16)
        smooth = scipy.ndimage.gaussian_filter1d(found, width, axis, mode="wrap", truncate=7)
        found = smooth.take(np.arange(0, frames.shape[axis], max(1, int(width))), axis)
    return found


def _mean_jump(frames: Float[np.ndarray, "time fields *space"], axis: int, cells: int) -> float:
    """The mean squared difference across this many cells, over the variance."""
    others, along = (0, *range(2, frames.ndim)), np.moveaxis(frames, axis, -1)
    squares = np.mean((along[..., cells:] - along[..., :-cells]) ** 2, axis=others)
    return float(np.max(squares / np.maximum(frames.var(axis=others), np.finfo(float).tiny)))
