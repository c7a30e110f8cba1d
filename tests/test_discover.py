import dataclasses
import functools
import json
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pymatreader
import pytest
from scipy.integrate import solve_ivp

import dynax
from dynax import InputError, cameras, discover, tracking
from dynax.discover._fit import untrained
from dynax.discover._motion import Motion
from dynax.discover._shooting import weights_of, with_structure
from dynax.tracking.volume import camera_rig
from dynax.training import Settings
from tests.helpers import assert_gradient_matches_differences

KEY = jax.random.key(0)
STORED = Path(__file__).parent / "stored" / "format-1"


def integrate(rates, starts, times):
    options = {"t_eval": times, "rtol": 1e-10, "atol": 1e-12, "method": "DOP853"}
    span = (0, times[-1])
    return np.stack([solve_ivp(lambda _, y: rates(*y), span, x, **options).y.T for x in starts])


def swings(friction=0.0, starts=((2.0, 0.0), (0.5, 1.0), (-1.2, 0.5)), duration=25):
    times = np.arange(0, duration, 0.05)
    return times, integrate(lambda q, v: (v, -2 * np.sin(q) - friction * v), starts, times)


def cells(x, y):
    return np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)


@functools.cache
def conservative():
    times, states = swings()
    data = discover.trajectories(times, states[..., :1], states[..., 1:])
    return discover.fit(data, "hamiltonian", key=KEY)


@functools.cache
def flow():
    random, times = np.random.default_rng(0), np.arange(0, 6, 0.1)
    paths = integrate(cells, random.uniform(0.2, 2.9, (40, 2)), times)
    data = discover.trajectories(times, paths + 0.002 * random.normal(size=paths.shape))
    return data, discover.fit(data, "divergence-free", key=KEY)


def drawn(structure, axes, momenta=False, **options):
    """A model with random weights."""
    times = np.arange(0, 20, 0.1)
    phases = np.outer(times, 1 + np.arange(axes) / 3)
    data = discover.trajectories(times, np.sin(phases), 3 * np.cos(phases) if momenta else None)
    order = 1 if structure == "divergence-free" else 2
    model = untrained(Motion.of(data, order), structure, KEY, width=4, **options)
    weights, rebuild = weights_of(model)
    return rebuild(weights + 0.3 * np.random.default_rng(0).normal(size=weights.shape))


@pytest.mark.parametrize("separable", [True, False])
@pytest.mark.parametrize("momenta", [True, False])
def test_energy_changes_only_by_friction(momenta, separable, float64):
    states = np.random.default_rng(1).normal(size=(20, 4))
    models = [drawn(name, 2, momenta, separable=separable) for name in ("hamiltonian", "friction")]

    @eqx.filter_jit
    def powers(model):
        return jax.vmap(lambda x: jax.jvp(model.energy, (x,), (model.vector_field(x),))[1])(states)

    assert models[0].layout.p_is_velocity != momenta
    np.testing.assert_allclose(powers(models[0]), 0, atol=1e-12)
    assert (powers(models[1]) < -1e-8).all()


@pytest.mark.parametrize("axes", [2, 3])
def test_a_divergence_free_field_has_none(axes, float64):
    model = drawn("divergence-free", axes)
    slopes = jax.jit(jax.jacfwd(lambda x: model.vector_field(x)))
    found = np.asarray(slopes(np.linspace(-0.4, 0.7, axes)))
    assert abs(np.trace(found)) < 1e-12 < np.abs(np.diag(found)).min()


@pytest.mark.parametrize("adjoint", ["checkpointed", "backsolve"])
def test_each_adjoint_matches_differences(adjoint, float64):
    model, times = drawn("friction", 1), np.array([0, 0.3, 0.4, 1.5, 2.0])
    measured = np.array([[0.5], [0.2], [np.nan], [-0.3], [0.1]])

    def loss(point):
        own = with_structure(model, point[0])
        options = {"adjoint": adjoint, "tolerance": 1e-11}
        return discover.trajectory_loss(own, point[1], times, measured, **options)

    assert_gradient_matches_differences(loss, (model.structure, jnp.array([0.5, -0.4])), step=1e-5)


def test_only_the_backsolve_adjoint_has_constant_memory(float64):
    model = drawn("free", 1)

    def memory(adjoint, steps):
        fixed, times = dataclasses.replace(model, solver=diffrax.Euler()), [0, steps * 0.1]

        def end(start):
            return discover.solve(fixed, start, times, adjoint=adjoint, max_steps=steps + 1).sum()

        compiled = jax.jit(jax.grad(end)).lower(np.ones(2)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory("backsolve", 100_000) == memory("backsolve", 100)
    assert memory("checkpointed", 100_000) > 3 * memory("checkpointed", 100)


def test_a_learned_energy_is_the_true_one_and_lasts_1000_periods(float64):
    model = conservative()
    states = np.random.default_rng(0).uniform(-1.5, 1.5, (50, 2))
    true = states[:, 1] ** 2 / 2 - 2 * np.cos(states[:, 0])
    assert np.std(jax.vmap(model.energy)(states) - true) < 1e-3 * np.std(true)

    start, period = np.array([1.5, 0.0]), 5.164  # from the elliptic integral
    model = dataclasses.replace(model, dt=model.longest_dt)
    steps = 100 * int(np.ceil(10 * period / model.dt))
    swing = model.energy(start) - model.energy(np.zeros(2))

    def drift(model):
        energies = dynax.simulate(model, start, steps, every=100, observe=model.energy).ys
        return np.abs(energies - model.energy(start)).max() / swing

    assert drift(model) < 1e-4 and drift(dataclasses.replace(model, symplectic=False)) > 1e-3


def test_a_fit_stops_at_its_target():
    def tracks(*starts):
        times, states = swings(0.1, starts, 10)
        return discover.trajectories(times, *np.split(states.astype(np.float32), 2, axis=-1))

    data, held_out = tracks((2, 0), (-1.8, 0), (1.4, 0), (-0.8, 0)), tracks((1.2, 1))

    def error(**goal):
        return discover.rollouts(discover.fit(data, key=KEY, **goal), held_out).rmse()

    best = error()
    assert 3 * best < error(target=0.01, held_out=held_out, on="derivatives") <= 0.01
    assert 3 * best < error(target=0.01, samples=20, on="derivatives")
    assert error(target=1e-9, held_out=held_out) == best
    with pytest.raises(InputError, match="give `target` too"):
        error(held_out=held_out)


def test_positions_alone_with_noise_gaps_and_uneven_times():
    random, (times, states) = np.random.default_rng(0), swings(friction=0.1)
    kept = [
        (random.random(len(times)) < 0.7) & (times % 8 > 0.6) & (times < end) for end in (25, 19, 9)
    ]
    noisy = states[..., 0] + 0.005 * random.normal(size=states.shape[:2])
    data = discover.trajectories(
        [times[k] for k in kept], [q[k] for q, k in zip(noisy, kept, strict=True)]
    )
    model = discover.fit(data, "friction", key=KEY)
    times, (truth,) = swings(0.1, [(1.0, 1.0)], 15)
    found = discover.solve(model, truth[0].astype(np.float32), 1.7e9 + times)
    assert np.abs(np.asarray(found) - truth).max() < 0.03
    assert discover.rollouts(model, discover.trajectories(times, truth[:, 0]), 200).rmse() < 0.02


def test_unknown_parameters_of_the_users_equations():
    def driven(state, t, stiffness, damping, drive):
        q, v = state
        return v, drive * jnp.cos(1.3 * t) - stiffness * q - damping * v

    times = np.arange(0, 30, 0.05)
    (states,) = integrate(
        lambda q, v, t: (v, 0.7 * np.cos(1.3 * t) - 40 * q - 0.2 * v, 1), [(0.3, 0, 0)], times
    )
    guess = dynax.systems.ODE(driven, {"stiffness": 1.0, "damping": 1.0, "drive": 0.0}, dt=1)
    model = discover.discover(
        discover.trajectories(times, states[:, 0]), [guess], key=KEY
    ).best.model
    truth = {"stiffness": 40, "damping": 0.2, "drive": 0.7}
    assert model.structure.parameters == pytest.approx(truth, rel=2e-3)
    with pytest.raises(InputError, match="cannot hold your own function"):
        discover.save("unused", model)


@pytest.mark.parametrize("adjoint", ["checkpointed", "backsolve"])
@pytest.mark.long
def test_gradient_descent_through_the_solver(adjoint):
    times, states = swings(friction=0.1, duration=10)
    states = states.astype(np.float32)
    data = discover.trajectories(times, states[..., :1], states[..., 1:])
    settings = Settings(steps=80, batch=8, learning_rate=0.05, optimiser="adam")
    options = {"on": "trajectories", "window": 4, "width": 8, "depth": 1, "settings": settings}
    model = discover.fit(data, "free", key=KEY, adjoint=adjoint, **options)
    assert model.vector_field(np.float32([0.8, 0]))[1] == pytest.approx(-2 * np.sin(0.8), rel=0.15)
    if adjoint == "checkpointed":
        early = discover.fit(
            data, "free", key=KEY, adjoint=adjoint, target=0.5, held_out=data, **options
        )
        assert 2 * discover.rollouts(model, data).rmse() < discover.rollouts(early, data).rmse()


def test_the_thesis_penalty_shrinks_the_field():
    times, states = swings()
    data = discover.trajectories(times, *np.split(states.astype(np.float32), 2, axis=-1))
    settings = Settings(steps=300, batch=64, learning_rate=0.01, optimiser="adam")
    model = discover.fit(data, "thesis", key=KEY, width=16, settings=settings)
    found = np.asarray(jax.vmap(model.vector_field)(data.values))
    true = np.column_stack([data.values[:, 1], -2 * np.sin(data.q[:, 0])])
    assert 0.7 < np.sum(found * true) / np.sum(true**2) < 0.99


@pytest.mark.long
def test_drift_and_diffusion_of_a_random_walk_seen_with_noise():
    random, positions = np.random.default_rng(0), np.zeros((200, 100, 1))
    positions[:, 0] = random.uniform(-20, 20, (200, 1))
    for n in range(99):
        diffusivity = 0.1 + 0.05 * np.tanh(positions[:, n] / 10)
        kicks = np.sqrt(2 * diffusivity) * random.normal(size=(200, 1))
        positions[:, n + 1] = positions[:, n] + 0.05 + kicks
    data = discover.trajectories(
        np.arange(100), positions + 0.1 * random.normal(size=(200, 100, 1))
    )
    model = discover.fit(data, "drift", key=KEY)
    assert discover.mean_transport(model, data)[0] == pytest.approx([0.05], abs=0.01)
    for x in (-15.0, 15.0):
        expected = 0.1 + 0.05 * np.tanh(x / 10)
        assert model.diffusivity(np.array([x]))[0, 0] == pytest.approx(expected, rel=0.15)

    walker, start = discover.Langevin(model), jnp.zeros(1)
    ends = jax.vmap(lambda key: dynax.simulate(walker, walker.start(start, key), 10).final[0])(
        jax.random.split(KEY, 2000)
    )
    assert np.var(np.asarray(ends)) == pytest.approx(2 * 0.1 * 10, rel=0.15)


@pytest.mark.long
def test_a_coarsely_sampled_trap_with_gaps():
    random, decay, q = np.random.default_rng(0), np.exp(-0.5), np.zeros(8000)
    for n in range(7999):  # exactly dq = -0.5 q dt + √2 dW
        q[n + 1] = decay * q[n] + np.sqrt(2 * (1 - decay**2)) * random.normal()
    times = np.flatnonzero(np.arange(8000) % 2000 < 1500)
    data = discover.trajectories(times, q[times])
    model = discover.fit(data, "drift", key=KEY)
    left, right = (np.asarray(model.vector_field(np.array([x])))[0] for x in (-1.5, 1.5))
    assert (left - right) / 3 == pytest.approx(0.5, rel=0.1)
    assert discover.mean_transport(model, data)[1][0, 0] == pytest.approx(1, rel=0.1)


@pytest.mark.long
def test_a_ring_down_with_spikes_is_judged_while_it_moves():
    times = np.arange(0, 40, 0.05)
    q = np.exp(-0.12 * times) * np.cos(3 * times) + 0.01 * np.random.default_rng(0).normal(size=800)
    q[[200, 500]] += 0.8
    found = discover.discover(discover.trajectories(times, q), ["drift", "friction"], key=KEY)
    assert found.ranking[0].structure == "friction"
    expected = {"q": -9 - 0.12**2, "q'": -0.24}
    assert found.formula.model.coefficients()["q'"] == pytest.approx(expected, rel=0.03)


def test_a_field_guides_the_linker_where_steps_exceed_the_spacing():
    data, model = flow()
    random, times = np.random.default_rng(1), np.arange(0, 4, 0.5)
    paths = integrate(cells, random.uniform(0.4, 2.7, (100, 2)), times)
    paths += 0.002 * random.normal(size=paths.shape)
    predictor = discover.field_predictor(model, data, dt=0.5)
    for known in (2, 5):
        history = np.where(np.arange(5)[:, None] < 5 - known, np.nan, paths[:, :5])
        mean, covariance = tracking.predict(predictor, history)
        misses = paths[:, 5] - mean
        straight = paths[:, 5] - 2 * paths[:, 4] + paths[:, 3]
        assert np.std(misses) < 0.1 * np.std(straight)
        assert 0.6 < np.std(misses) / np.sqrt(covariance[0, 0, 0]) < 1.6

    frames = np.repeat(np.arange(len(times)), 100)
    points = pandas.DataFrame(paths.swapaxes(0, 1).reshape(-1, 2), columns=["x", "y"])
    linked = tracking.link(points.assign(frame=frames), 0.6, predictor=predictor)
    particles = linked["particle"].to_numpy().reshape(len(times), 100)
    assert np.mean(particles[-1] == particles[-2]) > 0.9


@pytest.mark.long
def test_seeded_tracks_follow_the_flow():
    data = flow()[0]
    data = dataclasses.replace(data, values=data.values.astype(np.float32))
    forecaster = discover.fit_track_forecaster(data, key=KEY, width=32, depth=1, steps=400)
    seeds = np.random.default_rng(2).uniform(0.8, 2.3, (30, 2)).astype(np.float32)
    truth = integrate(cells, seeds, np.arange(0, 2.05, 0.1))[:, 1:]
    found = discover.seed_tracks(forecaster, seeds, 20)
    assert np.std(found - truth) < 0.15 * np.std(truth - seeds[:, None])


@pytest.mark.long
def test_a_gradient_through_cameras_triangulation_and_the_loss(float64):
    model, times = drawn("divergence-free", 3), np.linspace(0, 1, 5)
    rig = camera_rig(4.0, 64)
    random = np.random.default_rng(0)
    paths, errors = random.uniform(-1, 1, (3, 5, 3)), 0.1 * random.normal(size=(3, 4, 5, 2))

    def loss(point):
        def of_one(path, error):
            seen = cameras.triangulate(point[0], cameras.project(rig, path) + error).points
            own = with_structure(model, point[1])
            return discover.trajectory_loss(own, seen[0], times, seen, tolerance=1e-11)

        return jax.vmap(of_one)(point[2], errors).sum()

    point = jax.tree.map(lambda x: jnp.asarray(x, float), (rig, model.structure, paths))
    assert_gradient_matches_differences(loss, point, step=1e-6, tolerance=1e-4)


def test_saved_fields_come_back_whole(tmp_path, float64):
    for name, model in {"energy": conservative(), "flow": flow()[1]}.items():
        discover.save(tmp_path / name, model)
        assert eqx.tree_equal(discover.load(tmp_path / name), model)
    with pytest.raises(InputError, match="not a vector field"):
        discover.load(STORED / "unet")


@pytest.mark.parametrize(
    "folder", sorted((STORED.parent / "fields-1").iterdir()), ids=lambda p: p.name
)
def test_fields_of_format_1_open(folder):
    example, model = json.loads((folder / "example.json").read_bytes()), discover.load(folder)
    state = np.array(example["state"])
    np.testing.assert_allclose(dynax.simulate(model, state, 10).final, example["after_10"], 1e-9)
    if "diffusivity" in example:
        np.testing.assert_allclose(model.diffusivity(state), example["diffusivity"], 1e-9)


@pytest.mark.long
def test_the_real_pendulum(real_data):
    file = pymatreader.read_mat(next((real_data / "pendulum").glob("*.mat")))

    def tracks(swings):
        times = [0.001 * np.arange(swing.shape[1]) for swing in swings]
        angles, speeds = ([swing[n] for swing in swings] for n in (0, 1))
        return discover.trajectories(times, angles, speeds, names=["θ", "ω"])

    found = discover.discover(tracks(file["Y_id"]), key=KEY)
    assert found.ranking[0].structure == "friction"
    assert found.formula.model.coefficients()["ω"]["sin(θ)"] == pytest.approx(64.2, rel=0.01)
    for swing in file["Y_vad"]:
        angles = discover.solve(found.best.model, swing[:, 0], 0.001 * np.arange(swing.shape[1]))
        assert np.sqrt(np.mean((np.asarray(angles)[:, 0] - swing[0]) ** 2)) <= 0.025


def test_the_command_finds_a_conservative_law_with_momenta(run):
    times = np.arange(0, 30, 0.1)
    states = integrate(lambda q, p: (p / 2.5, q - q**3), [(0.3, 0.2), (1.7, 0), (-1.2, 0.1)], times)
    table = pandas.DataFrame(states.reshape(-1, 2), columns=["Q", "P"])
    table.assign(time=np.tile(times, 3)).to_csv("well.csv", sep=";", decimal=",", index=False)
    results = run("discover well.csv --time time --q Q --p P --structure hamiltonian friction")
    assert results["structure"] == "hamiltonian" and results["rollout_samples"] >= 50
    assert results["rollout_rmse"] < 1e-3
    assert results["coefficients"]["Q"] == pytest.approx({"P": 0.4}, rel=1e-3)
    assert results["coefficients"]["P"] == pytest.approx({"Q": 1, "Q³": -1}, rel=1e-3)
    assert discover.load(results["model"]).equations() == results["equations"]
    assert Path(results["figure"]).stat().st_size


@pytest.mark.long
def test_the_command_reads_what_the_tracker_writes(run):
    random = np.random.default_rng(0)
    steps = random.normal([0.5, -0.2], 1, (70, 100, 2))
    positions = random.uniform(0, 500, (100, 2)) + steps.cumsum(axis=0)
    frames, particles = np.indices((70, 100)).reshape(2, -1)
    table = pandas.DataFrame({"frame": frames, "particle": particles})
    table[["x", "y"]] = positions.reshape(-1, 2)
    dynax.io.write_tracks("tracks.csv", table.sample(frac=0.98, random_state=0))
    results = run("discover tracks.csv --dt 0.5 --structure drift")
    assert results["drift"] == pytest.approx([1, -0.4], abs=0.08)
    assert results["diffusivity"] == pytest.approx([1, 1], rel=0.1)
    assert results["rollout_rmse"] < 0.5 * results["baselines"]["still"]


def test_bad_tables_are_refused_with_the_cause(refuse, tmp_path):
    t = np.arange(60.0)
    table = pandas.DataFrame({"t": t, "a": np.sin(t / 5), "b": np.cos(t / 5), "level": 1.0})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.assign(t=t // 2).to_csv(tmp_path / "twice.csv", index=False)
    table[:10].to_csv(tmp_path / "short.csv", index=False)
    refuse("discover a.csv", "has no column x; name the positions among t, a, b, level")
    refuse("discover a.csv --q c", "no column named c")
    refuse("discover a.csv --q a --p a", "named twice")
    refuse("discover a.csv --q a --p b level", "give one p for each")
    refuse("discover a.csv --q a level", "a.csv: level never changes")
    refuse("discover a.csv --q a --structure divergence-free", "at least two coordinates")
    refuse("discover a.csv --q a --samples 500", "no track has the 505 samples")
    refuse("discover twice.csv --q a", "time 0 comes more than once")
    refuse("discover short.csv --q a", "record more")


def test_tracks_are_gathered_in_any_order():
    times, random = np.arange(40.0), np.random.default_rng(0)
    order = random.permutation(40)
    shuffled = discover.trajectories(times[order], np.sin(times[order] / 9))
    assert (shuffled.time == times).all() and not shuffled.track.any()
    restarted = discover.trajectories(np.tile(times, 2), np.sin(np.arange(80) / 9))
    assert np.bincount(restarted.track).tolist() == [40, 40]
    wrapped = discover.trajectories(times, (0.4 * times) % (2 * np.pi))
    assert np.bincount(wrapped.track).tolist() == [16, 16, 8]


def test_a_random_walk_is_told_from_noise_on_a_smooth_path():
    random, times = np.random.default_rng(0), np.arange(4000.0)
    noise = random.normal(size=4000)
    paths = {"walk": noise.cumsum(), "noisy walk": noise.cumsum() + random.normal(size=4000)}
    for period in (12, 50, 400):
        paths |= {
            (period, s): np.sin(2 * np.pi * times / period) + s * noise for s in (0, 0.02, 0.2)
        }
    walks = [k for k, q in paths.items() if Motion.of(discover.trajectories(times, q), 1).is_random]
    assert walks == ["walk", "noisy walk"]
    for name, expected in {"walk": True, (50, 0): False}.items():
        short = discover.trajectories(times[:8], paths[name].reshape(-1, 8, 1))
        assert Motion.of(short, 1).is_random == expected
