"""What reaches the cells beside a wall, the inlet or the outlet, in lattice units.

These cells are few, so they are listed, and the rest of the grid streams without conditions.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dynax.systems._d2q9 import CX, CY, OPPOSITE, SOUND_SPEED, WEIGHTS, Moments, population
from dynax.systems._obstacle import Obstacle

Links = Float[Array, "9 cells"]
"""One value for each direction in which a population arrives at each listed cell."""


class Boundary(NamedTuple):
    sources: Int[Array, "9 cells"]
    """The flat index that each population comes from. Direction 0 gives the cells themselves."""
    blend: tuple[Links, Links, Links, Links]
    """The weights of what streams in along a link, what streams in from the other side, what
    the cell sends against the link, and what it sends along it."""
    inflow: Links
    outlet_shares: Float[Array, " cells"]
    """The weights that give a mean over the outlet."""
    mean_outflow: Float[Array, ""]
    """The speed at the outlet that balances the inflow."""
    from_outlet: Bool[Array, "9 cells"]
    from_obstacle: Bool[Array, "9 cells"]

    def arrivals(self, moments: Moments) -> Links:
        """The populations at the listed cells after streaming."""
        return self._exchange(moments)[0]

    def force(self, moments: Moments) -> Float[Array, " 2"]:
        """The x and y momentum that the next streaming gives to the obstacle."""
        arrived, sent = self._exchange(moments)
        exchanged = jnp.where(self.from_obstacle, arrived + sent[OPPOSITE], 0).sum(axis=1)
        return -jnp.stack([jnp.sum(c.astype(sent.dtype) * exchanged) for c in (CX, CY)])

    def _exchange(self, moments: Moments) -> tuple[Links, Links]:
        around = Moments(
            *(field.ravel().at[self.sources].get(mode="promise_in_bounds") for field in moments)
        )
        own = Moments(*(field[:1] for field in around))
        pressure = jnp.where(self.from_outlet, self._outlet_pressure(around.ux), around.pressure)
        streamed, sent = population(around._replace(pressure=pressure)), population(own)
        parts = (streamed, streamed[OPPOSITE], sent[OPPOSITE], sent)
        return sum((w * part for w, part in zip(self.blend, parts, strict=True)), self.inflow), sent

    def _outlet_pressure(self, ux: Links) -> Links:
        """That of a plane sound wave which carries the excess outflow, so that none reflects.

        Fluid that a vortex draws back in pays for its speed, or it would feed the vortex.
        """
        wave = SOUND_SPEED * jnp.sum(self.outlet_shares * (ux[0] - self.mean_outflow))
        return wave - 0.5 * jnp.minimum(ux, 0) ** 2


def inflow_profile(y: Float[Array, "..."], height: int, channel: bool) -> Float[Array, "..."]:
    """The inflow over its mean. A channel's walls are half a cell beyond the outer rows."""
    across = (y + 0.5) / height
    return 6 * across * (1 - across) if channel else jnp.ones_like(y)


def find_boundary(obstacle: Obstacle, speed: Float[Array, ""], channel: bool) -> Boundary:
    (height, length), dtype = obstacle.shape, speed.dtype
    cells = jnp.concatenate([obstacle.rim, obstacle.sides] if channel else [obstacle.rim])
    cy, cx = (jnp.asarray(c[:, None], cells.dtype) for c in (CY, CX))
    y, x = cells // length - cy, cells % length - cx
    # Beyond the outlet the last column repeats.
    rows, columns = y % height, jnp.clip(x, 0, length - 1)

    from_side = (y != rows) & channel
    from_solid = jnp.asarray(obstacle.mask)[rows, columns] & ~from_side
    from_inlet = (x < 0) & ~from_side
    from_obstacle = from_solid & ~from_inlet
    blocked = from_side | from_inlet | from_obstacle

    distance = jnp.asarray(obstacle.distance, dtype)[rows, columns]
    outside, inside = jnp.maximum(distance[0], 0), jnp.maximum(-distance, 0)
    is_placed = from_obstacle & (outside + inside > 0)
    fraction = jnp.where(is_placed, outside / jnp.where(is_placed, outside + inside, 1), 0.5)

    midway = y.astype(dtype) + cy.astype(dtype) / 2
    pushed = 6 * WEIGHTS[:, None].astype(dtype) * speed * inflow_profile(midway, height, channel)
    inflow = jnp.where(from_inlet, pushed, 0)
    from_outlet = (x == length) & ~blocked
    is_outlet = from_outlet.any(axis=0).astype(dtype)
    return Boundary(
        sources=rows * length + columns,
        blend=_bounce(blocked, fraction),
        inflow=inflow,
        outlet_shares=is_outlet / is_outlet.sum(),
        mean_outflow=inflow.sum() / is_outlet.sum(),
        from_outlet=from_outlet,
        from_obstacle=from_obstacle,
    )


def _bounce(blocked: Bool[Array, "9 cells"], fraction: Links) -> tuple[Links, Links, Links, Links]:
    """Bouzidi's linear bounce-back from a wall at this fraction of each blocked link."""
    is_near = fraction < 0.5
    # A near wall needs fluid on the cell's other side. Without it, take the wall as halfway.
    behind = jnp.where(is_near & ~blocked[OPPOSITE], 1 - 2 * fraction, 0)
    along = 1 - 0.5 / jnp.where(is_near, 0.5, fraction)
    against = jnp.where(blocked, 1 - behind - along, 0)
    return (~blocked).astype(fraction.dtype), behind, against, along
