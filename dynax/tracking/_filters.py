"""Image filters, each a few shifted sums along one axis at a time."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Shaped

from dynax._errors import InputError


def gaussian_taps(sigma: float) -> Float[np.ndarray, " taps"]:
    reach = max(1, math.ceil(2.5 * sigma))
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return taps / taps.sum()


def shifted(image: Array, reach: int, axis: int) -> list[Array]:
    """The windows of an image that has a margin of `reach` along this axis."""
    size = image.shape[axis] - 2 * reach
    return [jax.lax.slice_in_dim(image, n, n + size, axis=axis) for n in range(2 * reach + 1)]


def blur(image: Float[Array, "y x"], taps: Float[np.ndarray, " taps"]) -> Float[Array, "y x"]:
    """Convolve with symmetric taps along both axes. The edges are repeated."""

    def weigh(windows: list[Array]) -> Array:
        return functools.reduce(jnp.add, map(jnp.multiply, taps.tolist(), windows, strict=True))

    return _along_both_axes(weigh, image, len(taps) // 2)


def erode(image: Float[Array, "y x"], reach: int) -> Float[Array, "y x"]:
    """The lowest value in the square around each pixel."""
    return _along_both_axes(functools.partial(functools.reduce, jnp.minimum), image, reach)


def _along_both_axes(combine: Callable[[list[Array]], Array], image: Array, reach: int) -> Array:
    image = jnp.pad(image, reach, mode="edge")
    for axis in (0, 1):
        # Fused into the next pass, each value would be computed once for every tap.
        image = combine(shifted(jax.lax.optimization_barrier(image), reach, axis))
    return jax.lax.optimization_barrier(image)


@functools.partial(jax.jit, static_argnames=("sigma", "iterations"))
def deconvolve(
    image: Float[ArrayLike, "y x"], sigma: float, iterations: int
) -> Float[Array, "y x"]:
    """Undo a Gaussian blur by Richardson-Lucy iteration. Negative values count as zero."""
    image, taps = jnp.maximum(image, 0.0), gaussian_taps(sigma)
    tiny = 1e-6 * image.max() + 1e-30

    def improve(_: int, sharp: Array) -> Array:
        return sharp * blur(image / (blur(sharp, taps) + tiny), taps)

    return jax.lax.fori_loop(0, iterations, improve, blur(image, taps))


def static_background(
    images: Sequence[Shaped[np.ndarray, "y x"]], statistic: Callable[..., np.ndarray] = np.median
) -> Float[np.ndarray, "y x"]:
    """What does not move: each pixel's median over some frames, or its `np.min`, say."""
    if len(images) < 3:
        raise InputError(f"{len(images)} frames cannot show what stays still; give at least three")
    return statistic(np.stack(images), axis=0).astype(np.float32)
