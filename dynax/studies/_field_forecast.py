"""What the forecasts of spirals and of wakes have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dynax.forecast._hybrid import Hybrid
from dynax.forecast._hybrid_fit import Phases, fit_hybrid

LABELS = {"hybrid": "Hybrid", "linear": "Linear latent model"}
HISTORY = 10
"""The true frames that each forecast may read, as in the thesis."""

Movie = Float[np.ndarray, "time fields y x"]


def coarsened(
    fields: Float[Array, "*batch y x"], factor: int
) -> Float[Array, "*batch rows columns"]:
    """The means of square blocks of cells."""
    *batch, rows, columns = fields.shape
    return fields.reshape(*batch, rows // factor, factor, columns // factor, factor).mean((-3, -1))


def fitted(
    methods: Sequence[str], runs: list[Movie], dt: float, steps: Phases, options: Mapping[str, Any]
) -> Iterator[tuple[str, Hybrid]]:
    """A model for each method. Both have the same autoencoder and the same training."""
    for method in methods:
        own = {"latent": "linear", "observed": None} if method == "linear" else {}
        key = jax.random.key(0)
        yield (
            method,
            fit_hybrid(runs, dt, key=key, steps=steps, progress=True, **{**options, **own}),
        )
