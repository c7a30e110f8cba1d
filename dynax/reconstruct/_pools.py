"""Examples as a network takes them, and random pieces of them."""

import dataclasses
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dynax.core import keeps_precision
from dynax.reconstruct._encoding import Channels, Encoding
from dynax.reconstruct._task import Targets, Windows

ALIGNMENT = 4
"""Pieces start on multiples of this, so a lattice of samples meets the patches as in a frame."""
CANDIDATES = 16
COMPENSATION = 0.5
"""The power to which a piece's weight makes up for how often it is drawn. 1 would be in full."""


class Example(NamedTuple):
    features: Channels
    residual: Channels
    at_limit: Int[Array, "*space channels"]
    weight: Float[Array, "*space 1"]


@keeps_precision
@eqx.filter_jit
def encode(encoding: Encoding, windows: Windows, targets: Targets) -> Example:
    def one(pair: tuple[Array, Array]) -> Example:
        prepared = encoding.prepare(pair[0])
        residual = encoding.residual(prepared, pair[1])
        if not encoding.instrument.has_gaps and not encoding.instrument.is_raw:
            # A gap so rare that the first examples had none.
            residual = jnp.where(
                jnp.isnan(prepared.features).any(-1, keepdims=True), jnp.nan, residual
            )
        features, gain = jnp.nan_to_num(prepared.features), jnp.nan_to_num(prepared.gain)
        return Example(features, residual, encoding.at_limit(pair[1]), gain)

    pool = jax.lax.map(one, (windows, targets), batch_size=_batch_for(targets))
    if not encoding.corrects:
        return pool
    # Among mixed impairments, the mild ones would otherwise count for nothing.
    errors = _errors(pool)
    errors = errors.mean(tuple(range(1, errors.ndim)), keepdims=True)
    return pool._replace(weight=pool.weight * jax.lax.rsqrt(errors + 0.02 * errors.mean() + 1e-12))


def _errors(example: Example) -> Channels:
    """Those of the guess, as the loss weighs them."""
    return jnp.abs(example.weight * jnp.nan_to_num(example.residual))


def _batch_for(targets: Targets) -> int | None:
    return None if jax.default_backend() == "cpu" else math.gcd(np.shape(targets)[0], 32)


@dataclasses.dataclass(frozen=True)
class Crop:
    """Draws a random piece of a random example, whose features may be `coarser`."""

    shape: tuple[int, ...]
    coarser: int
    seeks_errors: bool = False
    """Prefer the pieces where the guess is wrong, since wave fronts fill little of a frame."""

    def __call__(self, pool: Example, key: PRNGKeyArray) -> Example:
        room = np.subtract(pool.features.shape[:-1], [1, *self._coarse_shape]) + 1
        strides = np.full(len(room), ALIGNMENT if self.coarser == 1 else 1, np.int32)
        strides[0] = 1

        def places(key: PRNGKeyArray, *count: int) -> Array:
            shape = (*count, len(room))
            return jax.random.randint(key, shape, 0, -(-room // strides), jnp.int32) * strides

        if not self.seeks_errors:
            return self._cut(pool, places(key))
        # All in one example, or the mild impairments would seldom be drawn.
        keys = jax.random.split(key)
        found = places(keys[0], CANDIDATES)
        found = found.at[:, 0].set(found[0, 0])
        errors = jax.vmap(lambda place: _errors(self._cut(pool, place)).mean())(found) + 1e-12
        chosen = jax.random.categorical(keys[1], jnp.log(errors))
        piece = self._cut(pool, found[chosen])
        return piece._replace(
            weight=piece.weight * (errors.mean() / errors[chosen]) ** COMPENSATION
        )

    @property
    def _coarse_shape(self) -> list[int]:
        return [size // self.coarser for size in self.shape]

    def _cut(self, pool: Example, place: Int[Array, " row_and_corner"]) -> Example:
        row, *corner = place

        def cut(array: Array, factor: int) -> Array:
            start = [row, *(factor * at for at in corner), jnp.int32(0)]
            sizes = [1, *(factor * size for size in self._coarse_shape), array.shape[-1]]
            return jax.lax.dynamic_slice(array, start, sizes)[0]

        return Example(cut(pool.features, 1), *(cut(array, self.coarser) for array in pool[1:]))


@eqx.filter_jit
def crops(crop: Crop, pool: Example, keys: PRNGKeyArray) -> Example:
    return jax.vmap(crop, (None, 0))(pool, keys)
