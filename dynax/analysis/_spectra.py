"""The rhythm of a movie."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from dynax.analysis._cells import map_cells

OVERSAMPLING = 8


def dominant_period(movie: Float[ArrayLike, "time *space"], dt: float = 1.0) -> Float[Array, ""]:
    """The period at which the cells' mean amplitude spectrum peaks, as in Stenger et al. (2023).

    Each cell's linear trend is removed first, and only periods that fit twice are considered.
    The peak is located between the frequencies that the movie's length resolves.
    """
    return dt * _period_in_frames(jnp.asarray(movie))


@jax.jit
def _period_in_frames(movie: Float[Array, "time *space"]) -> Float[Array, ""]:
    frames, dtype = len(movie), jnp.result_type(movie.dtype, jnp.float32)
    ramp = jnp.linspace(-1, 1, frames, dtype=dtype)
    window = jnp.cos(jnp.pi * ramp / 2) ** 2

    def mean_amplitudes(transform: Callable[[Array], Array]) -> Array:
        def amplitudes(trace: Float[Array, " time"]) -> Array:
            trace = jnp.nan_to_num(trace - jnp.nanmean(trace, dtype=dtype))
            trend = ramp * jnp.sum(ramp * trace) / jnp.sum(ramp**2)
            return jnp.abs(transform((trace - trend) * window))

        return map_cells(amplitudes, movie.reshape(frames, -1)).mean(axis=1)

    spectrum = mean_amplitudes(jnp.fft.rfft).at[:2].set(0)
    tried = jnp.argmax(spectrum) + jnp.linspace(-1, 1, 2 * OVERSAMPLING + 1, dtype=dtype)
    phase = jnp.pi * tried[:, None] * ramp * (frames - 1) / frames
    waves = jnp.stack([jnp.cos(phase), jnp.sin(phase)])
    strengths = mean_amplitudes(lambda x: jax.lax.complex(*jnp.dot(waves, x, precision="highest")))
    best = jnp.clip(jnp.argmax(strengths), 1, len(tried) - 2)
    before, at, after = (strengths[best + side] for side in (-1, 0, 1))
    shift = jnp.clip((before - after) / (2 * (before - 2 * at + after)), -1, 1)
    return frames / (tried[best] + shift / OVERSAMPLING)
