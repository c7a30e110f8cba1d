import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dynax
from dynax.core import replace_parameters
from dynax.studies._cylinder import frequency, run
from dynax.systems import CylinderFlow, Obstacle, _d2q9, _flow_step

KEY = jax.random.key(0)
SHAPE = (16, 40)


@pytest.fixture
def quick_compilation():
    """For runs so short that optimising them would take most of the time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@eqx.filter_jit
def advance(flow, state, steps):
    """Half the compile time of `simulate`, which also prepares to locate a blow-up."""
    loop = flow.loop(state, "forward")
    return loop.leave(loop.advance(loop.enter(state), jnp.zeros(steps)))


def slab(lower, upper):
    """A channel whose walls are an obstacle's surface, at these heights."""
    y = np.arange(SHAPE[0])[:, None] + np.zeros(SHAPE)
    distance = np.minimum(y - lower, upper - y)
    return Obstacle(distance < 0, distance, radius=5.0)


@pytest.fixture(scope="module")
def slab_runs():
    """Steady flows between walls at several places within the same cells."""
    walls = [(1.5, 13.5), (1.2, 13.9), (1.85, 13.3)]
    flows = [CylinderFlow(slab(*wall), reynolds=1.0, speed=0.02) for wall in walls]
    return [
        (wall, flow, np.asarray(advance(flow, flow.rest_state(SHAPE), 2304)))
        for wall, flow in zip(walls, flows, strict=True)
    ]


def test_walls_between_cells_give_poiseuille_flow(slab_runs):
    for (lower, upper), flow, state in slab_runs:
        y = np.arange(2, 14)
        parabola = np.polynomial.Polynomial.fit(y, state[0, y, 24], 2)
        np.testing.assert_allclose(parabola(y), state[0, y, 24], atol=2e-6)
        np.testing.assert_allclose(parabola.roots(), [lower, upper], atol=0.06)
        viscosity = 0.02 * 5.0 / 1.0
        gradient = (state[2, 8, 25] - state[2, 8, 23]) / 2
        assert gradient == pytest.approx(viscosity * parabola.deriv(2)(8), rel=0.01)
        vorticity = flow.outputs(state)["vorticity"]
        np.testing.assert_allclose(vorticity[y[1:-1], 24], -parabola.deriv()(y[1:-1]), atol=1e-5)
        assert not state[:, flow.obstacle.mask].any()


def test_what_flows_in_flows_out(slab_runs):
    _, _, state = slab_runs[0]
    np.testing.assert_allclose(state[0, :, 8:-8].sum(axis=0), 12 * 0.02, rtol=1e-4)


@pytest.mark.long
def test_the_channel_has_the_drag_and_shedding_of_schafer_and_turek():
    metrics = run("smoke").metrics
    assert metrics["drag"] == pytest.approx(5.5795, rel=0.02)
    assert 0.295 < metrics["strouhal"] < 0.305
    assert metrics["peak_drag"] == pytest.approx(3.23, rel=0.04)


def test_frequency_is_found_between_samples():
    assert frequency(3 + np.sin(2 * np.pi * np.arange(200) / 37.3)) == pytest.approx(1 / 37.3, 1e-4)
    assert np.isnan(frequency(np.arange(10.0)))


def test_no_wave_grows_on_the_fastest_flow_of_the_thesis(float64):
    """Three times its inflow, at its lowest viscosities, for every wavelength and direction."""

    @jax.jit
    @jax.jacfwd
    def send(moments, viscosity):
        collided = _d2q9.collide(_d2q9.Moments(*moments[:, None, None]), 1 / (3 * viscosity + 0.5))
        return _d2q9.population(collided)[:, 0]

    k = np.linspace(-np.pi, np.pi, 31)
    phases = np.exp(-1j * (k[:, None, None] * _d2q9.CX + k[:, None] * _d2q9.CY))
    gather = np.array(_d2q9.moments_of(np.eye(9)))
    corners = [(0.06, 4e-4), (0.15, 1e-3)]
    for (speed, viscosity), angle in itertools.product(corners, (0, 0.4, np.pi / 4)):
        uniform = _d2q9.equilibrium(speed * np.cos(angle), speed * np.sin(angle), 0.0)
        sent = np.asarray(send(np.array(uniform), viscosity))
        assert abs(np.linalg.eigvals(gather @ (phases[..., None] * sent))).max() < 1 + 1e-12


def test_sound_leaves_by_the_outlet_and_uniform_flow_remains(quick_compilation):
    flow = CylinderFlow(np.zeros((3, 200), bool), reynolds=100)
    uniform = np.asarray(flow.rest_state((3, 200)))
    pulse = 1e-3 * np.exp(-(((np.arange(200) - 120) / 15) ** 2))
    start = uniform + np.outer([1, 0, _d2q9.SOUND_SPEED, 0, 0], pulse)[:, None].astype(np.float32)
    assert abs(advance(flow, start, 256) - uniform).max() < 0.05 * pulse.max()


def test_derivatives_match_finite_differences(float64, quick_compilation):
    circle = Obstacle.cylinders(SHAPE, [(7.3, 10.1, 3.2)])
    start = CylinderFlow(circle).rest_state(SHAPE, jnp.float64)

    def drag(values, adjoint):
        reynolds, speed, growth, scale = values
        obstacle = Obstacle(circle.mask, circle.distance - growth, circle.radius)
        flow = CylinderFlow(obstacle, reynolds=10 * reynolds, speed=0.05 * speed)
        final = dynax.simulate(flow, scale * start, 12, adjoint=adjoint, throw=False).final
        return flow.forces(final)[0]

    at = np.array([1.0, 1.0, 0.0, 1.0])
    forward = jax.jit(lambda at, way: jax.jvp(lambda v: drag(v, "forward"), (at,), (way,)))
    slopes = [(forward(at + h, h)[0] - forward(at - h, h)[0]) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert np.abs(slopes).min() > 1e-4
    np.testing.assert_allclose([forward(at, way)[1] for way in np.eye(4)], slopes, rtol=1e-5)
    gradient = jax.jit(jax.grad(drag), static_argnums=1)(at, "checkpointed")
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5)


def test_the_gpu_form_of_a_step_agrees_on_any_mask_and_under_vmap(monkeypatch, quick_compilation):
    mask = np.random.default_rng(0).random(SHAPE) < 0.2
    flow = CylinderFlow(mask, reynolds=5, channel=True)
    start = np.random.default_rng(1).normal(0, 0.01, (5, *SHAPE)).astype(np.float32)
    speeds = np.array([0.02, 0.05], np.float32)

    def step(speed):
        return replace_parameters(flow, {"speed": speed}).step(jnp.asarray(start))

    expected = list(map(jax.jit(step), speeds))
    monkeypatch.setattr(_flow_step, "on_cpu", lambda: False)
    np.testing.assert_allclose(jax.jit(jax.vmap(step))(speeds), expected, atol=2e-8)


def test_physical_units_rescale_the_lattice(slab_runs):
    _, lattice, state = slab_runs[1]
    dx, dt = 0.01, 0.002
    physical = replace_parameters(lattice, {"speed": lattice.speed * dx / dt, "dx": dx, "dt": dt})
    scaled = advance(physical, physical.rest_state(SHAPE), 2304)
    expected, found = lattice.outputs(state), physical.outputs(scaled)
    for name, unit in {"ux": dx / dt, "uy": dx / dt, "density": 1, "vorticity": 1 / dt}.items():
        np.testing.assert_allclose(np.asarray(found[name]) / unit, expected[name], atol=1e-6)
    drag = float(lattice.forces(state)[0])
    assert float(physical.forces(scaled)[0]) == pytest.approx(drag * dx**3 / dt**2, rel=1e-3)


def test_the_ready_made_obstacles_have_the_sizes_of_the_thesis():
    one, three = Obstacle.one_cylinder(), Obstacle.three_cylinders()
    assert (one.shape, three.shape, one.radius, three.radius) == ((180, 520), (360, 1040), 20, 20)
    np.testing.assert_allclose(np.argwhere(one.mask).mean(axis=0), (90, 130))
    assert three.mask.sum() == pytest.approx(np.pi * (20**2 + 15**2 + 25**2), rel=0.015)
    assert Obstacle(one.mask).radius == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: CylinderFlow(reynolds=0), "reynolds must be"),
        (lambda: CylinderFlow(np.zeros(9, bool)), "axes"),
        (lambda: CylinderFlow(np.full(SHAPE, 0.5)), "threshold"),
        (lambda: CylinderFlow(~Obstacle.one_cylinder(SHAPE).mask), "whole column"),
        (lambda: Obstacle(np.eye(5), np.eye(5)), "negative inside"),
        (lambda: Obstacle(np.eye(5), np.eye(4)), "mask's shape"),
        (lambda: Obstacle.cylinders(SHAPE, [(50, 5, 2)]), "covers no cell"),
        (lambda: Obstacle.cylinders(SHAPE, (8, 5, 2)), "list of"),
        (lambda: jax.jit(Obstacle)(np.eye(5)), "cannot be traced"),
        (lambda: CylinderFlow(np.eye(5)).initial_state(KEY, SHAPE), "obstacle's shape"),
        (lambda: dynax.simulate(CylinderFlow(speed=1), jnp.zeros((5, *SHAPE)), 1), "unstable"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(dynax.InputError, match=message):
        attempt()
