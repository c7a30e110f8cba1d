"""The eCRF's maximum of likelihood and prior, where it has a closed form."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from dynax._errors import InputError
from dynax.core import cast_floats, keeps_precision, require_count
from dynax.nn._ecrf import ECRF, PRIOR_VARIANCE, Context
from dynax.nn._ecrf_features import Neighbours, Past, Products
from dynax.nn._induction import Product, induce, multiply
from dynax.nn._potentials import Latent
from dynax.nn._ridge_path import Matrix, RidgePath

Pasts = Float[ArrayLike, "examples memory *sites channels"]
Targets = Float[ArrayLike, "examples *sites channels"]

ROWS = 30_000
INDUCTION_ROWS, INDUCTION_SHARE = 10_000, 0.15
"""Induction takes whichever is more."""
ROWS_AT_ONCE = 30_000
ROWS_PER_PRODUCT = 12
MARGIN = 1.5
"""Products follow their factors to this multiple of the largest that was seen."""
MOST_NOISE = 0.1
NOISE_RATIOS = 10.0 ** np.arange(-4, 17)
"""Variances of noise on the features that are tried, over that of the closest fit's error."""
TOLERANCE, STEEP_RISE = 0.1, 2.0
"""In the judge's cost: what is given up for a larger ridge, and what ends the search."""
LOG_COUPLINGS = np.arange(-12, 10, 0.25)
SITES_AT_ONCE = 2**13


class FittedECRF(NamedTuple):
    ecrf: ECRF
    whitener: Float[np.ndarray, "features features"]
    """The features times this are uncorrelated, and of size 1 unless the ridge damped them."""
    error: float
    """The root mean square residual."""


@keeps_precision
def fit_ecrf(
    ecrf: ECRF,
    pasts: Pasts,
    targets: Targets,
    context: Context = None,
    *,
    products: int = 0,
    degree: int = 4,
    rows: int = ROWS,
    judge: Callable[[ECRF], float] | None = None,
    seed: int = 0,
) -> FittedECRF:
    """Induce features, and find their weights and the noise, for one hidden state.

    Args:
        ecrf: Gives the base features, the rings and any draft.
        pasts: Examples of x.
        targets: The y of each.
        context: Static channels.
        products: The most features to induce.
        degree: The most base features in one of them.
        rows: About how many sites of all the examples to regress on.
        judge: The log of an error, such as that in a closed loop, which chooses how much noise
            the features are taken to have. Without it the prior alone holds the weights back.
        seed: Draws the sites that are used, where there are more than enough.
    """
    require_count("products", products, least=0)
    require_count("degree", degree, least=2)
    require_count("rows", rows)
    pasts, targets = jnp.asarray(pasts), jnp.asarray(targets)
    if pasts.shape[:1] + pasts.shape[2:] != targets.shape:
        raise InputError(
            f"pasts of shape {pasts.shape} need targets of that shape without its second axis, "
            f"not {targets.shape}"
        )
    if ecrf.states > 1 or ecrf.network is not None:
        raise InputError("hidden states and networks have no closed form; train `log_likelihood`")
    count, memory, *sites, channels = pasts.shape
    rng, each = np.random.default_rng(seed), min(math.prod(sites), math.ceil(rows / count))
    places = np.array([rng.permutation(math.prod(sites))[:each] for _ in range(count)])
    base, others = (
        np.asarray(part, float).reshape(count * each, -1)
        for part in _rows(cast_floats(ecrf, pasts.dtype), pasts, targets, context, places)
    )
    wanted, latest, drafted = np.hsplit(others, [channels, 2 * channels])
    linear, base = base.shape[1], np.hstack([base, drafted])
    rounding = float(np.finfo(pasts.dtype).eps) ** 2 * float(np.mean(wanted**2) + 1e-6)

    some = rng.permutation(len(base))[: max(INDUCTION_ROWS, round(INDUCTION_SHARE * rows))]
    induced = []
    if most := min(products, len(some) // ROWS_PER_PRODUCT):
        induced = induce(
            base[some],
            wanted[some],
            _neighbour_positions(ecrf, memory, channels, linear),
            linear=linear,
            most=most,
            degree=degree,
            noise=float(np.mean((wanted - latest) ** 2)),
            floor=rounding,
        )
    found = None
    if induced:
        width = max(map(len, induced))
        factors = np.array([(0,) * (width - len(p)) + p for p in induced], np.int32)
        found = Products(jnp.asarray(factors), jnp.asarray(MARGIN * np.abs(base).max(0)))
    static = 0 if context is None else context.shape[-1]
    blank = ECRF.blank(
        channels,
        ecrf.periodic,
        memory=memory,
        features=ecrf.features,
        context=static,
        products=found,
        draft=None if found is None else ecrf.draft,
    )
    blank = cast_floats(blank, pasts.dtype)

    def weighted(weights: Matrix) -> ECRF:
        weights_of_state = jnp.asarray(weights[None], pasts.dtype)
        return eqx.tree_at(lambda ecrf: ecrf.observation.weights, blank, weights_of_state)

    path = RidgePath(_triangle(base, linear, induced, wanted), channels, len(base))
    least = path.error(rounding) + rounding
    noise = least / (PRIOR_VARIANCE * len(base)) + rounding
    if judge is not None:
        ladder = [more + rounding for more in least * NOISE_RATIOS if noise < more < MOST_NOISE]
        noise = _best([*ladder[::-1], noise], lambda noise: judge(weighted(path.weights(noise))))
    fitted = fit_noise(weighted(path.weights(noise)), pasts, targets, context)
    fitted = dataclasses.replace(fitted, potentials=ecrf.potentials)
    return FittedECRF(fitted, path.whitener(noise), math.sqrt(path.error(noise) + rounding))


def fit_noise(ecrf: ECRF, pasts: Pasts, targets: Targets, context: Context = None) -> ECRF:
    """With the channels' covariance, and the α and β that are most likely if they are constant."""
    pasts, targets = jnp.asarray(pasts), jnp.asarray(targets)
    sites, dtype = targets.shape[1:-1], targets.dtype
    every = max(1, len(pasts) * math.prod(sites) // (2 * ROWS))
    errors = np.asarray(_errors(ecrf, pasts[::every], targets[::every], context), float)
    rows = errors.reshape(-1, errors.shape[-1])
    covariance = rows.T @ rows / len(rows)
    least = 1e-6 * np.diagonal(covariance) + float(np.finfo(dtype).eps) ** 2
    factor = np.linalg.cholesky(covariance + np.diag(least)).T
    residuals = jnp.asarray(errors @ np.linalg.inv(factor), dtype)
    log_precision, log_coupling = _best_coupling(ecrf, residuals)
    return eqx.tree_at(
        lambda e: (e.observation.factor, e.observation.log_precision, e.pairwise.log_coupling),
        ecrf,
        (jnp.asarray(factor, dtype), log_precision, log_coupling),
    )


def _triangle(base: Matrix, linear: int, induced: list[Product], wanted: Matrix) -> Matrix:
    """The R of the features and the targets, in pieces so that not all products are held."""
    upper = np.zeros((0, linear + len(induced) + wanted.shape[1]))
    for some in np.array_split(np.arange(len(base)), max(1, len(base) // ROWS_AT_ONCE)):
        piece = np.asfortranarray(base[some])
        columns = np.hstack([piece[:, :linear], multiply(piece, induced), wanted[some]])
        upper = np.asarray(np.linalg.qr(np.vstack([upper, columns]), mode="r"))
    return upper


def _best(noises: list[float], cost: Callable[[float], float]) -> float:
    """The first that is nearly the cheapest, since just past the cheapest the loop is unstable."""
    costs: dict[float, float] = {}
    for noise in noises:
        costs[noise] = cost(noise)
        if costs[noise] > min(costs.values()) + STEEP_RISE:
            break
    return next(noise for noise in costs if costs[noise] <= min(costs.values()) + TOLERANCE)


def _neighbour_positions(
    ecrf: ECRF, memory: int, channels: int, linear: int
) -> Int[np.ndarray, "*offsets time channels"] | None:
    """Among the base features and then the draft's, which counts as one more time."""
    if not ecrf.features or not isinstance(ecrf.features[0], Neighbours):
        return None
    axes = len(ecrf.periodic)
    positions = [1 + ecrf.neighbours.positions(memory, channels, axes)]
    if ecrf.draft is not None:
        positions.append(linear + ecrf.neighbours.positions(1, channels, axes))
    return np.concatenate(positions, -2)


def _at_once(targets: Targets) -> int:
    """A batch that divides the examples, since a remainder would be compiled separately."""
    count, *sites, _ = jnp.shape(targets)
    return max(n for n in range(1, SITES_AT_ONCE // math.prod(sites) + 2) if count % n == 0)


@eqx.filter_jit
def _rows(
    ecrf: ECRF, pasts: Pasts, targets: Targets, context: Context, places: Int[ArrayLike, "e n"]
) -> tuple[Array, ...]:
    """At these places of each example: base features; target, latest latent and draft."""

    def of_one(example: tuple[Past, Latent, Array]) -> tuple[Array, ...]:
        past, target, places = example
        others = jnp.concatenate([target, past[-1], ecrf.drafted(past, context)], -1)
        return tuple(x.reshape(-1, x.shape[-1])[places] for x in (ecrf.base(past, context), others))

    return jax.lax.map(of_one, (pasts, targets, places), batch_size=_at_once(targets))


@eqx.filter_jit
def _errors(ecrf: ECRF, pasts: Pasts, targets: Targets, context: Context) -> Array:
    expected = jax.lax.map(lambda x: ecrf.mean(x, context), pasts, batch_size=_at_once(targets))
    return targets - expected


@eqx.filter_jit
def _best_coupling(ecrf: ECRF, residuals: Float[Array, "examples ..."]) -> tuple[Array, Array]:
    """For each channel, by a search over β, at each of which the best α is known."""
    _, *sites, channels = jnp.shape(residuals)
    squares = jnp.mean(jnp.reshape(residuals, (-1, channels)) ** 2, 0) + 1e-6
    roughness = jax.vmap(ecrf.pairwise.roughness)(residuals).mean(0).sum(0) / math.prod(sites)

    def profile(log_coupling: Array) -> tuple[Array, Array]:
        everywhere = jnp.full_like(ecrf.pairwise.log_coupling, log_coupling)
        pairwise = dataclasses.replace(ecrf.pairwise, log_coupling=everywhere)
        log_precision = -jnp.log(squares + jnp.exp(log_coupling) * roughness)
        stiffness = pairwise.stiffness(tuple(sites), 0).reshape(-1, channels)
        return log_precision + jnp.log(stiffness).mean(0), log_precision

    tried = jnp.asarray(LOG_COUPLINGS, squares.dtype)
    likelihoods, log_precisions = jax.vmap(profile)(tried)
    best = likelihoods.argmax(0)
    return (
        log_precisions[best, jnp.arange(channels)][None],
        jnp.broadcast_to(tried[best], ecrf.pairwise.log_coupling.shape),
    )
