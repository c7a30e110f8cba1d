"""Lyapunov exponents by repeated QR decomposition, and the dimension that they imply."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from dynax._errors import InputError, SimulationError
from dynax.core import (
    NO_BAD_STEP,
    Run,
    Status,
    Stepper,
    blow_up_error,
    float_dtype,
    is_traced,
    precision_of,
    raise_if,
    require_count,
    simulate,
)

Point = Float[Array, " size"]

LARGEST_WHOLE_SPECTRUM = 2048
BLOCKS = 10
ROUNDING_MARGIN = 100


class Spectrum(eqx.Module):
    """What `lyapunov_spectrum` returns."""

    exponents: Float[Array, " count"]
    """Per unit of time, largest first."""
    standard_errors: Float[Array, " count"]
    """From the scatter between ten consecutive parts of the run."""
    local: Float[Array, "intervals count"]
    """The growth rates in each interval, whose means the exponents are."""
    resolved: Bool[Array, " count"]
    """False for an exponent that was lost to rounding."""
    final: PyTree[Array]
    status: Status
    complete: bool = eqx.field(static=True)
    """Whether the state has no further exponents."""

    @property
    def dimension(self) -> Float[Array, "..."]:
        """The Kaplan-Yorke dimension."""
        return kaplan_yorke_dimension(self.exponents, complete=self.complete)


def lyapunov_spectrum(
    system: Stepper,
    state: PyTree[ArrayLike],
    steps: int,
    *,
    count: int | None = None,
    every: int = 10,
    transient: int = 0,
    key: PRNGKeyArray | None = None,
    t0: Float[ArrayLike, ""] = 0.0,
    throw: bool = True,
) -> Spectrum:
    """The leading Lyapunov exponents along one run, by the method of Benettin et al.

    Args:
        system: Any stepper.
        state: The state at `t0`. Only its floating-point arrays are perturbed.
        steps: How many steps to average over; a multiple of `every`.
        count: How many exponents. By default all.
        every: Make the tangent vectors orthonormal again after this many steps.
        transient: Steps taken first and left out of the average, in which the state reaches the
            attractor and the tangents turn to their directions; a multiple of `every`.
        key: Draws the first tangents. By default they are the same in each call.
        t0: The starting time.
        throw: Raise on an unstable time step, a blow-up, or an exponent lost to rounding.
            Otherwise see `Spectrum.status` and `Spectrum.resolved`.
    """
    every = require_count("every", every)
    count = None if count is None else require_count("count", count)
    intervals = _count_intervals("steps", steps, every, least=1)
    skipped = _count_intervals("transient", transient, every, least=0)
    with precision_of(state, system, t0):
        start = simulate(system, state, 0, t0=t0, adjoint="forward", throw=throw)
        t0 = jnp.asarray(t0, float_dtype(start.final))
        key = jax.random.key(0) if key is None else key
        spectrum = _follow(system, start, t0, key, count, skipped, intervals, every)
        return _raise_on_failure(spectrum, every) if throw else spectrum


def kaplan_yorke_dimension(
    exponents: Float[ArrayLike, "*batch count"], *, complete: bool = False
) -> Float[Array, "*batch"]:
    """The number of leading exponents that add up to zero, interpolated between whole numbers.

    If their sum never turns negative, the dimension of a `complete` spectrum is its length.
    Otherwise more exponents are needed, which raises `InputError`, or gives NaN under `jit`.
    """
    with precision_of(exponents):
        exponents = jnp.asarray(exponents)
        if exponents.ndim == 0 or exponents.shape[-1] == 0:
            raise InputError(f"the exponents must lie along an axis, not shape {exponents.shape}")
        exponents = jnp.sort(exponents, descending=True)
        sums = jnp.cumsum(exponents, axis=-1)
        # A direction counts in full while the sum stays non-negative, then in part, then not.
        before = jnp.concatenate([jnp.zeros_like(sums[..., :1]), sums[..., :-1]], axis=-1)
        part = jnp.maximum(before, 0) / jnp.where(exponents < 0, -exponents, 1)
        dimension = jnp.where(sums >= 0, 1, part).sum(axis=-1)
        too_few = (sums[..., -1] > 0) & (not complete)
        if not is_traced(too_few) and too_few.any():
            raise InputError(
                f"these {exponents.shape[-1]} exponents have a positive sum, so the dimension is "
                "larger; compute more of them, or pass complete=True if there are no more"
            )
        return jnp.where(too_few, jnp.nan, dimension)


def _count_intervals(name: str, steps: int, every: int, least: int) -> int:
    intervals, left = divmod(require_count(name, steps, least), every)
    if left:
        raise InputError(f"{name}={steps} must be a multiple of every={every}; change either")
    return intervals


def _count_exponents(count: int | None, size: int) -> int:
    if count is None and size > LARGEST_WHOLE_SPECTRUM:
        raise InputError(f"the state has {size} exponents; say how many you want with count=")
    count = size if count is None else count
    if count > size:
        raise InputError(f"the state has only {size} exponents, so lower count={count}")
    return count


def _as_point(state: PyTree[Array]) -> tuple[Point, Callable[[Point], PyTree[Array]]]:
    """A state's real degrees of freedom, and the way back to it."""
    moving, fixed = eqx.partition(state, eqx.is_inexact_array)
    parts = jax.tree.map(lambda x: (x.real, x.imag) if jnp.iscomplexobj(x) else (x,), moving)
    point, unravel = ravel_pytree(parts)

    def join(like: Array, parts: tuple[Array, ...]) -> Array:
        return jax.lax.complex(*parts) if jnp.iscomplexobj(like) else parts[0]

    return point, lambda point: eqx.combine(jax.tree.map(join, moving, unravel(point)), fixed)


@eqx.filter_jit
def _follow(
    system: Stepper,
    start: Run,
    t0: Float[Array, ""],
    key: PRNGKeyArray,
    count: int | None,
    skipped: int,
    intervals: int,
    every: int,
) -> Spectrum:
    duration = every * jnp.asarray(system.dt, t0.dtype)

    def interval(carry: Any, index: Int[Array, ""]) -> tuple[Any, Any]:
        state, tangents, status = carry
        point, to_state = _as_point(state)
        t = t0 + index * duration

        def flow(point: Point) -> tuple[Point, Any]:
            run = simulate(system, to_state(point), every, t0=t, adjoint="forward", throw=False)
            return _as_point(run.final)[0], (run.final, run.status.first_bad_step)

        def push(tangent: Point) -> tuple[Point, Any]:
            return jax.jvp(flow, (point,), (tangent,), has_aux=True)[1:]

        tangents, (state, bad_step) = jax.vmap(push, in_axes=1, out_axes=(1, None))(tangents)
        tangents, triangle = jnp.linalg.qr(tangents)
        first_failure = (status.first_bad_step == NO_BAD_STEP) & (bad_step != NO_BAD_STEP)
        bad_step = jnp.where(first_failure, index * every + bad_step, status.first_bad_step)
        status = Status(bad_step, status.stable, status.largest_stable_dt)
        growth = jnp.log(jnp.abs(jnp.diagonal(triangle)))
        return (state, tangents, status), (growth, jnp.log(jnp.abs(triangle).max(axis=0)))

    size = _as_point(start.final)[0].size
    tangents = jax.random.normal(key, (size, _count_exponents(count, size)), t0.dtype)
    carry = start.final, jnp.linalg.qr(tangents)[0], start.status
    (state, _, status), logs = jax.lax.scan(interval, carry, jnp.arange(skipped + intervals))
    growth, length = (log[skipped:] for log in logs)

    # A tangent's growth is the part of it that is left beside the faster ones.
    resolved = (growth - length).mean(axis=0) > jnp.log(ROUNDING_MARGIN * jnp.finfo(t0.dtype).eps)
    order = jnp.argsort(-growth.mean(axis=0))
    local = growth[:, order] / duration
    complete = len(order) == size
    errors = _standard_errors(local)
    return Spectrum(local.mean(axis=0), errors, local, resolved[order], state, status, complete)


def _standard_errors(local: Float[Array, "intervals count"]) -> Float[Array, " count"]:
    """Neighbouring intervals are correlated, but the means of long blocks hardly are."""
    blocks = jnp.array_split(local, min(BLOCKS, len(local)))
    means = jnp.stack([block.mean(axis=0) for block in blocks])
    return means.std(axis=0, ddof=1) / len(blocks) ** 0.5


def _raise_on_failure(spectrum: Spectrum, every: int) -> Spectrum:
    def unresolved_error(position: ArrayLike) -> Exception:
        return SimulationError(
            f"exponent {position} is lost to rounding or overflow within every={every} steps; "
            "lower every or count, or use a float64 state"
        )

    step, resolved = spectrum.status.first_bad_step, spectrum.resolved
    blew_up = step != NO_BAD_STEP
    spectrum = raise_if(spectrum, blew_up, blow_up_error, step)
    lost = ~blew_up & ~resolved.all()
    return raise_if(spectrum, lost, unresolved_error, jnp.argmin(resolved) + 1)
