"""Where a track goes next: the interface of a predictor, and a Gaussian mixture that is one."""

import functools
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.tracking._blocks import in_blocks, padded
from dynax.tracking._odds import log_density

HISTORY = 4
MOST_EXAMPLES = 4096
EXAMPLES_PER_VARIABLE = 25
"""What a component needs, for its regression not to follow the noise."""
EXACT = jax.lax.Precision.HIGHEST


class Predictor(Protocol):
    """Any pytree with these two members, such as an Equinox module, can guide the linker."""

    @property
    def history(self) -> int:
        """How many positions it is shown."""
        ...

    def __call__(
        self, positions: Float[Array, "history axes"], /
    ) -> tuple[Float[Array, " axes"], Float[Array, "axes axes"]]:
        """One track's expected next position, and the covariance about it.

        The positions are a frame apart, oldest first. A young track's first rows are NaN, but
        the last two never are.
        """
        ...


def predict(
    predictor: Predictor, positions: Float[ArrayLike, "tracks history axes"]
) -> tuple[Float[np.ndarray, "tracks axes"], Float[np.ndarray, "tracks axes axes"]]:
    """A predictor's answers for any number of tracks."""
    arrays, rest = eqx.partition(predictor, eqx.is_array)
    leaves, layout = jax.tree.flatten(rest)
    block = functools.partial(_predict_block, (tuple(leaves), layout), arrays)
    return in_blocks(block, np.asarray(positions, float)[:, -predictor.history :])


@functools.partial(jax.jit, static_argnums=0)
def _predict_block(rest: tuple, arrays: Predictor, positions: Array) -> tuple[Array, Array]:
    return jax.vmap(eqx.combine(arrays, jax.tree.unflatten(rest[1], rest[0])))(positions)


class MixturePredictor(eqx.Module):
    """A Gaussian mixture over a track's position, its past steps from the latest back, and its
    next step. Conditioning on what is known of a track predicts that step.

    In this order of variables, one Cholesky factor serves every length of history.
    """

    log_weights: Float[Array, " components"]
    means: Float[Array, "components variables"]
    factors: Float[Array, "components variables variables"]
    inverses: Float[Array, "components variables variables"]
    depth: Float[Array, ""]
    """How many past steps the examples had."""
    history: int = eqx.field(static=True)

    def __call__(
        self, positions: Float[Array, "history axes"]
    ) -> tuple[Float[Array, " axes"], Float[Array, "axes axes"]]:
        axes, last = positions.shape[1], positions[-1]
        steps = (positions[1:] - positions[:-1])[::-1]
        past = jnp.concatenate([last[None], steps]).ravel()
        is_known = jnp.isfinite(past) & (np.arange(len(past)) // axes <= self.depth)
        offset = jnp.where(is_known, past - self.means[:, :-axes], 0)
        inverses = self.inverses[:, :-axes, :-axes]
        white = jnp.einsum("kij,kj->ki", inverses, offset, precision=EXACT) * is_known
        scales = jnp.log(jnp.diagonal(inverses, axis1=1, axis2=2))
        weights = jax.nn.softmax(self.log_weights + (scales * is_known - white**2 / 2).sum(axis=1))

        future = self.factors[:, -axes:]
        means = self.means[:, -axes:] + jnp.einsum(
            "kij,kj->ki", future[..., :-axes], white, precision=EXACT
        )
        mean = jnp.dot(weights, means, precision=EXACT)
        unexplained = weights[:, None] * jnp.concatenate([~is_known, jnp.ones(axes, bool)])
        within = jnp.einsum("kv,kvij->ij", unexplained, jnp.einsum("kiv,kjv->kvij", future, future))
        between = jnp.einsum("k,ki,kj->ij", weights, means - mean, means - mean)
        return last + mean, within + between


def fit_mixture(
    tracks: Float[ArrayLike, "examples history+1 axes"], components: int = 6, iterations: int = 20
) -> MixturePredictor:
    """Fit a predictor of each example's last position by expectation-maximisation.

    An example is a piece of a track, oldest position first, which may start with rows of NaN.
    With few examples the predictor has fewer components and a shorter memory. It is one
    isotropic Gaussian unless more predicts held-out examples better, as it cannot in diffusion.
    """
    tracks = np.asarray(tracks, float)
    _, length, axes = tracks.shape
    steps = np.diff(tracks, axis=1)[:, ::-1]
    known = np.isfinite(steps).all(axis=2).cumprod(axis=1).sum(axis=1) - 1
    if not (known >= 0).any():
        raise InputError("no track has two positions in a row; give longer tracks")
    having = [int((known >= depth).sum()) for depth in range(length - 1)]
    enough = [d for d, n in enumerate(having) if d < 2 or n >= max(8 * d, having[1] / 4)]
    depth = max(d for d in enough if having[d])
    chosen = np.flatnonzero(known >= depth)
    chosen = chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), MOST_EXAMPLES)).astype(int)]
    tracks = tracks[chosen]
    simple = _fit(tracks, depth, components, None)
    if len(tracks) < EXAMPLES_PER_VARIABLE * length * axes / 2:
        return simple
    is_held = np.arange(len(tracks)) % 5 == 0
    full = _fit(tracks[~is_held], depth, components, iterations)
    gains = _surprise(simple, tracks[is_held]) - _surprise(full, tracks[is_held])
    return full if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) else simple


def _surprise(predictor: MixturePredictor, tracks: np.ndarray) -> Float[np.ndarray, " examples"]:
    mean, covariance = predict(predictor, tracks[:, :-1])
    reach = np.full(len(tracks), 3 * np.std(tracks[:, -1] - tracks[:, -2]) + 1e-12)
    return -log_density(tracks[:, -1] - mean, np.arange(len(tracks)), covariance, reach)


def _fit(
    tracks: np.ndarray, depth: int, components: int, iterations: int | None
) -> MixturePredictor:
    """Without `iterations`, one isotropic Gaussian in the form of a mixture."""
    _, length, axes = tracks.shape
    steps, variables = np.diff(tracks, axis=1)[:, ::-1], length * axes
    data = np.concatenate([tracks[:, -2:-1], steps[:, 1:], steps[:, :1]], axis=1)
    data[:, 1 + depth : -1] = 0

    mean, factor = _one_gaussian(data, is_isotropic=iterations is None)
    used = min(components, len(data) // (EXAMPLES_PER_VARIABLE * variables))
    log_weights = np.where(np.arange(components) == 0, 0, -np.inf)
    means = np.zeros((components, variables))
    factors = np.tile(np.eye(variables), (components, 1, 1))
    if iterations is not None and used > 1:
        # Steps of a smooth flow are too alike for single precision, unless they are whitened.
        white = (data.reshape(len(data), -1) - mean) @ np.linalg.inv(factor).T
        shares = padded(_first_shares(white, axes, used, components), MOST_EXAMPLES)
        fitted = _maximise(padded(white, MOST_EXAMPLES), shares, iterations)
        log_weights, means, factors = (np.asarray(part, float) for part in fitted)
    factors = factor @ factors
    parts = (log_weights, mean + means @ factor.T, factors, np.linalg.inv(factors), depth)
    arrays = jax.device_put([np.float32(part) for part in parts])
    return MixturePredictor(*arrays, history=length - 1)


def _one_gaussian(data: np.ndarray, is_isotropic: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the Cholesky factor of the covariance."""
    count, length, axes = data.shape
    flat, size = data.reshape(count, -1), np.mean(data[:, -1] ** 2) or 1e-12
    mean = flat.mean(axis=0)
    if is_isotropic:
        # How one step follows another, alike in all places and axes, about a drift if it shows.
        mean[axes:] *= count > 10 * length
        centred = (flat - mean).reshape(data.shape)
        moments = np.einsum("nia,nja->ij", centred, centred) / (count * axes)
        moments[0], moments[:, 0] = 0, 0
        doubt = moments[-1, -1] / (count * axes + 4)
        covariance = np.kron(moments + np.eye(length) * doubt, np.eye(axes))
        covariance[:axes, :axes] += np.eye(axes) * flat[:, :axes].var(axis=0)
    else:
        covariance = np.cov(flat.T)
    floor = 1e-7 * size + 1e-9 * np.diag(covariance)
    return mean, np.linalg.cholesky(covariance + np.diag(floor))


def _first_shares(white: np.ndarray, axes: int, used: int, components: int) -> np.ndarray:
    """One component starts with the least predictable examples; the others share out the rest."""
    place = white[:, : 2 * axes]
    centres = place[np.linspace(0, len(white) - 1, used + 1).astype(int)[1:-1]]
    member = 1 + ((place[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    surprise = (white[:, -axes:] ** 2).sum(axis=1)
    member[surprise >= np.quantile(surprise, 0.9)] = 0
    return np.eye(components)[member]


@jax.jit
def _maximise(
    white: Float[Array, "examples variables"],
    shares: Float[Array, "examples components"],
    iterations: int,
) -> tuple[Array, Array, Array]:
    variables = white.shape[1]
    is_example, is_used = shares.sum(axis=1, keepdims=True), shares.sum(axis=0) > 0
    identity = jnp.eye(variables, dtype=white.dtype)
    # With each example's products at hand, both steps are one matrix product.
    extended = jnp.concatenate([white, is_example], axis=1)
    products = (extended[:, :, None] * extended[:, None]).reshape(len(white), -1)

    def improve(_: Array, state: tuple) -> tuple:
        sums = jnp.dot(state[0].T, products, precision=EXACT).reshape(-1, *[variables + 1] * 2)
        # One imagined example, spread like the whole, keeps a component from collapsing.
        counts = sums[:, -1, -1] + 1
        means = sums[:, -1, :-1] / counts[:, None]
        moments = (sums[:, :-1, :-1] + identity) / counts[:, None, None]
        factors = jnp.linalg.cholesky(
            moments - means[:, :, None] * means[:, None] + 1e-4 * identity
        )
        log_weights = jnp.where(is_used, jnp.log(counts / counts.sum()), -jnp.inf)

        shifted = jnp.concatenate([jnp.broadcast_to(identity, factors.shape), -means[..., None]], 2)
        whiten = jax.scipy.linalg.solve_triangular(factors, shifted, lower=True)
        forms = jnp.einsum("kvi,kvj->ijk", whiten, whiten, precision=EXACT)
        distances = jnp.dot(products, forms.reshape(-1, len(counts)), precision=EXACT)
        volumes = jnp.log(jnp.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        shares = jax.nn.softmax(log_weights - volumes - distances / 2) * is_example
        return shares, (log_weights, means, factors)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(improve, 0, (shares,))[1])
    return jax.lax.fori_loop(0, iterations, improve, (shares, blank))[1]
