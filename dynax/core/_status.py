"""Numerical failure travels as data, and is raised once."""

import decimal
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from dynax._errors import InputError, SimulationError
from dynax.core._precision import is_traced

NO_BAD_STEP = -1


class Status(eqx.Module):
    """How a run went. Under `vmap` each attribute has one entry per member."""

    first_bad_step: Int[Array, ""]
    """The first step whose result was not finite: 0 for a bad start, -1 if there was none."""
    stable: Bool[Array, ""]
    """Whether the time step was within `largest_stable_dt`."""
    largest_stable_dt: Float[Array, ""]

    @property
    def ok(self) -> Bool[Array, ""]:
        return self.stable & (self.first_bad_step == NO_BAD_STEP)


def all_finite(tree: PyTree) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def unstable_error(dt: ArrayLike, limit: ArrayLike) -> Exception:
    # Rounded down, so that the step that we name is accepted.
    shown = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN).create_decimal(f"{limit}")
    return InputError(
        f"the time step {dt:g} is unstable; the largest stable one is {float(shown):g}, "
        "so lower dt or raise dx"
    )


def blow_up_error(step: ArrayLike) -> Exception:
    if step == 0:
        return InputError("the initial state holds NaN or infinite values; replace them")
    return SimulationError(
        f"the run blew up at step {step}, where the state stopped being finite; "
        "lower dt, or check the parameters and the initial state"
    )


def require_stable(system: Any, state: PyTree) -> None:
    """Refuse a time step that is known to be unstable for a concrete state."""
    limit = eqx.filter_jit(system.largest_stable_dt)(state)
    raise_if(None, system.dt > limit, unstable_error, system.dt, limit)


def raise_if(
    result: PyTree, failed: Bool[ArrayLike, ""], error: Callable[..., Exception], *details: Any
) -> PyTree:
    """Raise `error(*details)` if `failed`: at once, or when compiled code computes `result`."""
    if not is_traced(failed):
        if failed:
            raise error(*map(np.asarray, details))
        return result

    def report(failed: np.ndarray, *details: np.ndarray) -> np.ndarray:
        member = np.argmax(failed)
        raise error(*(np.ravel(detail)[member] for detail in details))

    def call_host(failed: Bool[Array, ""]) -> Bool[Array, ""]:
        flag = jax.ShapeDtypeStruct((), bool)
        values = jax.lax.stop_gradient(details)
        return jax.pure_callback(report, flag, failed, *values, vmap_method="broadcast_all")

    # Unlike `cond`, a loop skips its body under `vmap` too, so a good run never calls the host.
    failed = jax.lax.while_loop(lambda failed: failed, call_host, jnp.asarray(failed))
    return jax.tree.map(
        lambda leaf: jnp.where(failed, jnp.nan, leaf) if eqx.is_inexact_array(leaf) else leaf,
        result,
    )
