import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import tifffile
import xarray

import dynax

BARKLEY = "--system barkley --scale smoke"


def test_a_restored_recording_keeps_its_layout_size_and_units(run, refuse):
    trained = run(f"train restore {BARKLEY} --steps 300 --gaussian-noise 0.2 --out model")
    assert trained["test_mae"]["u"] < 0.5 * trained["baseline_mae"]["u"]
    assert sorted(file.name for file in Path("model").iterdir()) == [
        "model.json",
        "training.png",
        "weights.npz",
    ]
    refuse(f"train restore {BARKLEY} --out model", "--force")

    run("simulate barkley --shape 37 50 --transient 200 --steps 160 --every 16 --seed 3 --out a.nc")
    clean = 2000 + 500 * xarray.load_dataset("a.nc").u.values
    noisy = clean + np.random.default_rng(0).normal(0, 100, clean.shape)
    np.save("yxt.npy", noisy.transpose(1, 2, 0).astype(np.uint16))
    assert run("reconstruct model yxt.npy --axes yxt --out restored.npy")["rescaled"]
    restored = np.load("restored.npy").transpose(2, 0, 1)
    assert np.abs(restored - clean).mean() < 0.5 * np.abs(noisy - clean).mean()

    tifffile.imwrite("one.tif", noisy[0].astype(np.uint16))
    run("reconstruct model one.tif --out one.npy")
    assert np.load("one.npy").shape == (37, 50)
    labelled = xarray.load_dataset(run("reconstruct model a.nc --frames 2:5")["output"])
    np.testing.assert_allclose(labelled.time, xarray.load_dataset("a.nc").time[2:5], rtol=1e-5)

    refuse("reconstruct model a.nc --out restored.npy", "--force")
    refuse("reconstruct nowhere a.nc --out b.nc", "not a model")
    run("simulate barkley --shape 8 8 8 --steps 32 --every 16 --out cube.nc")
    refuse("reconstruct model cube.nc", "cube.nc: the movie has shape")
    np.save("row.npy", noisy[:, :1])
    refuse("reconstruct model row.npy --axes tyx", "check its axes")
    Path("model/weights.npz").write_bytes(b"")
    refuse("reconstruct model a.nc --out b.nc", "copy or train it again")


@pytest.mark.long
def test_depth_writes_volumes_with_their_uncertainty(run, refuse):
    run("train depth --scale smoke --window 8 --past --method diffusion --out model")
    system = dynax.systems.Barkley()
    start = system.initial_state(jax.random.key(4), (16, 30, 21))
    movie = dynax.simulate(system, start, 480, every=16, observe=dynax.observe.Surface()).ys[-10:]
    np.save("surface.npy", movie)
    assert run("reconstruct model surface.npy --out volume.npy")["frames"] == [9, 10]
    assert np.load("volume.npy").shape == (8, 8, 30, 21)
    volume = xarray.load_dataset(run("reconstruct model surface.npy")["output"])
    assert volume.u.dims == ("z", "y", "x") and volume.u.shape == (8, 30, 21)
    np.testing.assert_allclose(volume.u[0], movie[-1], atol=1e-6)
    assert ((volume.v_low <= volume.v) & (volume.v <= volume.v_high)).all()
    assert (volume.u_spread[0] == 0).all() and (volume.u_spread[1:] > 0).all()
    run("reconstruct model surface.npy --all-frames --out all.npy")
    assert np.load("all.npy").shape == (3, 8, 8, 30, 21)
    refuse("reconstruct model surface.npy --frames 0:7 --out b.nc", "needs 8 frames")


def test_hidden_fields_come_from_a_simulations_own_file(run):
    run(f"train cross-estimate {BARKLEY} --inputs v --method esn --out model")
    run(
        "simulate barkley --shape 30 30 --transient 200 --steps 320 --every 16 --seed 3 --out a.npy"
    )
    assert run("reconstruct model a.npy --out u.npy")["fields"] == ["u"]
    truth, estimate = np.load("a.npy")[4:, 0], np.load("u.npy")[4:, 0]
    assert np.abs(estimate - truth).mean() < 0.3 * truth.std()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"restore {BARKLEY} --noise 1.5", "probability"),
        (f"restore {BARKLEY} --undersample 64", "no every 64th"),
        (f"restore {BARKLEY} --vary eps=0.09:0.07", "eps=0.07:0.09"),
        (f"restore {BARKLEY} --vary eps=-1:0.07", "eps must be"),
        (f"restore {BARKLEY} --set fibre_angle=30", "Python"),
        (f"cross-estimate {BARKLEY} --inputs w", "has no 'w'"),
        ("depth --scale smoke --sides 2", "--thickness"),
        ("depth --scale smoke --shape 16 16", "3 sizes"),
        ("depth --method esn", "invalid choice"),
        ("pairs --inputs x.npy --targets y.npy", "x.npy"),
    ],
)
def test_bad_training_is_refused_and_leaves_nothing(refuse, command, message):
    refuse(f"train {command}", message)


@pytest.mark.long
def test_killed_training_resumes_to_the_same_weights(run, refuse, tmp_path):
    x = np.random.default_rng(0).random((60, 16, 16), np.float32)
    np.save("x.npy", x)
    np.save("y.npy", np.roll(x, 1, -1) ** 2)
    command = "train pairs --inputs x.npy --targets y.npy --scale smoke --steps 600"
    on_cpu = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "PYTHONPATH": str(Path(dynax.__file__).parents[1]),
    }

    def start(folder):
        arguments = [sys.executable, "-m", "dynax", *command.split(), "--out", folder]
        return subprocess.Popen(arguments, env=on_cpu, stdout=subprocess.DEVNULL)

    with start("killed") as process:
        while process.poll() is None and not list(tmp_path.glob("killed/checkpoints/step_*0")):
            time.sleep(0.01)
        process.kill()
    refuse("reconstruct killed x.npy", "not fully trained")
    refuse(f"{command} --seed 1 --out killed", "differs in seed")
    refuse(f"{command} --method esn --out killed", "differs in method")
    assert start("killed").wait() == start("whole").wait() == 0
    with np.load("killed/weights.npz") as resumed, np.load("whole/weights.npz") as whole:
        np.testing.assert_equal(dict(resumed), dict(whole))


@pytest.mark.long
def test_denoising_a_paced_heart_beats_the_best_gaussian_filter(run, real_data):
    """Trained on the first three beats, and judged by the mean of the last three."""
    folder = real_data / "optical-mapping"
    run("train denoise --frames 100:550 --steps 600 --out model", folder)
    run("reconstruct --frames 100:550 --out clean.npy model", folder)
    raw = dynax.io.read_recording(folder).values.astype(float)
    reference = raw[550:].reshape(3, 150, 32, 32).mean(0)

    def distance(movie):
        return scipy.signal.detrend(movie[150:300] - reference, axis=0).std()

    first = raw[100:550]
    levels = first.mean(0)
    filtered = [
        distance(scipy.ndimage.gaussian_filter(first - levels, (time, space, space)))
        for time in (0, 0.7, 1, 1.5, 2, 3)
        for space in (0, 0.5, 0.7, 1, 1.5, 2)
    ]
    assert distance(np.load("clean.npy")) < min(filtered)
