import dataclasses
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

import dynax
from dynax import InputError, nn
from dynax.analysis import lyapunov_spectrum
from dynax.forecast import Hybrid, Phases, attention_map, calibrate, fit_hybrid
from dynax.forecast._hybrid_judge import best_of, best_start, cost

KEY = jax.random.key(0)


def rms(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - b) ** 2)))


def lattice_step(x):
    """Chaotic logistic maps on a ring, each drawn towards its neighbours."""
    grown = 3.9 * x * (1 - x)
    return 0.9 * grown + 0.05 * (np.roll(grown, 1, -1) + np.roll(grown, -1, -1))


def lattice_run(seed, frames):
    run = [np.random.default_rng(seed).uniform(0.2, 0.8, (1, 6))]
    for _ in range(frames + 50):
        run.append(lattice_step(run[-1]))
    return np.array(run[-frames:])


@pytest.fixture(scope="module")
def exact():
    series = lattice_run(0, 300)
    series[100] = np.nan
    return fit_hybrid(series, 0.5, periodic=True, memory=1, radius=1, drafts=0, steps=0, key=KEY)


def test_learns_a_chaotic_lattice_to_rounding(exact):
    truth = lattice_run(1, 31)
    forecast = exact.predict(truth[:1], 30)
    assert forecast.dtype == np.float64 and rms(forecast, truth[1:]) < 1e-7
    longer = np.random.default_rng(0).uniform(0.2, 0.8, (1, 1, 9))
    wide = exact.on_grid([9])
    assert (
        rms(wide.output(dynax.simulate(wide, wide.start(longer), 1).final), lattice_step(longer[0]))
        < 1e-8
    )


def test_follows_a_noisy_past_as_a_kalman_filter_would(tmp_path):
    """A slow random decay, seen through noise, whose best gain has a closed form."""
    rng, decay, kick = np.random.default_rng(0), 0.99, 0.3
    truth = scipy.signal.lfilter([kick], [1, -decay], rng.normal(size=(12_000, 1)), axis=0)
    seen = truth + rng.normal(size=truth.shape)
    doubt = scipy.linalg.solve_discrete_are(decay, 1, kick**2, 1).item()
    model = fit_hybrid(seen[:8000], 1, latent="linear", memory=1, steps=0, key=KEY)
    model = eqx.tree_at(lambda m: m.ecrf.observation.weights, model, np.array([[[0.0], [decay]]]))
    start = best_start(model, [seen[:8000]])
    assert start.gain == pytest.approx(doubt / (1 + doubt), abs=0.05)

    layout = dataclasses.replace(model.layout, **start._asdict())
    dataclasses.replace(model, layout=layout).save(tmp_path)
    model = Hybrid.load(tmp_path)
    pasts = np.stack([seen[end - 40 : end] for end in range(8000, 12_000)])
    assert rms(model.predict_each(pasts, 1)[:, 0], truth[8000:]) == pytest.approx(doubt**0.5, 0.05)
    unfollowed = rms(model.predict_each(pasts[:, -1:], 1)[:, 0], truth[8000:])
    assert unfollowed == pytest.approx(np.hypot(decay, kick), 0.05)


def circle(noise):
    angles = 0.2 * np.arange(2000)
    clean = np.stack([np.sin(angles), np.cos(angles)], -1)
    return clean + noise * np.random.default_rng(0).normal(size=clean.shape)


@pytest.fixture(scope="module")
def following():
    return fit_hybrid(circle(0.02)[:1800], 1, latent="linear", block=2, memory=1, steps=0, key=KEY)


def test_follows_the_past_only_where_it_is_noisy(exact, following, float64):
    assert best_start(exact, [lattice_run(1, 100)]).gain == 1
    noisy, ends = circle(0.02), range(1900, 2000)
    short, long = (
        rms([following.predict(noisy[end - n : end], 2)[0] for end in ends], circle(0)[1900:])
        for n in (3, 99)
    )
    assert long < 0.6 * short


def test_follows_the_past_from_its_last_gap(following):
    past = circle(0.02)[:100]
    past[-8, 0] = np.nan
    np.testing.assert_allclose(following.predict(past, 2), following.predict(past[-6:], 2))
    past[-1, 0] = np.nan
    assert np.isnan(following.predict(past, 2)).all()


def test_intervals_need_no_room_for_the_whole_lead_in(following):
    noisy = circle(0.02)
    assert following.history > 20
    ensemble = calibrate(following, np.split(noisy[1800:], 10), 10, starts=8, key=KEY)
    found = ensemble.predict(noisy[:10], 10, key=KEY)
    assert np.mean((found.lower < noisy[10:20]) & (noisy[10:20] < found.upper)) >= 0.7


def test_is_a_stepper(exact, float64):
    truth, every = lattice_run(1, 9), np.eye(6)
    slopes = (3.9 - 7.8 * truth[:-1, 0])[:, None]
    jacobians = (0.9 * every + 0.05 * (np.roll(every, 1, 0) + np.roll(every, -1, 0))) * slopes

    def total(past):
        return exact.output(dynax.simulate(exact, exact.start(past), 2).final).sum()

    gradients = jax.jit(jax.vmap(jax.grad(total)))(truth[:2, None])
    np.testing.assert_allclose(gradients[:, 0, 0], (jacobians[1:3] @ jacobians[:2]).sum(1), 1e-6)

    spectrum = lyapunov_spectrum(exact, exact.start(truth[:1]), 8, every=1)
    contraction = np.linalg.slogdet(jacobians)[1].mean() / 0.5
    assert spectrum.exponents.sum() == pytest.approx(contraction, rel=1e-5)


def test_assimilates(exact):
    truth = lattice_run(1, 4)
    noisy = truth + 1e-3 * np.random.default_rng(0).normal(size=truth.shape)
    guess = exact.start(truth[:1] + 0.01)
    fit = dynax.assimilate(exact, noisy, observe=exact.output, state=guess, iterations=60)
    assert rms(fit.fitted, truth) < rms(noisy, truth)


def test_returns_to_the_data_from_far_outside(exact):
    """The true maps diverge from anywhere outside 0 to 1."""
    forecast = exact.predict(np.array([[[0.3, 40.0, 0.4, -3.0, 0.5, 0.6]]]), 30)
    assert np.abs(np.asarray(forecast) - 0.5).max() < 0.8


def test_prefers_a_model_that_stays_bounded():
    """A rotation that grows by 0.2% a step forecasts better than one that shrinks by 0.3%."""
    angles = 0.3 * np.arange(400)
    run = np.stack([np.sin(angles), np.cos(angles)], -1)
    model = fit_hybrid(run, 1, latent="linear", memory=1, steps=0, key=KEY)
    growing, shrinking = (
        eqx.tree_at(
            lambda m: m.ecrf.observation.weights, model, factor * model.ecrf.observation.weights
        )
        for factor in (1.002, 0.997)
    )
    assert cost(growing, [run]) < cost(shrinking, [run])
    assert best_of([growing, shrinking], [run]) is shrinking


def test_attends_to_what_can_reach_the_forecast(exact):
    past = np.array([[[0.2, 0.5, 0.5, 0.35, 0.5, 0.5]]])
    # The logistic map is flat at 0.5, and half as steep at 0.35 as at 0.2.
    np.testing.assert_allclose(attention_map(exact, past, 1)[0, 0], [1, 0, 0, 0.5, 0, 0], atol=0.05)
    with pytest.raises(InputError, match="ahead=1"):
        attention_map(exact, past)


class Pull(nn.AbstractPotential):
    strength: np.ndarray

    def __call__(self, y, h, given):
        return -self.strength * jnp.sum(given.residual(y, h) - 1) ** 2


def test_saves_and_loads(exact, tmp_path):
    model = exact.with_potential(Pull(np.array(2.0)))
    model.save(tmp_path)
    with pytest.raises(InputError, match="pass `potentials`"):
        Hybrid.load(tmp_path)
    loaded = Hybrid.load(tmp_path, [Pull(np.array(0.0))])
    assert eqx.tree_equal(jax.device_get(loaded), jax.device_get(model))


def test_a_stored_hybrid_still_follows_its_past():
    folder = Path(__file__).parent / "stored/hybrid-2"
    with np.load(folder / "example.npz") as example:
        found = Hybrid.load(folder).predict(example["past"], 20)
        np.testing.assert_allclose(found, example["result"], atol=1e-3)


def test_hidden_states_catch_a_split_future():
    """A drifting point that is kicked left or right: one Gaussian would sample the gap between."""
    rng, run = np.random.default_rng(0), [0.0]
    for _ in range(3000):
        run.append(0.5 * run[-1] + rng.choice([-1, 1], p=[0.3, 0.7]) + 0.1 * rng.normal())
    series = np.array(run, np.float32)[:, None]
    model = fit_hybrid(
        series, 1, latent="linear", memory=1, states=2, steps=Phases(likelihood=600), key=KEY
    )
    keys = jax.random.split(KEY, 2000)
    members = np.asarray(model.predict_each(np.ones((2000, 1, 1), "f4"), 1, keys)).ravel() - 0.5
    assert np.mean(members > 0) == pytest.approx(0.7, abs=0.06)
    assert np.std(members - np.sign(members)) == pytest.approx(0.1, abs=0.05)


def test_many_short_runs_in_blocks():
    rng = np.random.default_rng(0)
    angles = 0.2 * np.arange(20) + rng.uniform(0, 6, (60, 1))
    runs = np.stack([np.sin(angles), np.cos(angles)], -1) * rng.uniform(1, 2, (60, 1, 1))
    model = fit_hybrid(list(runs[1:]), 0.1, block=10, steps=0, latent="linear", key=KEY)
    assert model.history == 10 and model.dt == pytest.approx(1)
    assert rms(model.predict(runs[0, :10], 7), runs[0, 10:17]) < 1e-8


def test_networks_learn_what_the_base_features_cannot():
    """Two fields on a ring, coupled by a product. The autoencoder has a channel to spare."""
    frames = [np.random.default_rng(0).uniform(-1, 1, (330, 2, 6)).astype(np.float32)]
    for _ in range(2):
        u, v = frames[-1].swapaxes(0, 1)
        frames.append(np.stack([v * np.roll(u, 1, -1), u], 1))
    runs, sizes = np.stack(frames, 1), {"radius": 1, "channels": 3, "width": 8, "depth": 1}
    options = {"steps": Phases(features=400, end_to_end=50), "batch": 16, "learning_rate": 2e-2}
    model = fit_hybrid(list(runs[30:]), 1, periodic=True, products=0, key=KEY, **sizes, **options)
    forecasts = model.predict_each(runs[:30, :1], 2)
    assert rms(forecasts, runs[:30, 1:]) < 0.2 * runs[:30, 1:, 0].std()


def waves(mask):
    """Steep waves run round a cylinder, hidden by a mask. The second field is the first's past."""
    time, y, x = np.ogrid[:120, :8, :7]
    wave = np.tanh(2 * np.sin(0.45 * time - np.pi * y / 4 + 0.4 * x)) * ~mask
    return np.stack([wave[2:], wave[:-2]], 1).astype(np.float32)


WALL = (np.arange(7) == 3) & (np.arange(8)[:, None] < 4)


@pytest.fixture(scope="module")
def plane():
    sizes = {"memory": 1, "channels": 6, "width": 8, "depth": 1, "products": 0}
    steps = Phases(autoencoder=100, reader=300)
    options = {"periodic": [True, False], "mask": WALL, "observed": [0], "batch": 16}
    return fit_hybrid(waves(WALL)[:100], 1, steps=steps, key=KEY, **options, **sizes)


def test_compresses_a_plane_and_starts_from_one_field(plane):
    series = waves(WALL)
    past = series[95:105].copy()
    past[:, 1] = np.nan
    assert rms(plane.predict(past, 6), series[105:111]) < 0.2 * series.std()
    np.testing.assert_array_equal(plane.recent(past), plane.recent(past[:, :1]))


def test_moves_with_its_mask(plane):
    past, moved = waves(WALL)[:10], plane.on_grid(WALL.shape, np.roll(WALL, 4, 0))
    expected = np.roll(plane.predict(past, 6), 4, 2)
    told, untold = (rms(m.predict(np.roll(past, 4, 2), 6), expected) for m in (moved, plane))
    assert told < 1e-4 and untold > 1e-3


def test_attention_is_the_slope_of_the_reconstruction_error(plane, float64):
    model, frame = plane.from_all_fields(), waves(WALL)[:1].astype(float)

    @jax.jit
    @jax.vmap
    def error(given):
        wide = dynax.core.cast_floats(model, given.dtype)
        return jnp.abs(wide.decode(wide.encode(given)[0]) - frame).mean()

    steps = 1e-7 * np.eye(frame.size).reshape(-1, *frame.shape)
    slopes = np.maximum(error(frame + steps) - error(frame - steps), 0).reshape(frame.shape)
    np.testing.assert_allclose(attention_map(model, frame), slopes / slopes.max(), atol=1e-4)


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (np.ones((50, 2)), {}, "does not change"),
        (np.eye(3), {}, "too short"),
        (np.ones((50, 1, 2, 2, 2)), {}, "two axes of space"),
        (np.ones((50, 1, 5)), {"periodic": True, "patch": 2}, "must divide a ring"),
        (np.ones((50, 1, 5)), {"periodic": [True, False]}, "`periodic` is for 2"),
        (np.ones((50, 1, 5)), {"mask": np.ones(4)}, "a mask must"),
        (np.ones((50, 2)), {"observed": [2]}, "`observed` must"),
        (np.ones((50, 2)), {"states": 2, "steps": 0}, "raise `steps`"),
        (np.ones((50, 2)), {"latent": "cubic"}, "latent must"),
        (np.ones((50, 2)), {"memory": 0}, "memory must"),
    ],
)
def test_refuses(series, options, message):
    with pytest.raises(InputError, match=message):
        fit_hybrid(series, 1, key=KEY, **options)


def test_refuses_a_foreign_past_or_state(exact):
    with pytest.raises(InputError, match="on_grid"):
        exact.predict(np.ones((3, 1, 7)), 1)
    with pytest.raises(InputError, match="its own `start"):
        dynax.simulate(exact, np.ones((1, 6)), 1)
