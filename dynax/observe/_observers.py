"""The observers. `Field`, `Hide` and `Surface` take a state; the rest take an image."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import Parameter, as_parameter, require_count, require_positive
from dynax.observe._smoothing import gaussian_blur

Shape = tuple[int, ...]
Image = Float[Array, "*image"]


class Observer(eqx.Module):
    """Calling an observer gives its noiseless record. `first >> second` chains two."""

    @abc.abstractmethod
    def __call__(self, state: PyTree) -> PyTree: ...

    def sample(self, state: PyTree, key: PRNGKeyArray) -> PyTree:
        """A record with the instrument's noise."""
        return self(state)

    def sample_movie(self, states: PyTree, key: PRNGKeyArray) -> PyTree:
        """A record of each state along the first axis, by one instrument: its faults persist."""
        frames = len(jax.tree.leaves(states)[0])
        return jax.vmap(self.sample)(states, jax.random.split(key, frames))

    def source_shape(self, shape: Shape) -> Shape:
        """The likeliest shape behind a record of this shape, with 1 for the number of fields."""
        return shape

    def __rshift__(self, other: Callable[[PyTree], PyTree]) -> "Chain":
        return Chain((self, other))

    def __rrshift__(self, other: Callable[[PyTree], PyTree]) -> "Chain":
        return Chain((other, self))


class Chain(Observer):
    """Observers, or plain functions, applied in order."""

    stages: tuple[Callable[[PyTree], PyTree], ...] = eqx.field(converter=tuple)

    def __call__(self, state: PyTree) -> PyTree:
        for stage in self.stages:
            state = stage(state)
        return state

    def sample(self, state: PyTree, key: PRNGKeyArray) -> PyTree:
        for stage, own in zip(self.stages, jax.random.split(key, len(self.stages)), strict=True):
            state = stage.sample(state, own) if isinstance(stage, Observer) else stage(state)
        return state

    def sample_movie(self, states: PyTree, key: PRNGKeyArray) -> PyTree:
        for stage, own in zip(self.stages, jax.random.split(key, len(self.stages)), strict=True):
            is_observer = isinstance(stage, Observer)
            states = stage.sample_movie(states, own) if is_observer else jax.vmap(stage)(states)
        return states

    def source_shape(self, shape: Shape) -> Shape:
        for stage in reversed(self.stages):
            shape = stage.source_shape(shape) if isinstance(stage, Observer) else shape
        return shape


class Field(Observer):
    """One field of a grid system's state, by position, or several if given a tuple."""

    index: int | tuple[int, ...] = eqx.field(default=0, static=True)

    def __call__(self, state: Float[Array, "fields *grid"]) -> Image:
        indices = self.index if isinstance(self.index, tuple) else (self.index,)
        if not all(isinstance(i, int) and -len(state) <= i < len(state) for i in indices):
            raise InputError(f"the state has fields 0 to {len(state) - 1}, not {self.index!r}")
        chosen = [state[index] for index in indices]
        return jnp.stack(chosen) if isinstance(self.index, tuple) else chosen[0]

    def source_shape(self, shape: Shape) -> Shape:
        return shape if isinstance(self.index, tuple) else (1, *shape)


class Hide(Observer):
    """A grid system's state without one field, or without several if given a tuple."""

    index: int | tuple[int, ...] = eqx.field(static=True)

    def __call__(self, state: Float[Array, "fields *grid"]) -> Float[Array, "kept *grid"]:
        hidden = self.index if isinstance(self.index, tuple) else (self.index,)
        Field(hidden)(state)
        kept = sorted(set(range(len(state))) - {index % len(state) for index in hidden})
        if not kept:
            raise InputError(f"Hide({self.index}) leaves no field to see")
        return Field(tuple(kept))(state)


class Surface(Observer):
    """One field on one face: the first layer along `axis`, or the last if `far`."""

    field: int = eqx.field(default=0, static=True)
    axis: int = eqx.field(default=0, static=True)
    far: bool = eqx.field(default=False, static=True)

    def __call__(self, state: Float[Array, "fields *grid"]) -> Image:
        if not 0 <= self.axis < state.ndim - 1:
            raise InputError(f"the grid has axes 0 to {state.ndim - 2}, not {self.axis}")
        volume = Field(self.field)(state)
        return jax.lax.index_in_dim(volume, -1 if self.far else 0, self.axis, keepdims=False)

    def source_shape(self, shape: Shape) -> Shape:
        """A face does not show the depth, so take the medium to be as deep as it is wide."""
        return (1, *shape[: self.axis], min(shape, default=1), *shape[self.axis :])


class Coarsen(Observer):
    """The mean of each block of `factor` cells along every axis, as a camera's pixel sees it."""

    factor: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        require_count("factor", self.factor)

    def __call__(self, image: Image) -> Image:
        if any(size % self.factor for size in image.shape):
            raise InputError(
                f"Coarsen({self.factor}) needs sizes that it divides, not {image.shape}; "
                f"for a whole state use Field() >> Coarsen({self.factor})"
            )
        blocks = [n for size in image.shape for n in (size // self.factor, self.factor)]
        return image.reshape(blocks).mean(tuple(range(1, len(blocks), 2)))

    def source_shape(self, shape: Shape) -> Shape:
        return tuple(size * self.factor for size in shape)


class Subsample(Observer):
    """Every `stride`-th cell along every axis, starting with the first."""

    stride: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        require_count("stride", self.stride)

    def __call__(self, image: Image) -> Image:
        return image[(slice(None, None, self.stride),) * image.ndim]

    def source_shape(self, shape: Shape) -> Shape:
        return tuple(size * self.stride for size in shape)


class Blur(Observer):
    """Gaussian blur over `sigma` cells along every axis, with mirrored edges."""

    sigma: float = eqx.field(static=True)

    def __check_init__(self) -> None:
        require_positive(sigma=self.sigma, allow_zero=True)

    def __call__(self, image: Image) -> Image:
        return gaussian_blur(image, self.sigma)


class LowPass(Observer):
    """The Fourier modes within a Manhattan distance of `radius`: the blur of Herzog (2021).

    The radius counts cycles across the image, or across `cells` cells whatever its size.
    """

    radius: Parameter = eqx.field(converter=as_parameter)
    cells: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        require_positive(radius=self.radius, allow_zero=True)

    def __call__(self, image: Image) -> Image:
        cycles = [np.abs(np.fft.fftfreq(n)) * (self.cells or n) for n in image.shape]
        cycles[-1] = cycles[-1][: image.shape[-1] // 2 + 1]
        distance = sum(np.ix_(*(axis.round(6).astype(image.dtype) for axis in cycles)))
        modes = jnp.where(distance <= self.radius, jnp.fft.rfftn(image), 0)
        return jnp.fft.irfftn(modes, image.shape)


class Resample(Observer):
    """The image on another grid over the same region, by linear interpolation or averaging.

    With `spectral`, the image is periodic, and its Fourier series is cut or padded.
    """

    shape: Shape = eqx.field(static=True, converter=tuple)
    spectral: bool = eqx.field(default=False, static=True)

    def __call__(self, image: Image) -> Image:
        if image.ndim != len(self.shape):
            raise InputError(f"an image of shape {image.shape} cannot become {self.shape}")
        if not self.spectral:
            return jax.image.resize(image, self.shape, "linear")
        for axis, (old, new) in enumerate(zip(image.shape, self.shape, strict=True)):
            if old != new:
                modes = jnp.fft.rfft(image, axis=axis, norm="forward")
                modes = jax.lax.slice_in_dim(modes, 0, (min(old, new) + 1) // 2, axis=axis)
                image = jnp.fft.irfft(modes, new, axis=axis, norm="forward")
        return image


class Affine(Observer):
    """`gain · image + offset`: an instrument's own scale, which a fit can estimate."""

    gain: Parameter = eqx.field(default=1.0, converter=as_parameter)
    offset: Parameter = eqx.field(default=0.0, converter=as_parameter)

    def __call__(self, image: Image) -> Image:
        return jnp.asarray(self.gain, image.dtype) * image + jnp.asarray(self.offset, image.dtype)
