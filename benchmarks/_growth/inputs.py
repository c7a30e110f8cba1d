"""Synthetic inputs of any size. No default of dynax was chosen with them."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import tifffile

import dynax
from benchmarks import tracking

SEED = 907


def key() -> Any:
    import jax

    return jax.random.key(SEED)


def random() -> np.random.Generator:
    return np.random.default_rng(SEED)


def noise(*shape: int) -> np.ndarray:
    return random().standard_normal(shape, np.float32)


def start(name: str, *shape: int) -> tuple[Any, Any]:
    system = getattr(dynax.systems, name)()
    return system, system.initial_state(key(), shape)


def flock(agents: int) -> tuple[Any, Any]:
    """As dense as the default."""
    system = dynax.systems.Boids(box=(1000 * agents) ** 0.5)
    return system, system.initial_state(key(), (agents,))


def recorded(name: str, shape: tuple[int, ...], frames: int, every: int) -> np.ndarray:
    """(time, field, *space), after 100 frames that are dropped."""
    run = dynax.simulate(*start(name, *shape), (100 + frames) * every, every=every)
    return np.asarray(run.ys[100:])


def waves(rows: int) -> np.ndarray:
    return recorded("Barkley", (rows, 53), 21, 12)[:, 0]


def chaos(frames: int) -> np.ndarray:
    return recorded("Lorenz96", (13,), frames, 3)


def voltage(frames: int) -> np.ndarray:
    """A wave that crosses 65 × 63 cells every 87 frames."""
    time, y, x = (axis.astype(np.float32) for axis in np.ogrid[:frames, :65, :63])
    age = (time - 0.3 * x - 0.1 * y - 20) % 87
    return 1 / (1 + np.exp(4 - age)) / (1 + np.exp((age - 40) / 4))


def fluorescence(frames: int) -> np.ndarray:
    """The corners see no tissue."""
    is_tissue = np.hypot(*(np.indices((65, 63)) - 32)) < 33
    return (
        3000 - 400 * is_tissue.astype(np.float32) * voltage(frames) + 15 * noise(frames, 65, 63)
    ).astype(np.uint16)


def tangle(planes: int) -> np.ndarray:
    """A phase in space, with filaments all over."""
    from scipy.ndimage import gaussian_filter

    return np.arctan2(*gaussian_filter(noise(2, planes, 101, 99), (0, 3, 3, 3)))


def spots(frames: int, side: int = 511) -> np.ndarray:
    return tracking.movie(side, frames, SEED)[0]


def masks(frames: int, shape: tuple[int, int] = (511, 511)) -> np.ndarray:
    """Square cells 17 pixels apart, each with its own label, that drift."""
    y, x = np.indices(shape)
    labels = (1 + y // 17 * (shape[1] // 17 + 1) + x // 17) * ((y % 17 < 11) & (x % 17 < 11))
    return np.stack([np.roll(labels.astype(np.uint16), n, axis=1) for n in range(frames)])


def tracks(particles: int, frames: int = 101) -> pandas.DataFrame:
    x, y = tracking.paths(particles, 12 * particles**0.5, frames, SEED).reshape(-1, 2).T
    frame, particle = np.indices((frames, particles)).reshape(2, -1)
    return pandas.DataFrame({"frame": frame, "particle": particle, "x": x, "y": y})


def swings(count: int) -> pandas.DataFrame:
    """Of a damped spring, with 201 samples each."""
    t, first = 0.04 * np.arange(201), noise(count, 2).astype(float).view(complex)
    q = first * np.exp((1.7j - 0.08) * t)
    columns = {"run": np.arange(count)[:, None], "t": t, "q": q.real, "p": ((1.7j - 0.08) * q).real}
    return pandas.DataFrame({k: np.broadcast_to(v, q.shape).ravel() for k, v in columns.items()})


def motion(count: int) -> Any:
    return dynax.discover.from_table(swings(count), "t", ["q"], ["p"], "run")


def rig() -> Any:
    from dynax.tracking.volume import camera_rig

    return camera_rig(60, 801)


def target(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points, and their pixels in each camera."""
    points = 10 * noise(count, 3)
    return points, np.asarray(dynax.cameras.project(rig(), points)) + 0.1 * noise(4, count, 2)


@functools.cache
def restorer(*outputs: str) -> Any:
    """The usual network for noise. Its speed does not depend on its weights."""
    from dynax import reconstruct

    runs = reconstruct.simulation_for(dynax.systems.Barkley(), "smoke")
    examples = reconstruct.restoration(runs, dynax.observe.GaussianNoise(0.1), outputs=outputs)
    plan = dataclasses.replace(reconstruct.plan_for("cpu").with_settings(steps=1), cells=2**14)
    return reconstruct.learn(examples, plan, key=key()).model


@functools.cache
def track_forecaster() -> Any:
    """With the usual network, hardly trained."""
    return dynax.discover.fit_track_forecaster(motion(7), key=key(), steps=8)


def written(name: str, data: Any) -> Path:
    """In the format of the name's suffix; without one, a folder of images."""
    path = Path(name)
    match path.suffix:
        case ".csv":
            data.to_csv(path, index=False)
        case ".npy":
            np.save(path, data)
        case ".tif":
            tifffile.imwrite(path, data, photometric="minisblack")
        case ".nc":
            dynax.io.write_fields(path, {"u": data}, times=np.arange(len(data)))
        case _:
            path.mkdir()
            for number, frame in enumerate(data):
                tifffile.imwrite(path / f"{number}.tif", frame)
    return path


def write_target(count: int) -> None:
    points, pixels = target(count)
    written("in.csv", pandas.DataFrame(np.hstack([pixels[0], points]), columns=[*"xyXYZ"]))


def write_pair(frames: int) -> None:
    clean = voltage(frames)
    written("clean.npy", clean)
    written("in.npy", clean + 0.1 * noise(*clean.shape))


def write_model_and_movie(frames: int) -> None:
    restorer().save("model")
    write_pair(frames)


def write_views(frames: int) -> None:
    from dynax.tracking.volume import PipeFlow

    flow = PipeFlow(0.02, frames=frames, size=201, seed=SEED)
    images = (1000 + np.stack(list(flow), axis=1)).clip(0).astype(np.uint16)
    for number, camera in enumerate(flow.cameras):
        written(f"{number}.tif", images[number])
        dynax.cameras.save_camera(f"{number}.json", camera)
