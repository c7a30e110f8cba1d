"""Exponential time differencing of fourth order (Cox and Matthews 2002), for stiff equations."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Inexact

from dynax.core import Parameter

Modes = Inexact[Array, "..."]


def etdrk4(
    linear: Modes, drive: Callable[[Modes], Modes], dt: Parameter
) -> Callable[[Modes], Modes]:
    """One step of `modes' = linear·modes + drive(modes)`, exact in the linear part."""
    return functools.partial(etdrk4_step, etdrk4_weights(linear, dt), drive)


def etdrk4_weights(linear: Modes, dt: Parameter) -> list[Modes]:
    growth = dt * linear
    decay, half_decay = jnp.exp(growth), jnp.exp(growth / 2)
    half = dt / 2 * _phi(growth / 2)[0]
    phi1, phi2, phi3 = _phi(growth)
    first, middle = dt * (phi1 - 3 * phi2 + 4 * phi3), dt * (2 * phi2 - 4 * phi3)
    return [decay, half_decay, half, first, middle, dt * (4 * phi3 - phi2)]


def etdrk4_step(weights: Sequence[Modes], drive: Callable[[Modes], Modes], modes: Modes) -> Modes:
    decay, half_decay, half, first, middle, last = weights
    at_start = drive(modes)
    a = half_decay * modes + half * at_start
    at_a = drive(a)
    at_b = drive(half_decay * modes + half * at_a)
    at_c = drive(half_decay * a + half * (2 * at_b - at_start))
    return decay * modes + first * at_start + middle * (at_a + at_b) + last * at_c


def _phi(z: Modes) -> list[Modes]:
    """φ₁, φ₂ and φ₃, where φₙ(z) = Σ zʲ/(j + n)!. Near zero the closed forms cancel."""
    is_small = jnp.abs(z) < 2
    small, large = jnp.where(is_small, z, 0), jnp.where(is_small, 2, z)
    series = [
        jnp.polyval(jnp.array([1 / math.factorial(j) for j in range(25, 2, -1)], z.dtype), small)
    ]
    closed = [jnp.expm1(large) / large]
    for constant in (1, 2):
        closed.append((closed[-1] - 1 / constant) / large)
        series.insert(0, small * series[0] + constant / 2)
    return [jnp.where(is_small, near, far) for near, far in zip(series, closed, strict=True)]
