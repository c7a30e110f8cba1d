"""Voltage gates of the ionic models."""

import jax.numpy as jnp

from dynax.core import Parameter
from dynax.systems._reaction_diffusion import Scalar


def sigmoid(x: Scalar, steepness: Parameter) -> Scalar:
    return 0.5 + 0.5 * jnp.tanh(steepness * x)


class Gate:
    """Blends from one value to another as u rises through a threshold.

    With no width it switches at once, and derivatives through it are useless: they miss how the
    moment of switching moves, and so grow where real perturbations do not.
    """

    def __init__(self, u: Scalar, threshold: Parameter, width: Parameter | None) -> None:
        self.is_hard = width is None
        self.open = u >= threshold if width is None else sigmoid(u - threshold, 1 / width)

    def __call__(self, below: Parameter, above: Parameter) -> Scalar:
        if self.is_hard:
            return jnp.where(self.open, above, below)
        return below + self.open * (above - below)
