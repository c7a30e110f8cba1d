"""Judge a model on the examples that were held out for testing."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.core import keeps_precision
from dynax.reconstruct._encoding import Encoding
from dynax.reconstruct._model import Reconstructor
from dynax.reconstruct._plan import Plan
from dynax.reconstruct._task import Examples, Windows

Fields = Float[np.ndarray, "examples outputs *space"]


class Tested(NamedTuple):
    measured: Float[np.ndarray, "examples inputs *measured"]
    truth: Fields
    estimate: Fields
    guess: Fields
    """Without the network: the interpolated input where that is restored, or else a constant."""
    uncertainty: tuple[Fields, ...]
    """From a diffusion model, the spread and the two ends of the 90% interval."""

    def errors(self) -> tuple[Float[np.ndarray, " outputs"], Float[np.ndarray, " outputs"]]:
        """The mean absolute errors of the estimate, and of the guess."""
        others = (0, *range(2, self.truth.ndim))
        ours, plain = (np.abs(x - self.truth) for x in (self.estimate, self.guess))
        return np.nanmean(ours, others), np.nanmean(plain, others)

    def by_depth(self) -> Float[np.ndarray, " depth"]:
        """The mean absolute error of a volume's first field in each layer."""
        return np.abs(self.estimate - self.truth)[:, 0].mean((0, 2, 3))

    def coverage(self) -> float:
        """The share of the first field within its 90% interval, where it was not measured."""
        spread, low, high = (x[:, 0] for x in self.uncertainty)
        truth = self.truth[:, 0]
        return float(
            np.mean((low <= truth) & (truth <= high), where=(spread > 0) & ~np.isnan(truth))
        )


def evaluate(model: Reconstructor, examples: Examples, plan: Plan, *, key: PRNGKeyArray) -> Tested:
    """One pool of test examples. A denoiser's truth is noisy, and on its levelled scale."""
    task = model.task
    windows, targets = Examples(task, examples.load).pool(plan, "test", 0, key)
    count, length = np.shape(windows)[:2]
    frames, rows = windows.reshape(-1, *windows.shape[2:]), np.arange(count * length)  # pyright: ignore
    estimate = np.asarray(model.at(frames, rows.reshape(count, length)))
    estimate, *uncertainty = np.split(estimate, len(model.endings), axis=1)
    truth, guess = (
        np.reshape(x, estimate.shape) for x in (targets, _guesses(model.encoding, windows))
    )
    return Tested(
        np.asarray(windows)[:, task.offsets.index(0)],
        np.asarray(truth),
        estimate,
        np.asarray(guess),
        tuple(uncertainty),
    )


@keeps_precision
@eqx.filter_jit
def _guesses(encoding: Encoding, windows: Windows) -> Array:
    def guess(window: Array) -> Array:
        prepared = encoding.prepare(window)
        return encoding.finish(prepared, jnp.zeros_like(prepared.guess), window.dtype)

    return jax.lax.map(guess, windows)
