import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import KDTree

import dynax
from benchmarks.boids import all_pairs_run
from dynax.systems import Boids, Flock, _neighbours
from tests.helpers import assert_both_derivatives_match_differences

AGENTS = 301

# Small problems spend their time compiling.
by_all_pairs = jax.jit(all_pairs_run)


def final(system, flock, steps=1, **options):
    return dynax.simulate(system, flock, steps, **options).final


def layouts():
    """Arrangements that break cell lists of a fixed capacity, or careless ones."""
    random = np.random.default_rng(0)
    even = random.uniform(-480, 480, (AGENTS, 2))
    centres = random.uniform(-400, 400, (4, 2))[np.arange(AGENTS) % 4]
    return {
        "even": even,
        "clusters": centres + even / 12,
        "one cell": even / 100,
        "one point": np.full_like(even, 7.0),
        "a knot among strays": np.where(np.arange(AGENTS)[:, None] < 270, even / 50, even),
        "a row": even * [1, 0],
        "a column": even * [0, 1],
        "on cell edges": np.round(even / 50.5) * 50.5 + (np.arange(AGENTS) % 2)[:, None] * 1e-9,
    }


def flock_at(position):
    return Flock(position, np.random.default_rng(1).normal(0, 2, position.shape))


@pytest.mark.parametrize("radius", [0.5, 50.0, 2000.0])
def test_cell_lists_agree_with_all_pairs(float64, radius):
    system = Boids(radius=radius, separation_radius=0.4 * radius if radius < 1 else 60.0)
    for name, position in layouts().items():
        flock = flock_at(position)
        expected = by_all_pairs(system, flock, 1)
        np.testing.assert_allclose(final(system, flock), expected, atol=1e-10, err_msg=name)


@pytest.mark.parametrize(("count", "on_cpu"), [(1, True), (20_000, True), (5_000, False)])
def test_every_neighbour_is_counted_once(monkeypatch, count, on_cpu):
    """A GPU's schedule is run here too."""
    monkeypatch.setattr(_neighbours, "on_cpu", lambda: on_cpu)
    random = np.random.default_rng(2)
    # Whole numbers make the distances exact.
    points = np.round(random.normal(size=(count, 2)) * random.choice([20, 1000], (count, 1)))

    def is_near(_, own, other):
        return ((own[0] - other[0]) ** 2 + (own[1] - other[1]) ** 2 < 30.5**2).astype(jnp.float32)

    @jax.jit
    def neighbours(points):
        return _neighbours.sum_over_neighbours(is_near, (), list(points.T), 30.5, "forward")

    expected = KDTree(points).query_ball_point(points, 30.5, return_length=True)
    np.testing.assert_array_equal(neighbours(points), expected)


def test_both_derivatives_match_finite_differences(float64):
    flock = flock_at(layouts()["a knot among strays"][-60:] * [1, 0.2])
    leaves, layout = jax.tree.flatten((Boids(box=900.0), flock))
    random = np.random.default_rng(3)
    weights = random.normal(size=flock.position.shape)

    def loss(leaves, adjoint="checkpointed"):
        end = final(*jax.tree.unflatten(layout, leaves), 5, adjoint=adjoint, throw=False)
        return jnp.sum(weights * (end.position + 10 * end.velocity))

    assert_both_derivatives_match_differences(loss, leaves, random)


def test_an_ensemble_of_gradients_matches_all_pairs_even_at_a_standstill():
    system = Boids(box=150.0)
    moving = flock_at(layouts()["even"][:20].astype(np.float32) / 8)
    piled = Flock(np.zeros((20, 2)), np.zeros((20, 2)))
    flocks = jax.tree.map(lambda *x: jnp.asarray(np.stack(x), jnp.float32), moving, piled)

    def gradients(run):
        loss = jax.grad(lambda flock: jnp.sin(run(flock).velocity).sum())
        return np.array(jax.jit(jax.vmap(loss))(flocks))

    found = gradients(system.step)
    assert np.isfinite(found).all()
    expected = gradients(lambda flock: all_pairs_run(system, flock, 1))
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


def test_walls_reflect_however_often_they_are_crossed(float64):
    alone = Boids(cohesion=0, alignment=0, separation=0, propulsion=0, box=100.0)
    position, velocity = np.zeros((2, AGENTS, 2))
    position[:2], velocity[:2] = [[48, -49], [0, 0]], [[5, -3], [180, -260]]
    end = final(alone, Flock(position, velocity))
    np.testing.assert_allclose(end.position[:2], [[47, -48], [-20, -40]])
    np.testing.assert_allclose(end.velocity[:2], [[-5, 3], [180, 260]])


def test_the_defaults_flock():
    def describe(flock):
        position, velocity = map(np.asarray, flock)
        tree, heading = KDTree(position), velocity / np.hypot(*velocity.T)[:, None]
        i, j = tree.query_pairs(50, output_type="ndarray").T
        agreement = np.sum(heading[i] * heading[j], axis=1).mean()
        return agreement, 2 * len(i) / len(position), tree.query(position, 2)[0][:, 1].min()

    start = jax.jit(lambda key: Boids().initial_state(key))(jax.random.key(0))
    agreement, neighbours, closest = describe(start)
    assert abs(agreement) < 0.1 and neighbours < 9 and closest > 3
    assert 0.2 <= np.hypot(*start.velocity.T).min() < np.hypot(*start.velocity.T).max() <= 5

    end = final(Boids(), start, 500)
    agreement, neighbours, closest = describe(end)
    assert agreement > 0.8 and neighbours > 18 and closest > 1
    assert np.abs(end.position).max() <= 500


def test_a_start_that_is_not_finite_is_refused(float64):
    flock = jax.jit(lambda: Boids().rest_state((AGENTS,), jnp.float64))()
    assert list(Boids().outputs(flock)) == ["x", "y", "vx", "vy"]
    with pytest.raises(dynax.InputError, match="initial state holds NaN"):
        final(Boids(), flock._replace(position=flock.position.at[3].set(jnp.nan)))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Boids(radius=0), "radius must be finite and positive"),
        (lambda: Boids(cohesion=-1), "cohesion must be finite and zero or positive"),
        (lambda: Boids().initial_state(jax.random.key(0), (8, 8)), "grid with 1 axes"),
        (lambda: final(Boids(), np.zeros((4, 9))), "needs a Flock"),
        (lambda: final(Boids(), flock_at(np.zeros((9, 3)))), r"shape \(agents, 2\)"),
        (lambda: final(Boids(), flock_at(np.zeros((9, 2), int))), "both be float32"),
        (lambda: final(Boids(speed=np.ones(9)), flock_at(np.zeros((9, 2)))), "give one number"),
        (lambda: final(Boids(dt=20), flock_at(np.zeros((9, 2)))), "unstable"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(dynax.InputError, match=message):
        attempt()
