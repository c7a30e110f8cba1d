"""Find the present state from a noisy past, by a model that runs along with it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dynax.core import Parameter
from dynax.forecast._forecaster import Frame, Frames

Step = Callable[[Frame], Frame]

SETTLING, WINDOW = 3, 5
"""In units of 1/gain frames: the stretch that is only followed, and the one fitted whole."""
ITERATIONS = 12
GAINS = (1, 0.7, 0.5, 0.35, 0.25, 0.18, 0.13, 0.09, 0.065, 0.045, 0.03)


def follow(
    step: Step, frames: Frames, gain: Parameter, first: Array | int = 0
) -> tuple[Frames, Frames]:
    """Run a model, and move it by the share `gain` of the way to each frame.

    Returns the estimate after each later frame, and each frame's difference from its forecast.
    The frames before number `first` count for nothing.
    """

    def correct(estimate: Frame, seen: tuple[Frame, Array]) -> tuple[Frame, tuple[Frame, Frame]]:
        frame, count = seen
        surprise = frame - step(estimate)
        # The first few frames are averaged, since the model knows no more than they do.
        estimate = frame - (1 - jnp.maximum(gain, 1 / count)) * surprise
        return estimate, (estimate, surprise)

    counts = jnp.maximum(jnp.arange(2, len(frames) + 1) - first, 1).astype(frames.dtype)
    return jax.lax.scan(correct, frames[0], (frames[1:], counts))[1]


def present_state(step: Step, past: Frames, gain: Parameter, noise: Frame) -> Frame:
    """Follow the past, then fit one free run to its later part by a Gauss-Newton step (4D-Var)."""
    if len(past) == 1:
        return past[0]
    estimates, surprises = follow(step, past, gain)
    window = len(estimates) * WINDOW // (SETTLING + WINDOW)
    if window < 8:
        return estimates[-1]
    guess = estimates[-window - 1]

    def misfits(correction: Frame) -> Frames:
        run = jax.lax.scan(
            lambda x, _: (x := step(x), x), guess + noise * correction, length=window
        )
        return (run[1] - past[-window:]) / noise

    zero = jnp.zeros_like(guess)
    at_guess, forward = jax.linearize(misfits, zero)
    backward = jax.linear_transpose(forward, zero)

    def curvature(change: Frame) -> Frame:
        return backward(forward(change))[0] + change / gain  # the guess is worth 1/gain frames

    slope = backward(at_guess)[0]
    correction = jax.scipy.sparse.linalg.cg(curvature, -slope, tol=1e-3, maxiter=ITERATIONS)[0]
    fitted = misfits(correction)
    # A model that cannot hold its course for so long does better by following.
    holds = jnp.mean(fitted**2) < jnp.mean((surprises[-window:] / noise) ** 2)
    return jnp.where(holds, past[-1] + noise * fitted[-1], estimates[-1])
