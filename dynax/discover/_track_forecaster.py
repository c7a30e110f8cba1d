"""The autoencoder with eCRF as a forecaster of tracks (Herzog 2021, section 5.3)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import precision_of, require_count
from dynax.discover._chunks import in_chunks
from dynax.discover._motion import Motion
from dynax.discover._trajectories import Trajectories, spread
from dynax.forecast import Hybrid, fit_hybrid

BLOCK, EXAMPLES = 10, 8000
LEAST_EXAMPLES = 20
SEEDS_AT_ONCE = 5000


def fit_track_forecaster(
    data: Trajectories, *, key: PRNGKeyArray, block: int = BLOCK, **options: Any
) -> Hybrid:
    """Learn the next `block` positions and velocities of a track from its last `block`.

    Half of the examples have a past at rest at their first position, from which the model learns
    to start the tracks that `seed_tracks` asks for. The options are those of `fit_hybrid`.
    """
    data = data.positions().cut_at_gaps(1.5 * data.interval)
    starts = spread(np.flatnonzero(data.left >= 2 * block - 1), EXAMPLES)
    if len(starts) < LEAST_EXAMPLES:
        raise InputError(
            f"too few tracks last {2 * block} samples without a gap; record more, or lower block"
        )
    rows = starts[:, None] + np.arange(2 * block)
    states = Motion.of(data, 2).states(rows.ravel()).value.astype(data.values.dtype)
    moving = states.reshape(*rows.shape, -1)
    resting = np.array(moving)
    resting[:, :block, : data.axes] = moving[:, block - 1 : block, : data.axes]
    resting[:, :block, data.axes :] = 0
    # In the tracks' order, so that the end which is held out has tracks of its own.
    runs = np.stack([moving, resting], axis=1).reshape(-1, *moving.shape[1:])
    options = {"memory": 1, "drafts": 0, "products": 0, "width": 96, "steps": 2000} | options
    return fit_hybrid(list(runs), data.interval, key=key, block=block, **options)


def seed_tracks(
    forecaster: Hybrid, seeds: Float[ArrayLike, "seeds axes"], steps: int, every: int = 1
) -> Float[np.ndarray, "seeds records axes"]:
    """The positions that follow each seed, which may lie anywhere among the measured tracks."""
    seeds = np.asarray(seeds, np.result_type(np.asarray(seeds), np.float32))
    axes, every = forecaster.layout.fields // 2, require_count("every", every)
    if seeds.ndim != 2 or seeds.shape[1] != axes or not np.isfinite(seeds).all():
        raise InputError(f"the seeds must be finite, with shape (seeds, {axes}), not {seeds.shape}")

    def follow(seeds: np.ndarray) -> Array:
        rest = jnp.concatenate([seeds, jnp.zeros_like(seeds)], axis=1)
        pasts = jnp.repeat(rest[:, None], forecaster.history, axis=1)
        return forecaster.predict_each(pasts, steps)[:, every - 1 :: every, :axes]

    with precision_of(seeds):
        return in_chunks(follow, min(len(seeds), SEEDS_AT_ONCE), seeds)
