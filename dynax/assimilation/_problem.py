"""A model, a recording, and which of the model's numbers are unknown."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from dynax.core import Adjoint, Run, Stepper, get_parameters, replace_parameters, simulate
from dynax.observe import gaussian_blur
from dynax.systems import AbstractGridSystem, ElectroMechanics

Frames = Float[Array, "time *frame"]
Scalar = Float[Array, ""]

STABILITY_MARGIN = 0.95


class Model(NamedTuple):
    system: Stepper
    observe: Callable[[PyTree], Array]


class Problem(eqx.Module):
    """Unknown parameters are handled as the logarithm of their ratio to the model's values, so
    that all scales are alike. One that starts at zero is handled as it is."""

    model: Model
    frames: Frames
    """Zero where a value is missing."""
    known: Bool[Array, "time *frame"]
    count: Scalar
    spread: Scalar
    """The number and the standard deviation of the known values."""
    t0: Scalar
    nudging: Float[Array, "2"]
    """The logits of how hard a run is pushed towards each frame, and of how sharply."""
    every: int = eqx.field(static=True)
    scalars: tuple[str, ...] = eqx.field(static=True)
    maps: tuple[str, ...] = eqx.field(static=True)
    smoothing: float = eqx.field(static=True)
    """The distance, in cells, over which a measurement says something; 0 off a grid."""

    def values(
        self, scalars: Float[Array, " scalars"], maps: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        changes = dict(zip(self.scalars, scalars, strict=True)) | (maps or {})
        return {
            name: jnp.where(
                start == 0, changes[name], start * jnp.exp(changes[name] * (start != 0))
            )
            for name, start in get_parameters(self.model, changes).items()
        }

    def model_at(
        self, scalars: Float[Array, " scalars"], maps: dict[str, Array] | None = None
    ) -> Model:
        return replace_parameters(self.model, self.values(scalars, maps))

    def advance(
        self,
        model: Model,
        state: PyTree,
        frame: Any,
        frames: int,
        adjoint: Adjoint,
        observe: Any = None,
    ) -> Run:
        """Run from one frame's time for a number of frames, recording the start too."""
        return simulate(
            model.system,
            state,
            frames * self.every,
            every=self.every,
            observe=observe,
            t0=self.t0 + model.system.dt * self.every * frame,
            include_start=True,
            adjoint=adjoint,
            throw=False,
        )

    def smooth(self, values: Array, axes: int, sigma: float = 1.0) -> Array:
        """Spread independent unit noise over the last axes, keeping about unit variance.

        A part stays as it is: a little for noisy data, and most where the data is clean.
        """
        if not self.smoothing:
            return values
        periodic = getattr(self.model.system, "periodic", False)
        blurred = gaussian_blur(values, sigma, range(-axes, 0), periodic=periodic)
        sharp = 0.1 + 0.9 * jax.nn.sigmoid(self.nudging[1])
        return (1 - sharp) * (4 * math.pi * sigma**2) ** (axes / 4) * blurred + sharp * values

    def smooth_state(self, state: PyTree, sigma: float = 1.0) -> PyTree:
        if not self.smoothing:
            return state
        fields = grid_fields(state)
        return with_grid_fields(state, self.smooth(fields, fields.ndim - 1, sigma))


def grid_system(system: Stepper) -> AbstractGridSystem | None:
    """The part of a system that is fields on a grid: all of it, or a muscle's excitation."""
    part = system.electrical if isinstance(system, ElectroMechanics) else system
    return part if isinstance(part, AbstractGridSystem) else None


def grid_fields(state: PyTree) -> Array:
    """The state of `grid_system`, which comes first in the whole."""
    return jax.tree.leaves(state)[0]


def with_grid_fields(state: PyTree, fields: Array) -> PyTree:
    return eqx.tree_at(grid_fields, state, fields)


def confine(system: Stepper, state: PyTree) -> PyTree:
    """Bring a guessed state into the range where the model holds."""
    if (part := grid_system(system)) is None:
        return state
    bounds = jax.lax.stop_gradient(part.bounds())
    # Unlike `clip`, this passes the whole gradient to a value that lies on its bound.
    fields = [
        jnp.where(field < low, low, jnp.where(field > high, high, field))
        for field, (low, high) in zip(grid_fields(state), bounds, strict=True)
    ]
    return with_grid_fields(state, jnp.stack(fields).astype(grid_fields(state).dtype))


def instability(system: Stepper, state: PyTree) -> Scalar:
    """Zero for a safely stable time step, rising to one at the limit, and NaN beyond."""
    use = system.dt / system.largest_stable_dt(jax.lax.stop_gradient(state))
    excess = jnp.maximum(use - STABILITY_MARGIN, 0) / (1 - STABILITY_MARGIN)
    return jnp.where(use > 1, jnp.nan, excess)
