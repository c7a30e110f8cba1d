"""Reynolds's flocking agents, in a box with reflecting walls."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import (
    Adjoint,
    Loop,
    Parameter,
    cast_floats,
    parameter,
    require_positive,
    scan_steps,
)
from dynax.systems._neighbours import Columns, sum_over_neighbours
from dynax.systems._system import AbstractSystem

Vectors = Float[Array, "agents 2"]

CORE = 0.2
"""The fraction of the separation radius within which repulsion stops growing."""
STALL = 1e-3
"""The fraction of the cruising speed below which an agent loses its heading."""


class Flock(NamedTuple):
    """The state of `Boids`, as (x, y)."""

    position: Vectors
    velocity: Vectors


class Boids(AbstractSystem):
    """Agents that steer towards their neighbours, match their velocity and avoid the closest.

    A neighbour's weight falls smoothly to zero at the rule's radius, so that runs have useful
    gradients. The box is a square of side `box`, centred on the origin. The count and the box are
    those of Herzog (2021), which gives no weights or radii. A box of `sqrt(1000·agents)` keeps
    that density.

    Attributes:
        cohesion: Acceleration per unit of distance to the neighbours' centre.
        alignment: The rate at which a velocity approaches the neighbours' mean.
        separation: The scale of the acceleration away from each close neighbour.
        propulsion: The rate at which a speed approaches `speed`.
        radius: The range of cohesion and alignment.
    """

    cohesion: Parameter = parameter(0.003)
    alignment: Parameter = parameter(0.15)
    separation: Parameter = parameter(0.2)
    propulsion: Parameter = parameter(0.05)
    speed: Parameter = parameter(3.0)
    radius: Parameter = parameter(50.0)
    separation_radius: Parameter = parameter(20.0)
    box: Parameter = parameter(1000.0)
    dt: Parameter = parameter(1.0)

    dimensions: ClassVar[tuple[int, ...]] = (1,)
    default_shape: ClassVar[tuple[int, ...]] = (1000,)
    free_parameters: ClassVar[tuple[str, ...]] = ("cohesion", "alignment", "separation")

    def __check_init__(self) -> None:
        sizes = ("speed", "radius", "separation_radius", "box")
        for name, value in vars(self).items():
            require_positive(allow_zero=name not in sizes, **{name: value})

    def step(self, state: Flock, t: Float[Array, ""] | float = 0.0) -> Flock:
        """One step, for `grad`. For `jvp`, use `simulate` with `adjoint="forward"`."""
        return cast_floats(self, state.position.dtype).loop(state, "checkpointed").step(state, t)

    def loop(self, state: Flock, adjoint: Adjoint) -> Loop:
        radii = (self.radius**-2, self.separation_radius**-2)
        reach = jnp.maximum(self.radius, self.separation_radius)

        def step(agents: Columns, _: Float[Array, ""]) -> Columns:
            position, velocity = agents[:2], agents[2:]
            # Both rules average over the same neighbours, so one sum serves them.
            targets = [
                self.cohesion * x + self.alignment * v
                for x, v in zip(position, velocity, strict=True)
            ]
            weight, towards, away = sum_over_neighbours(
                _interact, radii, [*position, *targets], reach, adjoint
            )
            speed = jnp.sqrt(velocity[0] ** 2 + velocity[1] ** 2 + (STALL * self.speed) ** 2)
            thrust = self.propulsion * (self.speed / speed - 1)
            repulsion = self.separation / self.separation_radius
            moved = []
            for x, v, pull, push in zip(position, velocity, towards, away, strict=True):
                v += self.dt * (pull / weight + repulsion * push + thrust * v)
                moved.append(_reflect(x + self.dt * v, v, self.box))
            (x, vx), (y, vy) = moved
            return x, y, vx, vy

        return Loop(
            scan_steps(step),
            enter=lambda state: tuple(self.outputs(state).values()),
            leave=lambda agents: Flock(jnp.stack(agents[:2], -1), jnp.stack(agents[2:], -1)),
        )

    def outputs(self, state: Flock) -> dict[str, Float[Array, " agents"]]:
        (x, y), (vx, vy) = state.position.T, state.velocity.T
        return {"x": x, "y": y, "vx": vx, "vy": vy}

    def useful_outputs(self, unknowns: Sequence[str]) -> Sequence[str]:
        return self.output_names()

    def check_measured(self, outputs: Sequence[str], unknowns: Sequence[str]) -> None:
        if not {"x", "y"} <= set(outputs):
            raise InputError(
                "who is whose neighbour depends on both coordinates; fit the fields x and y"
            )

    def complete_correction(self, change: Flock, interval: Parameter) -> Flock:
        """An agent that ended up elsewhere had another velocity, unless that is measured too."""
        is_measured = (change.velocity != 0).any()
        return change._replace(
            velocity=jnp.where(is_measured, change.velocity, change.position / interval)
        )

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Flock:
        """Agents that stand still on a square lattice."""
        self.check_shape(shape)
        position = self._place(jnp.arange(shape[0]), 0.5, _side(shape[0])).astype(dtype)
        return Flock(position, jnp.zeros_like(position))

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Flock:
        """Agents scattered without overlap, with any heading and speeds between 0.2 and 5."""
        keys, side = jax.random.split(key, 4), _side(4 * shape[0])
        sites = jax.random.permutation(keys[0], side**2)[: shape[0]]
        within = jax.random.uniform(keys[1], (*shape, 2), jnp.float32, 0.1, 0.9)
        speed = jax.random.uniform(keys[2], (*shape, 1), jnp.float32, 0.2, 5.0)
        angle = jax.random.uniform(keys[3], shape, jnp.float32, 0, 2 * math.pi)
        heading = jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=-1)
        return Flock(self._place(sites, within, side), speed * heading)

    def largest_stable_dt(self, state: Flock) -> Float[Array, ""]:
        """That of an agent in a flock, as a damped spring. Separation depends on the crowd."""
        damping = self.alignment + self.propulsion
        return 4 / (damping + jnp.sqrt(damping**2 + 4 * self.cohesion))

    def check_state(self, state: Flock) -> None:
        if not isinstance(state, Flock):
            raise InputError(
                f"Boids needs a Flock(position, velocity), not {type(state).__name__}; "
                "make one with initial_state"
            )
        position, velocity = state
        if position.shape[1:] != (2,) or position.shape != velocity.shape or not position.size:
            raise InputError(
                "position and velocity must both have shape (agents, 2), "
                f"not {position.shape} and {velocity.shape}"
            )
        if position.dtype not in (jnp.float32, jnp.float64) or position.dtype != velocity.dtype:
            raise InputError(
                "position and velocity must both be float32 or both float64, "
                f"not {position.dtype} and {velocity.dtype}"
            )
        for name, value in vars(self).items():
            if jnp.ndim(value):
                raise InputError(f"{name} has shape {jnp.shape(value)}; give one number")

    def _place(self, sites: Array, within: Vectors | float, side: int) -> Vectors:
        """Positions on a `side` × `side` board, in float32 so that every precision agrees."""
        corners = jnp.stack(jnp.divmod(sites, side), axis=-1).astype(jnp.float32)
        return jnp.asarray(self.box, jnp.float32) * ((corners + within) / side - 0.5)


def _side(sites: int) -> int:
    return math.ceil(math.sqrt(sites))


def _interact(radii: Sequence[Parameter], own: Columns, other: Columns) -> tuple:
    """One neighbour's weight, weighted pull and push. The radii come as inverse squares."""
    dx, dy, *pull = (theirs - mine for mine, theirs in zip(own, other, strict=True))
    seen, close = ((dx**2 + dy**2) * inverse for inverse in radii)
    weight = jnp.maximum(1 - seen, 0) ** 2
    push = -(jnp.maximum(1 - close, 0) ** 2 / (close + CORE**2))
    return weight, [weight * part for part in pull], [push * dx, push * dy]


def _reflect(x: Array, v: Array, box: Parameter) -> tuple[Array, Array]:
    """Fold a coordinate back into the box, however many walls it has crossed."""
    crossed = jnp.round(x / box)
    sign = 1 - 2 * (crossed % 2)
    return sign * (x - crossed * box), sign * v
