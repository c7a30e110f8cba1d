"""The Lorenz-96 model."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import Adjoint, Loop, Parameter, parameter
from dynax.stencil import GPU_UNROLL, on_cpu
from dynax.systems._grid import AbstractGridSystem, State
from dynax.systems._ode import AbstractODE
from dynax.systems._runge_kutta import RK4, Time, explicit_step, unfused

Sites = Float[Array, " sites"]

BEHIND, AHEAD = 2, 1
"""How far a site's rate reaches along the ring."""
STAGES = len(RK4.stages)


class Lorenz96(AbstractODE, AbstractGridSystem):
    """`dxᵢ/dt = (xᵢ₊₁ − xᵢ₋₂)·xᵢ₋₁ − xᵢ + forcing`, on a ring of N sites.

    The state has shape (1, N), and the forcing is one number or one per site. The defaults are
    those of Herzog (2021), which are chaotic after a transient of 2000 steps.
    """

    forcing: Parameter = parameter(8.0)
    dt: Parameter = parameter(0.01)

    dx: ClassVar[float] = 1.0
    is_smooth: ClassVar[bool] = False
    periodic: ClassVar[bool] = True
    fields: ClassVar[tuple[str, ...]] = ("x",)
    dimensions: ClassVar[tuple[int, ...]] = (1,)
    default_shape: ClassVar[tuple[int, ...]] = (32,)
    free_parameters: ClassVar[tuple[str, ...]] = ("forcing",)

    def vector_field(self, state: State, t: Time = 0.0) -> State:
        return _ring_rates(state[0], self.forcing)[None]

    def loop(self, state: State, adjoint: Adjoint) -> Loop:
        if self.solver is not None:
            return super().loop(state, adjoint)
        if on_cpu():
            step, unroll = _step_by_stage, 1
        else:
            step, unroll = _step_by_site, GPU_UNROLL

        # A gradient keeps one state per step, and computes the stages again.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def scanned(x: Sites, t: Time) -> tuple[Sites, None]:
            return step(x, t, self.forcing, self.dt), None

        @jax.checkpoint
        def advance(x: Sites, times: Float[Array, " steps"]) -> Sites:
            return jax.lax.scan(scanned, x, times, unroll=unroll)[0]

        return Loop(advance, enter=lambda state: state[0], leave=lambda x: x[None])

    def check_state(self, state: State) -> None:
        super().check_state(state)
        sites = state.shape[1]
        if sites <= BEHIND + AHEAD:
            raise InputError(f"Lorenz96 needs at least {BEHIND + AHEAD + 1} sites, not {sites}")
        self._check_forcing(sites)

    def _check_forcing(self, sites: int) -> None:
        if jnp.shape(self.forcing) not in ((), (sites,)):
            raise InputError(
                f"the forcing must be one number or one for each of the {sites} sites, "
                f"not shape {jnp.shape(self.forcing)}"
            )

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> State:
        self._check_forcing(shape[0])
        return jnp.full((1, *shape), self.forcing, dtype)

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        """Rest, with a tenth of the sites moved by up to 0.01."""
        order, size = jax.random.uniform(key, (2, *shape), jnp.float32, -0.01, 0.01)
        moved = jnp.argsort(order)[: max(1, round(shape[0] / 10))]
        return self.rest_state(shape).at[0, moved].add(size[moved])


def _rate(second_behind: Sites, behind: Sites, x: Sites, ahead: Sites, forcing: Parameter) -> Sites:
    return (ahead - second_behind) * behind - x + forcing


def _rates(x: Sites, forcing: Parameter) -> Float[Array, " sites-3"]:
    """The rate of each site of a row that has all its neighbours there."""
    return _rate(x[:-3], x[1:-2], x[2:-1], x[3:], forcing)


def _ring_rates(x: Sites, forcing: Parameter) -> Sites:
    return _rates(_wrap(x, 1), forcing)


def _wrap(x: Sites | Parameter, stages: int) -> Float[Array, " wider"]:
    """The ring as a row, with the margins that this many stages use up."""
    return jnp.pad(x, (stages * BEHIND, stages * AHEAD), mode="wrap")


def _trim(x: Sites, stages: int) -> Float[Array, " narrower"]:
    return x[stages * BEHIND : len(x) - stages * AHEAD]


def _step_by_stage(x: Sites, t: Time, forcing: Parameter, dt: Parameter) -> Sites:
    """RK4 for a CPU: the ring is wrapped once, and each stage is one loop without branches."""
    wide = _wrap(x, STAGES)

    def rates(row: Sites, stage: int) -> Sites:
        return _rates(row, _wrap(forcing, STAGES - stage) if jnp.ndim(forcing) else forcing)

    def combine() -> Sites:
        moves = (_trim(a, 3) - x) + 2 * (_trim(b, 2) - x) + (_trim(c, 1) - x)
        return x + (moves / 3 + dt / 6 * rates(c, 4))

    a = unfused(t, lambda: _trim(wide, 1) + dt / 2 * rates(wide, 1))
    b = unfused(t, lambda: _trim(wide, 2) + dt / 2 * rates(a, 2))
    c = unfused(t, lambda: _trim(wide, 3) + dt * rates(b, 3))
    return unfused(t, combine)


@jax.custom_jvp
def _step_by_site(x: Sites, t: Time, forcing: Parameter, dt: Parameter) -> Sites:
    """RK4 for a GPU, in one kernel: each site steps its own copy of all the sites that reach it.

    The copy is closed into a small ring, whose seam is too far away to be felt within a step.
    """
    offsets = range(-STAGES * BEHIND, STAGES * AHEAD + 1)
    forcings = [jnp.roll(forcing, -o) if jnp.ndim(forcing) else forcing for o in offsets]

    def rates(ring: list[Sites], _: Time) -> list[Sites]:
        return [
            _rate(ring[i - 2], ring[i - 1], ring[i], ring[(i + 1) % len(ring)], forcings[i])
            for i in range(len(ring))
        ]

    ring = explicit_step(RK4, rates, dt, [jnp.roll(x, -offset) for offset in offsets], t)
    # Without the barrier XLA merges unrolled steps, and computes each many times over.
    return jax.lax.optimization_barrier(ring[offsets.index(0)])


@_step_by_site.defjvp
def _step_by_site_jvp(primals: tuple, tangents: tuple) -> tuple[Sites, Sites]:
    """The derivative of the plain step, since that of all the copies is very slow to compile."""

    def plain(x: Sites, t: Time, forcing: Parameter, dt: Parameter) -> Sites:
        return explicit_step(RK4, lambda x, _: _ring_rates(x, forcing), dt, x, t)

    tangent = jax.jvp(plain, primals, tangents)[1]
    return _step_by_site(*primals), jax.lax.optimization_barrier(tangent)
