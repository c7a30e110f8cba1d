"""What `simulate` needs from a system."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from dynax.core._parameters import Parameter
from dynax.core._precision import float_dtype

Adjoint = Literal["checkpointed", "forward"]
Advance = Callable[[PyTree, Float[Array, " steps"]], PyTree]


@dataclasses.dataclass(frozen=True)
class Path:
    """Which implementation advances a system, and why."""

    name: Literal["fused", "xla"]
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


@dataclasses.dataclass(frozen=True)
class Loop:
    """A system made ready for one kind of state.

    `enter` turns the state into whatever steps fastest (padded rows, Fourier modes) and `leave`
    turns it back, so that neither is paid for at each step. `advance(carry, times)` takes one
    step from each of the times. Its gradient keeps the starting carry alone and recomputes the
    rest, which is what bounds the memory of a run's gradient.
    """

    advance: Advance
    enter: Callable[[PyTree], PyTree] = lambda state: state
    leave: Callable[[PyTree], PyTree] = lambda carry: carry
    path: Path = Path("xla", "this system has no fused kernel")

    def step(self, state: PyTree, t: Float[Array, ""] | float) -> PyTree:
        times = jnp.full(1, t, float_dtype(state))
        return self.leave(self.advance(self.enter(state), times))


def scan_steps(step: Callable[[PyTree, Float[Array, ""]], PyTree]) -> Advance:
    """Turn a single step into the `advance` of a `Loop`."""

    @jax.checkpoint
    def advance(carry: PyTree, times: Float[Array, " steps"]) -> PyTree:
        return jax.lax.scan(lambda carry, t: (step(carry, t), None), carry, times)[0]

    return advance


class Stepper(eqx.Module):
    """Maps a state to the state `dt` later. A subclass needs only `dt` and `step`."""

    dt: eqx.AbstractVar[Parameter]

    @abc.abstractmethod
    def step(self, state: PyTree, t: Float[Array, ""]) -> PyTree:
        """The state at `t + dt`, from the state at `t`."""

    def loop(self, state: PyTree, adjoint: Adjoint) -> Loop:
        """Prepare to advance states like this one. Override it to bring a faster form."""
        return Loop(scan_steps(self.step))

    def check_state(self, state: PyTree) -> None:
        """Raise `InputError` if this system cannot advance a state of this shape."""

    def largest_stable_dt(self, state: PyTree) -> Float[Array, ""]:
        """The time step above which `simulate` refuses to run."""
        return jnp.asarray(jnp.inf)
