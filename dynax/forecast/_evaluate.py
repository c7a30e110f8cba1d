"""Compute the taps and the terms of a frame, with cells of size 1."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from dynax.forecast._forecaster import Frame
from dynax.forecast._terms import Orders, Tap, Term, symbol

Values = Float[Array, "taps *space"]
Modes = Complex[Array, "rows *modes"]


def analyse(rows: Float[Array, "rows *space"]) -> Modes:
    return jnp.fft.rfftn(rows, axes=tuple(range(1, rows.ndim)))


def synthesise(modes: Modes, space: Sequence[int]) -> Float[Array, "rows *space"]:
    return jnp.fft.irfftn(modes, space, axes=tuple(range(1, modes.ndim)))


def differentiate(modes: Modes, orders: Sequence[Orders], space: Sequence[int]) -> Modes:
    """Each row by its own orders."""
    if not any(orders):
        return modes
    return modes * np.stack([symbol(own, space) for own in orders]).astype(modes.dtype)


def rows_of(array: Array, rows: Sequence[int]) -> Array:
    return array if list(rows) == list(range(len(array))) else array[np.array(rows, int)]


def distinct_taps(terms: Sequence[Term], others: Sequence[Tap] = ()) -> list[Tap]:
    return sorted({Tap(0), *others, *(tap for term in terms for tap in term.taps)})


def read_modes(modes: Modes, taps: Sequence[Tap], space: Sequence[int]) -> Values:
    own = rows_of(modes, [tap.field for tap in taps])
    return synthesise(differentiate(own, [tap.derivative for tap in taps], space), space)


def read_cells(frame: Frame, taps: Sequence[Tap], periodic: bool) -> Values:
    if any(tap.derivative for tap in taps):
        return read_modes(analyse(frame), taps, frame.shape[1:])
    if not any(tap.shift for tap in taps):
        return rows_of(frame, [tap.field for tap in taps])
    return jnp.stack(list(shifted(frame, taps, periodic).values()))


def shifted(frame: Frame, taps: Sequence[Tap], periodic: bool) -> dict[Tap, Float[Array, "*space"]]:
    """Beyond an edge that is not periodic, the edge cell repeats."""
    space = frame.shape[1:]
    reach = max((abs(step) for tap in taps for step in tap.shift), default=0)
    wide = jnp.pad(frame, [(0, 0), *[(reach, reach)] * len(space)], "wrap" if periodic else "edge")
    corners = {tap: np.add(tap.shift or [0] * len(space), reach) for tap in taps}
    return {
        tap: wide[(tap.field, *map(slice, at, at + space, strict=True))]
        for tap, at in corners.items()
    }


def multiply(
    values: Values, taps: Sequence[Tap], terms: Sequence[Term]
) -> Float[Array, "terms *space"]:
    """Each term's product of taps, before its derivative."""
    place = {tap: row for row, tap in enumerate(taps)}
    degree = max(1, *(len(term.taps) for term in terms))
    rows = [
        [*map(place.get, term.taps), *[len(taps)] * (degree - len(term.taps))] for term in terms
    ]
    if any(len(term.taps) < degree for term in terms):
        values = jnp.concatenate([values, jnp.ones_like(values[:1])])
    return functools.reduce(jnp.multiply, (rows_of(values, own) for own in zip(*rows, strict=True)))
