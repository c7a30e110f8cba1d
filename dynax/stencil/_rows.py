"""How the fused kernel's fields lie in memory."""

import dataclasses
import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.stencil._lanewise import LANES

GHOSTS = {1: 16, 2: 8, 3: 4}
WIDEST_TILE = {1: 4, 2: 4, 3: 2}


@dataclasses.dataclass(frozen=True)
class Rows:
    """Each grid row is cut into tiles, and each tile is padded to whole vectors of lanes.

    A tile is `ghosts` columns that stand for its left neighbour, the columns that it owns, as
    many ghosts again, and padding. Only owned columns hold data: the kernel fills the ghosts as
    it loads. A no-flux row that fits in one tile needs none.
    """

    grid: tuple[int, ...]
    tiles: int
    vectors: int
    ghosts: int

    @property
    def width(self) -> int:
        return self.vectors * LANES

    @property
    def owned(self) -> int:
        """Columns that a tile owns, but for the last."""
        return math.ceil(self.grid[-1] / self.tiles)

    @property
    def last_owned(self) -> int:
        return self.grid[-1] - (self.tiles - 1) * self.owned

    @property
    def field_length(self) -> int:
        return math.prod(self.grid[:-1]) * self.tiles * self.width

    @property
    def margin(self) -> int:
        """Room at both ends for the loads of ghosts, which read a whole vector."""
        return self.width if self.ghosts else 0

    def length(self, fields: int) -> int:
        return fields * self.field_length + 2 * self.margin

    def pack(self, fields: Float[Array, "fields *grid"]) -> Float[Array, " packed"]:
        rows = fields.reshape(-1, self.grid[-1])
        tiles = jnp.pad(rows, ((0, 0), (0, self.owned - self.last_owned))).reshape(-1, self.owned)
        tiles = jnp.pad(tiles, ((0, 0), (self.ghosts, self.width - self.owned - self.ghosts)))
        return jnp.pad(tiles.ravel(), self.margin)

    def unpack(self, packed: Float[Array, " packed"]) -> Float[Array, "fields *grid"]:
        tiles = packed[self.margin : len(packed) - self.margin].reshape(-1, self.width)
        rows = tiles[:, self.ghosts : self.ghosts + self.owned].reshape(-1, self.tiles * self.owned)
        return rows[:, : self.grid[-1]].reshape(-1, *self.grid)


def choose_rows(grid: tuple[int, ...], fields: int, periodic: bool) -> Rows:
    """The cut that wastes the fewest lanes."""
    columns = grid[-1]
    widest = max(1, min(WIDEST_TILE[len(grid)], 16 // fields))
    if not periodic and columns <= widest * LANES:
        return Rows(grid, 1, math.ceil(columns / LANES), 0)
    ghosts = min(GHOSTS[len(grid)], columns)

    def cut(vectors: int) -> Rows:
        tiles = math.ceil(columns / (vectors * LANES - 2 * ghosts))
        # The last tile must own enough columns to fill its neighbours' ghosts.
        while Rows(grid, tiles, vectors, ghosts).last_owned < ghosts:
            tiles += 1
        return Rows(grid, tiles, vectors, ghosts)

    return min(map(cut, range(1, widest + 1)), key=lambda rows: rows.field_length)
