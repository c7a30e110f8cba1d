"""Transfer entropy (Schreiber 2000), by the Gaussian estimator.

It is −½·log₂(1 − ρ²), with ρ the partial correlation of source and target. Unlike a histogram,
that can be conditioned on hundreds of units, and all pairs come from one covariance matrix.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from dynax._errors import InputError
from dynax.core import keeps_precision, require_count
from dynax.feedback._links import UnitEntropies
from dynax.feedback._network import FeedbackNetwork, unit_series
from dynax.feedback._units import Network, spans

NOISE = 1e-3
"""The share of each variance that counts as noise. Without it, an exact copy is infinite."""
LEAST_SAMPLES = 4


@keeps_precision
@eqx.filter_jit
def transfer_entropy(
    sources: Float[ArrayLike, "time *trials sources"],
    targets: Float[ArrayLike, "time *trials targets"],
    given: Float[ArrayLike, "time *trials given"] | None = None,
    *,
    lag: int = 1,
) -> Float[Array, "sources targets"]:
    """For every pair, the bits I(targetₜ; sourceₜ₋ₗ | targetₜ₋₁, givenₜ₋ₗ), with l the `lag`."""
    sources, targets = jnp.asarray(sources), jnp.asarray(targets)
    given = jnp.zeros((*targets.shape[:-1], 0), targets.dtype) if given is None else given
    given = jnp.asarray(given)
    if targets.ndim < 2 or not sources.shape[:-1] == targets.shape[:-1] == given.shape[:-1]:
        raise InputError(
            "the series must share the shape (time, ...) before a last axis of variables; got "
            f"{sources.shape}, {targets.shape} and {given.shape}"
        )
    start = max(require_count("lag", lag, least=0), 1)
    earlier = slice(start - lag, len(targets) - lag)
    parts = (sources[earlier], given[earlier], targets[start:], targets[start - 1 : -1])
    known = np.ones((given.shape[-1], targets.shape[-1]), bool)
    x, z, y, past = spans(tuple(part.shape[-1] for part in parts))
    return _bits(_correlations(*parts), x, z, y, past, known)


@eqx.filter_jit
def unit_entropies(
    network: Network | FeedbackNetwork, inputs: Float[ArrayLike, "examples *space channels"]
) -> UnitEntropies:
    """The transfer entropy from each unit to each in a later layer, given all layers between.

    The examples, in their order, are the time. A signal crosses the network within one example,
    so the lag is 0.
    """
    series, widths = unit_series(network, inputs)
    units, depth = sum(widths), np.repeat(range(len(widths)), widths)
    correlations = _correlations(series[1:], series[:-1])
    bits = jnp.zeros((units, units), correlations.dtype)
    for own in spans(widths)[:-1]:
        later, past = slice(own.stop, units), slice(units + own.stop, 2 * units)
        between = depth[later, None] < depth[later]
        bits = bits.at[own, later].set(_bits(correlations, own, later, later, past, between))
    return UnitEntropies(bits, widths)


def _correlations(*parts: Float[Array, "time *trials variables"]) -> Float[Array, "all all"]:
    """Of all variables. One that is constant is correlated with none."""
    samples = jnp.concatenate(parts, axis=-1)
    samples = samples.reshape(-1, samples.shape[-1]).astype(jnp.result_type(samples, jnp.float32))
    if len(samples) < LEAST_SAMPLES:
        raise InputError(f"transfer entropy needs a longer series than {len(samples)} samples")
    # A constant becomes exactly zero, which subtracting its rounded mean would not ensure.
    samples -= samples[0]
    samples -= samples.mean(0)
    size = jnp.linalg.norm(samples, axis=0)
    samples /= jnp.where(size == 0, 1, size)
    products = jnp.matmul(samples.T, samples, precision="highest")
    return jnp.fill_diagonal(products, 1 + NOISE, inplace=False)


def _bits(
    correlations: Float[Array, "all all"],
    sources: slice,
    given: slice,
    targets: slice,
    pasts: slice,
    known: Bool[np.ndarray, "given targets"],
) -> Float[Array, "sources targets"]:
    """Each target is conditioned on its past, and on the leading variables that `known` marks.

    A Cholesky factor makes each given variable independent of those before it. So conditioning
    on the first k subtracts k terms, and one factorisation serves every k.
    """
    c, counted = correlations, known.astype(correlations.dtype)
    with jax.default_matmul_precision("highest"):
        factor = jnp.linalg.cholesky(c[given, given])
        loads = jax.scipy.linalg.solve_triangular(factor, c[given], lower=True)
        x, y, p = loads[:, sources], loads[:, targets] * counted, loads[:, pasts] * counted
        xx = 1 + NOISE - (x**2).T @ counted
        xy, xp = c[sources, targets] - x.T @ y, c[sources, pasts] - x.T @ p
    yy, pp = 1 + NOISE - (y**2).sum(0), 1 + NOISE - (p**2).sum(0)
    yp = jnp.diagonal(c[targets, pasts]) - (y * p).sum(0)
    squared = (xy - xp * yp / pp) ** 2 / ((xx - xp**2 / pp) * (yy - yp**2 / pp))
    return -jnp.log1p(-squared) / np.log(4).item()
