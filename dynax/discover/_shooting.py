"""How a field misses samples and windows of tracks, and how that depends on what is unknown."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from dynax.core import is_traced
from dynax.discover._field import run, slopes
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Samples
from dynax.discover._windows import Window


class Misses(NamedTuple):
    values: Float[np.ndarray, " misses"]
    by_weights: Float[np.ndarray, "misses weights"]
    """Empty unless it was asked for."""


def weights_of(model: NeuralODE) -> tuple[np.ndarray, Callable[[np.ndarray], NeuralODE]]:
    """The structure's weights as one vector, and the model that any such vector makes."""
    paths, layout = jax.tree.flatten_with_path(model)
    leaves = [leaf for _, leaf in paths]
    weights = {
        n: np.asarray(leaf)
        for n, (path, leaf) in enumerate(paths)
        if path[0].name == "structure" and eqx.is_inexact_array(leaf)
    }
    ends = np.cumsum([leaf.size for leaf in weights.values()])

    def rebuild(vector: np.ndarray) -> NeuralODE:
        parts = zip(weights.items(), np.split(vector, ends[:-1]), strict=True)
        new = {n: part.reshape(old.shape) for (n, old), part in parts}
        return jax.tree.unflatten(layout, [new.get(n, leaf) for n, leaf in enumerate(leaves)])

    return np.concatenate([leaf.ravel() for leaf in weights.values()]), rebuild


def with_structure(model: NeuralODE, structure: PyTree) -> NeuralODE:
    return eqx.tree_at(lambda model: model.structure, model, structure)


def rate_misses(model: NeuralODE, samples: Samples, with_weights: bool = False) -> Misses:
    """In units of the data's rates."""
    found, _, by_weights = slopes(model, samples.state, samples.time, with_weights)
    learned = slice(-model.layout.learned, None)
    sizes = np.tile(np.asarray(model.units.rate)[learned], len(found))
    by_weights = by_weights.reshape(len(sizes), by_weights.shape[-1])
    by_weights /= sizes[:, None]
    return Misses((found - samples.rate[:, learned]).ravel() / sizes, by_weights)


def window_misses(model: NeuralODE, windows: Window, with_weights: bool = False) -> Misses:
    """Those that are left when each window's start is chosen too, for any weights."""
    with np.errstate(all="ignore"):  # a run may blow up
        _, values, by_weights = _shoot(model, windows, with_weights, np)
    return Misses(values.ravel(), by_weights.reshape(values.size, by_weights.shape[-1]))


def settled_starts(model: NeuralODE, windows: Window) -> Float[Any, "windows state"]:
    """The starts from which the field best follows the windows, by one step of Gauss-Newton."""
    with np.errstate(all="ignore"), jax.default_matmul_precision("highest"):
        return _shoot(model, windows, False, jnp if is_traced((model, windows)) else np)[0]


def _shoot(model: NeuralODE, windows: Any, with_weights: bool, xp: Any) -> tuple:
    states, middles = run(model, windows.start, windows.origin, windows.times)
    (count, steps, size), dts, learned = states.shape, xp.diff(windows.times), model.layout.learned
    moments = windows.origin[:, None] + windows.times[:, :-1] + dts / 2
    _, by_state, by_weights = (
        x.reshape(count, steps, *x.shape[1:])
        for x in slopes(model, middles.reshape(-1, size), moments.ravel(), with_weights)
    )
    # Many weights act through the rates of few steps, so the effects of those are followed.
    is_wide = by_weights.shape[-1] > steps * learned
    direct = by_weights
    if is_wide:
        direct = xp.eye(steps * learned, dtype=dts.dtype).reshape(1, steps, learned, -1)
    totals = _sensitivities(dts, by_state, direct, xp)
    checked = (xp.arange(count)[:, None], windows.checks, slice(windows.measured.shape[-1]))
    both = xp.concatenate([(states[checked] - windows.measured)[..., None], totals[checked]], -1)
    both = xp.where(windows.is_used[..., None, None], both / windows.tolerance[:, None, :, None], 0)
    starts, left = _settle(windows, both, xp)
    if is_wide:
        return starts, left[..., 0], left[..., 1:] @ by_weights.reshape(count, steps * learned, -1)
    return starts, left[..., 0], left[..., 1:]


def _sensitivities(
    dts: Float[Any, "windows steps"],
    by_state: Float[Any, "windows steps learned state"],
    by_weights: Float[Any, "#windows steps learned weights"],
    xp: Any,
) -> Float[Any, "windows steps state state+weights"]:
    """Each state's derivatives by the start and by the weights, by the exponential midpoint rule.

    They only steer the search, so they need not be as exact as the run.
    """
    count, steps, learned, size = by_state.shape
    eye, dts = xp.eye(size, dtype=dts.dtype), dts[..., None, None]
    velocities = xp.broadcast_to(eye[learned:], (count, steps, size - learned, size))
    change = dts * xp.concatenate([velocities, by_state], axis=2)
    mean = eye + change @ (eye + change @ (eye + change / 4) / 3) / 2
    direct = xp.pad(by_weights, ((0, 0), (0, 0), (0, 0), (size, 0)))

    def advance(total: Any, step: tuple) -> tuple[Any, Any]:
        carried, mixed, direct = step
        total = carried @ total + mixed @ direct
        return total, total

    first = xp.tile(xp.eye(size, direct.shape[-1], dtype=dts.dtype), (count, 1, 1))
    inputs = tuple(
        x.swapaxes(0, 1) for x in (eye + change @ mean, dts * mean[..., -learned:], direct)
    )
    return _scan(advance, first, inputs, xp)[1].swapaxes(0, 1)


def _scan(step: Callable[[Any, tuple], tuple], carry: Any, inputs: tuple, xp: Any) -> tuple:
    """As `jax.lax.scan`, for NumPy too. Each step takes a tuple of arrays, and gives one array."""
    if xp is jnp:
        return jax.lax.scan(step, carry, inputs)
    outputs = []
    for own in zip(*inputs, strict=True):
        carry, output = step(carry, own)
        outputs.append(output)
    return carry, np.array(outputs)


def _settle(
    windows: Any, both: Float[Any, "windows checks columns 1+state+weights"], xp: Any
) -> tuple:
    """The best starts, and the misses that they leave, each followed by its derivatives.

    A start moves only as far as its uncertainty allows beside the misses, so a field that does not
    fit cannot hide that by starting elsewhere.
    """
    size, eps = windows.start.shape[1], xp.finfo(both.dtype).eps
    count = xp.maximum(windows.is_used.sum(axis=1) * both.shape[2], 1).astype(both.dtype)
    rows = both.reshape(len(both), -1, both.shape[-1])
    missed, by_start, by_weights = xp.split(rows, [1, 1 + size], axis=2)
    by_start, columns = by_start * windows.uncertainty[:, None], xp.dstack([missed, by_weights])
    floor = 10 * eps * (xp.sum(by_start**2, axis=(1, 2)) + eps)

    def variance_of(misses: Any) -> Any:
        return (xp.sum(misses**2, axis=(1, 2)) / count + floor)[:, None, None]

    def best_shift(variance: Any, columns: Any) -> Any:
        gram = by_start.mT @ by_start + variance * xp.eye(size, dtype=both.dtype)
        return -xp.linalg.solve(gram, by_start.mT) @ columns

    variance = variance_of(missed)
    for _ in range(3):
        variance = variance_of(missed + by_start @ best_shift(variance, missed))
    shift = best_shift(variance, columns)
    left = xp.concatenate([columns + by_start @ shift, xp.sqrt(variance) * shift], axis=1)
    return windows.start + shift[..., 0] * windows.uncertainty, left
