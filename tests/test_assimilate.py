import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dynax
from dynax.analysis import r_squared
from dynax.assimilation import fit_recording
from dynax.core import parameter
from dynax.observe import Field, GaussianNoise, Surface
from dynax.systems import Barkley, KuramotoSivashinsky


class Decay(dynax.Stepper):
    rate: float = parameter(0.1)
    dt: float = parameter(1.0)

    def step(self, state, t):
        return state * jnp.exp(-self.rate * self.dt)


def test_an_ensemble_of_fits_has_the_errors_of_least_squares():
    """Each amplitude is unknown too, which more than doubles the rate's variance."""
    times, amplitudes, noise = np.arange(24.0)[:, None], np.linspace(1, 2, 10), 0.05
    clean = amplitudes * np.exp(-0.05 * times)
    recordings = clean + noise * np.random.default_rng(0).normal(size=(200, *clean.shape))
    fits = jax.vmap(lambda y: dynax.assimilate(Decay(), y, parameters=["rate"], window=24))(
        recordings.astype(np.float32)
    )
    weights = clean**2
    centred = times - np.average(times + 0 * clean, weights=weights)
    expected = noise / np.sqrt(np.sum(weights * centred**2))
    rates = fits.parameters["rate"]
    assert abs(rates.mean() - 0.05) < 0.3 * expected
    assert rates.std() == pytest.approx(expected, rel=0.15)
    assert np.median(fits.uncertainty["rate"]) == pytest.approx(expected, rel=0.2)


class Lorenz63(dynax.Stepper):
    rho: float = parameter(28.0)
    dt: float = parameter(0.005)

    def step(self, state, t):
        x, y, z = state["x"], *state["rest"]
        rates = jnp.stack([x * (self.rho - z) - y, x * y - 8 / 3 * z])
        return {"x": x + self.dt * 10 * (y - x), "rest": state["rest"] + self.dt * rates}


def test_chaos_seen_in_one_variable_is_fitted_in_several_windows():
    start = {"x": jnp.asarray(1.0), "rest": jnp.array([1.0, 20.0])}
    truth = dynax.simulate(
        Lorenz63(), dynax.simulate(Lorenz63(), start, 999).final, 6000, every=10
    ).ys
    recording = truth["x"] + 0.3 * jax.random.normal(jax.random.key(0), truth["x"].shape)
    fit = dynax.assimilate(
        Lorenz63(rho=20),
        recording,
        every=10,
        observe=lambda s: s["x"],
        parameters=["rho"],
        state=start,
    )
    assert fit.parameters["rho"] == pytest.approx(28, rel=0.01)
    assert fit.windows > 1 and fit.r2 < 0.9 < 0.99 < fit.r2_windows
    assert r_squared(truth["rest"][20:, 1], fit.states["rest"][20:, 1]) > 0.99


def test_waves_are_fitted_through_noise_and_missing_values():
    truth, camera = Barkley(eps=0.05, periodic=True), Field() >> GaussianNoise(0.03)
    ring = truth.rest_state((60,)).at[0, 10:15].set(1).at[1, :10].set(0.8)
    states = dynax.simulate(truth, dynax.simulate(truth, ring, 1000).final, 1600, every=20).ys
    recording = np.array(jax.vmap(camera.sample)(states, jax.random.split(jax.random.key(0), 80)))
    recording[np.random.default_rng(0).random(recording.shape) < 0.3] = np.nan
    recording[[0, 30, 31, 32]] = recording[:, 20:24] = np.nan
    # One steady pulse cannot tell the threshold from these two, so that is given.
    guess = Barkley(eps=0.08, diffusion=0.04, periodic=True)
    fit = dynax.assimilate(
        guess, recording, every=20, observe=camera, parameters=["eps", "diffusion"]
    )
    for name, value in fit.parameters.items():
        assert abs(value - getattr(truth, name)) < 4 * fit.uncertainty[name] < 0.1 * value
    # The first frame is missing, so the state there is only extrapolated.
    assert r_squared(states[5:, 1], fit.states[5:, 1]) > 0.99
    again = dynax.simulate(
        fit.system, fit.state, 79 * 20, every=20, observe=camera, include_start=True
    )
    np.testing.assert_allclose(again.ys, fit.fitted, atol=2e-3)


def test_a_surface_movie_gives_a_whole_volume():
    system = Barkley()
    state = system.initial_state(jax.random.key(3), (12, 12, 12)).at[1].multiply(0.3)
    recording = dynax.simulate(system, state, 96, every=8, observe=Surface()).ys
    fit = dynax.assimilate(
        system, recording, every=8, observe=Surface(), parameters=(), iterations=60
    )
    assert fit.state.shape == state.shape and fit.r2 > 0.99


@pytest.mark.parametrize(("length", "time", "size"), [(1e-3, 1e2, 1e4), (1e3, 1e-4, -1e-3)])
def test_kuramoto_sivashinsky_is_found_at_any_scale(length, time, size, float64):
    system = KuramotoSivashinsky(dx=50 / 128, dt=0.025)
    state = system.initial_state(jax.random.key(0), (128,), jnp.float64)
    movie = size * np.asarray(dynax.simulate(system, state, 4000, every=20).ys[120:, 0])
    result = fit_recording(
        KuramotoSivashinsky(), movie, dt=0.5 * time, dx=length * 50 / 128, uncertainty=False
    )
    expected = np.array([length / size, length**2, length**4]) / time
    np.testing.assert_allclose(list(result.fit.parameters.values()), expected, rtol=1e-3)


MOVIE = np.random.default_rng(0).random((10, 8, 8), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recording": MOVIE[:2]}, "at least 3 frames"),
        ({"recording": MOVIE * np.nan}, "only NaN"),
        ({"recording": MOVIE * 0}, "does not change"),
        ({"observe": None}, "Field"),
        ({"shape": (8, 9)}, r"observer gives \(8, 9\)"),
        ({"parameters": ["epsilon"]}, "no parameter 'epsilon'"),
        ({"system": Barkley(dt=1)}, "unstable"),
        ({"system": Decay()}, "give a rough one"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(dynax.InputError, match=message):
        dynax.assimilate(
            **({"system": Barkley(), "recording": MOVIE, "observe": Field()} | arguments)
        )
