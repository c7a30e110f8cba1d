"""A learned vector field, as a stepper."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from dynax._errors import InputError
from dynax.core import (
    Adjoint,
    Loop,
    Parameter,
    Stepper,
    as_parameter,
    cast_floats,
    precision_of,
    scan_steps,
)
from dynax.discover._formula import Formula, as_text
from dynax.discover._network import Network, triangular
from dynax.discover._structures import AbstractEnergy, AbstractStructure, Scalar, State, Units
from dynax.systems import AbstractODE
from dynax.systems._runge_kutta import Time, gauss_step


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """What a model is built from, apart from its weights. `fit` describes the sizes."""

    structure: str
    names: tuple[str, ...]
    """Of the state's entries."""
    axes: int
    """How many of them are q."""
    p_is_velocity: bool
    separable: bool = True
    width: int = 0
    depth: int = 0
    terms: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Those that a formula may use."""

    @property
    def order(self) -> int:
        return len(self.names) // self.axes

    @property
    def learned(self) -> int:
        """How many of the rates, counted from the last, are unknown."""
        return self.axes if self.p_is_velocity else len(self.names)


class Diffusion(eqx.Module):
    network: Network
    size: State

    def factor(self, standard: State) -> Float[Array, "axes axes"]:
        """The L for which the diffusion tensor is L·Lᵀ."""
        return self.size[:, None] * triangular(self.network(standard), len(standard), positive=True)


class NeuralODE(AbstractODE):
    """A vector field of a chosen structure. Its state is one vector: q, and then any p."""

    structure: AbstractStructure
    units: Units
    layout: Layout = eqx.field(static=True)
    dt: Parameter = eqx.field(converter=as_parameter)
    """At first the data's interval, or a whole fraction of it that resolves the motion."""
    longest_dt: Parameter = eqx.field(converter=as_parameter)
    """The step with which it was fitted."""
    diffusion: Diffusion | None = None
    symplectic: bool = eqx.field(default=False, static=True)
    """Step by Gauss-Legendre and not by RK4, unless there is a `solver`."""

    default_shape: ClassVar[tuple[int, ...]] = ()
    dimensions: ClassVar[tuple[int, ...]] = (0,)
    free_parameters: ClassVar[tuple[str, ...]] = ()

    @property
    def has_energy(self) -> bool:
        return isinstance(self.structure, AbstractEnergy)

    def equations(self) -> list[str]:
        """A formula as text."""
        return as_text(self.coefficients())

    def coefficients(self) -> dict[str, dict[str, float]]:
        """Of a formula: for each entry of the state, that of each term of its rate."""
        if not isinstance(self.structure, Formula):
            raise InputError(f"a {self.layout.structure} field has no terms; use a formula")
        return self.structure.table(self.layout.names)

    def vector_field(self, state: Float[ArrayLike, " state"], t: Time = 0.0) -> State:
        with self._meeting(state) as (model, state):
            return model.structure.rates(state, jnp.asarray(t, state.dtype), model.units)

    def energy(self, state: Float[ArrayLike, " state"]) -> Scalar:
        """Up to a constant, which motion does not show."""
        with self._meeting(state) as (model, state):
            if not isinstance(model.structure, AbstractEnergy):
                raise InputError(
                    f"a {self.layout.structure} field has no energy; fit hamiltonian or friction"
                )
            return model.structure.energy(state, model.units)

    def diffusivity(self, state: Float[ArrayLike, " state"]) -> Float[Array, "axes axes"]:
        """The tensor D, for which a short step has the covariance 2·D·dt."""
        with precision_of(state, self):
            factor = self.noise_factor(state)
            return factor @ factor.T

    def noise_factor(self, state: Float[ArrayLike, " state"]) -> Float[Array, "axes axes"]:
        with self._meeting(state) as (model, state):
            if model.diffusion is None:
                raise InputError(
                    f"this {self.layout.structure} field has no diffusion; fit a drift"
                )
            return model.diffusion.factor(model.units.standard(state))

    def loop(self, state: State, adjoint: Adjoint) -> Loop:
        if self.symplectic and self.solver is None:
            return Loop(scan_steps(functools.partial(gauss_step, self.vector_field, self.dt)))
        return super().loop(state, adjoint)

    def check_state(self, state: State) -> None:
        names = self.layout.names
        if getattr(state, "shape", None) != (len(names),):
            raise InputError(
                f"the state must be one array of {', '.join(names)}, not of shape "
                f"{jax.tree.map(np.shape, state)}; use jax.vmap for many"
            )

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        """From a box with the data's mean and spread."""
        units = cast_floats(self.units, np.dtype(np.float32))
        unit = jax.random.uniform(key, units.centre.shape, jnp.float32, -(3**0.5), 3**0.5)
        return units.centre + units.scale * unit

    def rest_state(self, shape: Sequence[int] = (), dtype: DTypeLike = jnp.float32) -> State:
        return jnp.asarray(self.units.centre, dtype)

    def outputs(self, state: State) -> dict[str, Scalar]:
        return dict(zip(self.layout.names, state, strict=True))

    @contextlib.contextmanager
    def _meeting(self, state: Float[ArrayLike, " state"]) -> Iterator[tuple["NeuralODE", State]]:
        """Both in the state's precision."""
        with precision_of(state, self):
            state = jnp.asarray(state) * 1.0
            self.check_state(state)
            yield cast_floats(self, state.dtype), state


def in_precision(model: NeuralODE, dtype: np.dtype) -> NeuralODE:
    """Converted on the host, where JAX would compile a conversion for each shape of array."""
    floats, rest = eqx.partition(model, eqx.is_inexact_array)
    return eqx.combine(jax.device_put(jax.tree.map(lambda x: np.asarray(x, dtype), floats)), rest)


@eqx.filter_jit
def rates_at(model: NeuralODE, states: ArrayLike, times: ArrayLike) -> Float[Array, "n state"]:
    return jax.vmap(model.vector_field)(states, times)  # pyright: ignore


class Langevin(Stepper):
    """A drift with its random kicks. The state is `start(position, key)`."""

    model: NeuralODE

    @property
    def dt(self) -> Parameter:
        return self.model.dt

    def start(self, position: State, key: PRNGKeyArray) -> tuple[State, UInt32[Array, " bits"]]:
        return position, jax.random.key_data(key)

    def step(self, state: tuple[State, Array], t: Time = 0.0) -> tuple[State, Array]:
        position, bits = state
        key, now = jax.random.split(jax.random.wrap_key_data(bits))
        kick = jax.random.normal(now, position.shape, position.dtype)
        kick = jnp.sqrt(2 * jnp.asarray(self.dt, kick.dtype)) * kick
        moved = self.model.step(position, t) + self.model.noise_factor(position) @ kick
        return self.start(moved, key)
