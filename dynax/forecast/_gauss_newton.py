"""Fit a vector field through its integrator, down to the rounding of float64.

The residuals are the surprises of a model that follows the data (`_start.follow`). With a gain of
1 they are one-step errors. With a small gain each forecast starts from a denoised state, which
removes the bias that noise in the start would cause.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from dynax._errors import SimulationError
from dynax.forecast._forcing import (
    FEWEST_SEGMENTS,
    Modes,
    cancelling,
    response_to,
    without_cell_means,
)
from dynax.forecast._series import PerField, field_rms
from dynax.forecast._sparse import Vector, shrink, unit_columns
from dynax.forecast._start import GAINS, follow
from dynax.forecast._vector_field import STAGES, VectorField

Segments = Float[np.ndarray, "segments time fields *space"]

SUBSTEPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32)
MOST_STAGES = 128
DAMPINGS = (0, *np.logspace(-14, 0, 15))
CORRECTIONS = 3
BETTER = 0.99
"""The most that a change may leave of the sum of squares, to count."""
EPSILON = float(np.finfo(float).eps)


def _surprises(model: VectorField, segments: Array) -> Array:
    step = functools.partial(model.loop(segments[0, 0], "forward").step, t=0.0)
    return jax.vmap(lambda frames: follow(step, frames, model.gain)[1])(segments)


def _with_unknowns(model: VectorField, values: Array) -> VectorField:
    coefficients, network = ravel_pytree((model.coefficients, model.network))[1](values)
    return dataclasses.replace(model, coefficients=coefficients, network=network)


@jax.jit
def _residuals(model: VectorField, values: Array, segments: Array) -> Array:
    return _surprises(_with_unknowns(model, values), segments)


@jax.jit
def _jacobian(model: VectorField, values: Array, segments: Array) -> Array:
    def of_segment(frames: Array) -> Array:
        return jax.jacfwd(lambda values: _residuals(model, values, frames[None])[0])(values)

    return jax.lax.map(of_segment, segments)


class Descent:
    """A model on its way down. Terms that it drops stay as zeros, so nothing is compiled again."""

    def __init__(self, model: VectorField, segments: Segments, scale: PerField) -> None:
        self.model, self.segments = model, jnp.asarray(segments)
        self.scale = scale.reshape(-1, *[1] * (segments.ndim - 3))
        self.values = np.array(ravel_pytree((model.coefficients, model.network))[0])
        self.is_forced, self.response = False, None
        self.free = np.ones(len(self.values), bool)
        self.residuals = self._evaluate(model, self.values)
        self.rounding = EPSILON**2 * float(np.sum((segments[:, 1:] / self.scale) ** 2))

    @property
    def cost(self) -> float:
        return _squares(self.residuals)

    def result(self) -> VectorField:
        """The model without its dropped terms."""
        if math.isinf(self.cost):
            raise SimulationError(
                "the fitted vector field blows up within a frame; the series may be sampled too "
                "coarsely, or lack some of the system's variables"
            )
        model = jax.device_get(_with_unknowns(self.model, jnp.asarray(self.values)))
        kept = np.flatnonzero(self.free[: len(model.entries)])
        surprises = np.concatenate(self.residuals[:, self.residuals.shape[1] // 3 :]) * self.scale
        return dataclasses.replace(
            model,
            entries=tuple(model.entries[i] for i in kept),
            coefficients=model.coefficients[kept],
            noise=np.maximum(field_rms(surprises), EPSILON * self.scale.ravel()),
        )

    def run(self, rounds: int, choose_scheme: bool) -> None:
        self._halve_step(0.5 if choose_scheme else 0.998)
        for _ in range(rounds):
            before = (self.cost, self.free.sum())
            if not (math.isfinite(self.cost) and self._linearise()):
                return
            self._descend()
            if choose_scheme:
                choose_scheme = self._choose_scheme()
                self._descend()
            if self.model.network is None:
                self._prune()
            self._choose_gain()
            if (
                self.cost > (0.999 if self.model.network else BETTER) * before[0]
                and self.free.sum() == before[1]
            ):
                return

    def _evaluate(self, model: VectorField, values: Vector) -> Segments:
        with np.errstate(over="ignore"):
            return np.asarray(_residuals(model, values, self.segments)) / self.scale

    def _accept(self, model: VectorField, values: Vector, share: float = 1.0) -> bool:
        """Move there if the sum of squares falls below this share."""
        model, residuals = self._refitted(model, values)
        if is_better := _squares(residuals) < share * self.cost:
            self.model, self.values, self.residuals = model, values, residuals
        return is_better

    def _halve_step(self, share: float) -> None:
        """For as long as that leaves less than this share of the sum of squares."""
        while 2 * self.model.substeps <= SUBSTEPS[-1]:
            finer = dataclasses.replace(self.model, substeps=2 * self.model.substeps)
            if not self._accept(finer, self.values, share):
                if math.isfinite(self.cost):
                    return
                self.model = finer

    def _linearise(self) -> bool:
        # Only the residuals need the costly scheme, and one Jacobian then serves many steps.
        scheme = "rk4" if self.model.scheme == "dop853" else self.model.scheme
        model = dataclasses.replace(self.model, scheme=scheme)
        jacobian = np.asarray(_jacobian(model, self.values, self.segments)) / self.scale[..., None]
        if not np.isfinite(jacobian).all():
            return False
        self.response = self._response_to_forcing()
        self._accept(self._forced(self.model, self.residuals), self.values, 1 / BETTER)
        self.is_forced = bool(self.model.forcing.any())
        if self.is_forced:
            jacobian = np.moveaxis(self._unforced(np.moveaxis(jacobian, -1, 2)), 2, -1)
        self.jacobian = jacobian.reshape(self.residuals.size, -1)
        self._factorise()
        return True

    def _unforced(self, values: np.ndarray) -> np.ndarray:
        return without_cell_means(values, self.residuals.ndim - 3) if self.is_forced else values

    def _factorise(self) -> None:
        columns, self.lengths = unit_columns(self.jacobian[:, self.free])
        self.left, self.singular, self.right = np.linalg.svd(columns, full_matrices=False)

    def _stepped(self, values: Vector, residuals: Segments, damping: float = 0) -> Vector:
        inverse = self.singular / (self.singular**2 + damping + 1e-24)
        values = values.copy()
        values[self.free] -= (inverse * (residuals.ravel() @ self.left)) @ self.right / self.lengths
        return values

    def _descend(self) -> None:
        dampings = list(DAMPINGS[:: 1 if self.model.network else 3])
        for _ in range(40):
            before = self.cost
            while dampings and not self._step(dampings[0]):
                del dampings[0]
            if not self.cost < 0.9 * before:
                return

    def _step(self, damping: float) -> bool:
        """A long step leaves a curved valley, and more by the same Jacobian return to it."""
        model, values, residuals = self.model, self.values, self.residuals
        for _ in range(1 + CORRECTIONS * bool(self.model.network)):
            values = self._stepped(values, residuals, damping)
            model, residuals = self._refitted(model, values)
            if _squares(residuals) < self.cost:
                self.model, self.values, self.residuals = model, values, residuals
                return True
            if math.isinf(_squares(residuals)):
                break
        return False

    def _refitted(self, model: VectorField, values: Vector) -> tuple[VectorField, Segments]:
        """With the forcing that goes with these values."""
        residuals = self._evaluate(model, values)
        if not self.is_forced or math.isinf(_squares(residuals)):
            return model, residuals
        model = self._forced(model, residuals)
        return model, self._evaluate(model, values)

    def _response_to_forcing(self) -> Modes | None:
        segments, _, _, *space = self.residuals.shape
        if not space or segments < FEWEST_SEGMENTS:
            return None
        pulse = np.zeros(self.model.forcing.shape)
        pulse[(slice(None), *(n // 2 for n in space))] = 1e-5 * self.scale.ravel() / self.model.dt
        pulsed = dataclasses.replace(self.model, forcing=self.model.forcing + pulse)
        return response_to(pulse, self._evaluate(pulsed, self.values) - self.residuals)

    def _forced(self, model: VectorField, residuals: Segments) -> VectorField:
        if self.response is None:
            return model
        rounding = self.rounding / residuals.size
        forcing = cancelling(residuals, np.asarray(model.forcing), self.response, rounding)
        return dataclasses.replace(model, forcing=forcing)

    def _choose_scheme(self) -> bool:
        """Take the cheapest integrator that would fit about as well as any, once refitted.

        Returns whether that is another, in which case the next round should look again.
        """
        if self.cost < 4 * self.rounding:
            return False
        trials = list(self._schemes_tried())
        least = min(cost for cost, _, _ in trials)
        good = [trial[1:] for trial in trials if BETTER * trial[0] <= least]
        model, residuals = min(good, key=lambda trial: STAGES[trial[0].scheme] * trial[0].substeps)
        is_new = (model.scheme, model.substeps) != (self.model.scheme, self.model.substeps)
        return is_new and self._accept(model, self._stepped(self.values, residuals), 1 / BETTER)

    def _schemes_tried(self) -> Iterator[tuple[float, VectorField, Segments]]:
        yield self._left_after_a_step(self.residuals), self.model, self.residuals
        for scheme in ("etdrk4",) if self.model.scheme == "etdrk4" else ("rk4", "euler", "dop853"):
            last = math.inf
            for substeps in (n for n in SUBSTEPS if n * STAGES[scheme] <= MOST_STAGES):
                model = dataclasses.replace(self.model, scheme=scheme, substeps=substeps)
                residuals = self._evaluate(model, self.values)
                cost = self._left_after_a_step(residuals)
                yield cost, model, residuals
                if cost >= BETTER * last and cost < 100 * self.cost:
                    break
                last = cost

    def _left_after_a_step(self, residuals: Segments) -> float:
        if not math.isfinite(_squares(residuals)):
            return math.inf
        rest = self._unforced(residuals).ravel()
        return _squares(rest - self.left @ (rest @ self.left))

    def _prune(self) -> None:
        free, residuals = np.flatnonzero(self.free), self.residuals.ravel()
        # In the singular basis, with one more row for what no step can explain.
        matrix = np.vstack([self.singular[:, None] * self.right * self.lengths, 0 * self.lengths])
        along = matrix[:-1] @ self.values[free] - residuals @ self.left
        target = np.append(along, math.sqrt(self._left_after_a_step(self.residuals)))
        kept = shrink(matrix, target, max(0.002, 25 / len(residuals)), 4 * self.rounding)
        if len(kept) == len(free):
            return
        columns, lengths = unit_columns(matrix[:, kept])
        values = np.zeros_like(self.values)
        values[free[kept]] = np.linalg.lstsq(columns, target)[0] / lengths
        # That sum cancels to rounding, which the next descent removes.
        if self._accept(self.model, values, 1.5 + 1e6 * self.rounding / max(self.cost, 1e-300)):
            self.free = values != 0
            self._factorise()
            self._descend()

    def _choose_gain(self) -> None:
        lowest = max(GAINS[-1], 1.5 / self.residuals.shape[1])
        for gain in (gain for gain in GAINS if gain >= lowest and gain != self.model.gain):
            self._accept(
                dataclasses.replace(self.model, gain=np.float64(gain)), self.values, 0.9995
            )


def _squares(residuals: np.ndarray) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(np.vdot(residuals, residuals))
    return total if math.isfinite(total) else math.inf
