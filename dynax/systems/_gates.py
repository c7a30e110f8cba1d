"""Voltage gates of the ionic models."""

import math

import jax
import jax.numpy as jnp

from dynax.core import Parameter
from dynax.stencil import on_cpu
from dynax.systems._reaction_diffusion import Scalar


def sigmoid(x: Scalar, steepness: Parameter) -> Scalar:
    """The papers' `(1 + tanh(steepness·x))/2`."""
    if on_cpu():  # there a tanh is one rational function, and a sigmoid needs an exponential too
        return 0.5 + 0.5 * jnp.tanh(steepness * x)
    return jax.nn.sigmoid(2 * steepness * x)


def fastest(*time_constants: Parameter) -> Parameter:
    return 1 / jnp.stack(jnp.broadcast_arrays(*time_constants)).min(axis=0)


class Gate:
    """Blends from one value to another as u rises through a threshold.

    With no width it switches at once, and derivatives through it are useless: they miss how the
    moment of switching moves, and so grow where real perturbations do not.
    """

    def __init__(self, u: Scalar, threshold: Parameter, width: Parameter | None) -> None:
        self.excess, self.width = u - threshold, width
        self.open = u >= threshold if width is None else sigmoid(self.excess, 1 / width)

    def __call__(self, below: Parameter, above: Parameter) -> Scalar:
        if self.width is None:
            return jnp.where(self.open, above, below)
        return below + self.open * (above - below)

    def ramp(self) -> Scalar:
        """How far u is above the threshold, and zero below it."""
        if self.width is None:
            return jnp.maximum(self.excess, 0)
        # Gating alone dips below zero, which slows waves by 7%. This restores the ramp's area.
        return self.open * (self.excess + math.pi**2 / 12 * self.width * (1 - self.open))
