"""The local echo state network, as a method that reads a window of frames."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax import nn
from dynax.reconstruct._encoding import Channels, Encoding
from dynax.reconstruct._gaps import fill_gaps, spread
from dynax.reconstruct._plan import Plan
from dynax.reconstruct._pools import Example

OFFSETS = (-3, -2, -1, 0)
STENCILS = ((5, 1), (13, 2), (25, 4), (49, 8), (97, 16))
SEARCHED_PIXELS, FITTED_PIXELS = 20, 200
"""For each unit."""


class WindowESN(nn.Layer):
    """Runs from rest through the frames in its channels, and gives its last output."""

    esn: "nn.LocalESN"
    enlarge: int = eqx.field(static=True)

    def __call__(self, x: Channels, key: PRNGKeyArray | None = None) -> Channels:
        return self.esn(_movie(x, self.esn.inputs, self.enlarge))[-1]


def _movie(x: Channels, fields: int, enlarge: int) -> Float[Array, "frames *space fields"]:
    images = jnp.moveaxis(x, -1, 0)
    if enlarge > 1:
        images = fill_gaps(spread(images, enlarge))
    return jnp.moveaxis(images.reshape(-1, fields, *images.shape[1:]), 1, -1)


_movies = eqx.filter_jit(jax.vmap(_movie, (0, None, None)))


def fit_echoes(
    encoding: Encoding, training: Example, validation: Example, plan: Plan, key: PRNGKeyArray
) -> tuple[WindowESN, dict[str, Any]]:
    """The best network of a search, fitted to more pixels; and the arguments that build it."""
    task, enlarge = encoding.task, encoding.instrument.enlarge

    def runs(pool: Example) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.asarray(_movies(pool.features, len(task.inputs), enlarge))
        last = np.asarray(pool.residual)[:, None]
        return inputs, np.broadcast_to(last, (*inputs.shape[:-1], task.channels))

    fitted, washout = runs(training), len(task.offsets) - 1
    side = min(training.residual.shape[1:-1])
    search = nn.search_esn(
        fitted,
        runs(validation),
        stencils=[stencil for stencil in STENCILS if stencil[0] <= side // 2] or STENCILS[:1],
        leaks=(0.5, 1.0),
        pixels=SEARCHED_PIXELS * plan.units,
        washout=washout,
        units=plan.units,
        dimensions=task.dimensions,
        key=key,
    )
    pixels = FITTED_PIXELS * plan.units
    esn = nn.fit_esn(
        search.network, *fitted, ridge=search.ridge, pixels=pixels, washout=washout, key=key
    )
    return WindowESN(esn, enlarge), {**search.settings, "enlarge": enlarge}
