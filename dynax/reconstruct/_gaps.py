"""Interpolate what was not measured."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Images = Float[Array, "images *space"]


def spread(images: Images, factor: int) -> Images:
    """Every `factor`-th cell of larger images, with NaN in the others."""
    padding = [(0, 0, 0)] + [(0, factor - 1, factor - 1)] * (images.ndim - 1)
    return jax.lax.pad(images, jnp.array(jnp.nan, images.dtype), padding)


def fill_gaps(images: Images) -> Images:
    """Replace each NaN by a mean of the values nearby, in time proportional to the size.

    On a lattice whose spacing is a power of two, this is linear interpolation. An image with no
    value at all becomes zero.
    """
    known = ~jnp.isnan(images)
    return _filled(jnp.where(known, images, 0), known.astype(images.dtype))


def relax(images: Images, known: Bool[Array, "images *space"], steps: int) -> Images:
    """Move the other cells towards a thin plate through the known ones, by Polyak's heavy ball.

    About 1% of the way is left, in gaps of up to about √steps cells.
    """
    if not steps:
        return images
    # The square roots of the stiffest mode, and of the softest that these steps can settle.
    stiff = 4 * (images.ndim - 1)
    soft = stiff * min(2.5 / steps, 1)
    rate, momentum = 4 / (stiff + soft) ** 2, ((stiff - soft) / (stiff + soft)) ** 2

    def step(_: int, state: tuple[Images, Images]) -> tuple[Images, Images]:
        images, velocity = state
        velocity = momentum * velocity - rate * jnp.where(known, 0, laplacian(laplacian(images)))
        return images + velocity, velocity

    return jax.lax.fori_loop(0, steps, step, (images, jnp.zeros_like(images)))[0]


def laplacian(images: Images) -> Images:
    """With no flux through the edges."""
    total = jnp.zeros_like(images)
    for axis in range(1, images.ndim):
        before, after = _neighbours(images, axis, "edge")
        total += (before - images) + (after - images)
    return total


def _filled(values: Images, known: Images) -> Images:
    """`values` is zero where `known` is."""
    axes = range(1, values.ndim)
    if max(values.shape[1:]) == 1:
        return values
    total, weight = values, known
    for axis in axes:
        total, weight = _with_neighbours(total, axis), _with_neighbours(weight, axis)
    nearby = total / jnp.where(weight > 0, weight, 1)
    even = (slice(None), *(slice(None, None, 2) for _ in axes))
    distant = _filled(nearby[even], (weight[even] > 0).astype(values.dtype))
    for axis in axes:
        distant = _doubled(distant, axis, values.shape[axis])
    # One neighbour alone would give a plateau where the coarser level gives a slope.
    trust = jnp.clip(2 * weight - 1, 0, 1)
    return jnp.where(known > 0, values, distant + trust * (nearby - distant))


def _with_neighbours(values: Images, axis: int) -> Images:
    """Each cell plus half of both neighbours."""
    before, after = _neighbours(values, axis, "constant")
    return values + (before + after) / 2


def _neighbours(values: Images, axis: int, beyond: str) -> list[Images]:
    size, widths = values.shape[axis], [(int(a == axis),) * 2 for a in range(values.ndim)]
    padded = jnp.pad(values, widths, beyond)
    return [jax.lax.slice_in_dim(padded, i, i + size, axis=axis) for i in (0, 2)]


def _doubled(values: Images, axis: int, size: int) -> Images:
    """The cells, with the mean of each two between them."""
    cells, last = jnp.arange(size), values.shape[axis] - 1
    below, above = cells // 2, jnp.minimum((cells + 1) // 2, last)
    return (values.take(below, axis, mode="clip") + values.take(above, axis, mode="clip")) / 2
