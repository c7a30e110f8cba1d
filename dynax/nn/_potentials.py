"""The eCRF's log-potentials. Their sum is log p(y, h | x), up to a term in x alone."""

import abc
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dynax.nn._ecrf_features import Past
from dynax.nn._layers import Features
from dynax.nn._local_network import Periodic

Latent = Float[Array, "*sites channels"]
Hidden = Int[Array, ""] | int
Scalar = Float[Array, ""]

LARGEST_LOG_RATIO = 8.0
"""How far the past can move a log-precision from its usual value."""


class Given(eqx.Module):
    """What follows from the past alone. Every potential may read it."""

    past: Past
    features: Features
    expected: Float[Array, "states *sites channels"]
    """Σ θ·f(x), in each hidden state."""
    log_precision: Float[Array, "states *sites channels"]
    """log α(x)."""
    factor: Float[Array, "channels channels"]
    """Upper triangular: independent residuals times this are correlated as a site's channels."""

    def residual(self, y: Latent, h: Hidden) -> Latent:
        """The distance from what is expected, in units of its usual size."""
        identity = jnp.eye(len(self.factor), dtype=self.factor.dtype)
        inverse = jax.scipy.linalg.solve_triangular(self.factor, identity)
        return _times(y - self.expected[h], inverse) * jnp.exp(self.log_precision[h] / 2)

    def deviation(self, residual: Latent, h: Hidden) -> Latent:
        """The inverse: how far from what is expected this residual is."""
        return _times(residual * jnp.exp(-self.log_precision[h] / 2), self.factor)

    def log_stretch(self, h: Hidden) -> Scalar:
        """The log-determinant of `residual`."""
        return jnp.sum(self.log_precision[h] / 2 - jnp.log(jnp.diagonal(self.factor)))


class AbstractPotential(eqx.Module):
    """One term of the log-density. It must be quadratic in y, and anything in h and the past."""

    @abc.abstractmethod
    def __call__(self, y: Latent, h: Hidden, given: Given) -> Scalar: ...


class Observation(AbstractPotential):
    """−½·α(x)·(y − Σ θ·f(x))² at each site, with that Gaussian's log-determinant."""

    weights: Float[Array, "states features channels"]
    """θ."""
    log_precision: Float[Array, "states channels"]
    precision_weights: Float[Array, "states cues"]
    factor: Float[Array, "channels channels"]

    def given(self, past: Past, features: Features) -> Given:
        expected = jnp.stack([_times(features, weights) for weights in self.weights])
        shift = jnp.moveaxis(_cues(features) @ self.precision_weights.T, -1, 0)[..., None]
        usual = jnp.expand_dims(self.log_precision, range(1, features.ndim))
        log_precision = usual + LARGEST_LOG_RATIO * jnp.tanh(shift / LARGEST_LOG_RATIO)
        return Given(past, features, expected, log_precision, jnp.triu(self.factor))

    def __call__(self, y: Latent, h: Hidden, given: Given) -> Scalar:
        return given.log_stretch(h) - jnp.sum(given.residual(y, h) ** 2) / 2


class Pairwise(AbstractPotential):
    """−½·β·(rᵢ − rⱼ)² between the residuals of adjacent sites, with the log-determinant it adds."""

    log_coupling: Float[Array, "states axes channels"]
    """log β."""
    periodic: Periodic = eqx.field(static=True)

    def __call__(self, y: Latent, h: Hidden, given: Given) -> Scalar:
        roughness = self.roughness(given.residual(y, h))
        cost = jnp.sum(jnp.exp(self.log_coupling[h]) * roughness)
        return (jnp.log(self.stiffness(y.shape[:-1], h)).sum() - cost) / 2

    def roughness(self, residual: Latent) -> Float[Array, "axes channels"]:
        """The sum of squared differences along each axis."""
        sums = []
        for axis, is_ring in enumerate(self.periodic):
            first = jax.lax.slice_in_dim(residual, 0, int(is_ring), axis=axis)
            steps = jnp.diff(residual, axis=axis, append=first)
            sums.append(jnp.sum(steps.reshape(-1, residual.shape[-1]) ** 2, 0))
        return jnp.array(sums, residual.dtype).reshape(-1, residual.shape[-1])

    def stiffness(self, sites: tuple[int, ...], h: Hidden) -> Latent:
        """The residuals' precision along each of `modes`, the observation's share included."""
        coupling = jnp.exp(self.log_coupling[h])
        total = jnp.ones((*sites, coupling.shape[-1]), coupling.dtype)
        for axis, (size, is_ring) in enumerate(zip(sites, self.periodic, strict=True)):
            values = _laplacian_modes(size, is_ring)[0].reshape(-1, *(1,) * (len(sites) - axis))
            total += jnp.asarray(values, total.dtype) * coupling[axis]
        return total

    def modes(self, amplitudes: Latent, power: int = 1) -> Latent:
        """Sum the grid Laplacian's eigenvectors, or their squares, with these amplitudes."""
        for axis, is_ring in enumerate(self.periodic):
            vectors = _laplacian_modes(amplitudes.shape[axis], is_ring)[1] ** power
            summed = jnp.tensordot(jnp.asarray(vectors, amplitudes.dtype), amplitudes, (1, axis))
            amplitudes = jnp.moveaxis(summed, 0, axis)
        return amplitudes


class HiddenState(AbstractPotential):
    """How well a hidden state suits the past, by the mean of its features over the sites."""

    bias: Float[Array, " states"]
    weights: Float[Array, "states cues"]

    def __call__(self, y: Latent, h: Hidden, given: Given) -> Scalar:
        cues = _cues(given.features)
        return self.bias[h] + self.weights[h] @ cues.reshape(-1, cues.shape[-1]).mean(0)


def _cues(features: Features) -> Features:
    """Each feature's sign and size, softened, for the terms that enter an exponential."""
    return jnp.concatenate([jnp.tanh(features), jnp.log1p(features**2)], -1)


def _times(x: Features, matrix: Float[Array, "inputs outputs"]) -> Features:
    # A GPU's default of ten bits would be the largest error of a good forecast.
    return jnp.matmul(x, matrix, precision="highest")


@functools.cache
def _laplacian_modes(size: int, is_ring: bool) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and orthonormal eigenvectors: Hartley's on a ring, and cosines on a line."""
    site, mode = np.ogrid[:size, :size]
    angle = (1 + is_ring) * np.pi * mode / size
    vectors = np.cos(angle * site - np.pi / 4) if is_ring else np.cos(angle * (site + 0.5))
    return 2 - 2 * np.cos(angle[0]), vectors / np.linalg.norm(vectors, axis=0)
