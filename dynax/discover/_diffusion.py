"""Learn the diffusion from what a drift leaves unexplained."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from dynax.core import precision_of, random_generator
from dynax.discover._build import blank_diffusion
from dynax.discover._field import rates
from dynax.discover._model import Diffusion, NeuralODE, in_precision
from dynax.discover._motion import Motion, Samples
from dynax.discover._network import Network, triangular
from dynax.discover._trajectories import Trajectories, spread
from dynax.systems._runge_kutta import RK4, explicit_step
from dynax.training import Settings, train

STEPS = 32768
SETTINGS = Settings(steps=300, batch=1024, learning_rate=0.02, optimiser="adam", bfloat16=False)
LEAST_VARYING = 1000
"""Fewer steps than this give only a constant."""


def with_diffusion(model: NeuralODE, motion: Motion, key: PRNGKeyArray) -> NeuralODE:
    """The tensor varies in space only for tracks that walk at random.

    Errors in the positions inflate a step's variance by as much as they oppose the steps beside
    it, so the covariance of those corrects for them.
    """
    data = motion.unbroken
    rows = spread(np.flatnonzero(data.left >= min(2, data.left.max())), STEPS)
    pairs = np.stack([rows, np.minimum(rows + 1, data.last[rows] - 1)])
    dt = (data.time[pairs + 1] - data.time[pairs]).astype(data.q.dtype)
    # Both ends are carried to the step's middle, since a drift also shrinks or stretches a kick.
    ends = np.stack([data.q[pairs], data.q[pairs + 1]])
    times = data.time[np.stack([pairs, pairs + 1])].astype(dt.dtype)
    before, after = _drifted(model, ends, np.stack([dt, -dt]) / 2, times)
    kicks = (after - before) / np.sqrt(2 * dt[..., None])
    variance = np.mean(kicks[0] ** 2, axis=0) + np.finfo(kicks.dtype).tiny
    overlap = np.mean(kicks[0] * kicks[1], axis=0) * (pairs[0] != pairs[1]).all()
    blank = blank_diffusion(data.axes, random_generator(key))
    network = jax.tree.map(lambda x: x.astype(kicks.dtype), blank.network)
    size = np.sqrt(np.maximum(variance + 2 * overlap, 0))
    if motion.is_random and len(rows) >= LEAST_VARYING:
        examples = (model.units.standard(jnp.asarray(data.q[rows])), kicks[0] / np.sqrt(variance))
        is_held = np.arange(len(rows)) % 4 == 0
        taught, held = ([np.asarray(x)[own] for x in examples] for own in (~is_held, is_held))
        network = train(network, _surprise, taught, held, SETTINGS, key=key).model
        # The network gives the pattern. The moments give the mean, and more precisely.
        size /= np.sqrt(np.mean(np.asarray(_variances(network, examples[0])), axis=0))
    return dataclasses.replace(model, diffusion=Diffusion(network, size))


def mean_transport(
    model: NeuralODE, data: Trajectories
) -> tuple[Float[np.ndarray, " axes"], Float[np.ndarray, "axes axes"]]:
    """The drift and the diffusion tensor, averaged over the positions in these tracks."""
    positions = data.q[spread(np.arange(len(data)), STEPS)]
    with precision_of(positions):
        drift, diffusivity = _transport(in_precision(model, positions.dtype), positions)
    return np.asarray(drift).mean(axis=0), np.asarray(diffusivity).mean(axis=0)


@eqx.filter_jit
def _transport(model: NeuralODE, positions: ArrayLike) -> tuple[Array, Array]:
    return jax.vmap(model.vector_field)(positions), jax.vmap(model.diffusivity)(positions)


def rate_and_chord(model: NeuralODE, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The model's rate at each sample, and the slope of its chord over the sample's span."""
    moved = _drifted(model, samples.state, samples.span, samples.time)
    chord = (moved - samples.state) / samples.span[:, None]
    return rates(model, samples.state, samples.time), chord


def _drifted(
    model: NeuralODE, positions: np.ndarray, dt: np.ndarray, times: np.ndarray
) -> np.ndarray:
    def field(states: np.ndarray, times: np.ndarray) -> np.ndarray:
        return rates(model, states, times[:, 0])

    flat = (x.reshape(dt.size, -1) for x in (dt, positions, times))
    return explicit_step(RK4, field, *flat).reshape(positions.shape)  # pyright: ignore


@eqx.filter_jit
def _variances(network: Network, positions: Array) -> Float[Array, "positions axes"]:
    factors = jax.vmap(lambda x: triangular(network(x), len(x), positive=True))(positions)
    return jnp.sum(factors**2, axis=2)


def _surprise(network: Network, example: list[Array], key: PRNGKeyArray | None) -> Array:
    position, kick = example
    factor = triangular(network(position), len(kick), positive=True)
    white = jax.scipy.linalg.solve_triangular(factor, kick, lower=True)
    return 0.5 * jnp.sum(white**2) + jnp.sum(jnp.log(jnp.diag(factor)))
