"""Noise, and cells that are not measured. A missing value is NaN."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import Parameter, as_parameter, is_traced, require_count, require_positive
from dynax.observe._observers import Image, Observer

Movie = Float[Array, "time *image"]


def _require_share(name: str, value: Parameter) -> None:
    if not is_traced(value) and not np.all((value >= 0) & (value < 1)):
        raise InputError(f"{name} must be from 0 to just under 1, not {value}")


class GaussianNoise(Observer):
    """Independent noise of standard deviation `sigma`, added when sampling."""

    sigma: Parameter = eqx.field(converter=as_parameter)

    def __check_init__(self) -> None:
        require_positive(sigma=self.sigma, allow_zero=True)

    def __call__(self, image: Image) -> Image:
        return image

    def sample(self, state: Image, key: PRNGKeyArray) -> Image:
        noise = jax.random.normal(key, state.shape, state.dtype)
        return state + jnp.asarray(self.sigma, state.dtype) * noise


class ImpulseNoise(Observer):
    """The noise of Herzog (2021): with this probability, a cell reads one of two levels instead."""

    probability: Parameter = eqx.field(converter=as_parameter)
    levels: tuple[float, float] = eqx.field(default=(0.0, 1.0), static=True)

    def __check_init__(self) -> None:
        _require_share("the noise's probability", self.probability)

    def __call__(self, image: Image) -> Image:
        return image

    def sample(self, state: Image, key: PRNGKeyArray) -> Image:
        chance = jax.random.uniform(key, state.shape, state.dtype)
        level = jnp.where(chance < self.probability / 2, *self.levels).astype(state.dtype)
        return jnp.where(chance < self.probability, level, state)


class Mask(Observer):
    """Only the cells where `known` is true: a given layout of electrodes, or of live pixels."""

    known: Bool[ArrayLike, "*image"] = eqx.field(converter=lambda known: known != 0)

    def __call__(self, image: Image) -> Image:
        if jnp.shape(self.known) != image.shape:
            raise InputError(f"the mask is {jnp.shape(self.known)}, but the image {image.shape}")
        return jnp.where(self.known, image, jnp.nan)


class DeadPixels(Observer):
    """Sampling loses each cell with this probability; in a movie, the same cells throughout."""

    probability: Parameter = eqx.field(converter=as_parameter)

    def __check_init__(self) -> None:
        _require_share("the share of dead pixels", self.probability)

    def __call__(self, image: Image) -> Image:
        return image

    def sample(self, state: Image, key: PRNGKeyArray) -> Image:
        return Mask(jax.random.uniform(key, state.shape) >= self.probability)(state)

    def sample_movie(self, states: Movie, key: PRNGKeyArray) -> Movie:
        return jax.vmap(self.sample, (0, None))(states, key)


class Electrodes(Observer):
    """Sampling keeps `count` scattered cells; in a movie, the same cells throughout."""

    count: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        require_count("the number of electrodes", self.count)

    def __call__(self, image: Image) -> Image:
        return image

    def sample(self, state: Image, key: PRNGKeyArray) -> Image:
        if self.count > state.size:
            raise InputError(f"{self.count} electrodes do not fit on {state.shape} cells")
        sites = jax.random.choice(key, state.size, (self.count,), replace=False)
        return Mask(jnp.zeros(state.size, bool).at[sites].set(True).reshape(state.shape))(state)

    def sample_movie(self, states: Movie, key: PRNGKeyArray) -> Movie:
        return jax.vmap(self.sample, (0, None))(states, key)
