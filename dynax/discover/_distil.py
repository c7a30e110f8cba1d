"""Find the short formulas that a learned field resembles."""

import dataclasses
from collections.abc import Iterator
from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from dynax.discover import _field
from dynax.discover._formula import Formula, evaluate, library
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Motion
from dynax.discover._shooting import window_misses, with_structure
from dynax.discover._windows import Window
from dynax.forecast._sparse import grow, shrink, unit_columns

MOST_TERMS = 7
"""In one equation."""
MORE_TERMS, WORTH = 4, 0.25
"""A further term must be worth this share of the squared misses."""
TOLERANCES = (0.2, 0.06, 0.02, 6e-3, 2e-3, 6e-4, 2e-4)
"""As shares of a rate: how much a term must explain to be kept."""


def formulas(model: NeuralODE, motion: Motion) -> Iterator[NeuralODE]:
    """Sparse regressions on the field at the data's states, the shortest first."""
    layout, states = model.layout, motion.typical.value.astype(float)
    terms = library(states, layout.axes, layout.p_is_velocity)
    if motion.is_random:  # its drift is too rough to tell a sine from a line
        terms = tuple(term for term in terms if term[0] == "product")
    matrix = np.stack(
        [evaluate(term, states.T, np.asarray(model.units.scale), np) for term in terms], axis=1
    )
    visited = states.astype(motion.data.values.dtype)
    rates = _field.rates(model, visited, 0 * visited[:, 0]).astype(float)
    is_product = np.array([kind == "product" for kind, _ in terms])
    rates = rates[:, -layout.learned :]
    layout = dataclasses.replace(layout, structure="formula", terms=terms, width=0, depth=0)
    seen = []
    for tolerance in TOLERANCES:
        coefficients = np.stack(
            [_sparse(matrix, rate, tolerance, is_product) for rate in rates.T], axis=1
        )
        is_used = coefficients != 0
        if is_used.sum(axis=0).max() > MOST_TERMS:
            return
        if is_used.any() and is_used.tolist() not in seen:
            seen.append(is_used.tolist())
            values = jnp.asarray(coefficients, motion.data.values.dtype)
            structure = Formula(values, jnp.asarray(is_used), terms)
            yield dataclasses.replace(model, structure=structure, layout=layout)


def with_more_terms(model: NeuralODE, windows: Window) -> NeuralODE:
    """With the few terms that explain a formula's misses along the windows, at first as zeros.

    A weak friction is lost in a network's errors, but adds up over a run.
    """
    formula = cast(Formula, model.structure)
    is_used = np.asarray(formula.is_used)
    everything = Formula(formula.coefficients * is_used, jnp.ones_like(is_used), formula.terms)
    columns = np.column_stack(window_misses(with_structure(model, everything), windows, True))
    columns = np.nan_to_num(unit_columns(columns.astype(float))[0])
    known = np.linalg.qr(columns[:, 1:][:, is_used.ravel()]).Q
    columns -= known @ (known.T @ columns)
    # Powers can imitate any weak effect, but fail beyond the data.
    is_plain = [[kind != "product" or len(entries) < 2] for kind, entries in formula.terms]
    missed, unused = columns[:, 0], np.flatnonzero(~is_used & np.array(is_plain))
    pool = unused[grow(columns[:, 1 + unused], missed, MORE_TERMS, 0)]
    more = is_used.copy()
    # Two kinds of friction may be of use only together, so more are taken, and then dropped.
    more.flat[pool[shrink(columns[:, 1 + pool], missed, WORTH, 0)]] = True
    return with_structure(model, dataclasses.replace(everything, is_used=jnp.asarray(more)))


def _sparse(
    matrix: Float[np.ndarray, "samples terms"],
    rate: Float[np.ndarray, " samples"],
    tolerance: float,
    is_product: Bool[np.ndarray, " terms"],
) -> Float[np.ndarray, " terms"]:
    """Greedy choices can be misled, as when a sine and a cube make up a line. So the shortest
    result counts, of adding and of dropping terms, among all and among the products alone."""
    floor, found = tolerance**2 * float(rate @ rate), []
    pools = [np.flatnonzero(is_product), np.arange(matrix.shape[1])]
    pools += [own[grow(matrix[:, own], rate, 3 * MOST_TERMS, floor / 100)] for own in pools]
    for pool in pools:
        kept = pool[shrink(matrix[:, pool], rate, 0, floor)] if len(pool) else pool
        coefficients = np.zeros(matrix.shape[1])
        lengths = np.linalg.norm(matrix[:, kept], axis=0)
        coefficients[kept] = np.linalg.lstsq(matrix[:, kept] / lengths, rate)[0] / lengths
        left = np.sum((matrix @ coefficients - rate) ** 2)
        found.append((left + floor * len(kept), len(found), coefficients))
    return min(found)[2]
