"""Maps of one beat. Times count from the first frame, and are NaN where nothing happens."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from dynax.observe import gaussian_blur

Movie = Float[ArrayLike, "time *space"]
Map = Float[Array, "*space"]
Level = Float[ArrayLike, "..."]

JUMP = 8  # times the median slope


def _first_rise(signal: Float[Array, "time *space"], allowed: Bool[ArrayLike, "..."] = True) -> Map:
    """The fractional frame at which the signal first rises through zero."""
    before, after = signal[:-1], signal[1:]
    rises = (before < 0) & (after >= 0) & allowed
    frame = jnp.argmax(rises, axis=0)
    before, after = (jnp.take_along_axis(x, frame[None], 0)[0] for x in (before, after))
    found = rises.any(axis=0)
    return jnp.where(found, frame + before / jnp.where(found, before - after, 1), jnp.nan)


def _as_floats(movie: Movie) -> Float[Array, "time *space"]:
    movie = jnp.asarray(movie)
    return movie.astype(jnp.result_type(movie.dtype, jnp.float32))


def activation_time(
    movie: Movie, dt: float = 1.0, level: Level | None = None, *, count_start: bool = False
) -> Map:
    """When each cell first rises through a level; by default, half its own range.

    With `count_start`, a cell that is above the level in the first frame has the time 0.
    """
    return dt * _onset(_as_floats(movie), level, count_start)


@jax.jit
def _onset(movie: Array, level: Level | None, count_start: bool) -> Map:
    if level is None:
        level = (jnp.nanmin(movie, axis=0) + jnp.nanmax(movie, axis=0)) / 2
    return jnp.where(count_start & (movie[0] > level), 0, _first_rise(movie - level))


def action_potential_duration(
    movie: Movie, dt: float = 1.0, repolarisation: float = 0.9, rest: Level | None = None
) -> Map:
    """The time from a cell's activation until it has fallen this share of the way back to rest.

    Rest is the cell's lowest value by default.
    """
    return dt * _duration(_as_floats(movie), repolarisation, rest)


@jax.jit
def _duration(movie: Array, repolarisation: float, rest: Level | None) -> Map:
    rest = jnp.nanmin(movie, axis=0) if rest is None else rest
    peak = jnp.nanmax(movie, axis=0)
    start = _onset(movie, (peak + rest) / 2, False)
    frames = jnp.arange(len(movie) - 1).reshape(-1, *[1] * (movie.ndim - 1))
    level = peak - repolarisation * (peak - rest)
    return _first_rise(level - movie, frames >= jnp.floor(start)) - start


def conduction_velocity(
    activation: Float[ArrayLike, "*space"], dx: float = 1.0, smoothing: float = 2.0
) -> Float[Array, "axes *space"]:
    """The front's velocity along each axis, from the slope of an activation map.

    Slopes are averaged over `smoothing` cells. Those across a gap, or across a jump such as the
    seam of a re-entrant wave, are left out.
    """
    return _velocity(_as_floats(activation), dx, float(smoothing))


@jax.jit(static_argnums=2)
def _velocity(activation: Map, dx: float, smoothing: float) -> Float[Array, "axes *space"]:
    slopes = jnp.stack([jnp.gradient(activation, dx, axis=axis) for axis in range(activation.ndim)])  # pyright: ignore
    steepness = jnp.linalg.norm(slopes, axis=0)
    usable = steepness <= JUMP * jnp.nanmedian(steepness)
    weight = gaussian_blur(usable.astype(slopes.dtype), smoothing)
    slopes = gaussian_blur(jnp.where(usable, slopes, 0), smoothing, range(1, slopes.ndim)) / weight
    return jnp.where(jnp.isnan(activation), jnp.nan, slopes / jnp.sum(slopes**2, axis=0))
