"""The fused kernel against the XLA path: on a GPU where there is one, and else interpreted."""

import dataclasses
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dynax
from dynax.stencil import _lanewise, _rows, _tiling
from dynax.systems import (
    AlievPanfilov,
    Barkley,
    BuenoOrovio,
    FentonKarma,
    KuramotoSivashinsky,
    ReactionDiffusion,
    Stimulus,
)
from tests.helpers import assert_trees_close

HAS_GPU = dynax.which_path(Barkley(), np.zeros((2, 8), np.float32)).name == "fused"
KERNEL = "fused" if HAS_GPU else "interpret"


def value_and_gradient(system, state, steps):
    def loss(system, state):
        final = dynax.simulate(system, state, steps, throw=False).final
        return jnp.sum(final**2), final

    return jax.grad(loss, (0, 1), has_aux=True)(system, state)


def random_state(system, shape, members=()):
    return jax.random.uniform(jax.random.key(0), (*members, len(system.fields), *shape))


def assert_paths_agree(system, compute):
    found, expected = (
        jax.jit(compute)(dataclasses.replace(system, backend=backend))
        for backend in (KERNEL, "xla")
    )
    assert_trees_close(found, expected, 2e-4)


def with_tiling(depth, rows, planes, streams):
    """Small grids would otherwise all get the same few tilings."""

    def plan(layout, work, members, steps):
        most, ndim = min(depth, _tiling.deepest(layout)), len(layout.grid)
        kind = ndim == 3 or (ndim == 2 and streams)
        height = _tiling.Tiling(1, 1, 1, kind).extent(layout.grid)
        depths = [min(most, steps - done) for done in range(0, steps, most)]
        return [
            _tiling.Tiling(d, min(rows, height[1]), min(planes, height[0]), kind) for d in depths
        ]

    return mock.patch("dynax.stencil._fused.plan_launches", plan)


@pytest.mark.long
@settings(max_examples=4)
@given(
    shape=st.tuples(st.lists(st.integers(1, 4), max_size=2), st.integers(1, 200)).map(
        lambda sizes: (*sizes[0], sizes[1])
    ),
    steps=st.integers(1, 4),
    periodic=st.booleans(),
    tiling=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 3), st.booleans()),
)
@example(shape=(3, 3, 20), steps=2, periodic=False, tiling=(2, 2, 2, True))
@example(shape=(2, 245), steps=3, periodic=True, tiling=(3, 1, 2, True))
@example(shape=(700,), steps=4, periodic=False, tiling=(4, 1, 1, False))
def test_values_and_gradients_agree(shape, steps, periodic, tiling):
    system = Barkley(periodic=periodic)
    with with_tiling(*tiling):
        assert_paths_agree(system, lambda s: value_and_gradient(s, random_state(s, shape), steps))


def gray_scott(u, v, feed, kill):
    return feed * (1 - u) - u * v**2, u * v**2 - (feed + kill) * v


def tissue(shape):
    rng = np.random.default_rng(0)
    return AlievPanfilov(
        k=6 + rng.random(shape),
        diffusion=0.2 * rng.random(shape),
        mask=rng.random(shape) > 0.2,
        fibres=rng.normal(size=(len(shape), *shape)),
        anisotropy=0.3,
        stimuli=Stimulus(rng.random(shape), [0.03], 0.1),
    )


MODELS = {
    "nine points": lambda shape: AlievPanfilov(),
    "smooth gates": lambda shape: BuenoOrovio(),
    "hard gates": lambda shape: BuenoOrovio(hard_gates=True),
    "three fields": lambda shape: FentonKarma(),
    "two diffusing fields": lambda shape: ReactionDiffusion(
        gray_scott,
        {"feed": 0.04, "kill": 0.06},
        diffusion=(0.16, 0.08),
        dx=1,
        dt=0.5,
        periodic=True,
    ),
    "tissue": tissue,
}


@pytest.mark.long
@pytest.mark.parametrize("model", MODELS)
def test_every_kind_of_model_agrees(model):
    shape = (3, 40)
    system = MODELS[model](shape)
    state = random_state(system, shape) ** 3  # low voltages, where the slow gates switch
    with with_tiling(2, 1, 3, True):
        assert_paths_agree(system, lambda system: value_and_gradient(system, state, 2))


def test_nested_ensembles_have_their_own_parameters():
    states = random_state(Barkley(), (30,), members=(3,))

    def compute(system):
        def member(eps, state):
            return value_and_gradient(dataclasses.replace(system, eps=eps), state, 3)

        return jax.vmap(jax.vmap(member, (None, 0)), (0, None))(jnp.array([0.06, 0.09]), states)

    assert_paths_agree(Barkley(), compute)


@pytest.mark.parametrize("points", [8, pytest.param(256, marks=pytest.mark.long)])
def test_a_ring_on_the_chip_agrees(points):
    system = KuramotoSivashinsky(dx=0.4, forcing=0.1, wavelength=0.2 * points)
    states = 3 * random_state(system, (points,), members=(2,))

    def compute(system):
        def member(advection, state):
            own = dataclasses.replace(system, advection=advection)
            return dynax.simulate(own, state, 2).final, value_and_gradient(own, state, 2)

        return jax.vmap(member)(jnp.array([0.8, 1.0]), states)

    assert_paths_agree(system, compute)


def test_a_ring_lowers_for_cuda_or_says_why_not():
    system = KuramotoSivashinsky(backend="fused")
    run = jax.jit(jax.vmap(lambda state: dynax.simulate(system, state, 40, throw=False).final))
    lowered = run.trace(np.zeros((3, 1, 256), np.float32)).lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()
    with pytest.raises(dynax.InputError, match="power of two"):
        run(np.zeros((3, 1, 100), np.float32))


def everything(u, v, power):
    """Uses each operation that the kernel claims to lower."""
    x = jnp.abs(u) + 0.5
    smooth = jnp.exp(-x) + jnp.exp2(v) + jnp.log(x) + jnp.sin(u) * jnp.cos(v) + jnp.sqrt(x)
    smooth += jax.lax.rsqrt(x) + jnp.tanh(u) + jax.nn.sigmoid(v) + x**-2
    smooth += jnp.square(v) + x**power + jax.nn.softplus(u) + jnp.expm1(v) + jnp.log1p(x)
    chosen = jnp.where((u > 0.3) & ~(v <= 0.2) | (u == v) | (u != u), 1.0, 0.5) * (u < v) * (v >= 0)
    kinked = (
        jnp.clip(u, 0.2, 0.7) + jax.nn.relu(v - 0.5) + jnp.sign(u - 0.5) + jnp.heaviside(u - v, 1)
    )
    return 0.1 * smooth / (v - 2), chosen + kinked * jax.lax.stop_gradient(v) + (u > 0.5) * 1


def with_everything(backend="auto"):
    return ReactionDiffusion(
        everything, {"power": 1.5}, diffusion=0.1, dx=1, dt=0.1, backend=backend
    )


@pytest.mark.long
def test_every_operation_agrees():
    system = with_everything()
    assert_paths_agree(system, lambda s: value_and_gradient(s, random_state(s, (100,)), 1))


@pytest.mark.long
@pytest.mark.parametrize(
    ("build", "members", "shape"),
    [
        (lambda _: Barkley(), 32, (120, 120, 120)),
        (lambda _: Barkley(periodic=True), 1, (33, 50, 301)),
        (lambda _: with_everything(), 2, (1000,)),
        (tissue, 1, (20, 30, 40)),
        *((build, 8, (512, 512)) for build in MODELS.values()),
    ],
)
def test_every_kernel_lowers_for_cuda(build, members, shape):
    system = dataclasses.replace(build(shape), backend="fused")
    states = jax.ShapeDtypeStruct((members, len(system.fields), *shape), jnp.float32)
    compute = jax.vmap(lambda system, state: value_and_gradient(system, state, 4), (None, 0))
    with jax.enable_x64(members == 2):  # a float32 state must not mind
        lowered = jax.jit(compute).trace(system, states).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("mosaic_gpu") >= 3  # the steps, the stored steps, the adjoint


@pytest.mark.skipif(not HAS_GPU, reason="only hardware can show a race")
def test_long_runs_from_chaos_agree():
    system = Barkley(backend="xla")
    state = dynax.simulate(system, system.initial_state(jax.random.key(0)), 3000).final
    assert_paths_agree(system, lambda system: value_and_gradient(system, state, 128))


@pytest.mark.skipif(not HAS_GPU, reason="only hardware can show a race")
@pytest.mark.parametrize("points", [64, 1024])
def test_a_ring_stays_on_its_attractor(points):
    system = KuramotoSivashinsky()
    state = dynax.simulate(system, system.initial_state(jax.random.key(0), (points,)), 10**5).final
    assert 0.5 < state.std() < 2
    assert_paths_agree(system, lambda system: dynax.simulate(system, state, 40).final)


@pytest.mark.parametrize(
    ("kinetics", "dtype", "capability", "reason"),
    [
        (lambda u: -u, np.float32, "8.0", "Hopper or Blackwell"),
        (lambda u: -u, np.float64, "9.0", "float32"),
        (lambda u: -u, np.float32, "9.0", None),
        (lambda u: jnp.arctan(u), np.float32, "9.0", "'atan'"),
        (lambda u: jnp.interp(u, jnp.arange(3.0), jnp.ones(3)), np.float32, "9.0", "a table"),
    ],
)
def test_a_gpu_gets_the_kernel_only_where_it_applies(
    kinetics, dtype, capability, reason, monkeypatch
):
    device = types.SimpleNamespace(platform="gpu", compute_capability=capability, device_kind="X")
    monkeypatch.setattr("dynax.stencil._path.default_device", lambda: device)
    system = ReactionDiffusion(kinetics, diffusion=1, dx=1, dt=0.1)
    path = dynax.which_path(system, np.zeros((1, 8), dtype))
    assert path.name == ("xla" if reason else "fused")
    assert (reason or "") in path.reason


def test_insisting_on_the_kernel_where_it_cannot_run_is_an_error():
    with pytest.raises(dynax.InputError, match="float64"):
        dynax.simulate(Barkley(backend="fused"), np.zeros((2, 8)), 1)


@settings(max_examples=300)
@given(
    grid=st.lists(st.integers(1, 5000), min_size=1, max_size=3).map(tuple),
    periodic=st.booleans(),
    steps=st.integers(1, 40),
)
def test_any_grid_gets_a_valid_plan(grid, periodic, steps):
    layout = _rows.choose_rows(grid, 2, periodic)
    assert layout.owned + 2 * layout.ghosts <= layout.vectors * _lanewise.LANES
    assert max(1, layout.ghosts) <= layout.last_owned <= layout.owned
    plan = _tiling.plan_launches(layout, _tiling.Work(2, 1, 24), 1, steps)
    assert sum(tiling.depth for tiling in plan) == steps
    assert not layout.ghosts or max(tiling.depth for tiling in plan) <= layout.ghosts
