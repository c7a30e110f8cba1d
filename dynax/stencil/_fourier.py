"""Fourier transforms on a ring, by whichever method is faster at its size."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from dynax.stencil._device import on_cpu

Values = Float[Array, " points"]
Modes = Inexact[Array, "*parts modes"]
"""Complex, or real and imaginary parts. Either can be added, and scaled mode by mode."""

# A call to an FFT has a fixed cost, and on a GPU it also keeps the loop out of a CUDA graph.
MOST_BY_MATRIX_ON_CPU = 80
MOST_BY_MATRIX_ON_GPU = 512


class FourierPair(NamedTuple):
    analyse: Callable[[Values], Modes]
    synthesise: Callable[[Modes], Values]
    differentiate: Callable[[Values], Modes]
    """`i` times the modes: times the wavenumber, those of the derivative."""


Stepping = Callable[..., Callable[[Modes], Modes]]
"""From the transforms, a source and some weights of the modes to one step. It may only add,
multiply and transform, so that the fused kernel can run it too."""


def quarter_turns(points: int) -> np.ndarray:
    """`i` for each mode, but for the highest of an even ring, which has no derivative."""
    return np.where(2 * np.arange(points // 2 + 1) == points, 0, 1j)


def fourier_pair(points: int, dtype: np.dtype) -> FourierPair:
    turn = quarter_turns(points)
    if points > (MOST_BY_MATRIX_ON_CPU if on_cpu() else MOST_BY_MATRIX_ON_GPU):
        turn = turn.astype(np.result_type(dtype, np.complex64))
        return FourierPair(
            jnp.fft.rfft, lambda m: jnp.fft.irfft(m, points), lambda y: jnp.fft.rfft(y) * turn
        )

    def product(parts: list[np.ndarray], axis: int, axes: int) -> Callable[[Array], Array]:
        matrix = np.stack(parts, axis).astype(dtype)
        if not on_cpu():
            return lambda values: jnp.tensordot(values, matrix, axes, precision="highest")
        # There a product is a library call, which takes longer than these few sums.
        rows, shape = matrix.reshape(-1, np.prod(matrix.shape[axes:])), matrix.shape[axes:]
        return lambda values: (values.reshape(-1, 1) * rows).sum(0).reshape(shape)

    forward, unit = np.fft.rfft(np.eye(points)), np.eye(len(turn))
    return FourierPair(
        product([forward.real, forward.imag], 1, 1),
        product([np.fft.irfft(unit, points), np.fft.irfft(1j * unit, points)], 0, 2),
        product([(turn * forward).real, (turn * forward).imag], 1, 1),
    )
