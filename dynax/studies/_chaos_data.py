"""Runs of Lorenz-96 and Kuramoto-Sivashinsky for the forecasting studies."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.core import Parameter, Stepper, parameter

Ring = Float[Array, "1 sites"]
TAYLOR_ORDER = 16


class TaylorLorenz96(Stepper):
    """Lorenz-96 by its Taylor series, exact to rounding and unlike any Runge-Kutta step."""

    forcing: Parameter = parameter(8.0)
    dt: Parameter = parameter(0.01)

    def step(self, state: Ring, t: Float[Array, ""] | float = 0.0) -> Ring:
        orders = jnp.arange(TAYLOR_ORDER + 1)

        def extend(order: Array, series: Float[Array, "orders sites"]) -> Array:
            behind = jnp.roll(series, 1, axis=1)
            difference = jnp.roll(series, -1, axis=1) - jnp.roll(series, 2, axis=1)
            # Orders above this one are still zero, so those that wrap around add nothing.
            product = jnp.sum(behind * difference[order - orders], axis=0)
            rate = product - series[order] + jnp.where(order == 0, self.forcing, 0)
            return series.at[order + 1].set(rate * self.dt / (order + 1))

        series = jnp.pad(state, ((0, TAYLOR_ORDER), (0, 0)))
        return state + jax.lax.fori_loop(0, TAYLOR_ORDER, extend, series)[1:].sum(axis=0)
