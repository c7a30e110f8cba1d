"""Flow past an obstacle, by the lattice Boltzmann method."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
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
    precision_of,
    require_positive,
)
from dynax.systems._d2q9 import SOUND_SPEED, Moments, equilibrium
from dynax.systems._flow_boundary import Boundary, find_boundary, inflow_profile
from dynax.systems._flow_step import crop_rows, make_advance, pad_rows
from dynax.systems._grid import AbstractGridSystem, State, random_blocks
from dynax.systems._obstacle import Obstacle

FASTEST_INFLOW = 0.125  # cells per step; the flow beside a body is over twice as fast


def _as_obstacle(value: Any) -> Obstacle | None:
    return value if value is None or isinstance(value, Obstacle) else Obstacle(value)


def _measurement[Result](method: Callable[[Any, State], Result]) -> Callable[[Any, State], Result]:
    """Check the state, and compile a method to run in the state's precision."""
    compiled = eqx.filter_jit(method)

    @functools.wraps(method)
    def measure(flow: "CylinderFlow", state: State) -> Result:
        flow.check_state(state)
        with precision_of(state, flow):
            return compiled(flow, state)

    return measure


class CylinderFlow(AbstractGridSystem):
    """Incompressible flow along x past an obstacle, on a D2Q9 lattice of (y, x).

    The viscosity is `speed·radius/reynolds`: the Reynolds number uses the obstacle's radius.
    With `dx = dt = 1` everything is in lattice units. The defaults are a case of Herzog (2021),
    which sheds a vortex street on 180 × 520 cells.
    """

    obstacle: Obstacle | None = eqx.field(default=None, converter=_as_obstacle)
    """An `Obstacle` or a mask. By default `Obstacle.one_cylinder`, at the state's size."""
    reynolds: Parameter = parameter(250.0)
    speed: Parameter = parameter(0.04)
    """The mean speed of the inflow."""
    dx: Parameter = parameter(1.0)
    dt: Parameter = parameter(1.0)
    channel: bool = eqx.field(default=False, static=True, kw_only=True)
    """No-slip sides and a parabolic inflow, in place of periodic sides and a uniform one."""

    periodic: ClassVar[bool] = False
    fields: ClassVar[tuple[str, ...]] = Moments._fields
    dimensions: ClassVar[tuple[int, ...]] = (2,)
    default_shape: ClassVar[tuple[int, ...]] = (180, 520)
    free_parameters: ClassVar[tuple[str, ...]] = ("reynolds", "speed")

    def __check_init__(self) -> None:
        require_positive(reynolds=self.reynolds, speed=self.speed)

    def step(self, state: State, t: Float[Array, ""] | float = 0.0) -> State:
        return self.loop(state, "forward").step(state, t)

    def loop(self, state: State, adjoint: Adjoint) -> Loop:
        lattice = _Lattice(self, state)
        viscosity = (
            lattice.speed * lattice.obstacle.radius / jnp.asarray(self.reynolds, state.dtype)
        )
        return Loop(
            make_advance(lattice.boundary(), lattice.solid, 1 / (3 * viscosity + 0.5)),
            enter=lambda state: Moments(*map(pad_rows, lattice.moments(state))),
            leave=lambda moments: jnp.stack([crop_rows(m) for m in moments]) * lattice.units,
        )

    @_measurement
    def forces(self, state: State) -> Float[Array, " 2"]:
        """Drag and lift on the whole obstacle, per unit depth and density. It is an observer."""
        lattice = _Lattice(self, state)
        force = lattice.boundary().force(lattice.moments(state))
        return force * jnp.asarray(self.dx**3 / self.dt**2, state.dtype)

    @_measurement
    def force_coefficients(self, state: State) -> Float[Array, " 2"]:
        """`forces` over `½·speed²·diameter`. It is an observer."""
        forces, radius = self.forces(state), self.obstacle_on(state.shape[1:]).radius
        return forces / jnp.asarray(self.speed**2 * radius * self.dx, state.dtype)

    def outputs(self, state: State) -> dict[str, Float[Array, "y x"]]:
        return dict(zip(("ux", "uy", "density", "vorticity"), self._outputs(state), strict=True))

    @_measurement
    def _outputs(self, state: State) -> tuple[Float[Array, "y x"], ...]:
        lattice = _Lattice(self, state)
        ux, uy = state[:2]
        wrapped = (jnp.roll(ux, -1, 0) - jnp.roll(ux, 1, 0)) / 2
        across = jnp.asarray(jnp.gradient(ux, axis=0)) if self.channel else wrapped
        curl = (jnp.asarray(jnp.gradient(uy, axis=1)) - across) / jnp.asarray(self.dx, state.dtype)
        density = 1 + lattice.moments(state).pressure / SOUND_SPEED**2
        return ux, uy, density, jnp.where(lattice.solid, 0, curl)

    def obstacle_on(self, shape: Sequence[int]) -> Obstacle:
        """The obstacle that a grid of this shape holds."""
        self.check_shape(shape)
        return Obstacle.one_cylinder(shape) if self.obstacle is None else self.obstacle

    def initial_state(
        self, key: PRNGKeyArray, shape: Sequence[int] | None = None, dtype: DTypeLike = jnp.float32
    ) -> State:
        if shape is None and self.obstacle is not None:
            shape = self.obstacle.shape
        return super().initial_state(key, shape, dtype)

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        """The inflow everywhere, with a weak random cross flow that sets off the shedding."""
        gusts = 0.1 * (random_blocks(key, shape[1:], max(1, min(shape) // 3)) - 0.5)
        return self._inflow_everywhere(shape, gusts)

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> State:
        """The inflow everywhere."""
        return self._inflow_everywhere(tuple(shape), jnp.zeros((), dtype))

    def useful_outputs(self, unknowns: Sequence[str]) -> Sequence[str]:
        return "ux", "uy"

    def guess_parameters(
        self, frames: Float[Array, "time y x"], interval: Parameter
    ) -> dict[str, Float[Array, ""]]:
        """The flow is incompressible, so all that enters crosses the first column."""
        return {"speed": jnp.nanmean(frames[..., 0])}

    def largest_stable_dt(self, state: State) -> Float[Array, ""]:
        peak = self.speed * (1.5 if self.channel else 1.0)
        return jnp.asarray(FASTEST_INFLOW * self.dx / peak)

    def check_shape(self, shape: Sequence[int]) -> None:
        super().check_shape(shape)
        if self.obstacle is not None and tuple(shape) != self.obstacle.shape:
            raise InputError(
                f"the grid must have the obstacle's shape {self.obstacle.shape}, not {tuple(shape)}"
            )

    def check_state(self, state: State) -> None:
        super().check_state(state)
        self.check_shape(state.shape[1:])

    @eqx.filter_jit
    def _inflow_everywhere(self, shape: Sequence[int], slope: Float[Array, "..."]) -> State:
        fluid = ~jnp.asarray(self.obstacle_on(shape).mask)
        y = jnp.arange(shape[0], dtype=slope.dtype)[:, None]
        ux = jnp.asarray(self.speed, y.dtype) * inflow_profile(y, shape[0], self.channel) * fluid
        return jnp.stack(equilibrium(ux, slope * ux, jnp.zeros_like(ux)))


class _Lattice:
    """A flow in lattice units, at a state's size and precision."""

    def __init__(self, flow: CylinderFlow, state: State) -> None:
        self.obstacle = cast_floats(flow.obstacle_on(state.shape[1:]), state.dtype)
        self.solid, self.channel = jnp.asarray(self.obstacle.mask), flow.channel
        unit = jnp.asarray(flow.dx / flow.dt, state.dtype)
        self.speed = jnp.asarray(flow.speed, state.dtype) / unit
        self.units = jnp.stack([unit] * 2 + [unit * unit] * 3)[:, None, None]

    def moments(self, state: State) -> Moments:
        return Moments(*(state / self.units))

    def boundary(self) -> Boundary:
        return find_boundary(self.obstacle, self.speed, self.channel)
