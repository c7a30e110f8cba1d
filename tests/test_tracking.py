"""Tracking in one view, against known paths, SciPy's searches and solvers, and real recordings."""

import equinox as eqx
import imageio.v3
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from dynax import InputError, analysis, io, plot, tracking
from dynax.cli import main

SIDE = 128
GRID = 16.0 + 24 * np.indices((5, 5)).reshape(2, -1).T


@pytest.fixture
def random():
    return np.random.default_rng(0)


def render(centres, sigma=1.55, height=100.0):
    x, y = np.exp(-0.5 * ((np.arange(SIDE) - np.transpose(centres)[..., None]) / sigma) ** 2)
    return height * y.T @ x


def misses(spots, truth):
    assert len(spots.position) == len(truth)
    return KDTree(spots.position).query(truth)[0]


def as_table(paths):
    """From (frame, particle, axis). NaN is unseen."""
    frame, particle = np.indices(paths.shape[:2]).reshape(2, -1)
    axes = dict(zip("xyz", paths.reshape(len(frame), -1).T, strict=False))
    return pandas.DataFrame({"frame": frame, "particle": particle, **axes}).dropna()


def links(table):
    table = table.sort_values(["particle", "frame"])
    is_link = np.diff(table["particle"]) == 0
    return set(zip(table.index[:-1][is_link], table.index[1:][is_link], strict=True))


def agreement(paths, *arguments, **options):
    truth = as_table(paths)
    true, found = links(truth), links(tracking.link(truth, *arguments, **options))
    return len(true & found) / len(true | found)


def test_spots_are_centred_despite_noise_and_uneven_light(random):
    truth = GRID + random.random(GRID.shape)
    image = render(truth) + 50 + 0.5 * np.arange(SIDE)
    assert misses(tracking.locate(image, 7), truth).max() < 0.03
    image += 5 * random.normal(size=image.shape)
    detector = tracking.fit_detector([1000 - image], invert=True)
    # The Cramér-Rao bound is 0.056 px.
    assert detector.diameter == 7
    assert np.sqrt(np.mean(misses(detector(1000 - image), truth) ** 2)) < 0.085


def test_noise_alone_holds_no_spots(random):
    noise = random.normal(size=(SIDE, SIDE))
    for image in (noise, ndimage.gaussian_filter(noise, 1, mode="wrap"), 0 * noise + 7):
        assert len(tracking.locate(image, 7).position) == 0


def test_a_flat_disc_is_one_spot(random):
    truth = GRID[::2] + random.random(GRID[::2].shape)
    y, x = np.indices((SIDE, SIDE))
    image = sum(100 * np.clip(6 - np.hypot(x - a, y - b), 0, 1) for a, b in truth)
    assert misses(tracking.locate(image + random.normal(size=x.shape), 11), truth).max() < 0.1


def test_masks_missing_pixels_and_still_dirt_are_left_out():
    dirt, mask = render(GRID[:5] + 12), np.indices((SIDE, SIDE))[1] < 76
    images = [dirt + render(GRID + shift) for shift in (0, 6, -6)]
    background = tracking.static_background(images, np.min)
    image = np.where(mask, images[0], 1e4)
    spots = tracking.locate(image, 7, mask=mask, background=background)
    assert misses(spots, GRID[:15]).max() < 0.05
    assert misses(tracking.locate(np.where(mask, render(GRID), np.nan), 7), GRID[:15]).max() < 0.05


def test_deconvolution_keeps_the_light_and_parts_a_pair():
    pair = np.array([[60.0, 64.0], [63.6, 64.0]])
    image = render(pair)
    sharp = np.asarray(tracking.deconvolve(image, 1.55, 40))
    assert sharp.sum() == pytest.approx(image.sum(), rel=1e-3)
    assert sharp[64, 62] < 0.6 * sharp[64, 60] and image[64, 62] > 0.9 * image[64, 60]
    assert misses(tracking.locate(image, 7, deconvolution=40), pair).max() < 0.5


def test_regions_go_by_connection_and_value():
    labels = np.zeros((12, 12), np.uint32)
    labels[1:3, 1:4], labels[3:6, 1:4], labels[9:11, 8:12] = 7, 2**31, 7
    spots = tracking.region_centres(labels)
    assert spots.position.tolist() == [[2, 1.5], [9.5, 9.5], [2, 4]]
    assert spots.mass.tolist() == [6, 8, 9]


@pytest.mark.parametrize("axes", [2, 3])
def test_neighbours_are_those_of_a_tree(random, axes):
    points = 1e6 + random.normal(size=(3000, axes)) * random.choice([0.1, 1, 30], (3000, 1))
    queries, radius = points[:500] + 0.05, random.choice([0.2, 5, np.inf], 500)
    found = tracking.nearest(np.vstack([points, [np.nan] * axes]), queries, 8, radius)
    distance = KDTree(points).query(queries, 8)[0]
    expected = np.where(distance <= radius[:, None], distance, np.inf)
    np.testing.assert_allclose(found.distance, expected, atol=1e-4)
    actual = np.linalg.norm(points[found.index] - queries[:, None], axis=2)
    np.testing.assert_allclose(np.where(found.index < 0, np.inf, actual), expected, atol=1e-4)


@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_assignment_is_optimal_with_ties_and_too_few_columns(random, levels):
    rows = np.arange(200)
    for _ in range(10):
        candidates = random.random((200, 170)).argsort(axis=1)[:, :4]
        cost = random.integers(0, levels, candidates.shape) / levels
        table = np.full((200, 370), 1e6)
        table[rows[:, None], candidates], table[rows, 170 + rows] = cost, 0.8
        choice = tracking.assign(candidates, cost, 0.8)
        choice = np.where(choice < 0, 170 + rows, choice)
        assert len(set(choice)) == 200
        assert table[rows, choice].sum() == pytest.approx(table[linear_sum_assignment(table)].sum())


def test_histograms_find_a_shear_faster_than_the_spacing(random):
    before = 400 * random.random((2000, 2))
    step = np.stack([before[:, 1] / 15 - 13, np.full(2000, 6)], axis=1)
    guess = tracking.first_velocities(before, random.permutation(before + step)[:1800], 16)
    assert np.quantile(np.linalg.norm(guess.step - step, axis=1), 0.9) < 1


def test_the_mixture_conditions_like_the_process_that_it_learned(random):
    """Steps keep 0.8 of themselves on the left and -0.5 on the right, plus noise of variance 1."""
    side = random.choice([-1, 1], (4000, 1))
    memory, steps = np.where(side < 0, 0.8, -0.5), [random.normal(size=(4000, 2))]
    for _ in range(20):
        steps.append(memory * steps[-1] + random.normal(size=(4000, 2)))
    tracks = 300 * side[..., None] + np.cumsum(np.stack(steps, axis=1), axis=1)[:, -5:]
    predictor, past = tracking.fit_mixture(tracks), tracks[:, :-1].copy()
    past[::2, :2] = np.nan
    mean, covariance = tracking.predict(predictor, past)
    assert np.sqrt(np.mean((mean - past[:, -1] - memory * steps[-2]) ** 2)) < 0.15
    np.testing.assert_allclose(covariance.mean(axis=0), np.eye(2), atol=0.07)


@pytest.mark.optimised
def test_a_fast_3d_flow_is_linked_through_gaps_births_and_ends(random):
    radius, angle, z = random.random((3, 3000)) * [[100], [2 * np.pi], [100]]
    frame = np.arange(12)[:, None]
    angle = angle + 0.12 * frame
    paths = np.stack([radius * np.cos(angle), radius * np.sin(angle), z + 3 * frame], axis=-1)
    paths += 0.05 * random.normal(size=paths.shape)
    birth = random.integers(-20, 10, 3000)
    paths[(frame < birth) | (frame > birth + 22) | (random.random(angle.shape) < 0.05)] = np.nan
    assert agreement(paths, 13, gap=2) > 0.97


def test_the_gate_grows_across_a_gap_and_frames_may_be_missing():
    points = pandas.DataFrame({"frame": [6, 0, 1, 4, 10**9], "x": [6, 0, 1, 4, 6.0], "y": 0.0})
    assert tracking.link(points, 1, gap=2)["particle"].tolist() == [0, 0, 0, 0, 1]
    assert tracking.link(points, 1, gap=1)["particle"].tolist() == [1, 0, 0, 1, 2]
    assert tracking.link(points, 0.9, gap=2)["particle"].nunique() == 5


def test_crossing_particles_keep_their_course():
    x = 2.0 * np.arange(12)[:, None, None] * [[1, 0], [-1, 0]] + [[0, 0], [22.4, 0.3]]
    assert agreement(x, 4) == 1


def test_a_given_predictor_guides_the_links(random):
    class Reverser(eqx.Module):
        variance: jax.Array
        history = 2

        def __call__(self, positions):
            return positions[0], self.variance * jnp.eye(2)

    ends = 100 * random.random((400, 2)) + [[[0, 0]], [[3, 0]]]
    paths = ends[np.arange(6) % 2]
    assert agreement(paths, 4, predictor=Reverser(jnp.array(0.01))) == 1


def test_a_hundred_thousand_points_in_a_frame(random):
    paths = 3000 * random.random((100_000, 2)) + 0.5 * random.normal(size=(3, 100_000, 2)).cumsum(0)
    assert agreement(paths, 30) > 0.97


def test_diffusion_is_measured_through_drift_gaps_and_noise(random):
    steps = np.sqrt(2 * 0.3) * random.normal(size=(50, 800, 2)) + [0.5, -1]
    paths = steps.cumsum(axis=0) + 0.5 * random.normal(size=steps.shape)
    paths[random.random(paths.shape[:2]) < 0.1] = np.nan
    tracks = as_table(paths).sample(frac=1, random_state=0)
    np.testing.assert_allclose(analysis.drift(tracks).loc[49], [24.5, -49], atol=0.7)
    still = analysis.remove_drift(tracks)
    assert analysis.diffusion_coefficient(still, dt=0.5, dx=2) == pytest.approx(2.4, rel=0.05)
    curve = analysis.mean_squared_displacement(still)
    np.testing.assert_allclose(curve["msd"], 1.2 * curve.index + 1, rtol=0.05)
    assert len(plot.msd_figure(curve).axes[0].lines[0].get_xdata()) == 10
    with pytest.raises(InputError, match="more than once"):
        analysis.drift(pandas.concat([tracks, tracks[:1]]))


def test_velocity_and_acceleration_of_circles(random):
    turn = (50 + 50 * random.random(40)) * np.exp(
        0.15j * np.arange(70)[:, None] + 9j * random.random(40)
    )
    paths = np.stack([turn.real, turn.imag], axis=-1) + 1e5
    paths[30, :20] = paths[1:, 0] = paths[2:, 1] = np.nan
    table = as_table(paths + 0.05 * random.normal(size=paths.shape))
    fitted = analysis.smooth_tracks(table, dt=0.5)
    assert (fitted["vx"].isna().sum(), fitted["ax"].isna().sum()) == (1, 3)
    truth, inner = turn.ravel()[table.index], fitted["frame"].between(3, 66)
    # Central differences would have errors of 0.06 and 0.6.
    assert np.abs(fitted["vx"] + 1j * fitted["vy"] - 0.3j * truth)[inner].mean() < 0.045
    assert np.abs(fitted["ax"] + 1j * fitted["ay"] + 0.09 * truth)[inner].mean() < 0.08

    field = analysis.velocity_field(table, cell=10, dt=0.5)
    y, x = np.meshgrid(*field.centres, indexing="ij")
    assert np.nanmean(np.abs(field.velocity - 0.3 * np.stack([x - 1e5, 1e5 - y]))) < 0.6
    assert field.steps.sum() == len(table) - 40
    assert field.steps.size == plot.velocity_figure(field).axes[0].collections[1].N


def test_a_trajectory_is_differentiable(float64):
    times = jnp.arange(8.0)

    def speed(scale):
        return analysis.fit_trajectory(times, scale * times[:, None] ** 2, 5).velocity(3.0)[0]

    np.testing.assert_allclose(jax.value_and_grad(speed)(2.0), [12, 6], rtol=1e-6)


@pytest.fixture
def movie(tmp_path, random):
    paths = GRID + 0.7 * random.normal(size=(12, 25, 2)).cumsum(axis=0)
    (tmp_path / "movie").mkdir()
    for frame, centres in enumerate(paths):
        image = (20 + render(centres) + 2 * random.normal(size=(SIDE, SIDE))) * (
            frame not in (0, 5)
        )
        imageio.v3.imwrite(tmp_path / "movie" / f"{frame}.png", image.astype(np.uint8))
    paths[[0, 5]] = np.nan
    return paths


def interrupt(monkeypatch, command, frame):
    real = tracking.Linker.__call__

    def link(self, points, number):
        if number == frame:
            raise KeyboardInterrupt
        return real(self, points, number)

    with monkeypatch.context() as patch:
        patch.setattr(tracking.Linker, "__call__", link)
        assert main(command.split()) == 130


def test_track_with_defaults_and_after_an_interruption(run, movie, tmp_path, monkeypatch):
    results = run("track movie")
    assert (results["frames"], results["points"], results["tracks"]) == (12, 250, 25)
    tracks = pandas.read_csv(results["output"])
    for _, path in tracks.groupby("particle"):
        errors = np.abs(movie[path["frame"]] - path[["x", "y"]].to_numpy()[:, None])
        assert errors.max(axis=(0, 2)).min() < 0.2

    interrupt(monkeypatch, "track movie --out again.csv", 8)
    assert not (tmp_path / "again.csv").exists()
    assert run("track movie --out again.csv")["resumed_at"] == 8
    assert (tmp_path / "again.csv").read_text() == (tmp_path / results["output"]).read_text()
    assert not list(tmp_path.glob("*.partial"))


def test_track_goes_on_once_a_damaged_frame_is_repaired(run, movie, tmp_path, capsys):
    expected = (tmp_path / run("track movie --max-step 5")["output"]).read_text()
    damaged, earlier = (tmp_path / "movie" / name for name in ("9.png", "3.png"))
    whole, command = damaged.read_bytes(), "track movie --max-step 5 --out again.csv --force"
    for changed, resumed_at in (([], 9), ([earlier], 0)):
        damaged.write_bytes(whole[:99])
        assert main(command.split()) == 2
        assert "again.csv.partial keeps the 9 frames" in capsys.readouterr().err
        damaged.write_bytes(whole)
        for path in changed:
            path.touch()
        assert run(command)["resumed_at"] == resumed_at
        assert (tmp_path / "again.csv").read_text() == expected


def test_track_refuses_what_it_cannot_use(refuse, movie, tmp_path):
    imageio.v3.imwrite(tmp_path / "mask.png", np.ones((9, 9), np.uint8))
    refuse("track movie --mask mask.png", "no mask for these frames")
    refuse("track movie movie", "need --cameras")
    refuse("track movie --out movie/3.csv --force", "would replace an input")
    imageio.v3.imwrite(tmp_path / "movie" / "9.png", np.ones((SIDE, 90), np.uint8))
    refuse("track movie --out new/tracks.csv", "9.png is (128, 90) uint8, but 0.png is (128, 128)")


def test_link_keeps_every_cell_and_resumes(run, refuse, random, tmp_path, monkeypatch):
    paths = 300 * random.random((900, 2)) + random.normal(size=(9, 900, 2)).cumsum(axis=0)
    table = as_table(paths).assign(code="007", note='a, "b"', empty="")
    shuffled = table.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "points.csv", index=False, float_format="%.17f")
    linked = pandas.read_csv(run("link points.csv --max-step 5")["output"], dtype=str)
    given = pandas.read_csv("points.csv", dtype=str).rename(columns={"particle": "particle_input"})
    pandas.testing.assert_frame_equal(linked.drop(columns="particle"), given)
    in_order = tracking.link(table, 5)["particle"]
    assert linked["particle"].astype(int).tolist() == in_order[shuffled.index].tolist()

    interrupt(monkeypatch, "link points.csv --max-step 5 --out again.csv", 6)
    assert run("link points.csv --max-step 5 --out again.csv")["resumed_at"] == 6
    pandas.testing.assert_frame_equal(pandas.read_csv("again.csv", dtype=str), linked)
    refuse("link points.csv --max-step 5", "already exists")
    refuse("link points.csv --max-step 5 --columns x,y,frame --force", "whole numbers")


def test_colloids_in_water_diffuse_as_trackpy_finds(run, real_data):
    tracks = io.read_tracks(run("track --invert", real_data / "bulk-water")["output"])
    tracks = analysis.remove_drift(analysis.long_tracks(tracks, 25))
    assert analysis.diffusion_coefficient(tracks, 10, 1 / 24, 1 / 2.85) == pytest.approx(
        0.4, rel=0.1
    )


def test_trackmate_spots_are_linked_as_trackmate_did(run, real_data):
    results = run("link --max-step 15 --gap 2", real_data / "trackmate" / "spots.csv")
    tracks = io.read_tracks(results["output"])
    ours, theirs = links(tracks), links(tracks.assign(particle=tracks["TRACK_ID"]))
    assert len(tracks) == 4523 and len(ours & theirs) > 0.95 * max(len(ours), len(theirs))


def test_cell_masks_are_linked(run, real_data):
    tracks = io.read_tracks(run("track --variable labels", real_data / "cells")["output"])
    labels = np.load(real_data / "cells" / "data_small.npz")["labels"]
    assert tracks.groupby("frame").size().tolist() == [len(np.unique(x)) - 1 for x in labels]
    cells = [labels[t] == value for t, value in zip(tracks["frame"], tracks["signal"], strict=True)]
    assert np.mean([(cells[a] & cells[b]).any() for a, b in links(tracks)]) > 0.95
    # Of the first frame's eight cells, one leaves the view.
    first, last = (set(tracks["particle"][tracks["frame"] == frame]) for frame in (0, 9))
    assert len(first & last) == 7
