"""Tissue with a mask, a stimulus and turning fibres, beside Finitewave and our uniform tissue."""

import functools
import math
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import dynax
from benchmarks._case import Case, Job, jax_job, on_gpu
from dynax.systems import AlievPanfilov, Stimulus

# Finitewave's defaults.
SETTINGS = {"a": 0.1, "b": 0.1, "eps0": 0.01, "diffusion": 1.0, "dx": 0.25, "dt": 0.01}


def anatomy(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    position = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"))
    angle = position[0] * np.pi / 3
    fibres = np.zeros_like(position)
    fibres[-2:] = np.sin(angle), np.cos(angle)
    mask = np.linalg.norm(position - 0.4, axis=0) > 0.25
    return {"mask": mask, "region": np.linalg.norm(position + 0.3, axis=0) < 0.4, "fibres": fibres}


def ours(shape: tuple[int, ...], steps: int, uniform: bool = False) -> Job:
    parts = anatomy(shape)
    stimulus = Stimulus(parts.pop("region"), [0.0], duration=0.5, amplitude=2.0)
    tissue = {} if uniform else {"anisotropy": 1 / 9, "stimuli": stimulus, **parts}
    system = AlievPanfilov(**SETTINGS, **tissue, stencil=2 * len(shape) + 1)
    return jax_job(
        lambda *run: dynax.simulate(*run, steps).final[0], system, system.rest_state(shape)
    )


def with_finitewave(shape: tuple[int, ...], steps: int) -> Job:
    if "FINITEWAVE_PYTHON" not in os.environ:
        raise ImportError("FINITEWAVE_PYTHON does not name a Python that has Finitewave")
    folder = tempfile.TemporaryDirectory()
    np.savez(Path(folder.name, "tissue.npz"), steps=steps, **anatomy(shape))
    script = Path(__file__).with_name("_finitewave_worker.py")
    command = [os.environ["FINITEWAVE_PYTHON"], "-P", script, folder.name]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def job() -> np.ndarray:
        print(file=worker.stdin, flush=True)
        job.peak_bytes = int(worker.stdout.readline())
        return np.load(Path(folder.name, "u.npy"))

    return job


def case(name: str, shape: tuple[int, ...], steps: int) -> Case:
    if on_gpu():  # different work, timed for scale, so its result is not compared
        peers, tolerance = (
            {"our uniform tissue": lambda: ours(shape, steps, uniform=True)},
            math.inf,
        )
    else:  # the two discretise the fibres differently
        peers, tolerance = {"Finitewave": lambda: with_finitewave(shape, steps)}, 0.05
    work, updates = f"{'×'.join(map(str, shape))}, {steps} steps", math.prod(shape) * steps
    return Case(name, work, updates, functools.partial(ours, shape, steps), peers, None, tolerance)


CASES = [
    case("tissue-sheet", (4096, 4096) if on_gpu() else (400, 400), 1000),
    case("tissue-slab", (128, 256, 256) if on_gpu() else (40, 100, 100), 300),
]
