import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dynax
from dynax.systems import ODE, Lorenz96, _lorenz96

TIGHT = diffrax.PIDController(rtol=1e-8, atol=1e-10)


@pytest.fixture(autouse=True, scope="module")
def quick_compilation():
    """These problems are tiny, so compiling them is all that takes time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def driven(y, t, rate):
    """From y(0) = 1 the solution is exp(−rate·t) + sin(t)."""
    return jnp.cos(t) - rate * (y - jnp.sin(t))


def final(system, state, steps, **options):
    return dynax.simulate(system, state, steps, **options).final


def lorenz96_rates(x, forcing):
    return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + forcing


def rough_state(sites):
    return 2 + 3 * np.random.default_rng(0).normal(size=(1, sites))


@pytest.mark.parametrize(
    ("solver", "order"),
    [(None, 4), (diffrax.Euler(), 1), (diffrax.Bosh3(), 3)],
)
def test_fixed_steps_converge_at_the_solvers_order(float64, solver, order):
    dts = jnp.array([0.02, 0.01])

    def error(dt):
        system = ODE(driven, {"rate": 2.0}, dt=dt, solver=solver)
        ys = dynax.simulate(system, 1.0, 100, every=50).ys
        return ys[jnp.round(1 / dt / 50).astype(int) - 1] - np.exp(-2) - np.sin(1)

    coarse, fine = jax.jit(jax.vmap(error))(dts)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def test_an_implicit_solver_crosses_a_problem_too_stiff_for_explicit_ones(float64):
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-6)
    system = ODE(driven, {"rate": 1e6}, dt=0.5, solver=diffrax.KenCarp4(), controller=controller)
    assert system.step(jnp.ones(())) == pytest.approx(np.sin(0.5), abs=1e-5)


@pytest.mark.parametrize(
    ("adjoint", "derivative"), [("checkpointed", jax.grad), ("forward", jax.jacfwd)]
)
def test_an_adaptive_solver_is_differentiable(float64, adjoint, derivative):
    def end(system):
        return system.loop(jnp.ones(()), adjoint).step(jnp.ones(()), 0.0)

    system = ODE(driven, {"rate": 2.0}, dt=1.5, solver=diffrax.Tsit5(), controller=TIGHT)
    slope = jax.jit(derivative(end))(system)
    assert slope.parameters["rate"] == pytest.approx(-1.5 * np.exp(-3), rel=1e-5)
    assert slope.dt == pytest.approx(np.cos(1.5) - 2 * np.exp(-3), rel=1e-4)


def test_a_wrapped_solver_has_no_forward_mode():
    solver = diffrax.HalfSolver(diffrax.Bosh3())
    system = ODE(driven, {"rate": 2.0}, dt=1.0, solver=solver, controller=TIGHT)
    with pytest.raises(dynax.InputError, match="use it bare"):
        final(system, 1.0, 1, adjoint="forward")


def test_an_adaptive_run_fails_only_where_the_solution_does():
    def rates(y, sign):
        return sign * y**3

    controller = diffrax.PIDController(rtol=1e-4, atol=1e-6)
    method = {"dt": 0.3, "solver": diffrax.Bosh3(), "controller": controller}
    decayed = final(ODE(rates, {"sign": -1}, **method), 100.0, 10)
    assert decayed == pytest.approx(6**-0.5, rel=1e-3)
    with pytest.raises(dynax.SimulationError, match="step 4"):
        final(ODE(rates, {"sign": 1}, **method), 0.7, 10)


def test_the_symplectic_solver_keeps_its_invariant_late_in_float32():
    system = ODE(lambda y: (y[1], -y[0]), dt=0.1, solver=diffrax.SemiImplicitEuler())
    q, p = final(system, (1.0, 0.0), 1000, t0=1e7)
    assert q**2 + p**2 + 0.1 * q * p == pytest.approx(1, abs=1e-4)
    assert q == pytest.approx(np.cos(100), abs=0.1)


def test_a_pytree_state_keeps_its_form_and_names_its_outputs():
    def spring(state, stiffness):
        return {"q": state["p"], "p": -stiffness * state["q"]}

    system = ODE(spring, {"stiffness": [1.0, 4.0]}, dt=0.01)
    end = final(system, {"q": jnp.ones(2), "p": jnp.zeros(2)}, 100)
    np.testing.assert_allclose(system.outputs(end)["q"], np.cos([1, 2]), atol=1e-5)
    assert end["q"].dtype == jnp.float32
    assert system.free_parameters == ("stiffness",)
    assert list(system.outputs((1.0, 2.0))) == ["y0", "y1"]
    assert system.outputs((1.0, jnp.ones(2)))["y"].shape == (3,)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"solver": diffrax.Tsit5}, "an instance"),
        ({"controller": TIGHT}, "needs an adaptive solver"),
        ({"solver": diffrax.Kvaerno3()}, "needs tolerances"),
        ({"solver": diffrax.Euler(), "controller": TIGHT}, "no error estimate"),
        ({"solver": diffrax.Tsit5(), "controller": 1e-3}, "must be adaptive"),
        ({"solver": diffrax.LeapfrogMidpoint()}, "one-step"),
        ({"solver": diffrax.ShARK()}, "noise"),
        ({"max_substeps": 0}, "max_substeps"),
    ],
)
def test_unusable_methods_are_refused(method, message):
    with pytest.raises(dynax.InputError, match=message):
        Lorenz96(**method)


@pytest.mark.parametrize(
    ("rates", "state", "message"),
    [
        (lambda t, y, args: y, 1.0, "must take the state"),
        (lambda y, rate: y, 1.0, "missing.*rate"),
        (lambda y: y.sum(), jnp.ones(3), "shaped like the state"),
        (lambda y: y[0], (1.0, 2.0), "shaped like the state"),
        (lambda y: y["q"], {"p": 1.0}, "fails on a state"),
        (lambda y: y, (1.0, 2), "floating-point"),
    ],
)
def test_unusable_fields_and_states_are_refused(rates, state, message):
    with pytest.raises(dynax.InputError, match=message):
        final(ODE(rates, dt=0.1), state, 1)


def test_lorenz96_agrees_with_lsoda(float64):
    def rates(t, x):
        return [(x[(i + 1) % 12] - x[i - 2]) * x[i - 1] - x[i] + 8 for i in range(12)]

    state = rough_state(12)
    exact = solve_ivp(rates, (0, 0.5), state[0], "LSODA", rtol=1e-12, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(final(Lorenz96(), state, 50)[0], exact, atol=1e-3)
    fifth_order = Lorenz96(solver=diffrax.Tsit5())
    np.testing.assert_allclose(final(fifth_order, state, 50)[0], exact, atol=1e-5)


@pytest.mark.parametrize(
    ("on_cpu", "sites", "forcing"),
    [(True, 5, np.linspace(7, 9, 5)), (False, 15, np.linspace(7, 9, 15))],
)
def test_lorenz96_has_the_values_and_gradients_of_plain_rk4(
    float64, monkeypatch, on_cpu, sites, forcing
):
    monkeypatch.setattr(_lorenz96, "on_cpu", lambda: on_cpu)

    def with_gradient(build):
        def loss(forcing, dt, state):
            loop = build(forcing, dt).loop(state, "checkpointed")
            return jnp.sin(loop.leave(loop.advance(loop.enter(state), jnp.zeros(1)))).sum()

        found = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(forcing, 0.05, rough_state(sites))
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(found)])

    ours = with_gradient(lambda forcing, dt: Lorenz96(forcing=forcing, dt=dt))
    plain = with_gradient(lambda forcing, dt: ODE(lorenz96_rates, {"forcing": forcing}, dt=dt))
    np.testing.assert_allclose(ours, plain, rtol=1e-10, atol=1e-12)


def test_lorenz96_starts_beside_its_rest_state():
    system = Lorenz96()
    rest = system.rest_state((40,))
    moved = jax.jit(lambda key: system.initial_state(key, (40,)))(jax.random.key(0)) - rest
    np.testing.assert_array_equal(system.vector_field(rest), 0)
    assert np.count_nonzero(moved) == 4
    assert np.abs(moved).max() <= 0.01


def test_lorenz96_refuses_states_that_do_not_fit():
    with pytest.raises(dynax.InputError, match="at least 4 sites"):
        final(Lorenz96(), jnp.ones((1, 3)), 1)
    with pytest.raises(dynax.InputError, match="each of the 8 sites"):
        final(Lorenz96(forcing=np.ones(5)), jnp.ones((1, 8)), 1)
