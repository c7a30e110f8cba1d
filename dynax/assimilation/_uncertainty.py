"""How well the data pins the parameters down, given that the state is unknown too."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.assimilation._minimise import Tick, Vector, iterate
from dynax.assimilation._shooting import Estimate, Stage, centre, pull, push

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


def standard_errors(stage: Stage, estimate: Estimate, directions: int, tick: Tick) -> Vector:
    """The scalars' errors, from their block of the inverse Gauss-Newton Hessian.

    Block conjugate gradients find it from below. Where the errors are not independent noise,
    as with any real recording, the scatter between stretches of time gives a larger answer.
    """
    count = len(estimate.scalars)
    stage, _ = centre(dataclasses.replace(stage, tether=jnp.ones_like(stage.tether)), estimate)
    origin = stage.origin()
    zero = jnp.zeros((), origin.dtype)

    def grow(space: _Subspace) -> _Subspace:
        direction = _next_direction(space, count)
        image = pull(stage, origin, push(stage, origin, direction)[1], zero)[1]
        return _extend(space, direction, image)

    empty = jnp.zeros((directions, len(origin)), origin.dtype) * stage.noise
    never = jnp.asarray(False)
    space = iterate(grow, _Subspace(empty, empty, jnp.asarray(0)), lambda _: never, directions, tick)

    with jax.default_matmul_precision("highest"):
        loadings = space.directions[:, :count] @ stage.basis.T
        classical, responses = loadings.T @ loadings, loadings.T @ space.directions
        frames, scores, remaining = stage.problem.frames, [], []
        blocks = min(TIME_BLOCKS, len(frames))
        block = jnp.arange(len(frames)) * blocks // len(frames)
        for response in responses:
            residuals, change, _ = push(stage, origin, response)
            per_frame = (residuals * change)[: frames.size].reshape(len(frames), -1).sum(1)
            remaining.append(jnp.sum(residuals * change))
            scores.append(jax.ops.segment_sum(per_frame, block, blocks))
    scatter = blocks * jnp.var(jnp.stack(scores), axis=1, ddof=1)
    # A minimiser that stopped early is off by about the Newton step that it had left.
    variance = jnp.maximum(jnp.diag(classical), scatter) + jnp.stack(remaining) ** 2
    return jnp.sqrt(variance)
