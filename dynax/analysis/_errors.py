"""How far an estimate is from the truth. Values that are NaN in the truth are left out."""

import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.core import keeps_precision

Values = Float[ArrayLike, "*shape"]
Score = Float[Array, "..."]
Axes = int | tuple[int, ...] | None


def _floats(truth: Values, estimate: Values) -> tuple[Array, Array]:
    if jnp.shape(estimate) not in ((), jnp.shape(truth)):
        raise InputError(
            f"the truth has shape {jnp.shape(truth)} and the estimate {jnp.shape(estimate)}; "
            "they must be alike"
        )
    dtype = jnp.result_type(truth, estimate, jnp.float32)
    return jnp.asarray(truth, dtype), jnp.asarray(estimate, dtype)


def _hashable(axis: Axes) -> Axes:
    return tuple(axis) if isinstance(axis, list) else axis


def _mean_error(truth: Values, estimate: Values, power: int, axis: Axes) -> Score:
    return _mean_power(*_floats(truth, estimate), power, _hashable(axis))


@jax.jit(static_argnums=(2, 3))
def _mean_power(truth: Array, estimate: Array, power: int, axis: Axes) -> Score:
    known = ~jnp.isnan(truth)
    return jnp.mean(jnp.abs(jnp.where(known, estimate - truth, 0)) ** power, axis, where=known)


@keeps_precision
def mae(truth: Values, estimate: Values, axis: Axes = None) -> Score:
    """The mean absolute error."""
    return _mean_error(truth, estimate, 1, axis)


@keeps_precision
def rmse(truth: Values, estimate: Values, axis: Axes = None) -> Score:
    """The root mean square error."""
    return jnp.sqrt(_mean_error(truth, estimate, 2, axis))


@keeps_precision
def rnmse(truth: Values, estimate: Values, axis: Axes = None) -> Score:
    """The root mean square error, over that of the whole truth's mean."""
    return rmse(truth, estimate, axis) / rmse(truth, jnp.nanmean(truth), axis)


@keeps_precision
def r_squared(truth: Values, estimate: Values) -> Float[Array, ""]:
    """The share of the truth's variance that the estimate explains, pooled over all values."""
    return 1 - _mean_error(truth, estimate, 2, None) / jnp.nanvar(truth)


@keeps_precision
def jensen_shannon(truth: Values, estimate: Values, axis: Axes = None) -> Score:
    """The divergence in bits, from 0 to 1, of two fields as distributions over their cells.

    Negative values count as zero.
    """
    return _divergence(*_floats(truth, estimate), _hashable(axis))


@jax.jit(static_argnums=2)
def _divergence(truth: Array, estimate: Array, axis: Axes) -> Score:
    masses = [jnp.where(jnp.isnan(truth) | (field < 0), 0, field) for field in (truth, estimate)]
    p, q = (mass / mass.sum(axis, keepdims=True) for mass in masses)
    # Not against (p + q) / 2, which can underflow to zero.
    return jnp.sum(rel_entr(2 * p, p + q) + rel_entr(2 * q, p + q), axis) / (4 * jnp.log(2))


@keeps_precision
def forecast_horizon(
    truth: Float[ArrayLike, "time *space"],
    forecast: Float[ArrayLike, "time *space"],
    threshold: float,
    dt: float = 1.0,
) -> Float[Array, ""]:
    """How long the mean absolute error stays within a threshold; at most the series' length.

    The first frame is `dt` after the forecast's start. A forecast of NaN has failed.
    """
    space = tuple(range(1, jnp.ndim(truth)))
    holds = (mae(truth, forecast, space) <= threshold) | jnp.isnan(truth).all(space)
    return dt * jnp.cumprod(holds).sum()
