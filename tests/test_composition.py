"""Every public stepper works under JAX's transformations, and comes back from a folder."""

import contextlib
import functools
import inspect
import json
import tempfile
from pathlib import Path

import diffrax
import equinox as eqx
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies

import dynax
from dynax import InputError, discover, forecast, systems
from tests.helpers import assert_trees_close

STORED = Path(__file__).parent / "stored"
KEY, STEPS, NUDGE = jax.random.key(0), 3, 1e-6
RESERVOIR = {"stencil": (3, 1), "input_scale": 0.2, "spectral_radius": 0.4, "leak": 1, "jitter": 0}


def public_steppers():
    packages = [dynax, *filter(inspect.ismodule, (getattr(dynax, name) for name in dynax.__all__))]
    found = {getattr(package, name) for package in packages for name in package.__all__}
    kinds = [kind for kind in found if inspect.isclass(kind) and issubclass(kind, dynax.Stepper)]
    return sorted((kind for kind in kinds if not inspect.isabstract(kind)), key=str)


def gray_scott(u, v, feed):
    return feed * (1 - u) - u * v**2, u * v**2 - (feed + 0.06) * v


def pendulum(state, t, drive):
    return jnp.stack([state[1], drive * jnp.cos(t) - jnp.sin(state[0])])


def started(system, shape):
    return system, system.initial_state(KEY, shape)


def learned(fit, **settings):
    phase = 0.2 * np.arange(80)[:, None, None] + np.arange(6) * np.pi / 3
    series = (np.sin(phase) + 0.3 * np.sin(2.3 * phase)).astype("f4")
    model = fit(series, 0.1, **settings)
    return model, model.start(series)


def walker():
    times = np.arange(60, dtype="f4")
    walks = np.random.default_rng(0).normal(0.2, 1, (8, 60, 1)).cumsum(1).astype("f4")
    data = discover.trajectories([times] * 8, list(walks))
    model = discover.Langevin(discover.fit(data, "drift", width=4, depth=1, key=KEY))
    return model, model.start(jnp.ones(1), KEY)


EXAMPLES = {
    "Boids": lambda: started(systems.Boids(box=60), (12,)),
    "CylinderFlow": lambda: started(
        systems.CylinderFlow(systems.Obstacle.cylinders((12, 20), [(5.6, 7.2, 2.3)]), reynolds=5),
        (12, 20),
    ),
    "ElectroMechanics": lambda: started(systems.ElectroMechanics(padding=2, substeps=4), (6, 6)),
    "ODE": lambda: started(systems.ODE(pendulum, {"drive": 0.5}, dt=0.1), (2,)),
    "ReactionDiffusion": lambda: started(
        systems.ReactionDiffusion(gray_scott, {"feed": 0.04}, diffusion=0.1, dx=1, dt=0.5), (24,)
    ),
    "Autoregression": lambda: learned(forecast.fit_autoregression),
    "EchoState": lambda: learned(
        forecast.fit_echo_state, periodic=True, units=8, samples=200, key=KEY, **RESERVOIR
    ),
    "Hybrid": lambda: learned(
        forecast.fit_hybrid, periodic=True, memory=2, products=0, drafts=0, steps=0, key=KEY
    ),
    "Persistence": lambda: learned(forecast.fit_persistence),
    "VectorField": lambda: learned(
        forecast.fit_vector_field, periodic=True, coupling="stencil", radius=1, degree=1
    ),
    "NeuralODE": lambda: started(discover.load(STORED / "fields-1/free"), ()),
    "Langevin": walker,
}


@functools.cache
def example(kind):
    """A small stepper and its state. Any that is not listed must work with its defaults."""
    stepper, state = EXAMPLES.get(kind.__name__, lambda: started(kind(), (32,)))()
    assert type(stepper) is kind

    def blurred(x):
        """Away from rest, where the state's size gives a change no scale."""
        noise = np.random.default_rng(0).random(x.shape)
        return (x + 0.01 * noise).astype("f4") if eqx.is_inexact_array(x) else x

    return stepper, jax.tree.map(blurred, jax.device_get(state))


def scaled(tree, seed, size):
    """Each floating-point value, changed by a random share of itself."""
    random = np.random.default_rng(seed)

    def change(x):
        if not eqx.is_inexact_array(x):
            return x
        return np.asarray(np.asarray(x) * (1 + size * random.uniform(-1, 1, x.shape)), x.dtype)

    return jax.tree.map(change, tree)


def ending(stepper, state):
    return eqx.filter(dynax.simulate(stepper, state, STEPS).final, eqx.is_inexact_array)


@eqx.filter_jit
def ends_and_gradients(members, rest):
    def loss(floats):
        final = ending(*eqx.combine(floats, rest))
        return sum(jnp.sin(x + 1).sum() for x in jax.tree.leaves(final)), final

    return jax.vmap(jax.value_and_grad(loss, has_aux=True))(members)


@contextlib.contextmanager
def compilations():
    found = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def check_composition(stepper, state, seed):
    with tempfile.TemporaryDirectory() as folder:
        dynax.save(folder, (stepper, state))
        loaded = dynax.load(folder, own=[gray_scott, pendulum])
    assert eqx.tree_equal(*jax.device_get([loaded, (stepper, state)]), typematch=True)
    plain = ending(stepper, state)
    assert_trees_close(ending(*loaded), plain, 0)

    floats, rest = eqx.partition(loaded, eqx.is_inexact_array)
    floats = jax.tree.map(lambda x: np.asarray(x, "f8"), floats)
    moved = [scaled(floats, seed, size) for size in (0, NUDGE, -NUDGE)]
    members = jax.tree.map(lambda *x: np.stack(x), *moved)
    with jax.enable_x64(True):
        (losses, finals), gradients = jax.device_get(ends_and_gradients(members, rest))
    if not isinstance(stepper, discover.Langevin):  # its kicks differ between precisions
        assert_trees_close(jax.tree.map(lambda x: x[0], finals), plain, 1e-3)
    changes = jax.tree.map(lambda g, x: np.vdot(g[0], x[1] - x[2]), gradients, members)
    assert losses[1] != losses[2]
    assert sum(jax.tree.leaves(changes)) == pytest.approx(losses[1] - losses[2], rel=1e-4)


@pytest.mark.parametrize("kind", public_steppers(), ids=lambda kind: kind.__name__)
@hypothesis.settings(max_examples=4)
@hypothesis.given(seed=strategies.integers(0, 2**32), size=strategies.floats(1e-3, 0.02))
def test_a_stepper_composes_and_new_values_compile_nothing(kind, seed, size):
    stepper, state = example(kind)
    # A Python float would be compiled in, and have no gradient.
    assert not [leaf for leaf in jax.tree.leaves(stepper) if type(leaf) is float]
    check_composition(scaled(stepper, seed, size), state, seed)
    with compilations() as found:
        check_composition(scaled(stepper, seed + 1, size), state, seed + 1)
    assert found == []


def test_the_search_finds_steppers_and_the_count_sees_a_compilation():
    assert {kind.__name__ for kind in public_steppers()} > {*EXAMPLES, "Barkley"}
    with compilations() as found:
        jax.jit(lambda x: x + 1)(np.float32(0))
    assert len(found) == 1


def test_stored_steppers_keep_their_results():
    stored = dynax.load(STORED / "steppers-1", own=[gray_scott, pendulum])
    assert len(stored) == 18
    for stepper, state, final in stored.values():
        assert_trees_close(ending(stepper, state), final, 1e-4)


class Logistic(dynax.Stepper):
    rate: float = dynax.core.parameter(3.9)
    dt: float = dynax.core.parameter(1.0)

    def step(self, state, t):
        return self.rate * state * (1 - state)


def test_code_is_handed_in_again_and_never_looked_up(tmp_path):
    solver, controller = diffrax.Tsit5(), diffrax.PIDController(rtol=1e-4, atol=1e-6)
    ode = systems.ODE(pendulum, {"drive": 0.5}, dt=0.1, solver=solver, controller=controller)
    tissue = systems.AlievPanfilov(
        mask=np.eye(4) == 0, fibres=(1, 2), anisotropy=0.5, stimuli=systems.pacing(np.eye(4), 10, 2)
    )
    steppers = {"own": Logistic(rate=3.5), "ode": ode, "tissue": tissue}
    dynax.save(tmp_path, steppers)
    assert eqx.tree_equal(dynax.load(tmp_path, [Logistic, pendulum, solver, controller]), steppers)
    with pytest.raises(InputError, match="give Tsit5 again"):
        dynax.load(tmp_path, [Logistic, pendulum])
    with pytest.raises(InputError, match="exists"):
        dynax.save(tmp_path, tissue)

    dynax.save(tmp_path, tissue, force=True)
    description = json.loads((tmp_path / "model.json").read_text())
    description["parts"]["class"] = "pacing"
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match=r"has no systems\.pacing"):
        dynax.load(tmp_path)
    with pytest.raises(InputError, match=r"discover\.load"):
        dynax.load(STORED / "fields-1/friction")
    with pytest.raises(InputError, match="two different parts are called <lambda>"):
        dynax.save(tmp_path / "two", [systems.ODE(lambda x: x, dt=1) for _ in range(2)])


def test_a_key_is_kept_and_what_would_change_is_refused(tmp_path):
    dynax.save(tmp_path, {"key": KEY, "count": np.arange(3)})
    assert dynax.load(tmp_path)["key"] == KEY
    for lossy in (np.array([2**40]), np.array([0.1j]), jnp.ones(2, jnp.bfloat16), np.array(["a"])):
        with pytest.raises(InputError, match="would not load"):
            dynax.save(tmp_path / "lossy", lossy)
    with pytest.raises(InputError, match="is taken"):
        dynax.save(tmp_path / "twice", {"a.b": np.zeros(2), "a": {"b": np.ones(2)}})
    with pytest.raises(InputError, match="lose its mask"):
        dynax.save(tmp_path / "masked", np.ma.masked_less([1.0, 2.0], 2))
