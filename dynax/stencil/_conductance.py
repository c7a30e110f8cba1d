"""Diffusion that varies from cell to cell, as a conductance between each pair of neighbours."""

import itertools
from collections import defaultdict
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.stencil._laplacian import Offset

Grid = Float[Array, "*grid"]


def conductances(
    tensor: Callable[[int, int], Grid | None],
    mask: Grid,
    *,
    periodic: bool,
    corner_share: Grid | None = None,
) -> dict[Offset, Grid]:
    """Weights `w` such that `∇·(D∇u) = Σ w[o] · (u at o − u)` at unit spacing.

    They come from the energy `Σ gᵀDg`, averaged over each cell's one-sided gradients `g`. So the
    operator is symmetric, conserves u and never amplifies, whatever the tensor and the mask.

    Args:
        tensor: The component `D[i, j]` in each cell, or None where it is zero throughout.
        mask: 1 in tissue and 0 outside. No flux crosses its border.
        periodic: Whether flux crosses the grid's edges.
        corner_share: The isotropic diffusion that the nine-point stencil spreads to corners.
    """
    axes = range(mask.ndim)

    def unit(axis: int, side: int) -> Offset:
        return tuple(side * (other == axis) for other in axes)

    def neighbour(values: Grid, offset: Offset) -> Grid:
        return jnp.roll(values, [-side for side in offset], tuple(axes))

    def is_open(axis: int, side: int) -> Grid:
        face = mask * neighbour(mask, unit(axis, side))
        edge = (slice(None),) * axis + (-1 if side > 0 else 0,)
        return face if periodic else face.at[edge].set(0)

    # Each pair's weight is credited to one of its cells here, and to both at the end.
    half: dict[Offset, Grid] = defaultdict(lambda: jnp.zeros_like(mask))
    for axis, side in itertools.product(axes, (-1, 1)):
        along = tensor(axis, axis)
        half[unit(axis, side)] += 0 if along is None else along * is_open(axis, side) ** 2 / 2
    for (i, j), s, t in itertools.product(itertools.combinations(axes, 2), (-1, 1), (-1, 1)):
        across = tensor(i, j)
        if across is None and corner_share is None:
            continue
        corner = 0 if corner_share is None else corner_share / 12
        corner -= 0 if across is None else s * t * across / 4
        corner *= is_open(i, s) * is_open(j, t)
        half[unit(i, s)] -= corner
        half[unit(j, t)] -= corner
        diagonal = tuple(a + b for a, b in zip(unit(i, -s), unit(j, t), strict=True))
        half[diagonal] += neighbour(corner, unit(i, -s))
    return {
        offset: half[offset] + neighbour(half[tuple(-side for side in offset)], offset)
        for offset in sorted(half)
    }
