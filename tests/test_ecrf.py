import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from dynax import InputError, nn

MEMORY, CHANNELS = 3, 2


class Total(nn.AbstractPotential):
    """Pulls the sum of y towards that of the latest latent, by a strength for each state."""

    strength: jax.Array
    power: int = eqx.field(default=2, static=True)

    def __call__(self, y, h, given):
        return -self.strength[h] * (y.sum() - given.past[-1].sum()) ** self.power / 2


def randomised(blank, rng):
    ecrf = jax.tree.map(lambda leaf: 0.3 * rng.normal(size=leaf.shape), blank)
    factor = np.triu(ecrf.observation.factor, 1) + np.diag(rng.uniform(0.5, 2, CHANNELS))
    return eqx.tree_at(lambda e: e.observation.factor, ecrf, factor)


def dense_mixture(ecrf, features, past, sites):
    """Each state's log-mass, mean and covariance, from matrices written out in full."""
    observation, count = ecrf.observation, int(np.prod(sites))
    features = features.reshape(count, -1)
    cues = np.hstack([np.tanh(features), np.log1p(features**2)])
    number = np.arange(count).reshape(sites)
    for h in range(ecrf.states):
        coupled = np.eye(count * CHANNELS)
        for axis, site in itertools.product(range(len(sites)), np.ndindex(*sites)):
            if ecrf.periodic[axis] or site[axis] + 1 < sites[axis]:
                edge = np.zeros(count)
                edge[number[site]] += 1
                edge[np.roll(number, -1, axis)[site]] -= 1
                beta = np.exp(ecrf.pairwise.log_coupling[h, axis])
                coupled += np.kron(np.outer(edge, edge), np.diag(beta))
        shift = 8 * np.tanh(cues @ observation.precision_weights[h] / 8)
        roots = np.exp((observation.log_precision[h] + shift[:, None]).ravel() / 2)
        whiten = roots[:, None] * np.kron(np.eye(count), np.linalg.inv(observation.factor).T)
        covariance = np.linalg.inv(whiten.T @ coupled @ whiten)
        mean = (features @ observation.weights[h]).ravel()
        mass = ecrf.hidden.bias[h] + ecrf.hidden.weights[h] @ cues.mean(0)
        for potential in ecrf.potentials:
            # Kalman's update, for a measurement of the sum.
            gain, spread = covariance.sum(1), covariance.sum() + 1 / potential.strength[h]
            miss = past[-1].sum() - mean.sum()
            mean, covariance = (
                mean + gain * miss / spread,
                covariance - np.outer(gain, gain) / spread,
            )
            mass -= (miss**2 / spread + np.log(spread * potential.strength[h])) / 2
        yield mass, mean, covariance


@eqx.filter_jit
def everything(ecrf, y, past, keys):
    samples = jax.vmap(lambda key: ecrf.sample(key, past))(keys)
    moments = ecrf.mode(past), ecrf.mean(past), ecrf.variance(past)
    odds = ecrf.log_likelihood(y, past), ecrf.probabilities(past)
    return ecrf.all_features(past), odds, moments, samples


@pytest.mark.parametrize(
    ("sites", "periodic", "own"),
    [((), (), False), ((3, 4), (False, True), False), ((4,), (True,), True)],
)
def test_agrees_with_a_dense_calculation(sites, periodic, own, float64):
    blank = nn.ECRF.blank(CHANNELS, periodic, memory=MEMORY, states=2, features=[nn.Mean()])
    keys = jax.random.split(jax.random.key(0), 4000)

    @settings(max_examples=10)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        ecrf = randomised(blank, rng)
        ecrf = ecrf.with_potential(Total(rng.uniform(0.1, 2, 2))) if own else ecrf
        past, y = rng.normal(size=(MEMORY, *sites, CHANNELS)), rng.normal(size=(*sites, CHANNELS))
        features, odds, moments, samples = jax.device_get(everything(ecrf, y, past, keys))

        masses, means, covariances = map(
            np.array, zip(*dense_mixture(ecrf, features, past, sites), strict=True)
        )
        shares = softmax(masses)
        each = [
            multivariate_normal(*own).logpdf(y.ravel())
            for own in zip(means, covariances, strict=True)
        ]
        np.testing.assert_allclose(odds[0], logsumexp(each, b=shares), rtol=1e-9)
        np.testing.assert_allclose(odds[1], shares, atol=1e-9)
        mean = shares @ means
        covariance = np.tensordot(shares, covariances, 1) + np.cov(means.T, aweights=shares, ddof=0)
        expected = [means[shares.argmax()], mean, covariance.diagonal()]
        np.testing.assert_allclose(np.reshape(moments, (3, -1)), expected, atol=1e-9)
        white = np.linalg.solve(
            np.linalg.cholesky(covariance), (samples.reshape(4000, -1) - mean).T
        )
        assert np.abs(white.mean(1)).max() < 0.08
        assert np.abs(np.cov(white) - np.eye(len(mean))).max() < 0.2

    check()


def test_potentials_integrate_to_the_normaliser(float64):
    rng = np.random.default_rng(0)
    blank = nn.ECRF.blank(CHANNELS, memory=1, states=2, features=[nn.Sine()])
    ecrf, past = randomised(blank, rng), rng.normal(size=(1, CHANNELS))
    grid = np.stack(np.meshgrid(*[np.arange(-15, 15, 0.1)] * 2), -1).reshape(-1, 2)

    @jax.jit
    def integral_and_normaliser(ecrf):
        each = [jax.vmap(lambda y, h=h: ecrf.log_potential(y, h, past))(grid) for h in (0, 1)]
        return (
            jax.nn.logsumexp(jnp.array(each), b=0.01),
            ecrf.log_normaliser(past),
            ecrf.log_prior(),
        )

    integral, normaliser, prior = integral_and_normaliser(ecrf)
    np.testing.assert_allclose(integral, normaliser, atol=1e-8)
    weights = ecrf.observation.weights, ecrf.observation.precision_weights, ecrf.hidden.weights
    np.testing.assert_allclose(prior, -sum(np.sum(w**2) for w in weights) / 22)


def test_base_features_of_a_steady_drift():
    past = (np.arange(10.0)[:, None, None] * [0.1, 0.0] + np.arange(3.0)[:, None]).astype("f4")
    features = jax.jit(lambda x: [f(x, (False,)) for f in nn.base_features()])(past)
    neighbours, weighted, mean, distance, primitive, sine, cosine, hats = map(np.asarray, features)
    latest = neighbours[:, nn.Neighbours().positions(10, 2, 1)[:, -1, 1]]
    np.testing.assert_array_equal(latest, [[0, 0, 1], [0, 1, 2], [1, 2, 2]])
    np.testing.assert_allclose(weighted, 0.45, atol=0.01)
    np.testing.assert_allclose([mean[0], distance[0]], [[0.45, 0], [0.9, 0]], atol=1e-6)
    np.testing.assert_allclose(primitive[1], [2, 1], atol=1e-4)
    np.testing.assert_allclose(cosine + 1j * sine, np.exp(1j * past[-1]), atol=1e-6)
    np.testing.assert_allclose(hats[0, ::2], [0, 0.1, 0.9], atol=1e-6)


def test_induction_finds_a_rule_and_its_noise(monkeypatch):
    monkeypatch.setattr("dynax.nn._ecrf_fit.ROWS_AT_ONCE", 1300)
    rng = np.random.default_rng(0)
    pasts = rng.normal(size=(500, 2, 8, 1))
    old, new = pasts[:, 0], pasts[:, 1]
    rule = (
        0.5 * new + np.roll(new, 1, 1) * old - 0.2 * np.roll(new, 1, 1) * old * np.roll(old, -1, 1)
    )
    precision = 1e4 * (
        np.eye(8) + 2 * (2 * np.eye(8) - np.roll(np.eye(8), 1, 0) - np.roll(np.eye(8), -1, 0))
    )
    noise = rng.multivariate_normal(np.zeros(8), np.linalg.inv(precision), 500)[..., None]
    blank = nn.ECRF.blank(1, [True], memory=2, features=[nn.Neighbours(1)])
    ecrf = jax.device_get(nn.fit_ecrf(blank, pasts, rule + noise, products=16).ecrf)

    # After the constant come the old and new values on the left, at the site, and on the right.
    names = [(i,) for i in range(7)] + [tuple(row[row > 0]) for row in ecrf.products.factors]
    weights = zip(names, ecrf.observation.weights.ravel(), strict=True)
    found = {name: weight for name, weight in weights if abs(weight) > 2e-3}
    assert found == pytest.approx({(4,): 0.5, (2, 3): 1, (2, 3, 5): -0.2}, abs=1e-3)
    assert len(ecrf.products.factors) <= 4
    assert np.exp(ecrf.pairwise.log_coupling).item() == pytest.approx(2, rel=0.3)
    alpha = np.exp(ecrf.observation.log_precision) / ecrf.observation.factor**2
    assert alpha.item() == pytest.approx(1e4, rel=0.3)


def test_a_large_field_with_a_potential_has_a_mean():
    blank = nn.ECRF.blank(1, [True], memory=1, features=[nn.Mean()])
    ecrf, past = blank.with_potential(Total(jnp.ones(1) / 5000)), jnp.ones((1, 5000, 1))
    # The potential weighs as much as all the observations, which expect 0.
    np.testing.assert_allclose(eqx.filter_jit(nn.ECRF.mean)(ecrf, past), 0.5, rtol=1e-3)
    with pytest.raises(InputError, match="smaller latent"):
        eqx.filter_eval_shape(ecrf.variance, past)


def test_refusals():
    ecrf, past = nn.ECRF.blank(1, memory=1, features=[nn.Neighbours()]), jnp.ones((1, 1))
    with pytest.raises(Exception, match="concave quadratic"):
        jax.jit(nn.ECRF.mean)(ecrf.with_potential(Total(jnp.ones(1), 4)), past).block_until_ready()
    for shape, message in [((1, 3, 1), "0 axes of sites"), ((2, 1), "does not suit")]:
        with pytest.raises(InputError, match=message):
            eqx.filter_eval_shape(ecrf.mean, np.ones(shape, "f4"))
    with pytest.raises(InputError, match="need targets"):
        nn.fit_ecrf(ecrf, np.ones((5, 1, 1), "f4"), np.ones((4, 1), "f4"))
    with pytest.raises(InputError, match="no closed form"):
        nn.fit_ecrf(
            nn.ECRF.blank(1, memory=1, states=2), np.ones((5, 1, 1), "f4"), np.ones((5, 1), "f4")
        )
