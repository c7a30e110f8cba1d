"""The XLA path for tissue on a CPU, with the grid laid out as one line.

Conductances are zero across every edge, so a neighbour is a fixed distance along the line,
whatever lies there. They are also mutual, so half of them are read as the neighbour's own.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.stencil._laplacian import Offset
from dynax.stencil._rule import Inputs, Values
from dynax.stencil._xla import XlaEngine

Line = Float[Array, "pieces length"]
"""Cut into pieces that threads share, with spare ones at both ends."""

LONGEST_PIECE = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class FlatEngine(XlaEngine):
    conductances: Sequence[Mapping[Offset, int]]
    """For each field that diffuses, which map holds its conductance to each neighbour."""

    def pack(self, fields: Float[Array, "fields *grid"]) -> Values:
        return [self.pack_map(field) for field in fields]

    def unpack(self, fields: Values) -> Float[Array, "fields *grid"]:
        return jnp.stack([self._unpack_map(field) for field in fields])

    def pack_map(self, values: Float[Array, "*grid"]) -> Line:
        return jnp.pad(values.reshape(-1, self._length), ((self._spare,) * 2, (0, 0)))

    def backward(
        self, fields: Values, inputs: Inputs, steps: int, cotangent: Values, wanted: Inputs
    ) -> tuple[Values, Inputs]:
        fields, maps, cotangent = jax.tree.map(self._unpack_map, (fields, inputs.maps, cotangent))
        cotangent, found = XlaEngine(self.rule, self.grid).backward(
            fields, inputs._replace(maps=maps), steps, cotangent, wanted
        )
        cotangent, maps = jax.tree.map(self.pack_map, (cotangent, found.maps))
        return cotangent, found._replace(maps=maps)

    def _step(self, inputs: Inputs, fields: Values, signals: Values) -> Values:
        maps = [self._read(values) for values in inputs.maps]
        for positions in self.conductances:
            for offset, position in positions.items():
                opposite = tuple(-side for side in offset)
                if offset < opposite:
                    maps[position] = self._read(inputs.maps[positions[opposite]], offset)
        diffusing = fields[: self.rule.diffusing]
        taps = [{o: self._read(field, o) for o in self.rule.offsets} for field in diffusing]
        cell = [self._read(field) for field in fields]
        return self.rule.on_grid(2).forward(cell, taps, Inputs(inputs.constants, maps, signals))

    def _read(self, line: Line, offset: Offset = ()) -> Line:
        """Each cell's neighbour. The spare pieces repeat the outermost, since padding the result
        would put a branch in XLA's vectorised loop."""
        start, cells = self._spare * self._length + self._distance(offset), math.prod(self.grid)
        pieces = line.ravel()[start : start + cells].reshape(-1, self._length)
        index = jnp.clip(jnp.arange(len(line)) - self._spare, 0, len(pieces) - 1)
        return pieces.at[index].get(mode="promise_in_bounds")

    def _unpack_map(self, line: Line) -> Float[Array, "*grid"]:
        return line[self._spare : -self._spare].reshape(self.grid)

    def _distance(self, offset: Offset) -> int:
        return sum(side * math.prod(self.grid[axis + 1 :]) for axis, side in enumerate(offset))

    @property
    def _length(self) -> int:
        rows, most = math.prod(self.grid[:-1]), max(1, LONGEST_PIECE // self.grid[-1])
        return self.grid[-1] * max(count for count in range(1, most + 1) if rows % count == 0)

    @property
    def _spare(self) -> int:
        return math.ceil(max(map(self._distance, self.rule.offsets)) / self._length)
