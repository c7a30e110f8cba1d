import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import dynax
from dynax.stencil import laplacian
from dynax.systems import AlievPanfilov, Barkley, BuenoOrovio, ReactionDiffusion
from tests.helpers import assert_gradient_matches_differences, assert_trees_close

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=3).map(tuple)
NINE_POINTS = np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]]) / 6


@given(shape=shapes, periodic=st.booleans())
def test_laplacians_match_scipy(shape, periodic):
    field = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    mode = "wrap" if periodic else "nearest"
    found = jax.jit(lambda field: laplacian(field, 0.5, periodic=periodic))(field)
    np.testing.assert_allclose(found, 4 * ndimage.laplace(field, mode=mode), atol=1e-4)
    if len(shape) == 2:
        expected = ndimage.correlate(field, NINE_POINTS, mode=mode)
        np.testing.assert_allclose(
            laplacian(field, points=9, periodic=periodic), expected, atol=1e-5
        )


@pytest.mark.parametrize("steps", [1, 7, 8])
@pytest.mark.parametrize("for_cpu", [True, False])
def test_each_arrangement_of_the_xla_path_is_plain_euler(steps, for_cpu, monkeypatch):
    for module in ("_xla", "_laplacian"):
        monkeypatch.setattr(f"dynax.stencil.{module}.on_cpu", lambda: for_cpu)
    u, v = state = np.random.default_rng(0).random((2, 130, 131))
    for _ in range(steps):
        rate = 2 * ndimage.laplace(u, mode="nearest") + u * (1 - u) * (u - (v + 0.06) / 0.75) / 0.08
        u, v = u + 0.01 * rate, v + 0.01 * (u**3 - v)
    run = dynax.simulate(Barkley(backend="xla"), state, steps, observe=lambda state: state)
    assert_trees_close(run.final, np.stack([u, v]), 1e-12)


@settings(max_examples=6)
@given(
    kind=st.sampled_from([Barkley, AlievPanfilov, BuenoOrovio]),
    shape=shapes,
    steps=st.integers(1, 90),
    periodic=st.booleans(),
)
def test_gradients_match_finite_differences(kind, shape, steps, periodic):
    def loss(point):
        return jnp.sum(jnp.sin(dynax.simulate(*point, steps, every=min(steps, 20)).ys))

    with jax.enable_x64(True):
        system = kind(periodic=periodic)
        state = jax.random.uniform(jax.random.key(steps), (len(system.fields), *shape), float)
        assert_gradient_matches_differences(loss, (system, state), step=1e-7)


@pytest.mark.optimised
def test_bueno_orovio_gradient_matches_finite_differences_over_3000_steps(float64):
    system = BuenoOrovio()
    state = system.initial_state(jax.random.key(1), (48, 48), jnp.float64)

    def loss(point):
        return jnp.mean(dynax.simulate(*point, 3000, every=100).ys[:, 0] ** 2)

    assert dynax.simulate(system, state, 2000).final[0].max() > 0.5, "waves must last"
    assert_gradient_matches_differences(loss, (system, state), step=1e-7, tolerance=1e-4)


def test_own_kinetics_may_use_any_jax_and_close_over_traced_values(float64):
    grid = jnp.linspace(-1, 2, 7)

    def loss(point):
        table, scale, state = point

        def kinetics(u, v, rate):
            gain = jnp.interp(u, grid, table) + jnp.tanh(jnp.stack([u, v])).prod()
            return gain * scale, jax.lax.cond(u > 0.5, lambda: -v / rate, lambda: u)

        system = ReactionDiffusion(kinetics, {"rate": 2.0}, diffusion=(0.1, 0.3), dx=1, dt=0.05)
        return dynax.simulate(system, state, 20).final.std()

    state = jax.random.uniform(jax.random.key(0), (2, 5, 6), float)
    assert_gradient_matches_differences(loss, (jnp.cos(grid), jnp.asarray(0.7), state))


@pytest.mark.parametrize(
    ("system", "dtype", "adjoint", "reason"),
    [
        (Barkley(backend="xla"), np.float32, "checkpointed", "was chosen"),
        (Barkley(), np.float32, "forward", "adjoint='forward'"),
        (Barkley(), np.float64, "checkpointed", "needs an NVIDIA GPU|float64"),
    ],
)
def test_the_path_says_why_it_was_taken(system, dtype, adjoint, reason):
    state = np.zeros((2, 8), dtype)
    path = dynax.which_path(system, state, adjoint)
    assert path.name == "xla" and re.search(reason, path.reason)
    assert dynax.simulate(system, state, 1, adjoint=adjoint).path == path
