"""Cut random windows from simulated runs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from dynax._errors import InputError
from dynax.reconstruct._simulation import Runs
from dynax.reconstruct._task import Request, Symmetry, Targets, Windows

NEAR_AN_END = 0.15
"""The share of training windows that are cut short, as at the ends of a recording."""


@jax.jit
def joined(pools: list[tuple[Windows, Targets]]) -> tuple[Windows, Targets]:
    windows, targets = zip(*pools, strict=True)
    return jnp.concatenate(windows), jnp.concatenate(targets)


def cut_short(
    request: Request, count: int, rng: np.random.Generator
) -> Int[np.ndarray, "count frames"]:
    """Which of its frames each window shows: the last before an end stands for those beyond."""
    offsets = request.task.offsets
    centre, positions = offsets.index(0), np.arange(len(offsets))
    chance = NEAR_AN_END * (request.split == "training")
    is_cut = rng.random((2, count, 1)) < chance * np.reshape([0.6, 0.6], (2, 1, 1))
    first = np.where(is_cut[0], rng.integers(0, centre + 1, (count, 1)), 0)
    last = np.where(is_cut[1], rng.integers(centre, len(offsets), (count, 1)), len(offsets) - 1)
    return np.clip(positions, first, last)


def turned(images: Array, choices: Bool[Array, " choices"], axes: int, symmetry: Symmetry) -> Array:
    """One of the symmetries of the last axes: a choice to mirror each, and one to transpose."""
    if symmetry == "none":
        return images
    for axis in range(1, axes + 1):
        images = jnp.where(choices[axis], jnp.flip(images, -axis), images)
    if symmetry == "square" and axes > 1 and images.shape[-1] == images.shape[-2]:
        images = jnp.where(choices[0], jnp.swapaxes(images, -1, -2), images)
    return images


def clean_windows(
    runs: Runs,
    offsets: tuple[int, ...],
    tile: tuple[int, ...],
    symmetry: Symmetry,
    count: int,
    rng: np.random.Generator,
) -> Float[Array, "count frames fields *tile"]:
    before, after = -min(offsets), max(offsets)
    if runs.shape[1] <= before + after:
        raise InputError(
            f"a window spans {before + after + 1} frames, and the runs have {runs.shape[1]}; "
            "use a shorter window, or a larger scale"
        )
    room = [len(runs), runs.shape[1] - before - after, *(np.subtract(runs.shape[3:], tile) + 1)]
    places = rng.integers(0, room, (count, len(room)), np.int32)
    choices = rng.random((count, len(tile) + 1)) < 0.5
    return _cut(runs, places, choices, before + np.array(offsets, np.int32), tile, symmetry)


@eqx.filter_jit
def _cut(
    runs: Runs,
    places: Int[ArrayLike, "count axes"],
    choices: Bool[ArrayLike, "count choices"],
    offsets: Int[ArrayLike, " frames"],
    tile: tuple[int, ...],
    symmetry: Symmetry,
) -> Float[Array, "count frames fields *tile"]:
    def window(place: Array, choices: Array) -> Array:
        def frame(offset: Array) -> Array:
            start = (place[0], place[1] + offset, jnp.int32(0), *place[2:])
            return jax.lax.dynamic_slice(runs, start, (1, 1, runs.shape[2], *tile))[0, 0]

        return turned(jax.vmap(frame)(jnp.asarray(offsets)), choices, len(tile), symmetry)

    return jax.vmap(window)(jnp.asarray(places), jnp.asarray(choices))
