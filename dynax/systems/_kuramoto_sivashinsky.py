"""The Kuramoto-Sivashinsky equation, by ETDRK4."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.core import Adjoint, Loop, Parameter, parameter, require_positive
from dynax.stencil import Backend, FourierPair, Modes, check_backend, spectral_loop
from dynax.systems._exponential import etdrk4_step, etdrk4_weights
from dynax.systems._grid import AbstractGridSystem, State


class KuramotoSivashinsky(AbstractGridSystem):
    """`y_t = −advection·y·y_x − antidiffusion·y_xx − hyperdiffusion·y_xxxx + f(x)`, on a ring.

    The forcing is `f = forcing·cos(2πx/wavelength)`, and the ring's length is N·dx. The defaults
    are the smallest chaotic case of Herzog (2021): length 22 on 64 points. Its larger cases have
    `dx=100/256` and `forcing=0.01`, on 256 and 512 points. `backend` is as for reaction-diffusion.
    """

    advection: Parameter = parameter(1.0)
    antidiffusion: Parameter = parameter(1.0)
    hyperdiffusion: Parameter = parameter(1.0)
    forcing: Parameter = parameter(0.0)
    wavelength: Parameter = parameter(100.0)
    dx: Parameter = parameter(22 / 64)
    dt: Parameter = parameter(0.25)
    backend: Backend = eqx.field(default="auto", static=True)

    periodic: ClassVar[bool] = True
    fields: ClassVar[tuple[str, ...]] = ("y",)
    dimensions: ClassVar[tuple[int, ...]] = (1,)
    default_shape: ClassVar[tuple[int, ...]] = (64,)
    free_parameters: ClassVar[tuple[str, ...]] = ("advection", "antidiffusion", "hyperdiffusion")

    def __check_init__(self) -> None:
        require_positive(hyperdiffusion=self.hyperdiffusion, wavelength=self.wavelength)
        check_backend(self.backend)

    def step(self, state: State, t: Float[Array, ""] | float = 0.0) -> State:
        return self.loop(state, "forward").step(state, t)

    def loop(self, state: State, adjoint: Adjoint) -> Loop:
        points = state.shape[1]
        k = jnp.arange(points // 2 + 1, dtype=state.dtype) * (2 * math.pi / points / self.dx)
        linear = self.antidiffusion * k**2 - self.hyperdiffusion * k**4
        weights = [-0.5 * self.advection * k, *etdrk4_weights(linear, self.dt)]
        x = jnp.arange(points, dtype=state.dtype) * self.dx
        forcing = self.forcing * jnp.cos(2 * math.pi * x / self.wavelength)
        return spectral_loop(_stepping, forcing, weights, adjoint=adjoint, backend=self.backend)

    def accurate_dt(self) -> Parameter:
        return 0.15 * self.hyperdiffusion / self.antidiffusion**2

    def resolving_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        # Modes beyond seven times the highest unstable one are below 1e-7 of the largest.
        highest = 7 * math.sqrt(abs(self.antidiffusion) / self.hyperdiffusion)
        points = max(32, math.ceil(highest * shape[0] * self.dx / math.pi))
        return (min(shape[0], scipy.fft.next_fast_len(points, real=True)),)

    def guess_parameters(
        self, frames: Float[Array, "time points"], interval: Parameter
    ) -> dict[str, Float[Array, ""]]:
        """Regress each frame's change on the three terms, in the modes that hold the signal.

        The equation is linear in its coefficients, so this works at any scale.
        """
        points = frames.shape[1]
        is_usable = jnp.isnan(frames).mean(axis=1) < 0.7
        amplitude = jnp.nanstd(frames)
        y = jax.vmap(_fill_gaps)(frames) / amplitude
        modes, squares = jnp.fft.rfft(y), jnp.fft.rfft(y**2)
        power = jnp.mean(jnp.abs(modes) ** 2, axis=0).at[0].set(0)
        power = jnp.maximum(power - 2 * jnp.median(power[3 * len(power) // 4 :]), 0)
        highest = jnp.searchsorted(jnp.cumsum(power), 0.99 * power.sum())
        k = jnp.arange(len(power), dtype=y.dtype) / highest
        used = (k <= 1) & (is_usable[1:] & is_usable[:-1])[:, None]

        terms = jnp.stack([-0.5j * k * squares, k**2 * modes, -(k**4) * modes])
        terms = jnp.where(used, terms[:, 1:] + terms[:, :-1], 0).reshape(3, -1) / 2
        change = jnp.where(used, jnp.diff(modes, axis=0), 0).ravel()
        found = jnp.linalg.lstsq(terms.T, change)[0].real / interval
        length = points * self.dx / (2 * math.pi * highest)
        return {
            "advection": found[0] * length / amplitude,
            "antidiffusion": found[1] * length**2,
            "hyperdiffusion": jnp.abs(found[2]) * length**4,
        }

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        noise = jax.random.normal(key, (1, *shape), jnp.float32)
        amplitude = jnp.abs(self.antidiffusion) ** 1.5 / self.hyperdiffusion**0.5
        amplitude /= jnp.where(self.advection == 0, 1, jnp.abs(self.advection))
        return 0.1 * amplitude * (noise - noise.mean())


def _stepping(
    pair: FourierPair, forcing: Float[Array, " points"], steepen: Modes, *weights: Modes
) -> Callable[[Modes], Modes]:
    forced = pair.analyse(forcing)

    def drive(modes: Modes) -> Modes:
        return steepen * pair.differentiate(pair.synthesise(modes) ** 2) + forced

    return functools.partial(etdrk4_step, weights, drive)


def _fill_gaps(frame: Float[Array, " points"]) -> Float[Array, " points"]:
    """Interpolate linearly across NaN."""
    x = jnp.arange(len(frame), dtype=frame.dtype)
    known_x, values = jax.lax.sort(
        (jnp.where(jnp.isnan(frame), 2 * len(frame), x), jnp.nan_to_num(frame)), num_keys=1
    )
    return jnp.interp(x, known_x, values)
