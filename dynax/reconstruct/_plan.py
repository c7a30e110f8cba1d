"""How large a network is, and how long it trains."""

import dataclasses
import math
from typing import Literal

from dynax.training import Settings

Scale = Literal["smoke", "cpu", "paper"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Sides are those of a square; in 1D and 3D, pieces have as many cells."""

    settings: Settings
    widths: tuple[int, ...]
    blocks: int = 1
    patch: int = 2
    rim: int = 3
    """These four shape the U-Net."""
    filters: int
    """The channels in the first level of the papers' networks."""
    units: int
    """Of the echo state network."""
    tile: int
    """The side of the frames in a pool, on which observers act."""
    cells: int
    """The cells in all of a pool's targets."""
    crop: int
    """The side of the pieces in a batch."""
    reuse: float = 1.5
    """How often each cell of a pool is drawn, on average, before the next pool."""
    whitening_floor: float = 1e-3
    """Changes between frames are amplified unless they have less of the variance than this."""
    half_depth: float = math.inf
    """A layer's weight in the loss halves over this depth, as deep errors are mostly chance."""
    sampling_steps: int = 20
    members: int = 16
    """These two are the diffusion model's."""

    def with_settings(self, **changes: object) -> "Plan":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def tile_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return piece_of(shape, self.tile)

    def count(self, tile: tuple[int, ...]) -> int:
        """How many tiles of this shape make a pool."""
        return min(math.ceil(self.cells / math.prod(tile)), MOST_TILES)


MOST_TILES = 4096


def piece_of(shape: tuple[int, ...], side: int, multiple: int = 1) -> tuple[int, ...]:
    """A piece of an array with about `side`² cells, whose sides `multiple` divides."""
    own = max(side ** (2 / len(shape)), min(side, 16))
    return tuple(min(size, multiple * math.ceil(round(own) / multiple)) for size in shape)
