"""Solve a field with Diffrax, at any times, with a choice of adjoints."""

from typing import Any, Literal, get_args

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.core import cast_floats, is_traced, precision_of
from dynax.discover._model import NeuralODE

Adjoint = Literal["checkpointed", "backsolve"]

TOLERANCES = {"float32": 1e-5, "float64": 1e-9}


def solve(
    model: NeuralODE,
    start: Float[ArrayLike, " state"],
    times: Float[ArrayLike, " times"],
    *,
    adjoint: Adjoint = "checkpointed",
    tolerance: float | None = None,
    max_steps: int = 2**16,
) -> Float[Array, "times state"]:
    """The states at these times, from `start` at the first. They are infinite if the solver fails.

    Args:
        model: Its `solver` and `controller` are used; by default Tsit5 with adaptive steps.
        adjoint: How `grad` works. "checkpointed" is exact for the steps taken, and holds about
            √`max_steps` states. "backsolve" solves the continuous adjoint equation backwards,
            in constant memory, and is unstable where friction is strong.
        tolerance: Of each step, in standard deviations of the model's data.
    """
    if adjoint not in get_args(Adjoint):
        raise InputError(f"adjoint must be 'checkpointed' or 'backsolve', not {adjoint!r}")
    with precision_of(start, model, times):
        start = jnp.asarray(start) * 1.0
        model.check_state(start)
        tolerance = tolerance or TOLERANCES.get(start.dtype.name, 1e-2)
        # Before narrowing, since a clock's reading may dwarf its steps.
        times = jnp.asarray(times) if is_traced(times) else np.asarray(times)
        origin, elapsed = (jnp.asarray(x, start.dtype) for x in (times[0], times - times[0]))
        return _solve(model, start, origin, elapsed, adjoint, tolerance, max_steps)


def trajectory_loss(
    model: NeuralODE,
    start: Float[ArrayLike, " state"],
    times: Float[ArrayLike, " times"],
    measured: Float[ArrayLike, "times columns"],
    **options: Any,
) -> Float[Array, ""]:
    """The mean square miss of a solution, in the data's variances. The options are `solve`'s.

    `measured` has q, or q and p. Its NaN are gaps.
    """
    with precision_of(start, model, times, measured):
        states = solve(model, start, times, **options)
        measured = jnp.asarray(measured, states.dtype)
        columns, is_known = measured.shape[1], ~jnp.isnan(measured)
        misses = jnp.where(is_known, states[:, :columns] - jnp.nan_to_num(measured), 0)
        scale = jnp.asarray(model.units.scale[:columns], states.dtype)
        return jnp.sum((misses / scale) ** 2) / jnp.maximum(is_known.sum(), 1)


@eqx.filter_jit
def _solve(
    model: NeuralODE,
    start: Array,
    origin: Array,
    times: Array,
    adjoint: Adjoint,
    tolerance: float,
    most: int,
) -> Array:
    import diffrax

    model = cast_floats(model, start.dtype)
    controller = model.controller or diffrax.PIDController(rtol=tolerance, atol=tolerance)
    if model.solver is not None and model.controller is None:
        controller = diffrax.ConstantStepSize()
    backsolve = adjoint == "backsolve"
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_standard_rates),
        model.solver or diffrax.Tsit5(),
        t0=times[0],
        t1=times[-1],
        dt0=jnp.where(times[-1] < times[0], -1, 1) * jnp.asarray(model.dt),
        y0=model.units.standard(start),
        args=(model, origin),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=controller,
        adjoint=diffrax.BacksolveAdjoint() if backsolve else diffrax.RecursiveCheckpointAdjoint(),
        max_steps=most,
        throw=False,
    )
    return model.units.centre + model.units.scale * jnp.asarray(solution.ys)


def _standard_rates(t: Any, standard: Array, arguments: tuple[NeuralODE, Array]) -> Array:
    model, origin = arguments
    units = model.units
    return model.vector_field(units.centre + units.scale * standard, origin + t) / units.scale
