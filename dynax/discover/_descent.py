"""Fit a model of any size by gradient descent."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from dynax.discover._field import run
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Samples
from dynax.discover._shooting import settled_starts, with_structure
from dynax.discover._solve import Adjoint, solve
from dynax.discover._structures import Hamiltonian
from dynax.discover._windows import Window
from dynax.training import Settings, train

TOLERANCE = 1e-4


@dataclasses.dataclass(frozen=True)
class RateLoss:
    penalty: float = 0.0
    """The weight of |H|."""

    def __call__(self, model: NeuralODE, sample: Samples, key: PRNGKeyArray | None) -> Array:
        model = _only_structure_learns(model)
        state, rate, time, _ = sample
        misses = (model.vector_field(state, time) - rate) / model.units.rate
        loss = jnp.sum(misses[-model.layout.learned :] ** 2)
        if self.penalty and isinstance(model.structure, Hamiltonian):
            loss += self.penalty * jnp.abs(model.structure.standard_energy(state, model.units))
        return loss


@dataclasses.dataclass(frozen=True)
class WindowLoss:
    adjoint: Adjoint | None
    """Without one, the steps are fixed and all are kept, which is fastest."""
    settles: bool
    """Whether the starts are uncertain enough to be worth solving for."""

    def __call__(
        self, model: NeuralODE, window: Window, key: PRNGKeyArray | None
    ) -> Float[Array, ""]:
        model, steps = _only_structure_learns(model), jnp.asarray(window.times)
        start = jnp.asarray(window.start)
        if self.settles:
            # The best start minimises the loss, so its own change adds nothing to the gradient.
            alone = jax.tree.map(lambda x: x[None], window)
            start = settled_starts(jax.lax.stop_gradient(model), alone)[0]
        measured = jnp.asarray(window.measured)
        if self.adjoint is None:
            batch = (jnp.asarray(x)[None] for x in (start, window.origin, steps))
            states = run(model, *batch)[0][0, window.checks]
        else:
            times = window.origin + jnp.append(steps[0], steps[1:][window.checks])
            options = {"tolerance": TOLERANCE, "max_steps": 8 * len(steps)}
            states = solve(model, start, times, adjoint=self.adjoint, **options)[1:]
        misses = (states[:, : measured.shape[1]] - measured) / window.tolerance
        return jnp.mean(jnp.where(jnp.asarray(window.is_used)[:, None], misses, 0) ** 2)


def descend(
    model: NeuralODE,
    loss: RateLoss | WindowLoss,
    data: PyTree,
    validation: PyTree,
    settings: Settings,
    key: PRNGKeyArray,
    progress: bool,
    is_enough: Callable[[NeuralODE], bool],
) -> NeuralODE:
    trained = train(
        model, loss, data, validation, settings, key=key, progress=progress, until=is_enough
    )
    return with_structure(model, trained.model.structure)


def _only_structure_learns(model: NeuralODE) -> NeuralODE:
    return with_structure(jax.lax.stop_gradient(model), model.structure)
