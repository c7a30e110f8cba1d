"""The extended conditional random field of Herzog (2021), for continuous latents."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import raise_if, require_count
from dynax.nn._ecrf_features import (
    AbstractFeature,
    Neighbours,
    Past,
    Products,
    base_features,
    side_by_side,
)
from dynax.nn._layers import Features, Layer
from dynax.nn._local_network import Periodic
from dynax.nn._potentials import (
    AbstractPotential,
    Given,
    Hidden,
    HiddenState,
    Latent,
    Observation,
    Pairwise,
    Scalar,
)

Context = Features | None
"""Channels that never change, such as a mask."""

PRIOR_VARIANCE = 11.0
LARGEST_DENSE = 4096


class _Gaussian(NamedTuple):
    """The residuals in one hidden state."""

    log_mass: Scalar
    """The log of the integral of the potentials' exponential over y."""
    mean: Latent
    colour: Callable[[Latent], Latent]
    """Turns white noise into deviations from the mean."""


class ECRF(eqx.Module):
    """The distribution of the next latent field y and a hidden state h, given the last latents.

    All potentials are quadratic in y, so it is a mixture of Gaussians, and everything is exact.
    """

    features: tuple[AbstractFeature, ...]
    products: Products | None
    draft: "ECRF | None"
    """A rougher model. Its mean stands in for y in the products, which keeps y Gaussian."""
    network: Layer | None
    """Learned features of the past and the context."""
    observation: Observation
    pairwise: Pairwise
    hidden: HiddenState
    potentials: tuple[AbstractPotential, ...]
    """The user's own."""

    @classmethod
    def blank(
        cls,
        channels: int,
        periodic: Sequence[bool] = (),
        *,
        memory: int = 10,
        features: Sequence[AbstractFeature] | None = None,
        context: int = 0,
        states: int = 1,
        products: Products | None = None,
        draft: "ECRF | None" = None,
        network: Layer | None = None,
    ) -> "ECRF":
        """A field whose weights are all zero.

        Args:
            channels: The values at each site.
            periodic: For each axis of the sites, whether it is a ring.
            memory: How many past latents it reads.
            features: By default `base_features()`.
            context: The number of static channels.
            states: The number of hidden states.
            products: Products of the base features; `fit_ecrf` induces them.
            draft: A fitted eCRF, whose forecast the products may have as a factor.
            network: Maps the past latents and the context, side by side, to more features.
        """
        for name, count in {"channels": channels, "memory": memory, "states": states}.items():
            require_count(name, count)
        features = base_features() if features is None else tuple(features)
        periodic = tuple(map(bool, periodic))

        def with_weights(count: int) -> ECRF:
            def zeros(*shape: int) -> Array:
                return jnp.asarray(np.zeros((states, *shape), np.float32))

            identity = jnp.asarray(np.eye(channels, dtype=np.float32))
            observation = Observation(
                zeros(count, channels), zeros(channels), zeros(2 * count), identity
            )
            pairwise = Pairwise(zeros(len(periodic), channels), periodic)
            hidden = HiddenState(zeros(), zeros(2 * count))
            return cls(features, products, draft, network, observation, pairwise, hidden, ())

        sites = (1,) * len(periodic)
        past = jax.ShapeDtypeStruct((memory, *sites, channels), np.float32)
        static = jax.ShapeDtypeStruct((*sites, context), np.float32)
        values = eqx.filter_eval_shape(cls.all_features, with_weights(0), past, static)
        return with_weights(values.shape[-1])

    @property
    def periodic(self) -> Periodic:
        return self.pairwise.periodic

    @property
    def states(self) -> int:
        return len(self.hidden.bias)

    def with_potential(self, potential: AbstractPotential) -> "ECRF":
        """A copy with one more term in its log-density."""
        return dataclasses.replace(self, potentials=(*self.potentials, potential))

    def base(self, past: Past, context: Context = None) -> Features:
        """The constant 1, each of `features`, and the context."""
        if past.ndim != len(self.periodic) + 2:
            raise InputError(
                f"the past must be (memory, *sites, channels) with {len(self.periodic)} axes of "
                f"sites, not shape {past.shape}"
            )
        values = [feature(past, self.periodic) for feature in self.features]
        values += [] if context is None else [context]
        return jnp.concatenate([jnp.ones_like(past[0, ..., :1]), *values], -1)

    @property
    def neighbours(self) -> Neighbours:
        """The first feature, if it is of this kind, and otherwise the site alone."""
        first = self.features[0] if self.features else None
        return first if isinstance(first, Neighbours) else Neighbours(0)

    def drafted(self, past: Past, context: Context = None) -> Features:
        """The draft's forecast at the neighbours: more factors, though no features themselves."""
        if self.draft is None:
            return past[0, ..., :0]
        return self.neighbours(self.draft.mean(past, context)[None], self.periodic)

    def all_features(self, past: Past, context: Context = None) -> Features:
        """f(x): the base features, their products, and the network's."""
        values = [self.base(past, context)]
        if self.products is not None:
            values.append(
                self.products(jnp.concatenate([*values, self.drafted(past, context)], -1))
            )
        if self.network is not None:
            inputs = [side_by_side(past)] + ([] if context is None else [context])
            values.append(self.network(jnp.concatenate(inputs, -1)))
        return jnp.concatenate(values, -1)

    def given(self, past: Past, context: Context = None) -> Given:
        features = self.all_features(past, context)
        if features.shape[-1] != self.observation.weights.shape[1]:
            raise InputError(
                f"a past of shape {past.shape} does not suit this eCRF; give it the memory, "
                "channels and context that it was built for"
            )
        return self.observation.given(past, features)

    def log_potential(self, y: Latent, h: Hidden, past: Past, context: Context = None) -> Scalar:
        """The sum of all potentials."""
        return self._sum(y, h, self.given(past, context))

    def log_normaliser(self, past: Past, context: Context = None) -> Scalar:
        """log Z(x)."""
        return jax.nn.logsumexp(self._log_masses(self.given(past, context)))

    def log_likelihood(self, y: Latent, past: Past, context: Context = None) -> Scalar:
        """log p(y | x), summed over the hidden states."""
        given = self.given(past, context)
        joint = jax.vmap(lambda h: self._sum(y, h, given))(jnp.arange(self.states))
        return jax.nn.logsumexp(joint) - jax.nn.logsumexp(self._log_masses(given))

    def log_prior(self, variance: float = PRIOR_VARIANCE) -> Scalar:
        """−|θ|²/(2σ²), over the weights of all features."""
        weights = self.observation.weights, self.observation.precision_weights, self.hidden.weights
        return -jnp.stack([jnp.sum(array**2) for array in weights]).sum() / (2 * variance)

    def probabilities(self, past: Past, context: Context = None) -> Float[Array, " states"]:
        """p(h | x)."""
        return self._probabilities(self.given(past, context))

    def mode(self, past: Past, context: Context = None) -> Latent:
        """The most likely y in the most likely hidden state."""
        given = self.given(past, context)
        return self._means(given)[jnp.argmax(self._probabilities(given))]

    def mean(self, past: Past, context: Context = None) -> Latent:
        """The expected y. Unlike the mode, it is smooth where the hidden state changes."""
        given = self.given(past, context)
        return _mixed(self._probabilities(given), self._means(given))

    def variance(self, past: Past, context: Context = None) -> Latent:
        """Of each value of y."""
        given = self.given(past, context)
        shares, means = self._probabilities(given), self._means(given)
        within = jnp.stack([self._variance(given, h) for h in range(self.states)])
        return _mixed(shares, within + (means - _mixed(shares, means)) ** 2)

    def sample(
        self,
        key: PRNGKeyArray,
        past: Past,
        context: Context = None,
        temperature: Scalar | float = 1.0,
    ) -> Latent:
        """One draw of y. `temperature` multiplies its deviation from its hidden state's mean."""
        given, (for_state, for_noise) = self.given(past, context), jax.random.split(key)
        h = jax.random.categorical(for_state, self._log_masses(given)) if self.states > 1 else 0
        gaussian = self._gaussian(given, h)
        noise = jax.random.normal(for_noise, gaussian.mean.shape, gaussian.mean.dtype)
        residual = gaussian.mean + temperature * gaussian.colour(noise)
        return given.expected[h] + given.deviation(residual, h)

    def _sum(self, y: Latent, h: Hidden, given: Given) -> Scalar:
        terms = (self.observation, self.pairwise, self.hidden, *self.potentials)
        return jnp.stack([term(y, h, given) for term in terms]).sum()

    def _log_masses(self, given: Given) -> Float[Array, " states"]:
        return jax.vmap(lambda h: self._gaussian(given, h).log_mass)(jnp.arange(self.states))

    def _probabilities(self, given: Given) -> Float[Array, " states"]:
        if self.states == 1:
            return jnp.ones(1, given.expected.dtype)
        return jax.nn.softmax(self._log_masses(given))

    def _means(self, given: Given) -> Float[Array, "states *sites channels"]:
        if not self.potentials:
            return given.expected

        def shift(h: Hidden) -> Latent:
            zero = jnp.zeros_like(given.expected[0])
            if zero.size <= LARGEST_DENSE:
                return given.deviation(self._gaussian(given, h).mean, h)
            slope, curvature = jax.linearize(jax.grad(self._of_residual(given, h)), zero)
            solution, _ = jax.scipy.sparse.linalg.cg(lambda step: -curvature(step), slope)
            return given.deviation(solution, h)

        return given.expected + jax.vmap(shift)(jnp.arange(self.states))

    def _variance(self, given: Given, h: Hidden) -> Latent:
        like = given.expected[0]
        if not self.potentials:
            own = self.pairwise.modes(1 / self.pairwise.stiffness(like.shape[:-1], h), power=2)
            return (own * jnp.exp(-given.log_precision[h])) @ given.factor**2
        colour = self._gaussian(given, h).colour
        units = jnp.eye(like.size, dtype=like.dtype).reshape(-1, *like.shape)
        return jnp.sum(jax.vmap(lambda unit: given.deviation(colour(unit), h))(units) ** 2, 0)

    def _of_residual(self, given: Given, h: Hidden) -> Callable[[Latent], Scalar]:
        return lambda residual: self._sum(
            given.expected[h] + given.deviation(residual, h), h, given
        )

    def _gaussian(self, given: Given, h: Hidden) -> _Gaussian:
        zero = jnp.zeros_like(given.expected[0])
        volume = zero.size * math.log(2 * math.pi) / 2
        if self.potentials:
            log_mass, mean, colour = _dense_gaussian(self._of_residual(given, h), zero)
            return _Gaussian(log_mass + volume - given.log_stretch(h), mean, colour)
        # The built-in potentials carry their own log-determinants.
        spread = jax.lax.rsqrt(self.pairwise.stiffness(zero.shape[:-1], h))
        log_mass = self.hidden(zero, h, given) + volume
        return _Gaussian(log_mass, zero, lambda noise: self.pairwise.modes(spread * noise))


def _mixed(shares: Float[Array, " states"], values: Float[Array, "states ..."]) -> Latent:
    return values[0] if len(shares) == 1 else jnp.tensordot(shares, values, 1, precision="highest")


def _dense_gaussian(log_density: Callable[[Latent], Scalar], zero: Latent) -> _Gaussian:
    """From the gradient and the Hessian of any quadratic. The mass lacks its powers of 2π."""
    if zero.size > LARGEST_DENSE:
        raise InputError(
            f"with a potential of your own, a latent of over {LARGEST_DENSE} values has only its "
            f"mean, in one hidden state, and this one has {zero.size}; use a smaller latent"
        )

    def flat(values: Float[Array, " size"]) -> Scalar:
        return log_density(values.reshape(zero.shape))

    origin = zero.ravel()
    height, slope = jax.value_and_grad(flat)(origin)
    lower = jnp.linalg.cholesky(-jax.hessian(flat)(origin))
    mean = jax.scipy.linalg.cho_solve((lower, True), slope)

    def colour(noise: Latent) -> Latent:
        return jax.scipy.linalg.solve_triangular(lower.T, noise.ravel()).reshape(zero.shape)

    # At a deviation coloured from n, a concave quadratic is |n|²/2 below its peak.
    peak, probe = height + slope @ mean / 2, jnp.cos(jnp.arange(zero.size, dtype=zero.dtype))
    misfit = flat(mean + colour(probe).ravel()) - peak + probe @ probe / 2
    is_wrong = ~(jnp.abs(misfit) < 1e-2 * (zero.size + slope @ mean)) & jnp.isfinite(height)
    mean = raise_if(mean, is_wrong, _not_quadratic)
    return _Gaussian(peak - jnp.log(jnp.diagonal(lower)).sum(), mean.reshape(zero.shape), colour)


def _not_quadratic() -> Exception:
    return InputError("the potentials do not add up to a concave quadratic in y; change your own")
