"""One rig and one image size serve nearly all of these tests, so that they share compiled code."""

import dataclasses
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy.spatial import KDTree

import dynax
from dynax import InputError, cameras
from dynax.tracking import volume
from dynax.tracking.volume import PipeFlow, Points, Tracker, score, survey
from dynax.tracking.volume._pipe import PIXEL

pytestmark = pytest.mark.optimised

SPARSE = PipeFlow(0.01, 7, frames=8, size=144, signal_to_noise=20, seed=5)


def scores(found, flow):
    return volume.score(found, [flow.truth(points.frame) for points in found], 1.5)


def near(points, others, radius):
    return np.mean(KDTree(others).query(points)[0] < radius)


def test_the_renderer_keeps_a_spots_light_and_place():
    points = np.array([[3.3, -7.1, 5.2], [1e3, 0, 0]], np.float32)
    images = np.asarray(volume.render(SPARSE.cameras, points, 100.0))
    light = images[0].sum()
    assert light == pytest.approx(100 / 0.63670**2, rel=1e-3)  # erf(0.5 / 0.55 / √2) each way
    centre = (np.indices(images[0].shape)[::-1] * images[0]).sum((1, 2)) / light
    np.testing.assert_allclose(centre, SPARSE.cameras[0].project(points[0]), atol=2e-3)


def test_the_pipe_has_its_step_noise_and_density():
    flow = PipeFlow(0.106, 7, frames=2)
    before, after = flow.truth(0), flow.truth(1)
    stays = before.particle == after.particle
    steps = np.linalg.norm(after.position - before.position, axis=1)[stays]
    assert steps.mean() == pytest.approx(3.8, rel=0.01)
    assert 45_000 < flow.count < 75_000  # no easier than the thesis, which has 45,000 here
    assert SPARSE[0][:, :10].std() == pytest.approx(1000 / 20, rel=0.05)


def test_scores_count_ghosts_misses_and_broken_tracks():
    places = 10.0 * np.eye(3)
    truth = [Points(n, np.arange(3), places) for n in range(3)]
    ghost = np.vstack([places + np.array([0.3, 0, 0]), places[0] + 0.5])
    tracked = [
        Points(0, np.array([5, 6, 7]), places),
        Points(1, np.array([5, 6, 8, 9]), ghost),
        Points(2, np.array([5]), places[:1]),
    ]
    result = score(tracked, truth, 1.5)
    np.testing.assert_allclose(result.found, [1, 1, 1 / 3])
    np.testing.assert_allclose(result.matched, [2 / 3, 2 / 3, 1 / 3])
    np.testing.assert_allclose(result.ghosts, [0, 1 / 4, 0])
    np.testing.assert_allclose(result.error, [0, 0.3, 0], atol=1e-12)
    np.testing.assert_allclose(result.track_length, [1, 5 / 3, 1])


@pytest.mark.long
def test_the_study_matches_99_percent_at_its_smoke_scale():
    metrics = dynax.studies.pipe_flow("smoke").metrics
    assert metrics["least_matched"] >= 99 and metrics["most_ghosts"] < 0.5


@pytest.mark.long
def test_a_dense_fast_noisy_flow_converges():
    flow = PipeFlow(0.11, 14, frames=18, size=144, seed=3)
    result = scores(volume.follow(flow, flow.cameras), flow)
    assert result.matched[10:14].mean() > 0.95 and result.ghosts[10:14].mean() < 0.005


def test_the_spots_shape_is_measured_and_units_do_not_matter():
    in_metres = [dataclasses.replace(c, translation=c.translation / 1e3) for c in SPARSE.cameras]
    points = SPARSE.truth(0).position.astype(np.float32)
    images = 3 + np.asarray(volume.render(SPARSE.cameras, points, 0.01, sigma=0.65))
    tracker = Tracker(survey([images], in_metres))
    (found,) = tracker(images) + tracker.finish()
    np.testing.assert_allclose(tracker.optics.sigma, np.hypot(0.65, 12**-0.5), rtol=0.03)
    assert near(points, 1e3 * found.position, 0.1 * PIXEL) > 0.99
    assert near(1e3 * found.position, points, 0.5 * PIXEL) > 0.99


def test_self_calibration_undoes_a_knock():
    first, *others = SPARSE.cameras
    knocked = dataclasses.replace(
        first, matrix=first.matrix + np.array([[0, 0, 1.2], [0, 0, -1.5]])
    )
    pixels = cameras.project(SPARSE.cameras, SPARSE.truth(0).position.astype(np.float32))

    def disparity(rig):
        return float(np.abs(np.linalg.lstsq(*linear_system(rig))[1]).mean())

    def linear_system(rig):
        seen, jacobian = volume._region.views(rig, SPARSE.truth(0).position)
        return jacobian.mean(0).reshape(8, 3), (np.swapaxes(pixels, 0, 1) - seen).reshape(-1, 8).T

    kept = survey(SPARSE, [knocked, *others], self_calibrate=False).optics
    corrected = survey(SPARSE, [knocked, *others]).optics
    assert disparity(kept.cameras) > 1 and kept.slack > 0.3
    assert disparity(corrected.cameras) < 0.1**2 and corrected.slack < 0.1
    assert survey(SPARSE, SPARSE.cameras).optics.correction < 0.03


def test_reflections_uneven_light_blank_frames_and_dark_particles():
    random, frames = np.random.default_rng(0), np.array(list(SPARSE))
    frames += random.normal(0, 150, frames.shape[1:]) + 5 * np.arange(frames.shape[-1])
    frames += 3000 * (random.random(frames.shape[1:]) < 0.003)
    frames = np.concatenate([frames, frames[-1:] * 0, frames[-1:] * np.nan])
    found = volume.follow(9000 - frames, SPARSE.cameras, invert=True)
    result = scores(found[:8], SPARSE)
    assert result.found[2:6].mean() > 0.97 and result.ghosts.mean() < 0.01
    assert [len(points.particle) for points in found[8:]] == [0, 0]


def test_particles_at_rest_are_not_taken_for_background():
    flow = dataclasses.replace(SPARSE, step=0.05, frames=5)
    assert scores(volume.follow(flow, flow.cameras), flow).matched.min() > 0.98


def test_a_track_goes_on_across_an_empty_frame():
    frames = np.array(list(SPARSE))
    frames[5] = np.random.default_rng(0).normal(0, 50, frames[5].shape)
    found = volume.follow(frames, SPARSE.cameras)
    assert len(found[5].particle) == 0
    ours = set(found[0].particle) & set(found[6].particle)
    assert len(ours) > 0.97 * np.sum(SPARSE.truth(0).particle == SPARSE.truth(6).particle)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_recording_with_no_particles_gives_an_empty_table(noise):
    frames = np.random.default_rng(0).normal(100, noise, (3, *SPARSE[0].shape))
    table = volume.track(frames, SPARSE.cameras)
    assert tuple(table) == volume.COLUMNS and table.empty


def test_the_predictor_can_be_replaced():
    class Steady(eqx.Module):
        bias: jax.Array
        history: int = eqx.field(static=True, default=2)

        def __call__(self, positions):
            return 2 * positions[-1] - positions[-2] + self.bias, 0.1 * jnp.eye(3)

    def length(bias):
        found = volume.follow(SPARSE, SPARSE.cameras, predictor=Steady(jnp.float32(bias)))
        return scores(found, SPARSE).track_length[-1]

    assert length(0) > 6 and length(5) < 3


@pytest.fixture
def recording(run):
    frames = np.array(list(SPARSE))
    for n, camera in enumerate(SPARSE.cameras):
        np.save(f"{n}.npy", (frames[:, n] + 500).astype(np.uint16))
        cameras.save_camera(f"{n}.json", camera)
    return "track 0.npy 1.npy 2.npy 3.npy --cameras 0.json 1.json 2.json 3.json"


def test_the_command_resumes_to_the_same_table(run, recording, monkeypatch):
    whole = run(f"{recording} --out whole.csv")
    table = pandas.read_csv("whole.csv")
    assert (whole["points"], whole["tracks"]) == (len(table), table.particle.nunique())
    assert not table.duplicated(["frame", "particle"]).any()
    assert near(SPARSE.truth(7).position, table[table.frame == 7][["x", "y", "z"]], 0.2) > 0.97

    step, calls = Tracker.__call__, iter(range(99))

    def interrupted(self, images):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return step(self, images)

    monkeypatch.setattr(Tracker, "__call__", interrupted)
    assert dynax.cli.main([*recording.split(), "--out", "parts.csv"]) == 130
    assert run(f"{recording} --out parts.csv")["resumed_at"] == 7
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()


def test_the_command_names_what_is_wrong(refuse, recording):
    swapped = recording.replace("1.json 2.json", "2.json 1.json")
    refuse(swapped, "swapped: the images fit them in the order 1 3 2 4")
    refuse(recording.replace("3.json", ""), "4 sets of images and 3 cameras")
    refuse("track 0.npy 1.npy 2.npy 3.npy --cameras" + " 0.json" * 4, "given twice")
    refuse(f"{recording} --volume 1 0 0 1 0 1", "from low to high")
    frames = np.load("3.npy")
    np.save("3.npy", frames[::-1])
    refuse(recording, "camera 4 does not see the particles that the others do")
    np.save("3.npy", frames[:-1])
    refuse(recording, "frame counts differ")
    np.save("3.npy", frames[:, 1:])
    refuse(recording, "image sizes differ")
    with pytest.raises(InputError, match="calibrated for an image size"):
        survey([SPARSE[0][:, 1:]], SPARSE.cameras)


@pytest.mark.long
def test_four_cameras_of_openlpt(run, real_data):
    folder = real_data / "four-cameras/single"
    images, rig = sorted(folder.glob("img_cam*.tif")), sorted(folder.glob("cam*.txt"))
    run("track --out found.csv", *images, "--cameras", *rig)
    found = pandas.read_csv("found.csv")[["x", "y", "z"]]
    true = np.loadtxt(folder / "pt3d_list_img.csv", delimiter=",")
    assert near(true, found, 0.02) >= 0.995 and near(found, true, 0.02) > 0.995


@pytest.mark.long
def test_three_cameras_of_myptv(run, refuse, real_data):
    folder = real_data / "three-cameras"
    for n, residual in enumerate([0.207, 0.475, 0.500], 1):
        fit = run(f"calibrate --columns x,y,X,Y,Z --out {n}.json", folder / f"cam{n}_cal_points")
        assert fit["rms_px"] == pytest.approx(residual, abs=5e-4)
    run("track --cameras 1.json 2.json 3.json --out found.csv", *sorted(folder.glob("cam?")))
    found, theirs = pandas.read_csv("found.csv"), np.loadtxt(folder / "particles")
    theirs = theirs[theirs[:, -1] < 5]
    scale = [1, 1, 1, 1e3]  # keeps the frames apart
    ours = found[["x", "y", "z", "frame"]] * scale
    assert near(theirs[:, [0, 1, 2, -1]] * scale, ours, 0.5) >= 0.9

    # The target is in view, and its rows of dots agree in part in any order.
    for n in "123":
        Path(f"cam{n}").symlink_to(folder / f"cam{n}")
    refuse("track cam1 cam2 cam3 --cameras 2.json 1.json 3.json", "in the order 2 1 3")
