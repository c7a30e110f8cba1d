"""Detection and linking of Brownian spots, beside trackpy with numba.

Each job returns its errors against the true paths: the share of links that are missed or false,
and the root mean square error of position. On movies ours must be no larger than trackpy's. On
exact points both linkers are all but optimal, so the errors must agree.
"""

import functools
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from benchmarks._case import Case, Job

SIGMA, HEIGHT, NOISE, STEP = 1.6, 60.0, 6.0, 1.0
PIXELS_PER_SPOT, POINT_SPACING = 500, 10.0
MAX_STEP = 4.0
# trackpy's fewest wrong links in a search over these settings, on movies of other seeds.
LOCATE = {"diameter": 5, "separation": 3, "noise_size": 1, "minmass": 45}
PROCESSES = {"trackpy, one process": 1, "trackpy, all cores": "auto"}


def paths(count: int, side: float, frames: int, seed: int) -> np.ndarray:
    """(frame, particle, axis), reflected at the walls of a square."""
    random = np.random.default_rng(seed)
    free = side * random.random((count, 2)) + STEP * random.normal(size=(frames, count, 2)).cumsum(
        0
    )
    return side - np.abs(free % (2 * side) - side)


def movie(side: int, frames: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    truth = 8 + paths(side**2 // PIXELS_PER_SPOT, side - 17, frames, seed)
    random, images = np.random.default_rng(seed), np.empty((frames, side, side), np.uint8)
    for image, centres in zip(images, truth, strict=True):
        x, y = pixels = centres.T.round().astype(int)[..., None] + np.arange(-7, 8)
        along_x, along_y = np.exp(-0.5 * ((pixels - centres.T[..., None]) / SIGMA) ** 2)
        places, light = y[..., None] * side + x[:, None], along_y[..., None] * along_x[:, None]
        spots = np.bincount(places.ravel(), HEIGHT * light.ravel(), side**2).reshape(side, side)
        image[:] = (30.5 + spots + NOISE * random.standard_normal(spots.shape, "f")).clip(0, 255)
    return images, truth


def errors(tracks: Any, truth: np.ndarray) -> np.ndarray:
    tracks = tracks.reset_index(drop=True).sort_values(["particle", "frame"])
    frame, found = tracks["frame"].to_numpy(), tracks[["x", "y"]].to_numpy()
    distance, identity = np.empty(len(frame)), np.empty(len(frame), int)
    for number, rows in tracks.groupby("frame").indices.items():
        distance[rows], identity[rows] = KDTree(truth[number]).query(found[rows])
    is_near, is_link = distance < 1.5, np.diff(tracks["particle"]) == 0
    right = (is_link & (np.diff(identity) == 0) & is_near[1:] & is_near[:-1]).sum()
    links = truth[1:, :, 0].size
    wrong = (links - right + is_link.sum() - right) / links
    return np.array([wrong, np.sqrt(np.mean(distance[is_near] ** 2))])


class _Scored:
    """Scores itself when it is read as an array, which is after the clock has stopped."""

    def __init__(self, tracks: Any, truth: np.ndarray) -> None:
        self.tracks, self.truth = tracks, truth

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return errors(self.tracks, self.truth)


def dynax_track(images: np.ndarray) -> Any:
    from dynax import tracking

    detector = tracking.fit_detector(images[:1], LOCATE["diameter"])
    return tracking.track(images, detector, MAX_STEP)


def dynax_link(points: Any) -> Any:
    from dynax import tracking

    return tracking.link(points, MAX_STEP)


def trackpy_link(points: Any, strategy: str = "numba") -> Any:
    import numba  # noqa: F401  (without it, trackpy falls back to slow code in silence)
    import trackpy

    trackpy.quiet()
    # Without the adaptive search, dense frames end in SubnetOversizeException.
    return trackpy.link(points, MAX_STEP, link_strategy=strategy, adaptive_stop=0.5)


def trackpy_track(images: np.ndarray, processes: int | str) -> Any:
    import trackpy

    trackpy.quiet()
    if sys.platform == "linux":  # started any other way, each worker imports and compiles again
        multiprocessing.set_start_method("fork", force=True)
    settings = {"engine": "numba", "characterize": False, "processes": processes}
    return trackpy_link(trackpy.batch(images, **LOCATE, **settings))


def movie_case(name: str, side: int, frames: int) -> Case:
    def prepare(track: Any) -> Job:
        images, truth = movie(side, frames, seed=0)
        return lambda: _Scored(track(images), truth)

    spots = side**2 // PIXELS_PER_SPOT
    peers = {
        label: functools.partial(prepare, functools.partial(trackpy_track, processes=processes))
        for label, processes in PROCESSES.items()
    }
    work = f"{frames} frames of {side}² with {spots} spots, with compilation"
    return Case(name, work, spots * frames, lambda: prepare(dynax_track), peers, is_training=True)


def trackpy_command(folder: str, processes: str, out: str) -> None:
    """What a user of trackpy would run. Unlike `dynax track`, it draws no figure."""
    import tifffile

    images = tifffile.imread(sorted(Path(folder).glob("*.tif")))
    trackpy_track(images, int(processes) if processes.isdigit() else processes).to_csv(out)


def command_case(name: str, side: int, frames: int) -> Case:
    def prepare(*arguments: str) -> Job:
        import pandas
        import tifffile

        folder, (images, truth) = tempfile.TemporaryDirectory(), movie(side, frames, seed=0)
        Path(folder.name, "in").mkdir()
        for number, image in enumerate(images):
            tifffile.imwrite(Path(folder.name, "in", f"{number:04}.tif"), image)

        def job() -> _Scored:
            out = Path(folder.name, "tracks.csv")
            command = [sys.executable, "-m", *(a.format(folder.name) for a in arguments), out]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            return _Scored(pandas.read_csv(out), truth)

        job()  # whatever a first run keeps, such as compiled code, the timed one may use
        return job

    ours = f"dynax track {{}}/in --diameter {LOCATE['diameter']} --max-step {MAX_STEP} --gap 0"
    peers = {
        label: functools.partial(prepare, "benchmarks.tracking", "{}/in", str(processes))
        for label, processes in PROCESSES.items()
    }
    spots = side**2 // PIXELS_PER_SPOT
    work = f"{frames} files of {side}² with {spots} spots, from the shell to a table"
    dynax = functools.partial(prepare, *ours.split(), "--force", "--out")
    return Case(name, work, spots * frames, dynax, peers, is_training=True)


def link_case(name: str, count: int, frames: int, strategies: tuple[str, ...]) -> Case:
    def prepare(link: Any) -> Job:
        import pandas

        truth = paths(count, POINT_SPACING * count**0.5, frames, seed=0)
        x, y = truth.reshape(-1, 2).T
        points = pandas.DataFrame({"frame": np.arange(frames).repeat(count), "x": x, "y": y})
        return lambda: _Scored(link(points), truth)

    peers = {
        f"trackpy, {s}": functools.partial(prepare, functools.partial(trackpy_link, strategy=s))
        for s in strategies
    }
    work = f"{frames} frames of {count} points, ten steps apart"
    return Case(name, work, count * frames, lambda: prepare(dynax_link), peers, tolerance=0.05)


CASES = [
    movie_case("tracking-2d", 1024, 100),
    command_case("tracking-command-large", 1024, 100),
    command_case("tracking-command-tiny", 256, 10),
    link_case("linking-10k", 10_000, 10, ("numba",)),
    link_case("linking-100k", 100_000, 10, ()),
]

if __name__ == "__main__":
    trackpy_command(*sys.argv[1:])
