"""The layers of every network. Each takes one sample, channels last, and a key only in training."""

import abc
import itertools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError

Features = Float[Array, "*space channels"]
Key = PRNGKeyArray | None

BATCH_AXIS = "batch"
"""The name under which training maps over a batch."""


def smelu(x: Features, width: float = 1.0) -> Features:
    """ReLU with its corner rounded by a parabola between ±`width`."""
    return jnp.where(x >= width, x, jnp.maximum(x + width, 0) ** 2 / (4 * width))


ACTIVATIONS: dict[str, Callable[[Features], Features]] = {
    "leaky_relu": lambda x: jax.nn.leaky_relu(x, 0.3),
    "relu": jax.nn.relu,
    "smelu": smelu,
    "tanh": jnp.tanh,
}


class Layer(eqx.Module):
    @abc.abstractmethod
    def __call__(self, x: Features, key: Key = None) -> Features: ...


def _draw_weights(inputs: int, outputs: int, gain: float, key: PRNGKeyArray) -> Array:
    if gain == 0:
        return jnp.zeros((inputs, outputs), jnp.float32)
    limit = gain * math.sqrt(3 / inputs)
    # Drawn flat, which compiles several times faster.
    weights = jax.random.uniform(key, (inputs * outputs,), jnp.float32, -limit, limit)
    return weights.reshape(inputs, outputs)


class Dense(Layer):
    """An affine map of the channels. It multiplies their spread by about `gain` at first."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, *, gain: float = 1.0, key: PRNGKeyArray) -> None:
        self.weight = _draw_weights(inputs, outputs, gain, key)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def __call__(self, x: Features, key: Key = None) -> Features:
        return x.astype(self.weight.dtype) @ self.weight + self.bias


class Conv(Layer):
    """A convolution over 1 to 3 axes, with zeros beyond the edges unless it is not `padded`."""

    weight: Float[Array, "taps_and_inputs outputs"]
    """A matrix, as optimisers that orthogonalise their updates need."""
    bias: Float[Array, " outputs"]
    kernel: tuple[int, ...] = eqx.field(static=True)
    padded: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        *,
        dimensions: int = 2,
        padded: bool = True,
        gain: float = 1.0,
        key: PRNGKeyArray,
    ) -> None:
        self.kernel, self.padded = (kernel,) * dimensions, padded
        self.weight = _draw_weights(kernel**dimensions * inputs, outputs, gain, key)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def __call__(self, x: Features, key: Key = None) -> Features:
        space = "ZYX"[-len(self.kernel) :]
        convolved = jax.lax.conv_general_dilated(
            x[None].astype(self.weight.dtype),
            self.weight.reshape(*self.kernel, -1, len(self.bias)),
            (1,) * len(space),
            "SAME" if self.padded else "VALID",
            dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        )
        return convolved[0] + self.bias

    def in_loop(self, x: Features) -> Features:
        """The same, for `lax.scan`, inside which a CPU is slow at a convolution's gradient."""
        if jax.default_backend() != "cpu":
            return self(x)
        widths = [((size - 1) // 2, size // 2) if self.padded else (0, 0) for size in self.kernel]
        x = jnp.pad(x.astype(self.weight.dtype), [*widths, (0, 0)])
        shifts = [
            [slice(tap, cells - size + 1 + tap) for tap in range(size)]
            for size, cells in zip(self.kernel, x.shape, strict=False)
        ]
        taps = jnp.concatenate([x[shift] for shift in itertools.product(*shifts)], -1)
        return taps @ self.weight + self.bias


def to_patches(x: Features, size: int) -> Features:
    """Move each block of `size` cells a side into the channels of one cell."""
    axes = x.ndim - 1
    coarse = [n // size for n in x.shape[:-1]]
    blocks = x.reshape(*(n for cells in coarse for n in (cells, size)), x.shape[-1])
    order = (*range(0, 2 * axes, 2), *range(1, 2 * axes, 2), 2 * axes)
    return blocks.transpose(order).reshape(*coarse, -1)


def from_patches(x: Features, size: int) -> Features:
    """The inverse of `to_patches`."""
    axes = x.ndim - 1
    blocks = x.reshape(*x.shape[:-1], *(size,) * axes, -1)
    order = (*(i for axis in range(axes) for i in (axis, axes + axis)), 2 * axes)
    return blocks.transpose(order).reshape(*(n * size for n in x.shape[:-1]), -1)


def on_multiple(network: Callable[[Features], Features], x: Features, multiple: int) -> Features:
    """Apply a network that keeps its input's size, but needs sizes that `multiple` divides."""
    widths = [(0, -size % multiple) for size in x.shape[:-1]]
    return network(jnp.pad(x, [*widths, (0, 0)], "symmetric"))[tuple(map(slice, x.shape[:-1]))]


class Downsample(Layer):
    """A convolution of width 4 and stride 2, for even sizes."""

    conv: Conv

    def __init__(
        self, inputs: int, outputs: int, *, dimensions: int = 2, key: PRNGKeyArray
    ) -> None:
        phases = inputs * 2**dimensions
        self.conv = Conv(phases, outputs, 2, dimensions=dimensions, padded=False, key=key)

    def __call__(self, x: Features, key: Key = None) -> Features:
        return self.conv(to_patches(jnp.pad(x, [(1, 1)] * (x.ndim - 1) + [(0, 0)]), 2))


class Upsample(Layer):
    """A transposed convolution of width 4 and stride 2, without multiplying by its zeros."""

    conv: Conv

    def __init__(
        self, inputs: int, outputs: int, *, dimensions: int = 2, key: PRNGKeyArray
    ) -> None:
        phases = outputs * 2**dimensions
        self.conv = Conv(inputs, phases, 2, dimensions=dimensions, padded=False, key=key)

    def __call__(self, x: Features, key: Key = None) -> Features:
        axes = x.ndim - 1
        fine = from_patches(self.conv(jnp.pad(x, [(1, 1)] * axes + [(0, 0)])), 2)
        return fine[(slice(1, -1),) * axes]


class MaxPool(Layer):
    """The largest value in each block of two cells a side. An odd last cell is dropped."""

    def __call__(self, x: Features, key: Key = None) -> Features:
        patches = to_patches(x[tuple(slice(n - n % 2) for n in x.shape[:-1])], 2)
        return patches.reshape(*patches.shape[:-1], -1, x.shape[-1]).max(-2)


class Flatten(Layer):
    def __call__(self, x: Features, key: Key = None) -> Float[Array, " values"]:
        return x.ravel()


class Activation(Layer):
    name: str = eqx.field(static=True)

    def __check_init__(self) -> None:
        if self.name not in ACTIVATIONS:
            raise InputError(f"there is no {self.name!r}; choose from {', '.join(ACTIVATIONS)}")

    def __call__(self, x: Features, key: Key = None) -> Features:
        return ACTIVATIONS[self.name](x)


class Dropout(Layer):
    rate: float = eqx.field(static=True)

    def __call__(self, x: Features, key: Key = None) -> Features:
        if key is None:
            return x
        return jnp.where(jax.random.bernoulli(key, self.rate, x.shape), 0, x / (1 - self.rate))


class BatchNorm(Layer):
    """Standardise each channel: over the batch in training, and by running values afterwards.

    The gradient of `statistics` is their distance from the batch's, so the training loop updates
    them by plain descent, and no state has to be passed around.
    """

    gain: Float[Array, " channels"]
    bias: Float[Array, " channels"]
    statistics: Float[Array, "2 channels"]
    """The running mean and variance."""

    def __init__(self, channels: int) -> None:
        self.gain, self.bias = jnp.ones(channels, jnp.float32), jnp.zeros(channels, jnp.float32)
        self.statistics = jnp.stack([self.bias, self.gain])

    def __call__(self, x: Features, key: Key = None) -> Features:
        wide, (mean, variance) = x.astype(jnp.promote_types(x.dtype, jnp.float32)), self.statistics
        if key is not None:
            cells = wide.reshape(-1, x.shape[-1])
            own_mean, own_square = cells.mean(0), (cells**2).mean(0)
            mean, square = jax.lax.pmean((own_mean, own_square), BATCH_AXIS)
            variance = jnp.maximum(square - mean**2, 0)
            distance = self.statistics - jnp.stack([own_mean, own_square - mean**2])
            share = (distance / jax.lax.axis_size(BATCH_AXIS)).astype(self.statistics.dtype)
            wide = _with_gradient(wide, self.statistics, share)
        scale = self.gain * jax.lax.rsqrt(variance + 1e-5)
        return ((wide - mean) * scale + self.bias).astype(x.dtype)


@jax.custom_vjp
def _with_gradient(x: Features, leaf: Array, gradient: Array) -> Features:
    """`x` itself, through which `leaf` gets this gradient whatever the loss is."""
    return x


_with_gradient.defvjp(
    lambda x, leaf, gradient: (x, gradient), lambda gradient, passed: (passed, gradient, None)
)


class Sequential(Layer):
    layers: tuple[Layer, ...] = eqx.field(converter=tuple)

    def __call__(self, x: Features, key: Key = None) -> Features:
        for position, layer in enumerate(self.layers):
            x = layer(x, None if key is None else jax.random.fold_in(key, position))
        return x
