import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynax
from dynax.analysis import activation_time
from dynax.systems import AlievPanfilov, ReactionDiffusion, Stimulus, pacing, s1_s2
from tests.helpers import assert_gradient_matches_differences, assert_trees_close


def passive(**options):
    return ReactionDiffusion(lambda u: 0 * u, **({"diffusion": 1.0, "dx": 1, "dt": 0.05} | options))


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(9,), (7, 6), (3, 4, 5)])
def test_maps_that_are_uniform_change_nothing(shape, periodic, float64):
    state = np.random.default_rng(0).random((2, *shape))
    ones = np.ones(shape)
    maps = {"k": 8 * ones, "diffusion": 0.22 * ones, "mask": ones}
    maps |= {"fibres": np.arange(1, len(shape) + 1), "anisotropy": 1}
    runs = [dynax.simulate(AlievPanfilov(periodic=periodic, **m), state, 20) for m in (maps, {})]
    assert_trees_close(runs[0].final, runs[1].final, 1e-12)


@settings(max_examples=6)
@given(shape=st.lists(st.integers(2, 5), min_size=2, max_size=3).map(tuple), periodic=st.booleans())
def test_diffusion_is_symmetric_conservative_and_stable_in_any_tissue(shape, periodic):
    rng = np.random.default_rng(0)
    system = passive(
        diffusion=rng.random(shape) ** 3,
        mask=rng.random(shape) > 0.2,
        fibres=rng.normal(size=(len(shape), *shape)),
        anisotropy=0.01,
        periodic=periodic,
        stencil=9 if len(shape) == 2 and periodic else None,
    )
    with jax.enable_x64(True):
        state = jnp.zeros((1, *shape))
        step = np.array(jax.jit(jax.jacfwd(system.step))(state)).reshape(state.size, -1)
        limit = float(eqx.filter_jit(system.largest_stable_dt)(state))
    operator = (step - np.eye(len(step))) / 0.05
    np.testing.assert_allclose(operator, operator.T, atol=1e-12)
    np.testing.assert_allclose(operator.sum(axis=0), 0, atol=1e-12)
    rates = np.linalg.eigvalsh(operator)
    assert -2 / limit <= rates[0] and rates[-1] < 1e-12
    assert not operator[system.mask.ravel() == 0].any()


@pytest.mark.parametrize("direction", [(1.0, 2.0), (2.0, -1.0, 2.0)])
def test_a_drop_spreads_by_the_diffusion_tensor(direction, float64):
    fibre, ndim = np.array(direction) / np.linalg.norm(direction), len(direction)
    drop = np.zeros((1, *[25] * ndim))
    drop[(0, *[12] * ndim)] = 1
    final = dynax.simulate(passive(fibres=direction, anisotropy=0.2), drop, 10).final[0]
    offsets = np.indices(final.shape).reshape(ndim, -1) - 12
    tensor = 0.2 * np.eye(ndim) + 0.8 * np.outer(fibre, fibre)
    np.testing.assert_allclose(offsets * final.ravel() @ offsets.T, 2 * 0.5 * tensor, atol=1e-12)


@pytest.mark.parametrize("dt", [0.05, 0.07])
def test_pulses_deliver_their_charge_whatever_the_step(dt, float64):
    left, right = np.eye(2)
    stimuli = s1_s2(pacing(left, 2.0, 3, start=0.33, duration=0.5, amplitude=4), right, delay=1.0)
    run = dynax.simulate(
        passive(diffusion=0, dt=dt, stimuli=stimuli), np.zeros((1, 2)), 140, every=1
    )
    elapsed = np.clip(np.asarray(run.ts)[:, None] - [0.33, 2.33, 4.33, 5.33], 0, 0.5)
    expected = 4 * np.stack([elapsed[:, :3].sum(axis=1), elapsed[:, 3]], axis=1)
    np.testing.assert_allclose(run.ys[:, 0], expected, atol=1e-12)


def test_a_wave_goes_around_a_wall_and_faster_along_fibres():
    mask, region = np.ones((2, 40, 40))
    mask[30, 10:] = 0
    region[np.hypot(*np.indices(region.shape)) > 5] = 0
    tissue = {
        "mask": mask,
        "fibres": (0, 1),
        "anisotropy": 0.25,
        "diffusion": 2,
        "dx": 1,
        "dt": 0.02,
    }
    system = AlievPanfilov(**tissue, stimuli=Stimulus(region, 0.0))
    u = dynax.simulate(system, system.rest_state((40, 40)), 2500, every=5).ys[:, 0]
    onset = activation_time(u, level=0.5)
    along, across = onset[0, 28] - onset[0, 16], onset[28, 0] - onset[16, 0]
    assert across / along == pytest.approx(2, rel=0.1)
    assert not u[:, 30, 10:].any() and onset[31, 39] > 1.3 * onset[29, 39]


def test_gradients_of_all_of_a_tissue_match_finite_differences(float64):
    rng, shape = np.random.default_rng(0), (6, 7)
    system = AlievPanfilov(
        a=0.1 * rng.random(shape),
        diffusion=rng.random(shape),
        mask=rng.random(shape),
        fibres=rng.normal(size=(2, *shape)),
        anisotropy=rng.random(shape),
        stimuli=pacing(rng.random(shape), 1.13, 2, start=0.21, duration=0.3),
    )
    point = system, rng.random((2, *shape))
    assert_gradient_matches_differences(lambda p: dynax.simulate(*p, 45, every=5).ys.std(), point)


@pytest.mark.parametrize("shape", [(7, 6), (3, 4, 5)])
def test_a_flattened_grid_gives_the_same_values_and_gradients(shape, float64, monkeypatch):
    rng = np.random.default_rng(0)
    system = AlievPanfilov(
        a=0.1 * rng.random(shape),
        diffusion=rng.random(shape),
        mask=rng.random(shape) > 0.2,
        fibres=rng.normal(size=(len(shape), *shape)),
        anisotropy=0.2,
        stimuli=pacing(rng.random(shape), 0.3, 2, duration=0.1),
    )
    state = jnp.asarray(rng.random((2, *shape)))
    monkeypatch.setattr("dynax.stencil._flat.LONGEST_PIECE", 12)
    monkeypatch.setattr("dynax.stencil._loop.on_cpu", lambda: True)

    def solve(flat):
        monkeypatch.setattr("dynax.stencil._loop.CELLS_WORTH_FLATTENING", 0 if flat else np.inf)

        def loss(system, state):
            loop = system.loop(state, "checkpointed")
            carry = loop.advance(loop.enter(state), system.dt * jnp.arange(4))
            assert (carry[0].shape != shape) == flat
            return jnp.sin(loop.leave(carry)).sum(), loop.leave(carry)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(system, state)

    assert_trees_close(solve(True), solve(False), 1e-12)


def test_fibres_with_two_components_lie_in_the_planes_of_a_volume(float64):
    rng, shape = np.random.default_rng(0), (3, 4, 5)
    fibres, state = rng.normal(size=(3, *shape)), rng.random((1, *shape))
    fibres[0] = 0
    runs = [
        dynax.simulate(passive(fibres=f, anisotropy=0.2), state, 3) for f in (fibres[1:], fibres)
    ]
    assert_trees_close(runs[0].final, runs[1].final, 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((4, 5))}, r"mask has shape \(4, 5\)"),
        ({"fibres": np.ones((5, 4, 2)), "anisotropy": 0.5}, r"\(2,\) or \(2, 5, 4\)"),
        ({"fibres": (0, 1)}, "give both"),
        ({"mask": np.full((5, 4), 255)}, "between 0 and 1"),
        ({"stimuli": Stimulus(np.ones(4), 0)}, "region has shape"),
        ({"diffusion": np.ones((5, 4)).tolist()}, "5 entries for 2 fields"),
    ],
)
def test_tissue_that_does_not_fit_is_refused(options, message):
    with pytest.raises(dynax.InputError, match=message):
        dynax.simulate(AlievPanfilov(**options), np.zeros((2, 5, 4), np.float32), 1)
