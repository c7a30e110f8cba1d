import json
from pathlib import Path

import jax
import numpy as np
import pytest

from dynax import InputError, cameras

STORED = Path(__file__).parent / "stored"
PROBES = np.array([[0, 0, 0], [30, -20, 15], [-25, 30, -40.0]])


def target(depths=(-10, 0, 10)):
    side = np.linspace(-30, 30, 7)
    return np.stack(np.meshgrid(side, side, depths), -1).reshape(-1, 3)


def pinhole(position=(150, 40, 400)):
    return cameras.look_at(np.array(position), np.zeros(3), pixel_size=0.1, image_shape=(800, 900))


def distorted(mirror=1):
    ideal = pinhole()
    lens = np.pad([-0.3, 0.2, 1e-3, -2e-3], (0, 8))
    matrix = ideal.matrix * [[1, 1, 1], [1, 1.02 * mirror, 1.1]]
    return cameras.Pinhole(matrix, ideal.rotation, ideal.translation, lens)


def seen(camera, points):
    return np.asarray(camera.project(points))


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_pinhole_is_recovered_with_no_guess(mirror):
    true, points = distorted(mirror), target()
    found = cameras.calibrate(points, seen(true, points), "pinhole")
    np.testing.assert_allclose(found.position, true.position, atol=1e-2)
    np.testing.assert_allclose(seen(found, PROBES), seen(true, PROBES), atol=1e-3)


def test_soloff_recovers_its_own_polynomial():
    coefficients = np.random.default_rng(0).normal(size=(19, 2))
    coefficients[1:3] += 300 * np.eye(2)
    true, points = cameras.Soloff(coefficients, scale=np.array([30, 30, 10.0])), target()
    found = cameras.calibrate(points, seen(true, points))
    np.testing.assert_allclose(found.coefficients, coefficients, atol=1e-9)


@pytest.mark.parametrize("depths", [(-5, 5), (-5, 0, 5)])
def test_soloff_holds_between_two_planes_and_far_beyond_a_thin_noisy_target(depths):
    points = target(depths) + np.array([1e4, 0, 0])
    noise = np.random.default_rng(0).normal(0, 0.1, (len(points), 2))
    found = cameras.calibrate(points, seen(pinhole(), target(depths)) + noise)
    np.testing.assert_allclose(
        seen(found, PROBES + np.array([1e4, 0, 0])), seen(pinhole(), PROBES), atol=1.0
    )


@pytest.mark.parametrize("model", ["soloff", "pinhole"])
def test_a_tilted_plane_is_refused(model):
    points = (target([0]) @ pinhole().rotation).round(2)
    with pytest.raises(InputError, match="coplanar"):
        cameras.calibrate(points, seen(pinhole(), points), model)


@pytest.mark.parametrize("model", ["soloff", "pinhole"])
@pytest.mark.parametrize("flaw", [0.05, 0.3, "typo"])
def test_scatter_or_a_typo_makes_no_second_plane(model, flaw):
    random, points = np.random.default_rng(0), target([-6])
    pixels = seen(pinhole(), points) + random.normal(0, 0.2, (49, 2))
    points[:, 2] += 12 * (np.arange(49) == 5) if flaw == "typo" else random.normal(0, flaw, 49)
    with pytest.raises(InputError, match="coplanar"):
        cameras.calibrate(points, pixels, model)


@pytest.mark.parametrize(("depth", "scatter"), [(6, 0.02), (6, 0.1), (0.25, 0)])
def test_two_measured_or_close_planes_hold_between_them(depth, scatter):
    random, points = np.random.default_rng(0), target([-depth, depth])
    pixels = seen(pinhole(), points) + random.normal(0, 0.2, (98, 2))
    points[:, 2] += random.normal(0, scatter, 98)
    errors = seen(cameras.calibrate(points, pixels), target([0])) - seen(pinhole(), target([0]))
    assert np.sqrt(np.square(errors).sum(1).mean()) < 0.4


def test_a_tilted_thin_target_keeps_its_curvature():
    points = target([-2, 0, 2]) @ pinhole((200, 200, 300)).rotation
    pixels = seen(pinhole(), points)
    np.testing.assert_allclose(seen(cameras.calibrate(points, pixels), points), pixels, atol=0.02)


def test_a_window_obeys_snells_law(float64):
    normal, indices = np.array([0, 0, 1.0]), np.array([1.33, 1.5, 1.0])
    window = cameras.Window(normal, np.array(50.0), np.array([10.0]), indices)
    angles = np.arcsin(np.sin(0.5) / indices)
    point = np.array([np.tan(angles) @ [70, 10, 40], 0, -20])
    ray = window.apparent(jax.numpy.asarray(point), np.array([0, 0, 100.0]))
    np.testing.assert_allclose(ray, [np.tan(0.5), 0, -1], atol=1e-12)


def test_a_line_of_sight_passes_through_the_point_and_the_eye():
    camera = distorted()
    line = cameras.line_of_sight(camera, seen(camera, PROBES))
    for place in (PROBES, camera.position):
        miss = np.cross(place - np.asarray(line.point), np.asarray(line.direction))
        np.testing.assert_allclose(miss, 0, atol=1e-8)


def test_triangulation_with_two_to_six_cameras_in_a_batch_and_under_grad(float64):
    rig = [pinhole((300 * np.sin(a), 90 * np.cos(3 * a), 300 * np.cos(a))) for a in range(6)]
    points = np.random.default_rng(0).uniform(-30, 30, (6, 3))
    pixels = np.array(cameras.project(rig, points))
    pixels[np.arange(6)[:, None] > np.arange(6)] = np.nan  # point n is seen by n + 1 cameras
    locate = jax.jit(jax.vmap(lambda own: cameras.triangulate(rig, own), 1))
    found = locate(pixels).points
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], points[1:], atol=1e-9)

    noisy = pixels + np.random.default_rng(1).normal(size=pixels.shape)
    found, disparities = locate(noisy)
    jacobian = cameras.linearise(rig, found[1:])[1]
    gradient = np.einsum("cnpa,ncp->na", jacobian, disparities[1:])
    np.testing.assert_allclose(gradient, 0, atol=1e-6)  # it is the least-squares point
    change = np.random.default_rng(2).normal(size=pixels.shape)
    slope = jax.grad(lambda step: locate(noisy + step * change).points[1:].sum())(0.0)
    ends = [locate(noisy + step * change).points[1:].sum() for step in (-1e-4, 1e-4)]
    assert float(slope) == pytest.approx(float(ends[1] - ends[0]) / 2e-4, rel=1e-6)


def test_cameras_of_different_models_triangulate_together():
    rig = [cameras.calibrate(target(), seen(pinhole(), target())), pinhole((-200, 0, 300))]
    points = target()[::20].astype(np.float32)
    found = jax.jit(cameras.triangulate)(rig, np.stack([seen(c, points) for c in rig])).points
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, points, atol=1e-3)


OPENLPT = """None
None
1024,1280 # rows, columns
5000,0,640
0,5010,500
0,0,1
0.2,-0.1,0.001,0.002,0.05
0.1,-0.2,0.3
"""
OPENLPT += "1,0,0\n0,1,0\n0,0,1\n" * 2 + "3,-2,400\n0,0,0\n"
POLYNOMIAL = "None 1024,1280 REF_Z,0,20 3 600,0,0,0 10,1,0,0 0.01,1,0,2 500,0,0,0 11,0,1,0 2,0,0,1"


@pytest.mark.parametrize(
    ("text", "theirs"),
    [
        (f"PINHOLE\n{OPENLPT}", [[677.502172, 474.949499], [1051.047796, 327.45916]]),
        (
            f"PINPLATE\n{OPENLPT}0,0,-90\n0,0,1\n1.33,1.49,1\n6\n1e-9\n1000\n0.1\n",
            [[740.682467, 516.210486], [1150.799716, 363.212683]],
        ),
        (f"POLYNOMIAL\n{POLYNOMIAL}", [[600, 500], [967.5, 310]]),
    ],
    ids=["pinhole", "pinplate", "polynomial"],
)
def test_openlpt_cameras_project_as_in_openlpt_2_2_5(text, theirs, tmp_path):
    (tmp_path / "cam.txt").write_text(text)
    camera = cameras.load_camera(tmp_path / "cam.txt")
    assert camera.image_shape == (1024, 1280)
    np.testing.assert_allclose(seen(camera, PROBES[:2]), theirs, atol=1e-5)


def test_an_openptv_camera_projects_as_in_optv_0_3_2(tmp_path):
    (tmp_path / "cal").mkdir()
    ori = tmp_path / "cal/cam1.tif.ori"
    ori.write_text("60 -25 410\n0.07 0.15 -0.3\n1 0 0\n0 1 0\n0 0 1\n0.4 -0.3\n60\n8 -3 90\n")
    ori.with_suffix(".addpar").write_text("2e-4 -1e-6 1e-8 1e-4 -2e-4 1.01 0.004")
    with pytest.raises(InputError, match=r"ptv\.par"):
        cameras.load_camera(ori)
    (tmp_path / "parameters").mkdir()
    control = "1 img/cam1 cal/cam1.tif 1 0 1 1280 1024 0.012 0.012 0 1 1.49 1.33 6"
    (tmp_path / "parameters/ptv.par").write_text(control.replace(" ", "\n"))
    theirs = [[691.658137, 570.292452], [1127.645751, 710.070098], [375.196806, 322.146585]]
    np.testing.assert_allclose(seen(cameras.load_camera(ori), PROBES) + 0.5, theirs, atol=1e-3)


@pytest.mark.parametrize("name", ["soloff", "corrected-pinhole"])
def test_stored_cameras_still_open_and_are_written_alike(name, tmp_path):
    camera = cameras.load_camera(STORED / f"camera-1-{name}.json")
    expected = json.loads((STORED / "camera-1-pixels.json").read_text())[name]
    np.testing.assert_allclose(seen(camera, PROBES), expected, atol=1e-8)
    cameras.save_camera(tmp_path / "again.json", camera)
    again = cameras.load_camera(tmp_path / "again.json")
    assert cameras.describe_camera(again) == cameras.describe_camera(camera)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "newer dynax"),
        ('{"format": 1, "model": "pinhole"}', "not a camera"),
        ("PINHOLE\nNone\nNone\n10,10\n1,0", "not a camera"),
        ("", "not a camera"),
    ],
)
def test_bad_camera_files_are_named(text, message, tmp_path):
    (tmp_path / "camera").write_text(text)
    with pytest.raises(InputError, match=message):
        cameras.load_camera(tmp_path / "camera")


def test_calibrate_command(run, refuse):
    points = target()
    pixels = seen(pinhole(), points)
    table = np.column_stack([np.arange(len(points)), points, pixels])
    np.savetxt("named.csv", table, delimiter=",", header="id,X,Y,Z,x,y", comments="")
    assert run("calibrate named.csv")["rms_px"] < 0.02
    camera = cameras.load_camera("named-camera.json")
    np.testing.assert_allclose(seen(camera, points), pixels, atol=0.05)
    refuse("calibrate named.csv", "already exists")

    table[30, -1] += 20
    np.savetxt("bare.txt", table)
    assert "line 31" in run("calibrate bare.txt --columns _,X,Y,Z,x,y --out a.json")["note"]
    refuse("calibrate bare.txt", "give each column's role")
    refuse("calibrate bare.txt --columns X,Y,Z,x,y", "has 6 columns")
    np.savetxt("flat.txt", table[points[:, 2] == 0, 1:])
    refuse("calibrate flat.txt --columns X,Y,Z,x,y", "flat.txt: the target points are coplanar")
    np.savetxt("few.txt", table[::17, 1:])
    refuse("calibrate few.txt --columns X,Y,Z,x,y", "needs 20 different points")
