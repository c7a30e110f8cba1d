"""The rhythm of a movie."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

OVERSAMPLING = 8


def dominant_period(movie: Float[ArrayLike, "time *space"], dt: float = 1.0) -> Float[Array, ""]:
    """The period at which the cells' mean amplitude spectrum peaks, as in Stenger et al. (2023).

    Each cell's linear trend is removed first, and only periods that fit twice are considered.
    The peak is located between the frequencies that the movie's length resolves.
    """
    return dt * _period_in_frames(jnp.asarray(movie))


@jax.jit
def _period_in_frames(movie: Float[Array, "time *space"]) -> Float[Array, ""]:
    frames = len(movie)
    traces = movie.reshape(frames, -1).astype(jnp.result_type(movie.dtype, jnp.float32))
    traces = jnp.nan_to_num(traces - jnp.nanmean(traces, axis=0))
    ramp = jnp.linspace(-1, 1, frames, dtype=traces.dtype)[:, None]
    traces -= ramp * jnp.sum(ramp * traces, axis=0) / jnp.sum(ramp**2)
    traces *= jnp.cos(jnp.pi * ramp / 2) ** 2

    def strength(cycles: Float[Array, " tried"]) -> Float[Array, " tried"]:
        phase = jnp.pi * cycles[:, None] * ramp[:, 0] * (frames - 1) / frames
        return jnp.abs(jnp.matmul(jnp.exp(1j * phase), traces, precision="highest")).mean(axis=1)

    spectrum = jnp.abs(jnp.fft.rfft(traces, axis=0)).mean(axis=1).at[:2].set(0)
    tried = jnp.argmax(spectrum) + jnp.linspace(-1, 1, 2 * OVERSAMPLING + 1, dtype=traces.dtype)
    strengths = strength(tried)
    best = jnp.clip(jnp.argmax(strengths), 1, len(tried) - 2)
    before, at, after = (strengths[best + side] for side in (-1, 0, 1))
    shift = jnp.clip((before - after) / (2 * (before - 2 * at + after)), -1, 1)
    return frames / (tried[best] + shift / OVERSAMPLING)
