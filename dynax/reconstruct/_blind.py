"""Learn from noisy frames alone, by estimating rows from everything but themselves.

Noise that is independent between rows and frames cannot be predicted, so the best estimate of a
hidden row's noisy values is its clean ones (Batson and Royer, 2019).
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def hidden_rows(shape: tuple[int, ...], parity: Int[ArrayLike, ""]) -> Bool[Array, "rows *ones"]:
    return (jnp.arange(shape[0]) % 2 == parity).reshape(-1, *[1] * (len(shape) - 1))


def hide(
    window: Float[Array, "frames fields *space"], centre: int, parity: Int[ArrayLike, ""]
) -> Float[Array, "frames fields *space"]:
    """Every other row of one frame becomes the mean of the rows beside it."""
    frame = window[centre]
    padded = jnp.pad(frame, [(int(axis == 1),) * 2 for axis in range(frame.ndim)], "reflect")
    between = (padded[:, :-2] + padded[:, 2:]) / 2
    return window.at[centre].set(jnp.where(hidden_rows(frame.shape[1:], parity), between, frame))
