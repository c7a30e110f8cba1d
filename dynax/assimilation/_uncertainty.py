"""How well the data pins the parameters down, given that the state is unknown too."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax.assimilation._minimise import Tick, Vector, iterate
from dynax.assimilation._shooting import Estimate, Stage, centre, is_exact, pull, push

TIME_BLOCKS = 16


class _Subspace(NamedTuple):
    """Directions that are orthonormal under the Hessian H, and H times each."""

    directions: Float[Array, "most unknowns"]
    images: Float[Array, "most unknowns"]
    size: Array


@jax.jit(static_argnums=1)
def _next_direction(space: _Subspace, count: int) -> Vector:
    """What the subspace still misses of H⁻¹ times one scalar's axis, each scalar in turn."""
    scalar = space.size % count
    missing = (-(space.directions[:, scalar, None] * space.images).sum(0)).at[scalar].add(1)
    for _ in range(2):
        overlaps = (space.images * missing).sum(1, keepdims=True)
        missing -= (overlaps * space.directions).sum(0)
    return missing / jnp.linalg.norm(missing)


@jax.jit
def _extend(space: _Subspace, direction: Vector, image: Vector) -> _Subspace:
    length = jnp.sqrt(jnp.sum(direction * image))
    direction, image = (jnp.where(length > 0, v / length, 0) for v in (direction, image))
    directions, images, size = space
    return _Subspace(directions.at[size].set(direction), images.at[size].set(image), size + 1)


@jax.jit(static_argnums=1)
def _has_settled(space: _Subspace, count: int) -> Array:
    """Whether the last two rounds of directions added next to nothing to any variance."""
    parts = space.directions[:, :count] ** 2
    is_recent = jnp.arange(len(parts))[:, None] >= space.size - 2 * count
    return jnp.all(parts.sum(0, where=is_recent) < 0.02 * parts.sum(0))


def standard_errors(stage: Stage, estimate: Estimate, directions: int, tick: Tick) -> Vector:
    """The scalars' errors, from their block of the inverse Gauss-Newton Hessian.

    Block conjugate gradients find it from below. Where the errors are not independent noise,
    as with any real recording, the scatter between stretches of time gives a larger answer.
    """
    count = len(estimate.scalars)
    if is_exact(stage, estimate):  # the assumed least noise already overstates the errors
        directions = 3 * count
    stage, _ = centre(dataclasses.replace(stage, tether=jnp.ones_like(stage.tether)), estimate)
    origin = stage.origin()

    def grow(space: _Subspace) -> _Subspace:
        direction = _next_direction(space, count)
        image = pull(stage, origin, push(stage, origin, direction)[1], np.False_)[1]
        return _extend(space, direction, image)

    space = _empty(origin, stage.noise, directions)
    space = iterate(grow, space, lambda space: _has_settled(space, count), directions, tick)
    variances, responses = _responses(space, stage.basis)
    scores = [_scores(stage, *push(stage, origin, response)[:2]) for response in responses]
    return _combine(variances, scores)


@jax.jit(static_argnums=2)
def _empty(origin: Vector, noise: Array, size: int) -> _Subspace:
    blank = jnp.zeros((size, len(origin)), origin.dtype) * noise  # so traced whenever the data is
    return _Subspace(blank, blank, jnp.zeros((), int))


@jax.jit
def _responses(space: _Subspace, basis: Array) -> tuple[Vector, list[Vector]]:
    """Each scalar's variance for independent noise, and its column of the inverse Hessian."""
    with jax.default_matmul_precision("highest"):
        loadings = basis @ space.directions[:, : len(basis)].T
        return jnp.sum(loadings**2, axis=1), list(loadings @ space.directions)


@eqx.filter_jit
def _scores(stage: Stage, residuals: Array, change: Array) -> tuple[Array, Array]:
    """How far each stretch of time pulls a scalar, and how far everything together still does."""
    frames, pulls = stage.problem.frames, residuals * change
    blocks = min(TIME_BLOCKS, len(frames))
    per_frame = pulls[: frames.size].reshape(len(frames), -1).sum(axis=1)
    block = jnp.arange(len(frames)) * blocks // len(frames)
    return jax.ops.segment_sum(per_frame, block, blocks), pulls.sum()


@jax.jit
def _combine(variances: Vector, scores: list[tuple[Array, Array]]) -> Vector:
    stretches, remaining = map(jnp.stack, zip(*scores, strict=True))
    scatter = stretches.shape[1] * jnp.var(stretches, axis=1, ddof=1)
    # A minimiser that stopped early is off by about the Newton step that it had left.
    return jnp.sqrt(jnp.maximum(variances, scatter) + remaining**2)
