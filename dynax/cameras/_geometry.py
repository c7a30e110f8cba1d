"""Several cameras together: projection, lines of sight and triangulation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.cameras._models import Camera
from dynax.core import cast_floats, precision_of

NEWTON_STEPS = 6


class Line(NamedTuple):
    point: Float[Array, "*batch 3"]
    direction: Float[Array, "*batch 3"]
    """Of unit length."""


class Triangulation(NamedTuple):
    points: Float[Array, "*batch 3"]
    """NaN where fewer than two cameras see the point."""
    disparities: Float[Array, "camera *batch 2"]
    """Each given pixel minus the point's projection; 0 where none was given."""


def project(
    cameras: Sequence[Camera], points: Float[ArrayLike, "*batch 3"]
) -> Float[Array, "camera *batch 2"]:
    with precision_of(points, cameras):
        return _project(cameras, jnp.asarray(points))


@eqx.filter_jit
def _project(cameras: Sequence[Camera], points: Array) -> Array:
    return _each(lambda camera: camera.project(points), cameras)


def linearise(
    cameras: Sequence[Camera], points: Float[Array, "*batch 3"]
) -> tuple[Float[Array, "camera *batch 2"], Float[Array, "camera *batch 2 3"]]:
    """The pixels in each camera, and their derivatives by X, Y and Z."""
    with precision_of(points, cameras):
        return _each(lambda camera: camera.linearise(points), cameras)


def line_of_sight(
    camera: Camera,
    pixels: Float[ArrayLike, "*batch 2"],
    near: Float[ArrayLike, "*#batch 3"] | None = None,
) -> Line:
    """The points that each pixel sees. A polynomial's lines bend: this is the tangent `near`."""
    with precision_of(pixels, camera):
        pixels = _as_floats(pixels)
        start = cast_floats(camera, pixels.dtype).point_in_view() if near is None else near
        start = jnp.broadcast_to(jnp.asarray(start, pixels.dtype), (*pixels.shape[:-1], 3))

        def approach(_: Any, line: Line) -> Line:
            seen, jacobian = camera.linearise(line.point)
            return towards_pixel(line.point, pixels - seen, jacobian)

        return jax.lax.fori_loop(0, NEWTON_STEPS, approach, Line(start, start))


def towards_pixel(
    points: Float[Array, "*batch 3"],
    miss: Float[Array, "*batch 2"],
    jacobian: Float[Array, "*batch 2 3"],
) -> Line:
    """The shortest Newton step that moves the points' images by `miss`."""
    x, y = jacobian[..., 0, :], jacobian[..., 1, :]
    along = jnp.cross(x, y)
    length2 = (along**2).sum(-1, keepdims=True)
    step = jnp.cross(miss[..., :1] * y - miss[..., 1:] * x, along) / length2
    return Line(points + step, along * jax.lax.rsqrt(length2))


def triangulate(
    cameras: Sequence[Camera],
    pixels: Float[ArrayLike, "camera *batch 2"],
    near: Float[ArrayLike, "*#batch 3"] | None = None,
    steps: int = 4,
) -> Triangulation:
    """The points whose projections are nearest to the pixels, by least squares.

    NaN marks a camera that does not see a point. The Gauss-Newton steps start `near`, or where
    the lines of sight come closest.
    """
    with precision_of(pixels, cameras):
        pixels = _as_floats(pixels)
        if len(cameras) < 2 or pixels.shape[0] != len(cameras) or pixels.shape[-1] != 2:
            raise InputError(
                f"triangulation needs two cameras or more, and pixels of shape (camera, ..., 2), "
                f"not {len(cameras)} and {pixels.shape}"
            )
        return _triangulate(cameras, pixels, None if near is None else jnp.asarray(near), steps)


@eqx.filter_jit
def _triangulate(
    cameras: Sequence[Camera], pixels: Array, near: Array | None, steps: int
) -> Triangulation:
    seen = jnp.isfinite(pixels).all(-1, keepdims=True)
    is_fixed, pixels = seen.sum(0) >= 2, jnp.where(seen, pixels, 0)
    # Keeps the gradients of undetermined points finite.
    anchor = jnp.where(is_fixed[..., None], 0, jnp.eye(3, dtype=pixels.dtype))
    if near is None:
        on, along = _each(line_of_sight, cameras, pixels)
        across = jnp.eye(3, dtype=pixels.dtype) - along[..., None] * along[..., None, :]
        across *= seen[..., None]
        near = solve3(across.sum(0) + anchor, (across * on[..., None, :]).sum((0, -1)))
        near = jnp.where(is_fixed, near, on[0])

    def improve(_: Any, points: Array) -> Array:
        found, jacobian = linearise(cameras, points)
        jacobian *= seen[..., None]
        normal = (jacobian[..., None] * jacobian[..., None, :]).sum((0, -3))
        pull = (jacobian * (pixels - found)[..., None]).sum((0, -2))
        return points + solve3(normal + anchor, pull * is_fixed)

    start = jnp.broadcast_to(jnp.asarray(near, pixels.dtype), (*pixels.shape[1:-1], 3))
    points = jax.lax.fori_loop(0, steps, improve, start)
    disparities = jnp.where(seen & is_fixed, pixels - project(cameras, points), 0)
    return Triangulation(jnp.where(is_fixed, points, jnp.nan), disparities)


def solve3(
    matrix: Float[Array, "*batch 3 3"], vector: Float[Array, "*batch 3"]
) -> Float[Array, "*batch 3"]:
    """By Cramer's rule, which fuses with its neighbours where a library call would not."""
    a, b, c = (matrix[..., k] for k in range(3))
    rows = jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)
    return (
        jnp.stack([(row * vector).sum(-1) for row in rows], -1) / (a * rows[0]).sum(-1)[..., None]
    )


def _as_floats(values: ArrayLike) -> Array:
    return jnp.asarray(values, jnp.result_type(jnp.asarray(values), 1.0))


def _each(function: Callable[..., Any], cameras: Sequence[Camera], *arguments: Array) -> Any:
    """Stacked results. Cameras of one kind are traced and compiled once, not once each."""

    def stack(*leaves: Any) -> Array:
        return jnp.stack([jnp.asarray(leaf) for leaf in leaves])

    kinds = {(jax.tree.structure(c), *map(jnp.shape, jax.tree.leaves(c))) for c in cameras}
    if len(kinds) == 1:
        return jax.vmap(function)(jax.tree.map(stack, *cameras), *arguments)
    return jax.tree.map(stack, *map(function, cameras, *arguments, strict=True))
