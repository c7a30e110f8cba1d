"""One grid on several devices: each advances a slab, and trades halos with its neighbours."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from dynax._errors import InputError
from dynax.core import DEVICE_AXIS, device_mesh
from dynax.stencil._rule import Inputs

Fields = Float[Array, "fields *grid"]

WIDEST_HALO = 8
BY_ROWS = PartitionSpec(None, DEVICE_AXIS)


@dataclasses.dataclass(frozen=True)
class Slabs:
    """The grid cut along its first axis. A halo of n rows lasts for n steps."""

    grid: tuple[int, ...]
    devices: int
    periodic: bool

    def __post_init__(self) -> None:
        if self.grid[0] % self.devices:
            raise InputError(
                f"the grid's first axis has {self.grid[0]} cells, which {self.devices} devices "
                "cannot share equally; choose a multiple"
            )

    @property
    def halo(self) -> int:
        return min(WIDEST_HALO, self.grid[0] // self.devices)

    @property
    def padded_grid(self) -> tuple[int, ...]:
        return (self.grid[0] // self.devices + 2 * self.halo, *self.grid[1:])

    def place(self, fields: Fields) -> Fields:
        sharding = NamedSharding(device_mesh(self.devices), BY_ROWS)
        return jax.lax.with_sharding_constraint(fields, sharding)

    def advance(
        self,
        on_slab: Callable[[Fields, Inputs, int], Fields],
        state: Fields,
        inputs: Inputs,
        steps: int,
    ) -> Fields:
        """`on_slab` may treat a padded slab's ends as it likes: the damage stays in the halo."""

        def on_device(slab: Fields, inputs: Inputs) -> Fields:
            maps = [self._pad(values[None])[0] for values in inputs.maps]

            def burst(slab: Fields, signals: list[Array], count: int) -> tuple[Fields, None]:
                padded = on_slab(self._pad(slab), Inputs(inputs.constants, maps, signals), count)
                return padded[:, self.halo : -self.halo], None

            bursts, left = divmod(steps, self.halo)
            if bursts:
                signals = [s[: steps - left].reshape(bursts, -1) for s in inputs.signals]
                slab = jax.lax.scan(
                    functools.partial(burst, count=self.halo), slab, signals, bursts
                )[0]
            return (
                burst(slab, [s[steps - left :] for s in inputs.signals], left)[0] if left else slab
            )

        specs = BY_ROWS, Inputs(PartitionSpec(), PartitionSpec(DEVICE_AXIS), PartitionSpec())  # pyright: ignore
        mesh = device_mesh(self.devices)
        spread = jax.shard_map(
            on_device, mesh=mesh, in_specs=specs, out_specs=BY_ROWS, check_vma=False
        )
        # Without this a gradient would keep a padded slab for every burst of the run.
        return jax.checkpoint(spread)(state, inputs)

    def _pad(self, slab: Fields) -> Fields:
        def passed(rows: Fields, side: int) -> Fields:
            pairs = [(device, (device + side) % self.devices) for device in range(self.devices)]
            return jax.lax.ppermute(rows, DEVICE_AXIS, pairs)

        first, last = slab[:, : self.halo], slab[:, -self.halo :]
        before, after = passed(last, 1), passed(first, -1)
        if not self.periodic:  # a mirror image is exactly a no-flux edge
            device = jax.lax.axis_index(DEVICE_AXIS)
            before = jnp.where(device == 0, first[:, ::-1], before)
            after = jnp.where(device == self.devices - 1, last[:, ::-1], after)
        return jnp.concatenate([before, slab, after], axis=1)
