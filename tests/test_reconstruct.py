import dataclasses
from pathlib import Path

import equinox as eqx
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies

from dynax import InputError, observe, reconstruct
from dynax.reconstruct import _apply
from dynax.reconstruct._gaps import relax
from dynax.reconstruct._pools import Crop, Example, crops
from dynax.reconstruct._recorded import split_runs
from dynax.systems import Barkley
from dynax.training import Checkpoints

KEY = jax.random.key(0)
SMOKE = reconstruct.plan_for("smoke")
PLAN = SMOKE.with_settings(steps=300, check_every=100)
STORED = Path(__file__).parent / "stored"


def waves(**changes):
    simulation = reconstruct.simulation_for(Barkley(), "smoke")
    return dataclasses.replace(simulation, **{"runs": 4, "unseen": 1} | changes)


def ripples(frames, shape=(24, 24)):
    time, y, x = np.ogrid[:frames, : shape[0], : shape[1]]
    return (np.sin(0.4 * x - 0.3 * time) * np.cos(0.3 * y + 0.11 * time)).astype(np.float32)


@pytest.fixture(scope="module")
def restorer():
    examples = reconstruct.restoration(waves(), observe.ImpulseNoise(0.4), window=3)
    return reconstruct.learn(examples, PLAN, key=KEY).model


@pytest.fixture(scope="module")
def unseen():
    """Of another size than in training, and odd."""
    clean = np.asarray(waves(seed=5).movies(("u",), "test"))[0, :12, 0, :41, :27]
    return clean, np.asarray(observe.ImpulseNoise(0.4).sample_movie(clean, KEY))


def test_restoring_beats_interpolation_and_keeps_the_measured_pixels(restorer, unseen):
    clean, noisy = unseen
    restored, is_measured = np.asarray(restorer(noisy))[:, 0], ~np.isin(noisy, (0, 1))
    filled = reconstruct.fill_gaps(jnp.where(is_measured, noisy, jnp.nan))
    assert np.abs(restored - clean).mean() < 0.5 * np.abs(filled - clean).mean()
    np.testing.assert_allclose(restored[is_measured], noisy[is_measured], atol=1e-6)


def test_a_recording_comes_back_in_its_own_units_and_precision(restorer, unseen):
    _, noisy = unseen
    wanted = reconstruct.apply(restorer, noisy)
    assert wanted.rescaled is None
    counts = reconstruct.apply(restorer, 9000 - 700 * noisy.astype(float), invert=True).whole()
    assert counts.dtype == np.float64
    np.testing.assert_allclose((9000 - counts) / 700, wanted.whole(), atol=1e-3)


def test_pieces_join_into_the_whole_and_a_finer_movie_is_strided(restorer, unseen, monkeypatch):
    _, noisy = unseen
    whole = np.asarray(restorer(noisy))
    monkeypatch.setattr(_apply, "VALUES_AT_ONCE", 5 * noisy[0].size)
    pieces = list(reconstruct.apply(restorer, noisy))
    assert len(pieces) == 3
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-5)
    doubled = reconstruct.apply(restorer, noisy.repeat(2, 0), dt=restorer.task.interval / 2)
    np.testing.assert_allclose(doubled.whole()[::2], whole, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x, {"dt": 0.25}, "0.25 apart"),
        (lambda x: x, {"dt": 0.001}, "longer than the movie"),
        (lambda x: x, {"dx": 0.4}, "pixels are 0.4 apart"),
        (lambda x: x[:, 0], {}, "check its axes"),
        (lambda x: np.stack([x, x], 1), {}, "check its axes"),
        (lambda x: x * np.nan, {}, "only NaN"),
        (lambda x: 0 * x + 300, {}, "constant"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(restorer, unseen, change, options, message):
    with pytest.raises(InputError, match=message):
        reconstruct.apply(restorer, change(unseen[1]), **options)


def test_a_model_is_a_pure_function(restorer, unseen):
    _, noisy = unseen
    both = jax.jit(jax.vmap(lambda movie: restorer(movie)))(np.stack([noisy, noisy[::-1]]))
    np.testing.assert_allclose(both[0], restorer(noisy), atol=1e-5)
    gradient = jax.jit(jax.grad(lambda movie: restorer(movie).sum()))(noisy[:3, :8, :8])
    assert np.isfinite(gradient).all() and np.any(gradient)


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("format-*/*")), ids=lambda folder: folder.name
)
def test_models_of_every_released_format_give_their_stored_results(folder):
    with np.load(folder / "example.npz") as example:
        found = reconstruct.load(folder)(example["movie"])
        np.testing.assert_allclose(found, example["result"], atol=0.05 if on_gpu() else 1e-3)


@pytest.mark.long
def test_training_that_was_begun_in_format_1_ends_as_it_began(tmp_path):
    examples = reconstruct.restoration(waves(), observe.ImpulseNoise(0.4))

    def load(request):
        if request.number == 2:
            raise KeyboardInterrupt
        return examples.load(request)

    def learn(examples, rate, checkpoints):
        plan = SMOKE.with_settings(learning_rate=rate, check_every=10)
        return reconstruct.learn(examples, plan, key=KEY, checkpoints=checkpoints).model

    whole = learn(examples, 0.01, Checkpoints(tmp_path / "whole", format=1))
    with pytest.raises(KeyboardInterrupt):
        learn(dataclasses.replace(examples, load=load), 0.01, Checkpoints(tmp_path, format=1))
    resumed = learn(examples, 0.005, Checkpoints(tmp_path))
    assert resumed.encoding.instrument.is_dense and not resumed.encoding.instrument.relaxations
    assert eqx.tree_equal(resumed, whole)


def on_gpu():
    return jax.default_backend() == "gpu"


def test_pairs_learn_a_known_map_between_grids_with_missing_targets():
    fine = 40 * ripples(120) + 500
    coarse, holed = fine[:, ::2, ::2] / 40 - 12, fine.copy()
    holed[:, 5:8] = np.nan
    examples = reconstruct.pairs(coarse, holed, window=1)
    model = reconstruct.learn(examples, PLAN, key=KEY).model
    estimate = reconstruct.apply(model, coarse[-10:]).whole()[:, 0]
    assert np.abs(estimate - fine[-10:]).mean() < 0.1 * fine.std()
    with pytest.raises(InputError, match="--units camera"):
        reconstruct.apply(model, 1000 * coarse)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (ripples(30), ripples(29), "one target per frame"),
        (ripples(30), ripples(30, (24, 25)), "whole factor"),
        (ripples(3), ripples(3), "too few"),
        (ripples(30), 0 * ripples(30), "nothing to learn"),
    ],
)
def test_bad_pairs_are_named(inputs, targets, message):
    with pytest.raises(InputError, match=message):
        reconstruct.learn(reconstruct.pairs(inputs, targets), SMOKE, key=KEY)


def test_denoising_needs_no_clean_frames():
    clean = 30 * ripples(150) + np.arange(24, dtype=np.float32) * 50
    noisy = clean + np.random.default_rng(0).normal(0, 10, clean.shape).astype(np.float32)
    plan = reconstruct.plan_for("smoke", "denoise").with_settings(steps=300)
    model = reconstruct.learn(reconstruct.denoising(noisy, window=5), plan, key=KEY).model
    error = reconstruct.apply(model, noisy).whole()[:, 0] - clean
    assert np.sqrt(np.mean(error**2)) < 3.5
    noisy[:, :3] = np.nan
    model = reconstruct.learn(reconstruct.denoising(noisy, window=5), SMOKE, key=KEY).model
    masked = reconstruct.apply(model, noisy).whole()[:, 0]
    np.testing.assert_array_equal(np.isnan(masked), np.isnan(noisy))


def test_uncertainty_is_in_the_recordings_units_and_a_rare_gap_does_not_stop_training():
    clean = ripples(60, (16, 16))
    noisy = clean + np.random.default_rng(0).normal(0, 0.2, clean.shape).astype(np.float32)
    noisy[49, 4:8, 4:8] = np.nan
    examples = reconstruct.pairs(noisy, clean, window=1)
    model = reconstruct.learn(examples, SMOKE, method="diffusion", key=KEY).model
    value, spread, low, high = reconstruct.apply(model, noisy[:2], units="camera").whole()[0]
    counts = reconstruct.apply(model, 900 - 50 * noisy[:2], invert=True, units="camera").whole()[0]
    wanted = [900 - 50 * value, 50 * spread, 900 - 50 * high, 900 - 50 * low]
    np.testing.assert_allclose(counts, wanted, atol=0.05)


@hypothesis.given(strategies.lists(strategies.integers(5, 300), min_size=1, max_size=12))
def test_splits_share_no_run_or_else_keep_a_gap(lengths):
    parts = [(split, *part) for split, own in split_runs(lengths).items() for part in own]
    assert {split for split, _, frames in parts if frames} == {"training", "validation", "test"}
    for split, run, frames in parts:
        for other_split, other_run, others in parts:
            if split != other_split and run == other_run:
                assert len(lengths) < 3
                assert frames.stop < others.start or others.stop < frames.start


def test_windows_stay_within_their_part_of_a_recording():
    numbered = np.arange(100, dtype=np.float32)[:, None, None] + np.zeros((1, 4, 4), np.float32)
    examples = reconstruct.pairs(numbered, numbered, window=9)
    for split, ((_, frames),) in split_runs([100]).items():
        windows, targets = examples.pool(SMOKE, split, 0, KEY)
        assert set(np.unique(windows)) <= set(frames)
        np.testing.assert_array_equal(windows[:, 4], targets)


def test_simulated_splits_have_their_own_runs_and_dead_ones_are_named():
    simulation = waves(runs=1)
    first = [simulation.movies(("u",), split)[0, 0] for split in ("training", "validation", "test")]
    assert all(np.abs(first[i] - first[i - 1]).mean() > 0.1 for i in range(3))
    with pytest.raises(InputError, match="died"):
        waves(runs=1, system=Barkley(b=0.7), transient=200).movies(("u",), "test")


def test_filling_a_lattice_is_linear_interpolation():
    y, x = np.indices((33, 17), np.float32)
    plane = 2 * y - 3 * x + 1
    lattice = np.where((y % 8 == 0) & (x % 8 == 0), plane, np.nan)
    np.testing.assert_allclose(jax.jit(reconstruct.fill_gaps)(lattice[None])[0], plane, atol=1e-4)


def test_relaxing_finds_the_thin_plate():
    """A cubic bends as little as its rim allows, so the plate is the cubic itself."""
    y, x = np.mgrid[-1:1:24j, -1:1:24j].astype(np.float32)
    cubic = (x**3 - 2 * x * y**2 + y**2)[None]
    known = (np.random.default_rng(0).random(cubic.shape) < 0.3) | (np.hypot(x, y) > 0.8)
    filled = reconstruct.fill_gaps(jnp.where(known, cubic, jnp.nan))
    before, after = (np.abs(x - cubic).mean() for x in (filled, relax(filled, known, 50)))
    assert after < 0.02 * before


def test_pieces_seek_the_errors_of_every_example():
    residual = np.zeros((2, 32, 32, 1), np.float32)
    residual[:, :8, :8] = np.array([1, 100]).reshape(2, 1, 1, 1)
    pool = Example(residual, residual, residual, np.ones_like(residual))
    keys = jax.random.split(KEY, 1000)
    anywhere, sought = (crops(Crop((8, 8), 1, seeks), pool, keys) for seeks in (False, True))
    assert np.mean(anywhere.residual.any((1, 2, 3))) == pytest.approx(4 / 49, abs=0.03)
    largest = np.asarray(sought.residual.max((1, 2, 3)))
    for size in (1, 100):
        assert np.mean(largest == size) == pytest.approx((1 - (45 / 49) ** 16) / 2, abs=0.05)


@pytest.mark.long
def test_refining_through_the_simulator_improves_on_the_network():
    simulation, camera = waves(), observe.GaussianNoise(0.2)
    examples = reconstruct.restoration(simulation, camera, outputs=("u", "v"))
    model = reconstruct.learn(examples, PLAN, key=KEY).model
    truth = np.asarray(simulation.movies(("u", "v"), "test"))[0, :12]
    noisy = camera.sample_movie(truth[:, 0], KEY)
    fit = reconstruct.refine(model, simulation.system, noisy, iterations=30)
    alone, refined = (np.abs(x - truth)[4:].mean() for x in (model(noisy), fit.states))
    assert refined < 0.8 * alone
