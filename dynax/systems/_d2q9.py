"""The D2Q9 lattice, in lattice units, with a collision that leaves five numbers per cell.

The equilibrium is He and Luo's incompressible one. A collision relaxes the two shear stresses,
and resets the bulk stress and the higher moments, so nine populations follow from five moments.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float

CY, CX = np.array([(y, x) for y in (0, 1, -1) for x in (0, 1, -1)], np.int32).T
"""The nine velocities. The first is at rest."""
OPPOSITE = np.array([0, 2, 1, 6, 8, 7, 3, 5, 4], np.int32)
WEIGHTS = 4 / 9 / 4.0 ** (CX**2 + CY**2)
SOUND_SPEED = 3**-0.5

Cells = Float[Array, "*cells"]


class Moments(NamedTuple):
    ux: Cells
    uy: Cells
    pressure: Cells
    normal_flux: Cells
    """The momentum flux Πxx − Πyy."""
    shear_flux: Cells
    """The momentum flux Πxy."""


_TO_MOMENTS = np.array([CX, CY, np.full(9, 1 / 3), CX**2 - CY**2, CX * CY])
_HIGHER = [CX**2 + CY**2 - 2 / 3, (CX**2 - 1 / 3) * CY, CX * (CY**2 - 1 / 3)]
_FOURTH = (CX**2 - 1 / 3) * (CY**2 - 1 / 3)
# The fourth Hermite moment is zero after a collision, so its column is never used.
_TO_POPULATIONS = np.linalg.inv([*_TO_MOMENTS, *_HIGHER, _FOURTH])[:, :-1].round(15)


def equilibrium(ux: Cells, uy: Cells, pressure: Cells) -> Moments:
    return Moments(ux, uy, pressure, ux * ux - uy * uy, ux * uy)


def collide(moments: Moments, rate: Float[ArrayLike, ""]) -> Moments:
    target = equilibrium(*moments[:3])
    relaxed = (now + rate * (goal - now) for now, goal in zip(moments[3:], target[3:], strict=True))
    return Moments(*moments[:3], *relaxed)


def population(moments: Moments, direction: int | slice = slice(None)) -> Cells:
    """What cells send along a direction after colliding, less what they would send at rest.

    Without a direction all nine are given, along the first axis of (9 or 1, cells) moments.
    """
    ux, uy, _, normal, shear = moments
    xx, yy = ux * ux, uy * uy
    # These make the third central moments vanish. Without them a uniform flow is unstable
    # at low viscosity.
    xxy = uy * (0.5 * (yy + normal) - 1.5 * xx) + 2 * ux * shear
    xyy = ux * (0.5 * (xx - normal) - 1.5 * yy) + 2 * uy * shear
    weights = _TO_POPULATIONS[direction].T.astype(ux.dtype)
    if isinstance(direction, slice):
        weights = weights[..., None]
    return _combine(weights, [*moments, xx + yy, xxy, xyy])


def moments_of(populations: list[Cells] | Float[Array, "9 cells"]) -> Moments:
    weights = _TO_MOMENTS.astype(populations[0].dtype)
    if isinstance(populations, list):
        return Moments(*(_combine(row, populations) for row in weights))
    # Not a matrix product, which a GPU would round to fewer digits.
    return Moments(*(populations * weights[..., None]).sum(axis=1))


def _combine(weights: np.ndarray, terms: Sequence[Cells]) -> Cells:
    """A weighted sum that does not read the terms whose weight is zero."""
    used = [weight * term for weight, term in zip(weights, terms, strict=True) if weight.any()]
    return functools.reduce(operator.add, used)
