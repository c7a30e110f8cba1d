import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dynax
from dynax.analysis import activation_time, dominant_period
from dynax.observe import Field, Subsample
from dynax.systems import (
    AlievPanfilov,
    Barkley,
    BuenoOrovio,
    FentonKarma,
    KuramotoSivashinsky,
    ReactionDiffusion,
)
from tests.helpers import assert_gradient_matches_differences, assert_trees_close


def cell_and_cable(system, start):
    """Peak, APD90 and speed. Finitewave and a separate float64 code agree on the references."""

    def voltage(state):
        return dynax.simulate(system, state, 6000, every=1, include_start=True).ys[:, 0]

    cell = voltage(system.rest_state((1,), jnp.float64).at[0].set(start))[:, 0]
    cable = voltage(system.rest_state((100,), jnp.float64).at[0, :10].set(1))
    near, far = activation_time(cable[:, (30, 70)], system.dt, 0.5)
    duration = activation_time(-cell, system.dt, -0.1 * cell.max())
    return np.array([cell.max(), duration, 40 * system.dx / (far - near)])


def test_aliev_panfilov_matches_the_reference(float64):
    found = cell_and_cable(AlievPanfilov(), 0.2)
    np.testing.assert_allclose(found, [0.999157, 77.9600, 0.682444], rtol=1e-6)


def test_bueno_orovio_matches_the_reference_with_either_gates(float64):
    hard = cell_and_cable(BuenoOrovio(hard_gates=True), 0.4)
    np.testing.assert_allclose(hard[:2], [1.495623, 293.8424], rtol=1e-6)
    np.testing.assert_allclose(hard[2], 0.5325, rtol=5e-3)
    np.testing.assert_allclose(cell_and_cable(BuenoOrovio(), 0.4), hard, rtol=0.02)


def test_fenton_karma_matches_finitewave_with_either_gates(float64):
    hard = cell_and_cable(FentonKarma(hard_gates=True), 0.3)
    np.testing.assert_allclose(hard[:2], [0.99994259, 244.620992], rtol=1e-7)
    np.testing.assert_allclose(cell_and_cable(FentonKarma(), 0.3), hard, rtol=0.02)


@pytest.mark.optimised
def test_barkley_has_the_published_period_and_mean():
    system = Barkley()
    state = dynax.simulate(system, system.initial_state(jax.random.key(0), (72,) * 3), 3000).final
    u = dynax.simulate(system, state, 8192, every=32, observe=Field() >> Subsample(4)).ys
    assert dominant_period(u, 32) == pytest.approx(585, rel=0.05)
    assert 0.42 < u.mean() < 0.52


def test_aliev_panfilov_is_still_active_after_its_transient():
    system = AlievPanfilov()
    final = dynax.simulate(system, system.initial_state(jax.random.key(0)), 12500).final
    assert final[0].std() > 0.2


@pytest.mark.parametrize(
    ("system", "block", "means"),
    [
        (Barkley(), 6, [0.5, 0.6]),
        (AlievPanfilov(), 10, [0.3, 1.25]),
        (BuenoOrovio(), 16, [0.2, 0.5, 0.5, 0]),
    ],
)
def test_starts_follow_the_recipes(system, block, means):
    state = np.asarray(system.initial_state(jax.random.key(0), (60 * block + 1, 40 * block)))
    corners = state[:, ::block, ::block]
    np.testing.assert_array_equal(state, corners.repeat(block, 1).repeat(block, 2)[:, : 1 - block])
    np.testing.assert_allclose(corners.mean(axis=(1, 2)), means, atol=0.04)


@pytest.mark.parametrize("system", [AlievPanfilov(), BuenoOrovio(), FentonKarma()])
def test_the_largest_stable_step_runs(system):
    state = system.initial_state(jax.random.key(0), (64, 64))
    limit = 0.999 * float(system.largest_stable_dt(state))
    u = dynax.simulate(type(system)(dt=limit), state, 2000, every=10, observe=Field()).ys
    assert -0.2 < u.min() < u.max() < 1.7


def test_own_kinetics_reproduce_a_built_in_model():
    def cubic(u, v, a, b, eps=0.08):
        return u * (1 - u) * (u - (v + b) / a) / eps, u**3 - v

    own = ReactionDiffusion(cubic, {"a": 0.75, "b": 0.06}, diffusion=0.02, dx=0.1, dt=0.01)
    state = Barkley().initial_state(jax.random.key(0), (20, 20))
    assert own.fields == ("u", "v")
    assert_trees_close(*(dynax.simulate(s, state, 100).final for s in (own, Barkley())), 1e-5)
    assert_trees_close(own.step(state, 0.0), dynax.simulate(own, state, 1).final, 1e-6)


def test_own_kinetics_limit_the_time_step_and_are_checked():
    stiff = ReactionDiffusion(lambda u: -96 * u, diffusion=1, dx=1, dt=0.03)
    with pytest.raises(dynax.InputError, match=r"largest stable one is 0\.0(2|199),"):
        dynax.simulate(stiff, jnp.ones((1, 8)), 10)
    with pytest.raises(dynax.InputError, match="one number for each of u, v"):
        dynax.simulate(
            ReactionDiffusion(lambda u, v: u, diffusion=1, dx=1, dt=0.1), jnp.ones((2, 8)), 1
        )
    with pytest.raises(dynax.InputError, match="parameters by name"):
        ReactionDiffusion(lambda u: u, {"rate": 1}, diffusion=1, dx=1, dt=0.1)


@pytest.mark.parametrize("options", [{"dt": 0}, {"dx": -1}, {"eps": np.nan}, {"diffusion": -1}])
def test_impossible_parameters_are_refused(options):
    with pytest.raises(dynax.InputError, match=next(iter(options))):
        Barkley(**options)


@pytest.mark.parametrize("points", [32, 33, 96, 97])
def test_kuramoto_sivashinsky_converges_at_fourth_order_to_scipy(points, float64):
    x = np.arange(points) * 22 / points
    k = 2 * np.pi * np.fft.rfftfreq(points, 22 / points)
    start = np.cos(2 * np.pi * x / 22) * (1 + np.sin(4 * np.pi * x / 22))

    def rate(_, y):
        modes = (1.1 * k**2 - 0.9 * k**4) * np.fft.rfft(y) - 0.65j * k * np.fft.rfft(y**2)
        return np.fft.irfft(modes, points) + 0.1 * np.cos(2 * np.pi * x / 11)

    exact = solve_ivp(rate, (0, 2), start, "LSODA", rtol=1e-12, atol=1e-13).y[:, -1]
    terms = {"advection": 1.3, "antidiffusion": 1.1, "hyperdiffusion": 0.9, "forcing": 0.1}

    def error(steps):
        system = KuramotoSivashinsky(**terms, wavelength=11, dx=22 / points, dt=2 / steps)
        return np.abs(dynax.simulate(system, start[None], steps).final[0] - exact).max()

    coarse, fine = error(64), error(128)
    assert fine < 1e-7
    assert coarse / fine > 10


@pytest.mark.parametrize("points", [48, 100])
def test_kuramoto_sivashinsky_gradient_matches_finite_differences(points, float64):
    system = KuramotoSivashinsky(forcing=0.01)
    state = system.initial_state(jax.random.key(0), (points,), jnp.float64)
    assert_gradient_matches_differences(
        lambda p: dynax.simulate(*p, 100).final.std(), (system, state)
    )


def test_kuramoto_sivashinsky_reproduces_a_published_run(real_data):
    recording = dynax.io.read_recording(real_data / "kuramoto-sivashinsky")
    system = KuramotoSivashinsky(dx=32 * np.pi / 1024, dt=0.05)
    run = dynax.simulate(system, recording.values[:1], 8 * 100, every=8)
    np.testing.assert_allclose(np.asarray(run.ys)[:, 0], recording.values[1:101], atol=1e-4)
