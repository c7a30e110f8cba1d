"""Finite-difference Laplacians, and the shifts that they are made of."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.stencil._device import on_cpu

Offset = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Stencil:
    """A Laplacian at unit spacing."""

    weights: tuple[tuple[float, tuple[Offset, ...]], ...]
    """Each weight, with the offsets that share it."""
    spectral_radius: float

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return tuple(offset for _, offsets in self.weights for offset in offsets)

    def __call__(self, taps: Mapping[Offset, Float[Array, "*grid"]]) -> Float[Array, "*grid"]:
        def add(terms: Iterable[Array]) -> Array:
            return functools.reduce(operator.add, terms)

        return add(weight * add(taps[o] for o in offsets) for weight, offsets in self.weights)


def choose_stencil(ndim: int, points: int | None = None) -> Stencil:
    """The stencil with this many points; by default 3 in 1D, 5 in 2D and 7 in 3D."""
    centre = (0,) * ndim
    faces = tuple(
        tuple(side * (other == axis) for other in range(ndim))
        for axis in range(ndim)
        for side in (-1, 1)
    )
    if points in (None, 2 * ndim + 1):
        return Stencil(((1.0, faces), (-2.0 * ndim, (centre,))), 4.0 * ndim)
    if (ndim, points) == (2, 9):
        corners = ((-1, -1), (-1, 1), (1, -1), (1, 1))
        return Stencil(((4 / 6, faces), (1 / 6, corners), (-20 / 6, (centre,))), 16 / 3)
    choices = "5 or 9" if ndim == 2 else 2 * ndim + 1
    raise InputError(f"a {ndim}D grid has no {points}-point stencil; choose {choices}")


def shift(field: Float[Array, "*grid"], offset: Offset, periodic: bool) -> Float[Array, "*grid"]:
    """Each cell's neighbour at an offset of -1, 0 or 1 per axis. A no-flux edge repeats."""
    for axis, side in enumerate(offset):
        size = field.shape[axis]
        if side == 0 or size == 1:
            continue
        if on_cpu() and axis < field.ndim - 1:
            # An indexed read of whole rows leaves no branch in XLA's vectorised inner loop.
            index = jnp.arange(size) + side
            index = index % size if periodic else jnp.clip(index, 0, size - 1)
            field = field.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds")
            continue
        cut = functools.partial(jax.lax.slice_in_dim, field, axis=axis)
        first, last = cut(0, 1), cut(size - 1, size)
        if side > 0:
            field = jnp.concatenate([cut(1, size), first if periodic else last], axis)
        else:
            field = jnp.concatenate([last if periodic else first, cut(0, size - 1)], axis)
    return field


def neighbourhood(
    field: Float[Array, "*grid"], offsets: Sequence[Offset], periodic: bool
) -> dict[Offset, Float[Array, "*grid"]]:
    """The field shifted by each offset."""
    if not on_cpu() or sum(offset[-1] != 0 for offset in offsets) <= 2:
        return {offset: shift(field, offset, periodic) for offset in offsets}
    # With this many shifts along rows, one wider copy costs a CPU less than their branches.
    first, last = field[..., :1], field[..., -1:]
    wide = jnp.concatenate([last, field, first] if periodic else [first, field, last], axis=-1)
    wide, size = jax.lax.optimization_barrier(wide), field.shape[-1]
    return {o: shift(wide, (*o[:-1], 0), periodic)[..., 1 + o[-1] :][..., :size] for o in offsets}


def laplacian(
    field: Float[Array, "*grid"],
    dx: Float[ArrayLike, ""] = 1.0,
    *,
    points: int | None = None,
    periodic: bool = False,
) -> Float[Array, "*grid"]:
    """The Laplacian over every axis, with no-flux or periodic edges."""
    field = jnp.asarray(field)
    stencil = choose_stencil(field.ndim, points)
    return stencil(neighbourhood(field, stencil.offsets, periodic)) / dx**2
