"""The eCRF's feature functions: from the last latents, some numbers at each site."""

import abc
import itertools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dynax.nn._layers import Features
from dynax.nn._local_network import Periodic, pad_sites

Past = Float[Array, "memory *sites channels"]
"""The last latents, oldest first."""


def side_by_side(past: Past) -> Features:
    """All past latents as the channels of one."""
    return jnp.moveaxis(past, 0, -2).reshape(*past.shape[1:-1], -1)


class AbstractFeature(eqx.Module):
    """A differentiable function of the past. Its weights are shared by all sites."""

    @abc.abstractmethod
    def __call__(self, past: Past, periodic: Periodic) -> Features: ...


class Neighbours(AbstractFeature):
    """Every past value at every site within `radius`. An open edge is a mirror."""

    radius: int = eqx.field(default=1, static=True)

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        sites = past.shape[1:-1]
        padded = pad_sites(side_by_side(past), self.radius, periodic)
        shifts = [[slice(first, first + n) for first in range(2 * self.radius + 1)] for n in sites]
        return jnp.concatenate([padded[shift] for shift in itertools.product(*shifts)], -1)

    def positions(self, memory: int, channels: int, axes: int) -> Int[np.ndarray, "..."]:
        """Where each value is among this feature's, by (*offset, time, channel)."""
        shape = (*(2 * self.radius + 1,) * axes, memory, channels)
        return np.arange(np.prod(shape)).reshape(shape)


class WeightedNeighbour(AbstractFeature):
    """The mean Euclidean distance from a site's latest latent to its earlier ones."""

    softening: float = eqx.field(default=1e-2, static=True)
    """Rounds the norm's tip, so that it has a gradient at rest."""

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        squares = jnp.sum((past - past[-1]) ** 2, -1, keepdims=True)
        return jnp.sqrt(squares + self.softening**2).mean(0) - self.softening


class Mean(AbstractFeature):
    """The mean of the past."""

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        return past.mean(0)


class Distance(AbstractFeature):
    """The latest latent minus the oldest."""

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        return past[-1] - past[0]


class MovementPrimitive(AbstractFeature):
    """Position plus velocity at the end of a smooth curve through the past.

    The curve is the posterior mean of a straight line plus Gaussian basis functions of time.
    """

    bases: int = eqx.field(default=5, static=True)
    noise: float = eqx.field(default=1e-4, static=True)
    """The past's variance about the curve, over the prior variance of a basis's weight."""

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        steps = len(past)
        times = np.arange(1 - steps, 1)[:, None] / steps
        lags = times - np.linspace(-1, 0, self.bases)
        bumps = np.exp(-((2 * lags) ** 2))
        basis = np.hstack([times**0, times, bumps])
        slope = np.array([0, 1, *(-8 * lags[-1] * bumps[-1])]) / steps
        prior = np.diag([0, 0] + [self.noise] * self.bases)
        taps = (basis[-1] + slope) @ np.linalg.pinv(basis.T @ basis + prior) @ basis.T
        return jnp.tensordot(jnp.asarray(taps, past.dtype), past, 1, precision="highest")


class Sine(AbstractFeature):
    """The sine of the latest latent."""

    frequency: float = eqx.field(default=1.0, static=True)

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        return jnp.sin(self.frequency * past[-1])


class Cosine(AbstractFeature):
    """The cosine of the latest latent."""

    frequency: float = eqx.field(default=1.0, static=True)

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        return jnp.cos(self.frequency * past[-1])


class Interpolation(AbstractFeature):
    """Hat functions of the latest latent, whose weights are a table to interpolate linearly."""

    knots: tuple[float, ...] = eqx.field(default=(-1.0, 0.0, 1.0), static=True)
    spacing: float = eqx.field(default=1.0, static=True)

    def __call__(self, past: Past, periodic: Periodic) -> Features:
        hats = [jnp.maximum(1 - jnp.abs(past[-1] - knot) / self.spacing, 0) for knot in self.knots]
        return jnp.concatenate(hats, -1)


def base_features(radius: int = 1) -> tuple[AbstractFeature, ...]:
    """The neighbours, and every feature of Herzog (2021)."""
    of_time = (WeightedNeighbour(), Mean(), Distance(), MovementPrimitive())
    return (Neighbours(radius), *of_time, Sine(), Cosine(), Interpolation())


class Products(eqx.Module):
    """Induced features: each is the product of some base features."""

    factors: Int[Array, "products degree"]
    """Positions among the base features. The first of those is 1, and fills up short products."""
    limit: Float[Array, " factors"]
    """No factor counts beyond ± this, so that far from the data a product cannot run away."""

    def __call__(self, base: Features) -> Features:
        # Whole rows are gathered several times faster than single numbers.
        rows = jnp.moveaxis(jnp.clip(base, -self.limit, self.limit), -1, 0)
        product = jnp.ones((), base.dtype)
        for factors in self.factors.T:
            product *= rows.at[factors].get(mode="promise_in_bounds")
        return jnp.moveaxis(product, 0, -1)
