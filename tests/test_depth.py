import dataclasses

import jax
import numpy as np
import pytest

import dynax
from dynax import InputError, reconstruct
from dynax.systems import AlievPanfilov, Barkley

KEY = jax.random.key(0)
PLAN = reconstruct.plan_for("smoke", "depth")


def medium(system=None, **changes):
    return dataclasses.replace(reconstruct.medium_for(system or Barkley(), "smoke"), **changes)


def film(system, state, frames, every=16, **face):
    surface = dynax.observe.Surface(**face)
    steps = (frames - 1) * every
    return dynax.simulate(system, state, steps, every=every, observe=surface, include_start=True).ys


def test_each_of_six_faces_films_the_volume_beneath_it():
    whole = medium(layers=16)
    windows, targets = reconstruct.depth(whole, window=6).pool(PLAN, "test", 0, KEY)
    assert len(np.unique(windows, axis=0)) == 6
    for window, volume in zip(windows, targets.reshape(6, 2, 16, 16, 16), strict=True):
        np.testing.assert_allclose(window[:, 0], film(whole.system, volume, 6), atol=1e-4)


def test_turned_training_examples_of_a_slab_obey_the_equations_on_both_sides():
    slab = medium(shape=(8, 16, 16))
    examples = reconstruct.depth(slab, window=5, before=2, stride=2, sides=2)
    windows, targets = (x[:6] for x in examples.pool(PLAN, "training", 3, KEY))
    for window, volume in zip(windows, targets.reshape(6, 2, 8, 16, 16), strict=True):
        for side in (0, 1):
            wanted = film(slab.system, volume, 3, 32, far=bool(side))
            np.testing.assert_allclose(window[2:, side], wanted, atol=1e-4)


def test_runs_differ_between_splits_and_are_renewed_with_varied_parameters():
    source = medium(vary={"eps": (0.07, 0.09)})
    pools = [("training", 0), ("training", 2), ("validation", 0), ("test", 0)]
    drawn = [float(run.system.eps) for pool in pools for run in source.runs(*pool, (0, 5))]
    assert len(set(drawn)) == 6 and min(drawn) >= 0.07 and max(drawn) <= 0.09
    assert [float(run.system.eps) for run in source.runs("training", 0, (0, 5))] == drawn[:2]


def test_another_system_is_filmed_with_noise_on_its_surface_only():
    noise = (dynax.observe.GaussianNoise(0.05),)
    examples = reconstruct.depth(
        medium(AlievPanfilov(), transient=(10, 20)), window=2, before=1, observers=noise
    )
    windows, targets = examples.pool(PLAN, "test", 0, KEY)
    assert np.std(windows[:, 1, 0] - targets[:, 0]) == pytest.approx(0.05, rel=0.1)


def learn(plan):
    source = medium(shape=(8, 32, 32), transient=(800, 900), held=12, targets=8)
    return reconstruct.learn(reconstruct.depth(source, window=12), plan, key=KEY).model


@pytest.fixture(scope="module")
def rough_model():
    return learn(PLAN)


@pytest.fixture(scope="module")
def model():
    plan = dataclasses.replace(PLAN, widths=(32, 32), cells=128 * 32**2, reuse=3)
    return learn(plan.with_settings(steps=4000, check_every=2000))


@pytest.fixture(scope="module")
def unseen():
    system = Barkley()
    state = dynax.simulate(system, system.initial_state(jax.random.key(9), (8, 45, 58)), 900).final
    return np.asarray(film(system, state, 12)), np.asarray(state)


@pytest.mark.long
def test_both_fields_are_found_beneath_a_surface_of_another_size(model, unseen):
    movie, state = unseen
    (estimate,) = reconstruct.apply(model, movie).whole()
    error = np.abs(estimate - state)
    assert error[0, 4:].mean() < 0.8 * np.abs(state[0, 4:] - movie[0]).mean()
    assert error[1].mean() < 0.3 * np.abs(state[1] - np.median(state[1])).mean()
    np.testing.assert_allclose(estimate[0, 0], movie[0], atol=1e-6)


def test_a_turned_movie_gives_the_turned_volume(rough_model, unseen):
    movie, _ = unseen
    turned = rough_model(np.rot90(movie, axes=(-2, -1)))
    np.testing.assert_allclose(turned, np.rot90(rough_model(movie), axes=(-2, -1)), atol=1e-5)


@pytest.mark.long
def test_another_intensity_scale_is_rescaled(model, unseen):
    movie, _ = unseen
    for other in [(1000 + 3000 * movie).astype(np.uint16), 0.7 * movie + 0.2, 1.2 * movie]:
        assert np.abs(reconstruct.apply(model, other).whole() - model(movie)).mean() < 0.02
    noise = np.random.default_rng(0).normal(0, 0.05, movie.shape)
    assert reconstruct.apply(model, movie + noise).rescaled is None


def test_too_few_frames_and_wrong_axes_are_refused(rough_model, unseen):
    movie, _ = unseen
    with pytest.raises(InputError, match="needs 12 frames, and the movie has 11"):
        reconstruct.apply(rough_model, movie[:11])
    for order in [(1, 2, 0), (1, 0, 2), (2, 1, 0)]:
        with pytest.raises(InputError, match="--axes"):
            reconstruct.apply(rough_model, movie.transpose(order))


def test_impossible_media_and_views_are_named():
    with pytest.raises(InputError, match="has no 17 layers"):
        medium(layers=17)
    with pytest.raises(InputError, match="as deep as its layers"):
        reconstruct.depth(medium(), sides=2)
    with pytest.raises(InputError, match="can precede the target"):
        reconstruct.depth(medium(), window=4, before=4)
