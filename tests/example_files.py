"""Small synthetic inputs for the manual's commands, by the names that its pages give them."""

import functools

import imageio.v3 as imageio
import jax
import numpy as np
import pandas
import scipy.io
import tifffile

import dynax
from dynax.tracking.volume import PipeFlow

KEY = jax.random.key(0)


def random():
    return np.random.default_rng(0)


def write_images(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        tifffile.imwrite(folder / f"{number}.tif", np.asarray(frame).clip(0).astype("uint16"))


def movie(system, shape, frames, every, transient):
    state = system.initial_state(KEY, shape)
    run = dynax.simulate(system, state, (transient + frames) * every, every=every)
    return np.asarray(run.ys[transient:, 0])


@functools.cache
def waves():
    return movie(dynax.systems.Barkley(), (32, 32), 160, 16, 10)


def heart(folder):
    """A wave of darkening that crosses the view every 150 frames."""
    time, y, x = np.ogrid[:500, :16, :16]
    age = (time - 0.5 * x - 0.2 * y - 115) % 150
    pulse = 1 / (1 + np.exp(5 - age)) / (1 + np.exp((age - 60) / 6))
    write_images(folder, random().normal(3000 - 500 * pulse, 10))


def disc(shape, radius):
    y, x = np.indices(shape)
    return np.hypot(y - shape[0] / 2, x - 16) < radius


@functools.cache
def walks():
    """(frame, particle, xy)"""
    places = 10 + 14 * np.indices((4, 4)).reshape(2, -1).T
    return places + random().normal(0.05, 0.2, (40, 16, 2)).cumsum(axis=0)


def spots():
    profiles = np.exp(-0.5 * ((np.arange(64) - walks()[:8, ..., None]) / 1.5) ** 2)
    return np.einsum("tpy,tpx->tyx", profiles[:, :, 1], profiles[:, :, 0])


def walk_table():
    frame, particle = np.indices(walks().shape[:2]).reshape(2, -1)
    x, y = walks().reshape(-1, 2).T
    return pandas.DataFrame({"frame": frame, "particle": particle, "x": x, "y": y})


def swing():
    t = 0.05 * np.arange(300)
    turning = np.exp((2j - 0.1) * t)
    return pandas.DataFrame({"t": t, "theta": turning.real, "omega": ((2j - 0.1) * turning).real})


@functools.cache
def pipe():
    return PipeFlow(density=0.01, step=7, frames=6, size=144)


def view(folder):
    write_images(folder, [1000 + pipe()[n][int(folder.name[-1]) - 1] for n in range(6)])


def camera(path):
    dynax.cameras.save_camera(path, pipe().cameras[int(path.stem[-1]) - 1])


def target(path):
    points = random().uniform(-30, 30, (40, 3))
    np.savetxt(path, np.hstack([pipe().cameras[0].project(points), points]))


def flame(path):
    system = dynax.systems.KuramotoSivashinsky(dt=0.2)
    scipy.io.savemat(path, {"u": movie(system, (64,), 40, 2, 300).T})


WRITERS = {
    **{f"cam{n}": view for n in "1234"},
    **{f"cam{n}.json": camera for n in "1234"},
    "cam1-points.txt": target,
    "flame.mat": flame,
    "my-heart": heart,
    "heart.png": lambda path: imageio.imwrite(path, 255 * disc((32, 32), 14).astype("uint8")),
    "scar.npy": lambda path: np.save(path, np.where(disc((32, 32), 4), 0.05, 0.22)),
    "wing.png": lambda path: imageio.imwrite(path, 255 * disc((32, 64), 4).astype("uint8")),
    "surface.npy": lambda path: np.save(path, waves()[:32]),
    "noisy.tif": lambda path: tifffile.imwrite(path, random().normal(waves()[:8], 0.1)),
    "coarse.npy": lambda path: np.save(path, waves()[:, ::2, ::2]),
    "fine.npy": lambda path: np.save(path, waves()),
    "series.npy": lambda path: np.save(path, movie(dynax.systems.Lorenz96(), (8,), 400, 5, 200)),
    "record.csv": lambda path: swing()[["t", "theta"]].to_csv(path, index=False),
    "swing.csv": lambda path: swing().to_csv(path, index=False),
    "frames": lambda path: write_images(path, random().normal(200 - 100 * spots(), 2)),
    "masks.tif": lambda path: tifffile.imwrite(path, (spots() > 0.1).astype("uint8")),
    "spots.csv": lambda path: walk_table().drop(columns="particle").to_csv(path, index=False),
    "tracks.csv": lambda path: walk_table().to_csv(path, index=False),
}
