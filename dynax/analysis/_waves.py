"""Maps of one beat. Times count from the first frame, and are NaN where nothing happens."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

Movie = Float[ArrayLike, "time *space"]
Map = Float[Array, "*space"]


def _first_rise(signal: Float[Array, "time *space"], allowed: Bool[ArrayLike, "..."] = True) -> Map:
    """The fractional frame at which the signal first rises through zero."""
    before, after = signal[:-1], signal[1:]
    rises = (before < 0) & (after >= 0) & allowed
    frame = jnp.argmax(rises, axis=0)
    before, after = (jnp.take_along_axis(x, frame[None], 0)[0] for x in (before, after))
    found = rises.any(axis=0)
    return jnp.where(found, frame + before / jnp.where(found, before - after, 1), jnp.nan)


def _frames_from(movie: Array, first: Array) -> Bool[Array, "time *space"]:
    return jnp.arange(len(movie) - 1).reshape(-1, *[1] * (movie.ndim - 1)) >= first


def activation_time(
    movie: Movie, dt: float = 1.0, level: Float[ArrayLike, "..."] | None = None
) -> Map:
    """When each cell first rises through a level; by default, half its own range."""
    movie = jnp.asarray(movie)
    if level is None:
        level = (jnp.nanmin(movie, axis=0) + jnp.nanmax(movie, axis=0)) / 2
    return dt * _first_rise(movie - level)


def action_potential_duration(
    movie: Movie,
    dt: float = 1.0,
    repolarisation: float = 0.9,
    rest: Float[ArrayLike, "..."] | None = None,
) -> Map:
    """The time from each cell's activation until it has fallen this far from peak to rest.

    Rest is the cell's lowest value by default. A cell that starts excited counts from the start.
    """
    movie = jnp.asarray(movie)
    rest = jnp.nanmin(movie, axis=0) if rest is None else rest
    peak = jnp.nanmax(movie, axis=0)
    start = jnp.nan_to_num(activation_time(movie, level=(peak + rest) / 2))
    level = peak - repolarisation * (peak - rest)
    return dt * (_first_rise(level - movie, _frames_from(movie, jnp.floor(start))) - start)
