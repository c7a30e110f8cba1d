"""How large a network is, and how long it trains."""

import dataclasses
import math
from typing import Literal

from dynax._errors import InputError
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
    half_depth: float = math.inf
    """A layer's weight in the loss halves over this depth, as deep errors are mostly chance."""
    sampling_steps: int = 20
    members: int = 16
    """These two are the diffusion model's."""

    def with_settings(self, **changes: object) -> "Plan":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def count(self, tile: tuple[int, ...]) -> int:
        """How many tiles of this shape make a pool."""
        return min(math.ceil(self.cells / math.prod(tile)), MOST_TILES)


MOST_TILES = 4096

PLANS: dict[Scale, Plan] = {
    "smoke": Plan(
        settings=Settings(steps=40, batch=4, learning_rate=1e-2, check_every=10),
        widths=(8,), filters=4, units=16, tile=32, cells=16 * 32**2, crop=16,
    ),
    "cpu": Plan(
        settings=Settings(steps=1500, batch=4, learning_rate=6e-3, check_every=150),
        widths=(16, 24, 32, 32), filters=8, units=96, tile=256, cells=32 * 256**2, crop=64,
    ),
    "paper": Plan(
        settings=Settings(steps=10_000, batch=8, learning_rate=2e-3, weight_decay=0.02),
        widths=(48, 96, 160, 256, 256, 256), blocks=2, filters=32, units=500, tile=512,
        cells=256 * 512**2, crop=512,
    ),
}  # fmt: skip


def plan_for(scale: Scale) -> Plan:
    if scale not in PLANS:
        raise InputError(f"the scale must be one of {', '.join(PLANS)}, not {scale!r}")
    return PLANS[scale]


def piece_of(shape: tuple[int, ...], side: int, multiple: int = 1) -> tuple[int, ...]:
    """A piece of an array with about `side`² cells, whose sides `multiple` divides."""
    own = max(side ** (2 / len(shape)), min(side, 16))
    return tuple(min(size, multiple * math.ceil(round(own) / multiple)) for size in shape)
