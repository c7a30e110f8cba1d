"""Tracking in space from four cameras, beside OpenLPT, and against the number of particles.

The recording is of the kind that OpenLPT's own tests use: 8-bit images with no noise, here of
particles in a cube of steady vortices. `python -m benchmarks.tracking_3d` times the pipe flow.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks._case import Case, Job

SIDE, PIXELS, PARTICLES, FRAMES, STEP = 20.0, 500, 10_000, 20, 4.0
PIXEL = SIDE / PIXELS
LATE = slice(FRAMES // 2, FRAMES - 4)
OPENLPT = {"search": 6, "spacing": 30, "grid": 21, "loops": 4, "reduced": 1}
OPENLPT |= {"tolerance": 0.6, "threshold": 30}


def paths() -> np.ndarray:
    def velocity(at: np.ndarray) -> np.ndarray:
        (sx, sy, sz), (cx, cy, cz) = (f(np.pi * (at.T / SIDE + 0.5)) for f in (np.sin, np.cos))
        return STEP * PIXEL * np.stack([sx * (cy - cz), sy * (cz - cx), sz * (cx - cy)], axis=1)

    points = [np.random.default_rng(1).uniform(-0.5, 0.5, (PARTICLES, 3)) * SIDE]
    for _ in range(FRAMES - 1):
        points.append(points[-1] + velocity(points[-1] + velocity(points[-1]) / 2))
    return np.array(points, np.float32)


def record(folder: Path) -> None:
    """The images, and cameras in OpenLPT's format, which both contenders read."""
    import tifffile
    from scipy.spatial.transform import Rotation

    from dynax.tracking import volume

    cameras = volume.camera_rig(SIDE, PIXELS, volume.CROSS_RIG, distance=10)
    for frame, points in enumerate(paths()):
        images = np.asarray(volume.render(cameras, points, 120.0, sigma=0.48))
        for n, image in enumerate(images.round().clip(0, 255).astype(np.uint8)):
            (folder / str(n)).mkdir(exist_ok=True)
            tifffile.imwrite(folder / f"{n}/{frame}.tif", image)
    for n, camera in enumerate(cameras):
        (folder / f"images{n}.txt").write_text(
            "".join(f"{folder}/{n}/{k}.tif\n" for k in range(FRAMES))
        )
        turn = camera.rotation
        parts = [camera.image_shape, [*camera.matrix, [0, 0, 1]], np.zeros(5)]
        parts += [Rotation.from_matrix(turn).as_rotvec(), turn, turn.T, camera.translation]
        rows = [row for part in (*parts, camera.position) for row in np.atleast_2d(part).tolist()]
        lines = ["PINHOLE", "None", "None", *(",".join(map(repr, row)) for row in rows), ""]
        (folder / f"camera{n}.txt").write_text("\n".join(lines))


class _Scored:
    """The shares of particles missed and of ghosts, worked out after the clock has stopped."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        from dynax.tracking.volume import Points, score

        frames = [self.table[self.table[:, 1] == frame] for frame in range(FRAMES)]
        found = [Points(n, rows[:, 0].astype(int), rows[:, 2:]) for n, rows in enumerate(frames)]
        truth = [Points(n, np.arange(PARTICLES), points) for n, points in enumerate(paths())]
        scores = score(found, truth, PIXEL)
        missed, ghosts = 1 - scores.matched[LATE].mean(), scores.ghosts[LATE].mean()
        error = scores.error[LATE].mean() / PIXEL
        print(f"  missed {missed:.3%}, ghosts {ghosts:.3%}, error {error:.3f} px", file=sys.stderr)
        return np.array([missed + ghosts, error])


def ours() -> Job:
    from dynax import cameras, io
    from dynax.tracking import volume

    folder = tempfile.TemporaryDirectory()
    record(Path(folder.name))

    def job() -> _Scored:
        rig = [cameras.load_camera(Path(folder.name, f"camera{n}.txt")) for n in range(4)]
        movies = [io.read_recording(Path(folder.name, str(n))).values for n in range(4)]
        tracks = volume.track(np.stack(movies, axis=1), rig)
        return _Scored(tracks[["particle", "frame", "x", "y", "z"]].to_numpy())

    return job


def with_openlpt() -> Job:
    if "OPENLPT_PYTHON" not in os.environ:
        raise ImportError("OPENLPT_PYTHON does not name a Python that has OpenLPT")
    folder = tempfile.TemporaryDirectory()
    record(Path(folder.name))
    volume = ",".join(map(str, [-SIDE / 2, SIDE / 2] * 3))
    settings = OPENLPT | {"last": FRAMES - 1, "volume": volume, "pixel": PIXEL}
    Path(folder.name, "settings.json").write_text(json.dumps(settings))
    script = Path(__file__).with_name("_openlpt_worker.py")

    def job() -> _Scored:
        command = [os.environ["OPENLPT_PYTHON"], "-P", script, folder.name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return _Scored(np.load(Path(folder.name, "tracks.npz"))["tracks"])

    return job


def scaling(density: float = 0.05, frames: int = 14) -> None:
    """The time of a frame of the pipe flow, at sizes that hold 4,500 and 45,000 particles."""
    from dynax.tracking import volume

    for size in (346, 1093):
        flow = volume.PipeFlow(density, frames=frames, size=size)
        tracker, seconds = volume.Tracker(volume.survey(flow, flow.cameras)), []
        for images in flow:
            start = time.perf_counter()
            tracker(images)
            seconds.append(time.perf_counter() - start)
        times = " ".join(f"{lap:.2f}" for lap in seconds)
        print(f"{flow.count} particles: {np.median(seconds[-4:]):.3f} s a frame at last ({times})")


WORK = f"{FRAMES} frames of {PARTICLES} particles in four cameras, with compilation"
CASES = [
    Case("tracking-3d", WORK, FRAMES * PARTICLES, ours, {"OpenLPT": with_openlpt}, is_training=True)
]

if __name__ == "__main__":
    scaling()
