import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from hypothesis import given
from hypothesis import strategies as st

import dynax
from dynax import InputError, forecast
from dynax.forecast._gaps import bridged, recent_past
from dynax.forecast._sparse import grow, shrink
from dynax.studies._lorenz96 import TaylorLorenz96

KEY = jax.random.key(3)
RING = 10


def record(system, shape, frames, every=1, transient=2000):
    with jax.enable_x64(True):
        state = dynax.simulate(system, system.initial_state(KEY, shape, float), transient).final
        return np.asarray(dynax.simulate(system, state, frames * every, every=every).ys)


@pytest.fixture(scope="module")
def ring():
    return record(dynax.systems.Lorenz96(), (RING,), 6000)


@pytest.fixture(scope="module")
def ring_model(ring):
    return forecast.fit_vector_field(ring[:1000], 0.01)


@pytest.fixture(scope="module")
def noisy(ring):
    return ring + 0.04 * np.random.default_rng(0).standard_normal(ring.shape)


@pytest.fixture(scope="module")
def noisy_model(noisy):
    return forecast.fit_vector_field(noisy[:3000], 0.01, periodic=True, coupling="stencil")


def test_the_taylor_series_agrees_with_scipy(ring):
    def rates(_, x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    solved = scipy.integrate.solve_ivp(
        rates, (0, 0.1), ring[0, 0], "DOP853", rtol=3e-14, atol=1e-14
    )
    final = dynax.simulate(TaylorLorenz96(), ring[0], 10).final
    np.testing.assert_allclose(np.asarray(final)[0], solved.y[:, -1], atol=1e-12)


def test_a_field_finds_the_equations_and_the_integrator_of_lorenz96(ring, ring_model):
    assert ring_model.equations(["x"]) == ["dx/dt = 8 - 1·x - 1·x[-2]·x[-1] + 1·x[-1]·x[+1]"]
    assert (ring_model.scheme, ring_model.substeps, ring_model.periodic) == ("rk4", 1, True)
    found = np.asarray(ring_model.predict(ring[:2000], 800))
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, ring[2000:2800], atol=1e-5)


def test_float32_data_are_continued_in_float64_and_returned_in_float32(ring, ring_model):
    past = ring[:2000].astype(np.float32)
    found = np.asarray(ring_model.predict(past, 800))
    assert found.dtype == np.float32
    wide = np.asarray(ring_model.predict(past.astype(float), 800))
    np.testing.assert_array_equal(found, wide.astype(np.float32))


def test_a_field_finds_a_stiff_equation_with_its_forcing():
    system = dynax.systems.KuramotoSivashinsky(forcing=0.05, wavelength=11.0)
    series = record(system, (64,), 700, every=2, transient=500)
    model = forecast.fit_vector_field(series[:600], 0.5)
    (equation,) = model.equations(dx=22 / 64)
    assert equation == "du/dt = - 1·u_xx - 1·u_xxxx - 0.5·(u^2)_x + forcing (up to 0.05)"
    np.testing.assert_allclose(
        model.forcing[0], 0.05 * np.cos(np.arange(64) * np.pi / 16), atol=1e-9
    )
    np.testing.assert_allclose(
        np.asarray(model.predict(series[:600], 100)), series[600:], atol=1e-8
    )


def test_a_field_finds_reaction_and_diffusion_on_a_grid_with_edges():
    system = dynax.systems.Barkley()
    series = record(system, (10, 12), 160, every=2, transient=20)
    model = forecast.fit_vector_field(series[:120], 2 * float(system.dt))
    assert not model.periodic and model.equations("uv")[1] == "dv/dt = - 1·v + 1·u^3"
    np.testing.assert_allclose(np.asarray(model.predict(series[:120], 40)), series[120:], atol=1e-8)


@pytest.mark.long
def test_a_network_learns_a_field_that_no_cubic_fits():
    def pendulum(start):
        return scipy.integrate.odeint(
            lambda s, _: [s[1], -np.sin(s[0])], start, np.arange(150) / 10
        )

    runs = [pendulum([angle, 0]) for angle in np.linspace(0.5, 3, 8)]
    model, other = forecast.fit_vector_field(runs, 0.1, units=10, key=KEY), pendulum([2.5, 0])
    network, cubic = (
        np.abs(np.asarray(own.predict(other[:50], 100)) - other[50:]).mean()
        for own in (model, forecast.fit_vector_field(runs, 0.1))
    )
    assert not model.is_sparse and network < min(0.03, cubic / 5)


@pytest.mark.long
def test_noise_biases_neither_the_coefficients_nor_the_start(ring, noisy, noisy_model):
    np.testing.assert_allclose(noisy_model.coefficients, [8, -1, -1, 1], rtol=2e-3)
    np.testing.assert_allclose(noisy_model.noise, 0.04, rtol=0.1)
    ends = range(3500, 6000, 250)
    pasts = np.stack([noisy[end - noisy_model.history : end] for end in ends])
    errors = np.asarray(noisy_model.predict_each(pasts, 1))[:, 0] - ring[list(ends)]
    assert np.sqrt(np.mean(errors**2)) < 0.04 / 6


@pytest.mark.long
def test_intervals_cover_and_the_horizon_is_foreseen_on_other_data(noisy, noisy_model):
    options = {"members": 8, "starts": 24, "key": KEY}
    ensemble = forecast.calibrate(noisy_model, noisy[:3000], 400, **options)
    covered, ratios = [], []
    for end in range(3200, 5600, 100):
        found = ensemble.predict(noisy[:end], 400, key=jax.random.key(end))
        future = noisy[end : end + 400]
        covered.append((found.lower <= future) & (future <= found.upper))
        horizon = dynax.analysis.forecast_horizon(future, found.values, 0.1 * noisy.std())
        ratios.append(found.trusted / float(horizon))
    assert 0.85 < np.mean(covered) < 0.95
    assert 0.8 < np.median(ratios) < 1.25


def test_a_field_is_a_stepper_with_gradients_and_exponents(ring, ring_model, float64):
    def end(coefficients):
        model = dataclasses.replace(ring_model, coefficients=coefficients)
        return dynax.simulate(model, ring[0], 20).final.sum()

    values, step = jnp.asarray(ring_model.coefficients), 1e-6 * jnp.eye(4)
    differences = (jax.vmap(end)(values + step) - jax.vmap(end)(values - step)) / 2e-6
    np.testing.assert_allclose(jax.grad(end)(values), differences, rtol=1e-6)
    # The rate's divergence is −1 at each site.
    exponents = dynax.analysis.lyapunov_spectrum(ring_model, ring[0], 200).exponents
    assert float(exponents.sum()) == pytest.approx(-RING, rel=1e-4)


def test_a_field_assimilates_a_recording_of_some_cells(ring, ring_model):
    seen, rough = ring[:24].copy(), ring[0] + 0.2
    seen[:, :, ::3] = np.nan
    fit = dynax.assimilate(ring_model, seen, state=rough, parameters=[], uncertainty=False)
    np.testing.assert_allclose(np.asarray(fit.final), ring[23], atol=0.02)


def test_an_echo_state_network_far_outlasts_persistence(ring):
    fixed = {"stencil": (7, 1), "spectral_radius": 0.1, "leak": 1.0, "jitter": 0}
    model = forecast.fit_echo_state(ring[:3000], 0.01, units=120, samples=20_000, key=KEY, **fixed)
    past, future = ring[:4000], ring[4000:4040]
    error = np.abs(np.asarray(model.predict(past, 40)) - future).mean()
    assert (
        error
        < np.abs(np.asarray(forecast.Persistence(0.01).predict(past, 40)) - future).mean() / 20
    )

    def later(nudge):
        return model.predict(jnp.asarray(past[-40:]).at[-1].add(nudge), 2).sum()

    with jax.enable_x64(True):
        slope = (later(1e-4) - later(-1e-4)) / 2e-4
        assert float(jax.grad(later)(0.0)) == pytest.approx(float(slope), rel=1e-4)


def waves(frames):
    t = np.arange(frames)
    return np.sin(0.21 * t) + 0.5 * np.sin(0.057 * t + 1) + 0.002 * t


def test_autoregression_continues_sines_on_a_trend():
    series = waves(500)[:, None]
    found = forecast.fit_autoregression(series[:300], 1.0).predict(series[:300], 200)
    np.testing.assert_allclose(np.asarray(found), series[300:], atol=1e-7)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_sparse_regression_keeps_exactly_the_columns_that_made_the_target(seed, count):
    random = np.random.default_rng(seed)
    matrix = random.standard_normal((400, 30)) * 10 ** random.uniform(-4, 4, 30)
    true = sorted(random.choice(30, count, replace=False))
    target = (matrix[:, true] / matrix[:, true].std(0)).sum(1) + 0.01 * random.standard_normal(400)
    grown = sorted(grow(matrix, target, 12, 0))
    assert [grown[i] for i in shrink(matrix[:, grown], target, 0.1, 0)] == true


def test_scattered_gaps_are_interpolated_and_a_gap_at_the_end_is_forecast(ring, ring_model):
    holed = ring[:400].copy()
    holed[5:-5:7, 0, 3] = np.nan
    np.testing.assert_allclose(bridged(holed), ring[:400], atol=2e-3)
    holed = ring[:400].copy()
    holed[-30:] = np.nan
    np.testing.assert_array_equal(bridged(holed), holed)
    np.testing.assert_allclose(recent_past(ring_model, holed)[-1], ring[399], atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, m: m.predict(x[:5, :, :4], 3), "frames have shape"),
        (lambda x, m: m.predict(x[:0], 3), "at least 1 frames"),
        (lambda x, m: forecast.fit_vector_field(x[:5], 0.1), "too short"),
        (lambda x, m: forecast.fit_vector_field(x, 0.1, units=5), "give a key"),
        (lambda x, m: forecast.fit_vector_field(x, 0.1, degree=9), "lower the degree"),
        (lambda x, m: forecast.fit_vector_field(x[:, 0], 1, coupling="spectral"), "periodic grid"),
        (lambda x, m: forecast.calibrate(m, x, 5, level=90, key=KEY), "between 0 and 1"),
        (lambda x, m: forecast.continue_series(x, 1, 5, method="lstm", key=KEY), "methods are"),
    ],
)
def test_bad_calls_name_their_cause(ring, ring_model, call, message):
    with pytest.raises(InputError, match=message):
        call(ring, ring_model)
