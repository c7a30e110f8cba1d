import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import dynax
from dynax import InputError, observe

STATE = np.random.default_rng(0).random((2, 4, 6, 8), np.float32)


@pytest.mark.parametrize(
    ("observer", "expected"),
    [
        (observe.Surface(), STATE[0, 0]),
        (observe.Surface(field=1, axis=2, far=True), STATE[1, :, :, -1]),
        (observe.Field((1, 0)), STATE[::-1]),
        (observe.Field(1) >> observe.Subsample(3), STATE[1, ::3, ::3, ::3]),
        (observe.Surface() >> observe.Coarsen(2), STATE[0, 0].reshape(3, 2, 4, 2).mean((1, 3))),
        (observe.Surface() >> observe.Blur(2.0), ndimage.gaussian_filter(STATE[0, 0], 2.0)),
        ((lambda state: state[1]) >> observe.Affine(2, 1), 2 * STATE[1] + 1),
    ],
)
def test_noiseless_records(observer, expected):
    np.testing.assert_allclose(observer(jax.numpy.asarray(STATE)), expected, atol=1e-6)


def test_long_periodic_rows_are_blurred_like_short_ones():
    row = np.random.default_rng(0).random(700, np.float32)
    expected = ndimage.gaussian_filter(row, 1.5, mode="wrap")
    np.testing.assert_allclose(observe.gaussian_blur(row, 1.5, periodic=True), expected, atol=1e-6)


def test_spectral_resampling_is_exact_for_resolved_waves():
    coarse, fine = (np.sin(6 * np.pi * np.arange(n, dtype=np.float32) / n) for n in (10, 37))
    np.testing.assert_allclose(observe.Resample((37,), spectral=True)(coarse), fine, atol=1e-5)


def test_noise_comes_only_with_a_key_and_differs_between_records():
    camera = observe.Field() >> observe.GaussianNoise(0.2)
    system, state = dynax.systems.Barkley(), np.zeros((2, 4000), np.float32)
    assert not dynax.simulate(system, state, 2, every=1, observe=camera).ys.any()
    noise = dynax.simulate(system, state, 2, every=1, observe=camera, key=jax.random.key(0)).ys
    np.testing.assert_allclose(np.cov(noise), 0.04 * np.eye(2), atol=0.003)


@pytest.mark.parametrize(
    "observer", [observe.Field(2), observe.Surface(axis=3), observe.Coarsen(4)]
)
def test_an_observer_that_does_not_fit_the_state_is_refused(observer):
    with pytest.raises(dynax.InputError):
        observer(STATE)


def test_low_pass_keeps_the_modes_within_a_manhattan_distance():
    y, x = 2 * np.pi * np.mgrid[:32, :48] / np.array([32, 48])[:, None, None]
    kept, lost = np.cos(2 * y - 3 * x), np.sin(3 * y + 3 * x)
    image = jnp.asarray(kept + lost, jnp.float32)
    np.testing.assert_allclose(observe.LowPass(5)(image), kept, atol=1e-5)
    # Per 96 cells, the two waves lie at 6 + 6 and at 9 + 6.
    np.testing.assert_allclose(observe.LowPass(12, cells=96)(image), kept, atol=1e-5)


def test_impulse_noise_replaces_its_share_with_either_level():
    noisy = observe.ImpulseNoise(0.4).sample(jnp.full((300, 300), 0.5), jax.random.key(0))
    shares = [(noisy == level).mean() for level in (0, 0.5, 1)]
    np.testing.assert_allclose(shares, [0.2, 0.6, 0.2], atol=0.01)
    with pytest.raises(InputError, match="just under 1"):
        observe.ImpulseNoise(10)


@pytest.mark.parametrize("fault", [observe.DeadPixels(0.75), observe.Electrodes(625)])
def test_faults_persist_through_a_movie_and_noise_does_not(fault):
    camera = observe.Hide(0) >> (lambda state: state[0]) >> fault >> observe.GaussianNoise(0.1)
    states = jnp.zeros((3, 2, 50, 50)).at[:, 1].set(7)
    movie = camera.sample_movie(states, jax.random.key(0))
    known = ~np.isnan(movie)
    assert (known == known[0]).all()
    assert known.mean() == pytest.approx(0.25, abs=0.03)
    assert np.nanmean(movie) == pytest.approx(7, abs=0.02)
    assert np.nanstd(movie[0] - movie[1]) == pytest.approx(0.1 * 2**0.5, rel=0.1)
    np.testing.assert_array_equal(camera(states[0]), 7)
