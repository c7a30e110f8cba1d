"""Refuse movies that a model of several frames would misread."""

import jax
import numpy as np
from jaxtyping import Array, Float

from dynax._errors import InputError
from dynax.core import keeps_precision
from dynax.reconstruct._encoding import Encoding

MOST_SURPRISE = 6.0
"""The root mean square of the whitened features, which is about 1 in training."""
STRONG_EDGES, STILL = 0.9, 0.3
ADVICE = "or give --units model to take it as it is"


def check_motion(encoding: Encoding, window: Float[np.ndarray, "frames inputs *space"]) -> None:
    """The window is on the model's scale."""
    if encoding.task.layers and min(window[:, 0].shape) >= 8:
        time, *space = _stillness(window[:, 0])
        if time > 0.04 + 2 * min(space):
            raise InputError(
                "the waves do not travel along the movie's time axis, but would if another axis "
                f"were time; say which with --axes, such as yxt, {ADVICE}"
            )
    if _surprise(encoding, window) > MOST_SURPRISE:
        raise InputError(
            "the frames change far more abruptly than in training; check --axes and --dt, train "
            f"with the recording's noise, {ADVICE}"
        )


@keeps_precision
@jax.jit
def _surprise(encoding: Encoding, window: Float[Array, "frames inputs *space"]) -> Float[Array, ""]:
    return jax.numpy.nanmean(encoding.prepare(window).features ** 2) ** 0.5


def _stillness(movie: Float[np.ndarray, "time y x"]) -> list[float]:
    """For each axis, the share of sharp edges that lie along it. Waves leave few along time."""
    slopes = np.abs(np.nan_to_num(np.gradient(movie.astype(np.float32)))).reshape(movie.ndim, -1)
    slopes /= np.maximum(slopes.mean(1, keepdims=True), 1e-30)
    steepness = np.linalg.norm(slopes, axis=0)
    is_strong = steepness >= np.quantile(steepness, STRONG_EDGES)
    return (slopes[:, is_strong] < STILL * steepness[is_strong]).mean(1).tolist()
