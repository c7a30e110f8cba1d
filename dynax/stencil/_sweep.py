"""One launch of the fused kernel, described without reference to the GPU."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.stencil._lanewise import LANES, Machine
from dynax.stencil._laplacian import Offset
from dynax.stencil._rows import Rows
from dynax.stencil._rule import Rule, Taps, Values
from dynax.stencil._tiling import Tiling


class Cell(NamedTuple):
    fields: Values
    taps: Taps
    reads: Values


Update = Callable[[int, Cell, Values, Machine], tuple[Values, dict[int, Array]]]
"""From (step, cell, scalars, machine) to the new fields, and the cell's part of each sum."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """`tiling.depth` steps of `update` over the whole grid."""

    update: Update
    rule: Rule
    fields: int
    layout: Rows
    tiling: Tiling
    reads: Sequence[Sequence[tuple[int, int]]]
    """For each step, the (source, field) of each value that its cells read."""
    kept_steps: Sequence[int]
    sums: Sequence[int]
    interpret: bool

    @property
    def diffusing(self) -> int:
        return self.rule.diffusing

    @property
    def periodic(self) -> bool:
        return self.rule.periodic

    @property
    def spans(self) -> list[int]:
        return self.tiling.spans(self.layout.grid)

    @property
    def reach(self) -> tuple[int, int]:
        return self.tiling.reach(self.layout.grid)

    @functools.cached_property
    def offsets(self) -> dict[Offset, tuple[int, int, int]]:
        """Each of the rule's offsets as (dz, dy, dx)."""
        reach_z, reach_y = self.reach
        return {
            offset: (offset[0] * reach_z, offset[-2] if reach_y else 0, offset[-1])
            for offset in self.rule.offsets
        }


@functools.partial(jax.jit, static_argnums=0)
def run_sweep(
    sweep: Sweep,
    scalars: Float[Array, "#members scalars"],
    state: Float[Array, "members packed"],
    *sources: Float[Array, "#members _"],
) -> tuple[list[Float[Array, "members packed"]], dict[int, Float[Array, " members"]]]:
    """The state after each kept step, and each sum over the grid."""
    from dynax.stencil._block import launch  # slow to import

    outputs = launch(sweep, scalars, state, *sources)
    if not sweep.sums:
        return outputs, {}
    totals = outputs.pop().reshape(len(state), -1, len(sweep.sums), LANES).sum((1, 3))
    return outputs, dict(zip(sweep.sums, jnp.unstack(totals, axis=1), strict=True))
