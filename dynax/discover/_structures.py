"""The forms that a learned vector field can take. Every float in one is a weight to be fitted."""

import abc
import itertools
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.core import Parameter, get_parameters
from dynax.discover._network import Network, triangular
from dynax.systems import AbstractODE

State = Float[Array, " state"]
Vector = Float[Array, " axes"]
Scalar = Float[Array, ""]

CREEP = 0.05
"""The share of the usual speed below which dry friction fades, so that the field is smooth."""


class Units(eqx.Module):
    """The data's sizes, by which networks see and return numbers of order one."""

    centre: State
    scale: State
    rate: State

    def standard(self, state: State) -> State:
        return (state - self.centre) / self.scale


class AbstractStructure(eqx.Module):
    is_network: ClassVar[bool] = True

    @abc.abstractmethod
    def rates(self, state: State, t: Scalar, units: Units) -> State: ...


class Friction(eqx.Module):
    """Viscous, dry and quadratic drag. Each weight is squared, so none can add energy."""

    factor: Float[Array, " axes*axes"]
    dry: Scalar
    quadratic: Scalar

    def __call__(self, velocity: Vector) -> Vector:
        factor = triangular(self.factor, len(velocity))
        speed = jnp.sqrt(jnp.sum(velocity**2) + CREEP**2)
        strength = 1 + self.dry**2 / speed + self.quadratic**2 * speed
        return strength * factor @ (velocity @ factor)


class AbstractEnergy(AbstractStructure):
    """A structure whose energy only friction can change, and then only for the less."""

    @abc.abstractmethod
    def energy(self, state: State, units: Units) -> Scalar: ...


def _drag(friction: Friction | None, velocity: Vector) -> Vector:
    return jnp.zeros_like(velocity) if friction is None else friction(velocity)


class Hamiltonian(AbstractEnergy):
    """q' = ∂H/∂p and p' = −∂H/∂q − Γq'. With a `kinetic` network, H is a sum T(p) + V(q)."""

    network: Network
    kinetic: Network | None
    friction: Friction | None

    def standard_energy(self, state: State, units: Units) -> Scalar:
        whole = units.standard(state)
        if self.kinetic is None:
            return self.network(whole)[0]
        q, p = jnp.split(whole, 2)
        return self.network(q)[0] + self.kinetic(p)[0]

    def energy(self, state: State, units: Units) -> Scalar:
        return self._size(units) * self.standard_energy(state, units)

    def rates(self, state: State, t: Scalar, units: Units) -> State:
        force, velocity = jnp.split(jax.grad(self.energy)(state, units), 2)
        scale, rate = (jnp.split(x, 2)[0] for x in (units.scale, units.rate))
        standard = velocity / (scale * jnp.mean(rate / scale))
        drag = self._size(units) / scale * _drag(self.friction, standard)
        return jnp.concatenate([velocity, -force - drag])

    def _size(self, units: Units) -> Scalar:
        return jnp.mean(jnp.split(units.rate, 2)[0] * jnp.split(units.scale, 2)[1])


class Mechanical(AbstractEnergy):
    """H = ½ pᵀM⁻¹p + V(q), written for the velocity v = M⁻¹p, which is what tracks show.

    The mass matrix M is a constant, or a network of q. The energy is per unit of the first
    coordinate's mass.
    """

    potential: Network
    mass: Float[Array, " axes*axes"] | Network
    friction: Friction | None

    def energy(self, state: State, units: Units) -> Scalar:
        x, u, pace = self._standard(state, units)
        kinetic = 0.5 * jnp.sum((u @ self._factor(x)) ** 2)
        return (units.scale[0] * pace) ** 2 * (kinetic + self._potential(x, units, pace))

    def rates(self, state: State, t: Scalar, units: Units) -> State:
        x, u, pace = self._standard(state, units)
        force = -jax.grad(self._potential)(x, units, pace) - _drag(self.friction, u)
        if isinstance(self.mass, Network):  # the Euler-Lagrange terms of a changing mass
            force += jax.grad(lambda x: 0.5 * jnp.sum((u @ self._factor(x)) ** 2))(x)
            force -= jax.jvp(lambda x: (f := self._factor(x)) @ (u @ f), (x,), (u,))[1]
        change = _solve(self._factor(x), force) * units.scale[: len(x)] * pace**2
        return jnp.concatenate([state[len(x) :], change])

    def _standard(self, state: State, units: Units) -> tuple[Vector, Vector, Scalar]:
        q, v = jnp.split(state, 2)
        scale = units.scale[: len(q)]
        pace = jnp.mean(units.rate[: len(q)] / scale)
        return (q - units.centre[: len(q)]) / scale, v / (scale * pace), pace

    def _potential(self, x: Vector, units: Units, pace: Scalar) -> Scalar:
        size = jnp.mean(units.rate[len(x) :] / units.scale[: len(x)]) / pace**2
        return size * self.potential(x)[0]

    def _factor(self, x: Vector) -> Float[Array, "axes axes"]:
        if isinstance(self.mass, Network):
            return triangular(self.mass(x) - self.mass(0 * x)[0] * _first(x), len(x), positive=True)
        return triangular(self.mass * (1 - _first(x)), len(x), positive=True)


def _first(x: Vector) -> Float[Array, " axes*axes"]:
    return jax.nn.one_hot(0, len(x) ** 2, dtype=x.dtype)


def _solve(factor: Float[Array, "axes axes"], force: Vector) -> Vector:
    """Written out, since a call to LAPACK for each tiny system costs more than the network."""
    rest, axes = list(force), range(len(force))
    for n in axes:
        rest[n] = (rest[n] - sum(factor[n, m] * rest[m] for m in axes[:n])) / factor[n, n]
    for n in reversed(axes):
        rest[n] = (rest[n] - sum(factor[m, n] * rest[m] for m in axes[n + 1 :])) / factor[n, n]
    return jnp.stack(rest)


class FreeForm(AbstractStructure):
    """Any rates. With half as many outputs as inputs, they are accelerations, and q' = p."""

    network: Network

    def rates(self, state: State, t: Scalar, units: Units) -> State:
        learned = self.network(units.standard(state))
        return with_velocity(state, learned * units.rate[-len(learned) :])


def with_velocity(state: State, learned: Float[Array, " learned"]) -> State:
    return jnp.concatenate([state[len(learned) :], learned])


class DivergenceFree(AbstractStructure):
    """The divergence of an antisymmetric potential: a stream function in 2D, a curl in 3D."""

    network: Network
    """One output for each pair of axes."""
    mean: State

    def rates(self, state: State, t: Scalar, units: Units) -> State:
        slopes = jax.jacfwd(self.network)(units.standard(state))
        velocity = [jnp.zeros_like(state[0])] * len(state)
        for slope, (a, b) in zip(slopes, itertools.combinations(range(len(state)), 2), strict=True):
            velocity[a], velocity[b] = velocity[a] + slope[b], velocity[b] - slope[a]
        pace = jnp.mean(units.rate / units.scale)
        return jnp.stack(velocity) * units.scale * pace + self.mean * units.rate


class Equations(AbstractStructure):
    """The user's own system, whose parameters are the unknowns."""

    system: AbstractODE

    is_network: ClassVar[bool] = False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return dict(get_parameters(self.system, self.system.free_parameters))

    def rates(self, state: State, t: Scalar, units: Units) -> State:
        return self.system.vector_field(state, t)
