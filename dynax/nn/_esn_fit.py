"""Fit a local echo state network's readout, and search its hyperparameters.

The host gathers the sampled pixels' stencils a piece at a time. So movies may be memory-mapped
files, and the compiled code depends on neither the size of a frame nor the stencil's spacing.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import (
    cast_floats,
    keeps_precision,
    random_generator,
    require_count,
    require_positive,
)
from dynax.nn._local_esn import (
    LocalESN,
    even_pieces,
    pixels_at_once,
    read_out,
    stencil_offsets,
    stencil_pixels,
)
from dynax.nn._reservoir import Reservoir, require_share
from dynax.nn._ridge import Moments, Sums, ridge_readouts

Movies = Float[ArrayLike, "... channels"]
"""(time, *space, channels), or (runs, time, *space, channels)."""
Piece = Float[Array, "time rows pixels"]

FRAMES_AT_ONCE = 64
GPU_BYTES = 2**31
"""For the states of the candidates that run side by side. A CPU takes them in turn."""


@dataclasses.dataclass(frozen=True)
class ESNSearch:
    """The best network, fitted; its constructor's arguments, but for `key`; and its ridge.

    `errors` holds the mean squared validation error of every combination, with the axes
    (stencil, draw, leak, spectral radius, input scale, ridge).
    """

    network: LocalESN
    settings: dict[str, Any]
    ridge: float
    errors: np.ndarray


@keeps_precision
def fit_esn(
    network: LocalESN,
    inputs: Movies,
    targets: Movies,
    *,
    ridge: float = 1e-5,
    pixels: int = 1024,
    washout: int = 10,
    every: int = 1,
    key: PRNGKeyArray,
) -> LocalESN:
    """The network with the readout that best turns `inputs` into `targets`.

    Each is a movie (time, *space, channels), or several along a leading axis. The fit follows
    `pixels` pixels through time, drawn from all runs. It skips the first `washout` frames, then
    regresses on each `every`-th, leaving out samples with a NaN target. `ridge` is added to the
    variance of each feature.
    """
    require_positive(ridge=ridge)
    return fit_for_ridges(network, inputs, targets, [ridge], pixels, washout, every, key)[0]


def fit_for_ridges(
    network: LocalESN,
    inputs: Movies,
    targets: Movies,
    ridges: Sequence[float],
    pixels: int,
    washout: int,
    every: int,
    key: PRNGKeyArray,
) -> list[LocalESN]:
    """`fit_esn` for each ridge, at the cost of one."""
    sample = _Sample.draw(network, inputs, targets, pixels, washout, every, key)
    readouts = _fit(network, _stack([network.reservoir]), sample, ridges)
    return [_with_readout(network, readout, sample.dtype) for readout in readouts[0]]


@keeps_precision
def search_esn(
    training: tuple[Movies, Movies],
    validation: tuple[Movies, Movies],
    *,
    stencils: Sequence[tuple[int, int]] = ((7, 1), (13, 2), (25, 4)),
    leaks: Sequence[float] = (0.2, 0.7),
    spectral_radii: Sequence[float] = (0.3, 1.1),
    input_scales: Sequence[float] = (0.5, 2.0),
    ridges: Sequence[float] = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2),
    draws: int = 1,
    pixels: int = 256,
    washout: int = 10,
    every: int = 1,
    key: PRNGKeyArray,
    **fixed: Any,
) -> ESNSearch:
    """Fit every combination on the (inputs, targets) of `training`, and score it on `validation`.

    A stencil is a (width, spacing). `draws` counts the random reservoirs tried for each.
    `fixed` goes to `LocalESN`: `units`, `density`, `bias`, `dimensions` and `periodic`.
    """
    grid = list(itertools.product(leaks, spectral_radii, input_scales))
    if not (grid and len(stencils) and len(ridges)):
        raise InputError("each list of hyperparameters needs at least one value")
    if unknown := set(fixed) - {"units", "density", "bias", "dimensions", "periodic"}:
        raise InputError(f"search_esn takes no {min(unknown)!r}; searched values come as lists")
    require_positive(ridges=ridges)
    require_positive(spectral_radii=spectral_radii, input_scales=input_scales, allow_zero=True)
    for leak in leaks:
        require_share(leak=leak)
    for stencil in stencils:
        stencil_offsets(*stencil, dimensions=1)
    fixed |= {"inputs": np.shape(training[0])[-1], "outputs": np.shape(training[1])[-1]}
    train_key, validation_key, *keys = jax.random.split(key, 2 + require_count("draws", draws))

    errors, winners = [], []
    for width, spacing in stencils:
        settings: dict[str, Any] = fixed | {"width": int(width), "spacing": int(spacing)}
        drawn = [LocalESN(**settings, key=key) for key in keys]
        fitting = _Sample.draw(drawn[0], *training, pixels, washout, every, train_key)
        scoring = _Sample.draw(drawn[0], *validation, pixels, washout, every, validation_key)
        candidates = [_tuned(network, *values) for network in drawn for values in grid]
        reservoirs = _stack([network.reservoir for network in candidates])
        readouts = _fit(drawn[0], reservoirs, fitting, ridges)
        errors.append(_score(drawn[0], reservoirs, scoring, readouts))
        best, ridge = divmod(int(np.argmin(errors[-1])), len(ridges))
        names = ("leak", "spectral_radius", "input_scale")
        settings |= dict(zip(names, map(float, grid[best % len(grid)]), strict=True))
        network = _with_readout(candidates[best], readouts[best, ridge], fitting.dtype)
        winners.append((network, settings, float(ridges[ridge])))
    shape = (len(stencils), draws, len(leaks), len(spectral_radii), len(input_scales), -1)
    network, settings, ridge = winners[np.argmin([table.min() for table in errors])]
    return ESNSearch(network, settings, ridge, np.reshape(errors, shape))


@dataclasses.dataclass(frozen=True)
class _Sample:
    """Some pixels of some runs. `chosen` counts through the runs, and then their pixels."""

    inputs: np.ndarray
    targets: np.ndarray
    chosen: np.ndarray
    scored: Bool[np.ndarray, " time"]
    dtype: np.dtype

    @staticmethod
    def draw(
        network: LocalESN,
        inputs: Movies,
        targets: Movies,
        pixels: int,
        washout: int,
        every: int,
        key: PRNGKeyArray,
    ) -> "_Sample":
        inputs, targets, axes = np.asarray(inputs), np.asarray(targets), network.dimensions + 2
        if (
            inputs.ndim not in (axes, axes + 1)
            or inputs.shape[-1] != network.inputs
            or targets.shape != (*inputs.shape[:-1], network.outputs)
            or not inputs.size
        ):
            raise InputError(
                f"inputs and targets must share the shape ([runs,] time, {axes - 2} space axes), "
                f"then have {network.inputs} and {network.outputs} channels; got {inputs.shape} "
                f"and {targets.shape}"
            )
        if inputs.ndim == axes:
            inputs, targets = inputs[None], targets[None]
        if require_count("washout", washout, least=0) >= inputs.shape[1]:
            raise InputError(f"washout={washout} leaves none of {inputs.shape[1]} frames; lower it")
        total = len(inputs) * math.prod(inputs.shape[2:-1])
        generator = random_generator(key)
        chosen = generator.choice(total, min(total, require_count("pixels", pixels)), replace=False)
        is_double = np.float64 in (inputs.dtype, targets.dtype)
        dtype = np.dtype(np.float64 if is_double else np.float32)
        scored = np.zeros(inputs.shape[1], bool)
        scored[washout :: require_count("every", every)] = True
        return _Sample(inputs, targets, np.sort(chosen), scored, dtype)

    def pieces(self, network: LocalESN) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
        """Whether the states start from rest, inputs and targets. Padding has NaN targets."""
        frames, space = self.inputs.shape[1], self.inputs.shape[2:-1]
        blocks, width = even_pieces(len(self.chosen), pixels_at_once())
        length = even_pieces(frames, FRAMES_AT_ONCE)[1]
        offsets = np.asarray(network.offsets)
        for block in np.array_split(self.chosen, blocks):
            runs, pixels = np.divmod(block, math.prod(space))
            read = stencil_pixels(offsets, pixels, space, network.periodic)
            for start in range(0, frames, length):
                inputs = self._gather(self.inputs, runs, read, start, (length, width), 0)
                targets = self._gather(self.targets, runs, pixels[None], start, (length, width))
                if not np.isfinite(inputs).all() or np.isinf(targets).any():
                    raise InputError("inputs must be finite, and targets finite or NaN; fill gaps")
                targets[np.flatnonzero(~self.scored[start : start + length])] = np.nan
                yield start == 0, inputs, targets

    def _gather(
        self,
        movies: np.ndarray,
        runs: np.ndarray,
        read: np.ndarray,
        start: int,
        size: tuple[int, int],
        padding: float = np.nan,
    ) -> np.ndarray:
        (length, width), channels = size, movies.shape[-1]
        piece = np.full((length, channels, len(read), width), padding, self.dtype)
        edges = np.searchsorted(runs, np.arange(len(movies) + 1))
        for run in np.unique(runs):
            own, frames = slice(edges[run], edges[run + 1]), movies[run, start : start + length]
            index = read[:, own] * channels + np.arange(channels)[:, None, None]
            piece[: len(frames), ..., own] = frames.reshape(len(frames), -1).take(index, axis=1)
        return piece.reshape(length, -1, width)


def _tuned(network: LocalESN, *values: float) -> LocalESN:
    def scalars(network: LocalESN) -> tuple[Array, ...]:
        reservoir = network.reservoir
        return reservoir.leak, reservoir.spectral_radius, reservoir.input_scale

    return eqx.tree_at(scalars, network, [np.asarray(x, network.readout.dtype) for x in values])


def _with_readout(network: LocalESN, readout: np.ndarray, dtype: np.dtype) -> LocalESN:
    return cast_floats(eqx.tree_at(lambda n: n.readout, network, readout), dtype)


def _stack(reservoirs: Sequence[Reservoir]) -> Reservoir:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *reservoirs)


def _fit(
    network: LocalESN, reservoirs: Reservoir, sample: _Sample, ridges: Sequence[float]
) -> Float[np.ndarray, "candidates ridges outputs features"]:
    total = Moments()
    for piece in _sweep(_piece_sums, network, reservoirs, None, sample):
        total = total.merged(piece)
    return ridge_readouts(total, network.outputs, ridges)


def _score(
    network: LocalESN, reservoirs: Reservoir, sample: _Sample, readouts: np.ndarray
) -> Float[np.ndarray, "candidates ridges"]:
    pieces = _sweep(_piece_errors, network, reservoirs, readouts, sample)
    squares, counts = (np.array(part, float).sum(0) for part in zip(*pieces, strict=True))
    return squares / counts[:, None]


def _sweep(
    measure: Callable[..., tuple[Array, PyTree]],
    network: LocalESN,
    reservoirs: Reservoir,
    readouts: np.ndarray | None,
    sample: _Sample,
) -> Iterator[PyTree]:
    """What `measure` finds in each piece that has a target, for every candidate."""
    candidates = jax.device_put(cast_floats((reservoirs, readouts), sample.dtype))
    states, waiting = None, None
    for at_rest, inputs, targets in sample.pieces(network):
        if at_rest:
            shape = (len(reservoirs.leak), reservoirs.units, inputs.shape[-1])
            states = jax.device_put(np.zeros(shape, sample.dtype))
        states, found = _for_each(measure, candidates, states, inputs, targets)
        if not np.isnan(targets).any(axis=1).all():
            # A result is handed on one piece late, so that the host works while the device does.
            if waiting is not None:
                yield waiting
            waiting = found
    if waiting is None:
        raise InputError("every sampled target after the washout is NaN; sample more pixels")
    yield waiting


@functools.partial(jax.jit, static_argnums=0)
def _for_each(
    measure: Callable[..., tuple[Array, PyTree]],
    candidates: tuple[Reservoir, Array | None],
    states: Float[Array, "candidates units pixels"],
    inputs: Piece,
    targets: Piece,
) -> tuple[Array, PyTree]:
    batch = None
    if jax.default_backend() != "cpu":
        batch = max(1, GPU_BYTES // (len(inputs) * states[0].nbytes))
    return jax.lax.map(
        lambda own: measure(*own, inputs, targets), (*candidates, states), batch_size=batch
    )


def _piece_sums(
    reservoir: Reservoir, _: None, state: Array, inputs: Piece, targets: Piece
) -> tuple[Array, Sums]:
    def step(carry: tuple[Array, Sums], frame: tuple[Array, Array]) -> tuple[Any, None]:
        (state, sums), (input, target) = carry, frame
        state, used = reservoir(state, input), ~jnp.isnan(target).any(axis=0)

        def add(sums: Sums) -> Sums:
            return sums.add(jnp.concatenate([state, input, target]), used)

        return (state, jax.lax.cond(used.any(), add, lambda sums: sums, sums)), None

    sums = Sums.empty(len(state) + inputs.shape[1] + targets.shape[1], state.dtype)
    return jax.lax.scan(step, (state, sums), (inputs, targets))[0]


def _piece_errors(
    reservoir: Reservoir, readouts: Array, state: Array, inputs: Piece, targets: Piece
) -> tuple[Array, tuple[Float[Array, " ridges"], Array]]:
    flat = readouts.reshape(-1, readouts.shape[-1])

    def step(state: Array, input: Array) -> tuple[Array, Array]:
        state = reservoir(state, input)
        return state, read_out(flat, state, input).reshape(*readouts.shape[:2], -1)

    state, outputs = jax.lax.scan(step, state, inputs)
    used = jnp.broadcast_to(~jnp.isnan(targets).any(axis=1, keepdims=True), targets.shape)
    squares = jnp.where(used[:, None], outputs - targets[:, None], 0) ** 2
    return state, (squares.sum(axis=(0, 2, 3)), used.sum())
