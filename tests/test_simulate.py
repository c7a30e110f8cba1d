import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import dynax
from dynax.core import get_parameters, parameter, replace_parameters
from dynax.observe import Field, GaussianNoise
from dynax.systems import Barkley
from tests.helpers import assert_trees_close


class Growth(dynax.Stepper):
    """Has a pytree state, and sums the times that it is called at."""

    factor: float = parameter(1.001)
    dt: float = parameter(0.5)

    def step(self, state, t):
        return {"size": self.factor * state["size"], "times": state["times"] + t}


def seed(dtype=np.float32):
    return {"size": np.ones(3, dtype), "times": np.zeros((), dtype)}


@given(steps=st.integers(0, 400), every=st.integers(1, 120), include_start=st.booleans())
@example(steps=397, every=1, include_start=True)
@example(steps=397, every=197, include_start=False)
@example(steps=0, every=1, include_start=False)
def test_records_times_and_gradient_are_exact_for_any_schedule(steps, every, include_start):
    every = min(every, max(steps, 1))

    def total(system):
        run = dynax.simulate(
            system, seed(float), steps, every=every, t0=2.0, include_start=include_start
        )
        return run.ys["size"].sum() + run.final["size"].sum(), run

    with jax.enable_x64(True):
        gradient, run = jax.jit(jax.grad(total, has_aux=True))(Growth())
    taken = np.arange(0 if include_start else every, steps + 1, every)
    np.testing.assert_allclose(run.ts, 2 + 0.5 * taken)
    np.testing.assert_allclose(np.asarray(run.ys["size"])[:, 0], 1.001**taken)
    np.testing.assert_allclose(run.final["times"], np.sum(2 + 0.5 * np.arange(steps)))
    powers = np.append(taken, steps)
    np.testing.assert_allclose(gradient.factor, 3 * np.sum(powers * 1.001 ** (powers - 1.0)))


def test_forward_and_reverse_derivatives_agree(float64):
    system = Barkley()
    state = system.initial_state(jax.random.key(0), (14, 9), jnp.float64)

    def loss(eps, adjoint):
        return dynax.simulate(Barkley(eps=eps), state, 70, every=7, adjoint=adjoint).ys.std()

    forward = jax.jvp(lambda eps: loss(eps, "forward"), (0.08,), (1.0,))[1]
    np.testing.assert_allclose(jax.grad(loss)(0.08, "checkpointed"), forward, rtol=1e-10)


def test_ensemble_members_have_their_own_parameters():
    state = Barkley().initial_state(jax.random.key(0), (12, 12))

    def final(eps):
        return dynax.simulate(Barkley(eps=eps), state, 50).final

    values = jnp.array([0.06, 0.08])
    assert_trees_close(jax.vmap(final)(values), jnp.stack([final(eps) for eps in values]), 1e-5)


def test_new_parameter_values_do_not_recompile():
    traces = []

    def observe(state):
        traces.append(None)
        return state["size"]

    dynax.simulate(Growth(), seed(), 10, observe=observe)
    first = len(traces)
    dynax.simulate(Growth(factor=0.9, dt=0.1), seed(), 10, observe=observe, t0=3)
    assert len(traces) == first > 0


@pytest.mark.parametrize("every", [None, 1])
def test_gradient_memory_grows_as_the_square_root_of_the_steps(every):
    state = jax.ShapeDtypeStruct((2, 128, 128), jnp.float32)

    def states_held(steps):
        def loss(system, state):
            return dynax.simulate(system, state, steps, every=every, observe=jnp.mean).ys.sum()

        compiled = jax.jit(jax.grad(loss, (0, 1))).lower(Barkley(), state).compile()
        return compiled.memory_analysis().temp_size_in_bytes / (4 * state.size)

    few, many = states_held(1024), states_held(16 * 1024)
    assert few < 4 * 32
    assert many < 4 * few


def test_precision_follows_the_state():
    assert dynax.simulate(Growth(), seed(np.float64), 5).final["size"].dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32
    with jax.enable_x64(True):
        assert dynax.simulate(Barkley(), np.zeros((2, 4), np.float32), 5).final.dtype == np.float32
    with pytest.raises(dynax.InputError, match="float64"):
        jax.grad(lambda s: dynax.simulate(s, seed(np.float64), 5).final["times"])(Growth())


def test_a_blow_up_names_its_first_bad_step():
    doubling = Growth(factor=2.0)  # 2**128 is the first power that float32 cannot hold
    with pytest.raises(dynax.SimulationError, match="step 128,"):
        dynax.simulate(doubling, seed(), 1000, every=50)
    with pytest.raises(dynax.SimulationError, match="step 128,"):
        list(dynax.stream(doubling, seed(), 1000, every=10))

    def final(factor, throw=True):
        return dynax.simulate(Growth(factor=factor), seed(), 200, throw=throw)

    factors = jnp.array([1.0, 4.0, 2.0])
    status = jax.vmap(lambda factor: final(factor, throw=False).status)(factors)
    assert status.first_bad_step.tolist() == [-1, 64, 128]
    assert status.ok.tolist() == [True, False, False]
    with pytest.raises(Exception, match="step 64,"):
        jax.block_until_ready(jax.jit(jax.vmap(final))(factors))
    with pytest.raises(Exception, match="step 128,"):
        jax.block_until_ready(jax.jit(jax.grad(lambda f: final(f).final["size"].sum()))(2.0))


def test_an_unstable_step_is_refused_with_one_that_works():
    state = Barkley().initial_state(jax.random.key(0), (24, 24, 24))
    with pytest.raises(dynax.InputError, match=r"largest stable one is 0\.048,"):
        dynax.simulate(Barkley(dt=0.09), state, 300)
    with pytest.raises(Exception, match=r"largest stable one is 0\.048,"):
        jax.block_until_ready(
            jax.jit(lambda s: dynax.simulate(s, state, 300).final)(Barkley(dt=0.09))
        )
    status = dynax.simulate(Barkley(dt=0.09), state, 300, throw=False).status
    assert not status.stable and status.first_bad_step > 0
    assert abs(dynax.simulate(Barkley(dt=0.048), state, 300).final).max() <= 1.001


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": jnp.zeros((8, 8))}, r"shape \(2, \*grid\)"),
        ({"state": jnp.zeros((2, 2, 2, 2, 2))}, "1 or 2 or 3 axes"),
        ({"state": jnp.zeros((2, 8), int)}, "float32 or float64"),
        ({"state": jnp.full((2, 8), jnp.nan)}, "initial state holds NaN"),
        ({"steps": 2.5}, "whole number"),
        ({"every": 0}, "at least 1"),
        ({"every": 11}, "exceeds steps"),
        ({"adjoint": "backward"}, "adjoint must be"),
        ({"key": jax.random.key(0)}, "observer's noise"),
        ({"system": Barkley}, "instance"),
        ({"system": Barkley(eps=np.ones(3))}, r"eps has shape \(3,\)"),
        ({"system": Barkley(stencil=9)}, "no 9-point stencil"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(dynax.InputError, match=message):
        dynax.simulate(
            **({"system": Barkley(), "state": jnp.zeros((2, 8)), "steps": 10} | arguments)
        )


def test_a_stream_is_the_same_run_in_small_pieces():
    state = Barkley().initial_state(jax.random.key(0), (16, 16))
    options = {"every": 3, "observe": Field(1) >> GaussianNoise(0.1), "key": jax.random.key(1)}
    whole = dynax.simulate(Barkley(), state, 200, **options)
    pieces = list(dynax.stream(Barkley(), state, 200, chunk_bytes=2500, **options))
    assert max(piece.ys.nbytes for piece in pieces) <= 2500
    joined = [np.concatenate([getattr(piece, part) for piece in pieces]) for part in ("ts", "ys")]
    assert_trees_close([*joined, pieces[-1].final], [whole.ts, whole.ys, whole.final], 1e-5)


def test_parameters_go_by_their_shortest_unique_name():
    model = {"left": Growth(), "right": Barkley()}
    assert {"factor", "eps", "left.dt", "right.dt"} <= set(get_parameters(model))
    changed = replace_parameters(model, {"eps": 0.5, "left.dt": 2})
    assert eqx.tree_equal(changed, {"left": Growth(dt=2), "right": Barkley(eps=0.5)})
    with pytest.raises(dynax.InputError, match="no parameter 'dt'"):
        get_parameters(model, ["dt"])


def test_importing_is_lazy_and_changes_no_setting():
    script = (
        "import sys, dynax, dynax.cli; dynax.cli._parser.build_parser().format_help()\n"
        "assert not {'jax', 'numpy'} & sys.modules.keys()\n"
        "import jax; before = dict(jax.config.values)\n"
        "[getattr(dynax, name) for name in dynax.__all__]\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
