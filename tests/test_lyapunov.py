from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dynax
from dynax.analysis import kaplan_yorke_dimension, lyapunov_spectrum
from dynax.studies import _lyapunov as study
from dynax.systems import ODE, Barkley


class Map(dynax.Stepper):
    rule: Callable = eqx.field(static=True)
    dt: float = 1.0

    def step(self, state, t):
        return self.rule(state, t)


def lorenz63(state):
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def test_a_linear_system_has_the_real_parts_of_its_eigenvalues():
    blocks = np.array([[0.5, 0, 0, 0], [0, -1, 3, 0], [0, -3, -1, 0], [0, 0, 0, -4]])
    basis = np.random.default_rng(0).normal(size=(4, 4))
    matrix = basis @ blocks @ np.linalg.inv(basis)
    system = ODE(lambda y, matrix: matrix @ y, {"matrix": matrix}, dt=np.pi / 300)
    spectrum = lyapunov_spectrum(system, np.zeros(4), 1000, transient=2000)
    assert spectrum.exponents.dtype == np.float64
    np.testing.assert_allclose(spectrum.exponents, [0.5, -1, -1, -4], atol=1e-6)
    assert float(spectrum.dimension) == pytest.approx(1.5)


def test_lorenz63_has_its_known_spectrum_sum_and_errors():
    def spectrum(z):
        return lyapunov_spectrum(ODE(lorenz63, dt=0.01), (1.0, 1.0, z), 50_000, transient=2000)

    found = jax.device_get(jax.jit(jax.vmap(spectrum))(np.linspace(10, 30, 16)))
    np.testing.assert_allclose(found.exponents.mean(0), [0.9056, 0, -14.5723], atol=0.01)
    np.testing.assert_allclose(found.exponents.sum(1), -41 / 3, atol=1e-3)
    np.testing.assert_allclose(found.dimension, 2.062, atol=0.003)
    assert 0.5 < found.standard_errors[:, 0].mean() / found.exponents[:, 0].std() < 2


def test_time_counters_and_complex_numbers_pass_through():
    def rule(state, t):
        return {"z": state["z"] * 1j * jnp.exp(t / 100), "steps": state["steps"] + 1}

    state = {"z": 1 + 0j, "steps": 0}
    spectrum = lyapunov_spectrum(Map(rule, dt=0.5), state, 6, every=2, transient=4, t0=3.0)
    times = 3 + 0.5 * np.arange(4, 10)
    np.testing.assert_allclose(spectrum.exponents, [times.mean() / 100 / 0.5] * 2, rtol=1e-4)
    assert spectrum.final["steps"] == 10
    assert spectrum.dimension == 2


def test_an_exponent_lost_to_rounding_is_not_reported_as_found():
    def henon(state, t):
        x, y = state
        return 1 - 1.4 * x * x + y, 0.3 * x

    spectrum = lyapunov_spectrum(Map(henon), (0.1, 0.1), 20_000, every=2, transient=100)
    np.testing.assert_allclose(spectrum.exponents, [0.419, np.log(0.3) - 0.419], atol=0.01)
    with pytest.raises(dynax.SimulationError, match=r"exponent 2 .* every=20"):
        lyapunov_spectrum(Map(henon), (0.1, 0.1), 2000, every=20)


def test_a_blow_up_names_its_step_in_the_whole_run():
    doubling = Map(lambda x, t: 2 * x)
    assert lyapunov_spectrum(doubling, 1.0, 200, throw=False).status.first_bad_step == 128
    with pytest.raises(dynax.SimulationError, match="step 128"):
        lyapunov_spectrum(doubling, 1.0, 200)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (2, {"count": 3}, "only 2 exponents"),
        (2, {"count": 0}, "count must be"),
        (2, {"every": 3}, "steps=10 must be a multiple"),
        (2, {"transient": 5}, "transient=5 must be a multiple"),
        (5000, {}, "how many"),
    ],
)
def test_bad_settings_are_refused(size, options, message):
    with pytest.raises(dynax.InputError, match=message):
        lyapunov_spectrum(Map(lambda x, t: x), jnp.ones(size), 10, **options)


def test_an_unstable_time_step_is_refused():
    with pytest.raises(dynax.InputError, match="unstable"):
        lyapunov_spectrum(Barkley(dt=1.0), jnp.zeros((2, 8)), 10)


@pytest.mark.parametrize(
    ("exponents", "dimension"),
    [([1, 0, -4], 2.25), ([-4, 1, 0], 2.25), ([-1, -2, -3], 0), ([0, -1, -np.inf], 1)],
)
def test_the_dimension_is_where_the_sum_crosses_zero(exponents, dimension):
    assert kaplan_yorke_dimension(exponents) == dimension


def test_a_spectrum_that_stops_too_soon_has_no_dimension():
    exponents = jnp.array([2.0, -1.0])
    with pytest.raises(dynax.InputError, match="compute more"):
        kaplan_yorke_dimension(exponents)
    assert jnp.isnan(jax.jit(kaplan_yorke_dimension)(exponents))
    assert jnp.isnan(kaplan_yorke_dimension(jnp.array([1.0, jnp.nan, -3.0])))
    assert kaplan_yorke_dimension(exponents, complete=True) == 2


@pytest.mark.long
def test_the_study_is_near_the_published_figures_at_smoke_scale():
    metrics = study.run("smoke").metrics
    assert metrics["lorenz96_32_exponent"] == pytest.approx(1.64, rel=0.06)
    assert metrics["lorenz96_32_dimension"] == pytest.approx(21.7, rel=0.03)
    assert 0.035 < metrics["kuramoto_sivashinsky_22_exponent"] < 0.06
    assert 0 < metrics["lorenz96_32_exponent_error"] < 0.1
