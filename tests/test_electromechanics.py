import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dynax
from benchmarks.electromechanics import plain_run
from dynax.core import get_parameters, replace_parameters
from dynax.systems import AlievPanfilov, ElectroMechanics, Muscle, Stimulus
from tests.helpers import assert_both_derivatives_match_differences

GRID = (9, 12)
STEPS = 40

# Small problems spend their time compiling.
plainly = jax.jit(plain_run)


def final(system, state, steps=STEPS, **options):
    return dynax.simulate(system, state, steps, **options).final


def excited(system, grid=GRID):
    """A state with no symmetry, in float64."""
    random = np.random.default_rng(0)
    rest = jax.tree.map(np.asarray, system.rest_state(grid, jnp.float64))
    return rest._replace(
        electrical=random.random((2, *grid)) * [[[1.0]], [[0.3]]], stress=0.2 * random.random(grid)
    )


@pytest.mark.optimised
def test_the_statistics_of_chaos():
    """After t = 500 the area change has deviation 0.053, and correlation −0.29 with u."""
    system = ElectroMechanics()
    start = jax.jit(lambda key: system.initial_state(key))(jax.random.key(0))
    # The lattice follows the excitation, so it need only join in for the last of the transient.
    start = start._replace(electrical=final(system.electrical, start.electrical, 5000))
    records = dynax.simulate(system, start, 3750, every=125, observe=system.outputs).ys
    u, area = (np.ravel(records[name][10:]) for name in ("u", "area_change"))
    assert area.std() == pytest.approx(0.053, abs=0.004)
    assert np.corrcoef(u, area)[0, 1] == pytest.approx(-0.29, abs=0.04)
    assert area.min() > -1


SLOPES = np.random.default_rng(1).uniform(-1, 1, GRID)
CURVED = np.stack([SLOPES, np.ones(GRID)])


@pytest.mark.parametrize(("fibres", "eta"), [(None, 0.5), (CURVED, 0.5 - SLOPES / 2)])
def test_it_matches_the_equations_written_plainly(float64, fibres, eta):
    system = ElectroMechanics(fibres=fibres)
    state = excited(system)
    expected = plainly(state, eta, STEPS)
    assert expected.std() > 0.01
    np.testing.assert_allclose(system.area_change(final(system, state)), expected, atol=1e-11)


def test_fibres_have_no_favourite_axis_sign_or_length(float64):
    grid = GRID[::-1]
    system, turned = ElectroMechanics(fibres=CURVED), ElectroMechanics(fibres=-3 * CURVED[::-1].mT)
    state = excited(system)
    start = turned.rest_state(grid, jnp.float64)
    start = start._replace(electrical=state.electrical.mT, stress=state.stress.T)
    expected = final(system, state).displacement[::-1].mT
    end = jax.jit(functools.partial(final, throw=False))(turned, start)
    np.testing.assert_allclose(end.displacement, expected, atol=1e-11)


def test_a_run_can_be_resumed_and_rest_is_kept(float64):
    system = ElectroMechanics(fibres=CURVED)
    state = excited(system)
    twice = final(system, final(system, state))
    whole = plainly(state, 0.5 - SLOPES / 2, 2 * STEPS)
    np.testing.assert_allclose(system.area_change(twice), whole, atol=1e-11)
    for part in final(system, system.rest_state(GRID, jnp.float64)):
        np.testing.assert_allclose(part, 0, atol=1e-13)


def test_the_area_change_of_an_affine_map_is_its_determinant(float64):
    system, strain = ElectroMechanics(), np.array([[0.1, 0.3], [-0.2, -0.25]])
    rest = system.rest_state(GRID, jnp.float64)
    moved = np.einsum("ij,jrc->irc", strain, np.indices(rest.displacement.shape[1:]))
    outputs = system.outputs(rest._replace(displacement=moved))
    assert list(outputs) == ["u", "v", "active_stress", "area_change"]
    assert {value.shape for value in outputs.values()} == {GRID}
    np.testing.assert_allclose(outputs["area_change"], np.linalg.det(np.eye(2) + strain) - 1)


def test_stimuli_masks_and_fibres_come_from_the_excitation():
    mask, region = np.ones(GRID), np.zeros(GRID)
    mask[0, :3], region[3:6, 5:8] = 0, 1
    tissue = AlievPanfilov(mask=mask, stimuli=Stimulus(region, 5.0), fibres=(1, 0), anisotropy=0.5)
    system = ElectroMechanics(tissue, padding=3)
    state = system.rest_state(GRID)
    state = state._replace(electrical=state.electrical.at[0].set(1 - mask))
    run = jax.jit(functools.partial(final, t0=4.0, throw=False))
    end = run(system, state)
    np.testing.assert_allclose(end.electrical, run(tissue, state.electrical), atol=1e-5)
    assert not end.stress[0, :3].any()
    assert system.area_change(end)[4, 6] < -0.05
    down, across = np.abs(end.displacement).max(axis=(1, 2))
    assert down > 5 * across


def test_both_derivatives_match_finite_differences(float64):
    system = ElectroMechanics(fibres=CURVED, active_stiffness=9 + SLOPES, padding=3, substeps=2)
    leaves, layout = jax.tree.flatten((system, excited(system)))
    random = np.random.default_rng(2)

    def loss(leaves, adjoint="checkpointed"):
        system, state = jax.tree.unflatten(layout, leaves)
        end = final(system, state, 6, adjoint=adjoint, throw=False)
        return jnp.sum(SLOPES * sum(system.outputs(end).values()))

    assert_both_derivatives_match_differences(loss, leaves, random, floor=1e-8)


def test_an_ensemble_over_a_parameter(float64):
    system = ElectroMechanics()
    state = excited(system)

    def area(contractility):
        member = replace_parameters(system, {"contractility": contractility})
        return member.area_change(final(member, state, throw=False))

    slack, usual = jax.jit(jax.vmap(area))(jnp.array([0.0, 10.0]))
    np.testing.assert_allclose(slack, 0, atol=1e-13)
    np.testing.assert_allclose(usual, system.area_change(final(system, state)), atol=1e-12)
    assert get_parameters(system, ("dt", *system.free_parameters))["dt"] == system.dt


def test_the_stability_limit_is_sharp(float64):
    def growth(fraction):
        light = ElectroMechanics(mass=1e-3, damping=0.0, contractility=0.0)
        state = light.rest_state(GRID, jnp.float64)
        noise = 1e-9 * np.random.default_rng(3).normal(size=state.displacement.shape)
        system = replace_parameters(light, {"dt": fraction * light.largest_stable_dt(state)})
        end = final(system, state._replace(displacement=jnp.asarray(noise)), throw=False)
        return np.abs(end.displacement).max() / 1e-9

    assert growth(0.999) < 100
    assert not growth(1.05) < 1e4


REST = Muscle(np.zeros((2, 4, 4)), np.zeros((4, 4)), *np.zeros((2, 2, 25, 25)))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ElectroMechanics(AlievPanfilov(periodic=True)), "periodic=False"),
        (lambda: ElectroMechanics(padding=0), "padding must be a whole number"),
        (lambda: ElectroMechanics(mass=0), "mass must be finite and positive"),
        (lambda: ElectroMechanics(damping=-1), "damping must be finite and zero or positive"),
        (lambda: ElectroMechanics().initial_state(jax.random.key(0), (8,)), "grid with 2 axes"),
        (lambda: final(ElectroMechanics(), REST.electrical), "needs a Muscle"),
        (lambda: final(ElectroMechanics(padding=2), REST), "the state's displacement"),
        (lambda: final(ElectroMechanics(fibres=CURVED), REST), "fibres has shape"),
        (lambda: final(ElectroMechanics(mass=np.ones((4, 4))), REST), "mass has shape"),
        (lambda: final(ElectroMechanics(mass=1e-3), REST), "unstable"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(dynax.InputError, match=message):
        attempt()
