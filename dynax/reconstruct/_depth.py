"""Examples that pair a movie of a medium's surface with the layers beneath it."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import random_generator, require_count
from dynax.observe import Chain, Observer
from dynax.reconstruct._medium import Medium, State, beneath_faces
from dynax.reconstruct._random_runs import symmetry_of
from dynax.reconstruct._task import (
    Examples,
    Request,
    Symmetry,
    Targets,
    Task,
    Windows,
    window_offsets,
)
from dynax.reconstruct._windows import joined, turned


def depth(
    medium: Medium,
    *,
    window: int = 32,
    before: int = 0,
    stride: int = 1,
    sides: int = 1,
    observers: tuple[Observer, ...] = (),
) -> Examples:
    """All of a medium's fields beneath its surface, from a movie of the first field on it.

    Args:
        window: The frames that the model sees.
        before: How many of them come before the target: none in the paper, and `window − 1` for
            live imaging.
        stride: The model sees one frame in this many of the medium's.
        sides: With 2, the opposite face is seen too, and the layers must span the medium.
        observers: Each movie passes through one of these, which must keep its size.
    """
    system, cameras = medium.system, observers or (Chain(()),)
    if sides not in (1, 2) or (sides == 2 and medium.layers != medium.shape[0]):
        raise InputError("a medium is seen from 1 side, or from 2 if it is as deep as its layers")
    if any(camera.source_shape((1, 1)) != (1, 1) for camera in cameras):
        raise InputError("the surface must be seen at the medium's own resolution")
    seen, symmetry = system.fields[0], symmetry_of(system)
    task = Task(
        name="depth",
        inputs=(seen, f"{seen}_far")[:sides],
        outputs=tuple(system.fields),
        offsets=window_offsets(window, before),
        fields=tuple(system.fields),
        interval=require_count("stride", stride) * medium.every * float(system.dt),
        spacing=float(system.dx),
        layers=medium.layers,
        symmetry=symmetry,
    )
    offsets = stride * np.array(task.offsets, np.int32)

    def load(request: Request) -> tuple[Windows, Targets]:
        runs = medium.runs(request.split, request.number, (-int(offsets[0]), int(offsets[-1])))
        moments = [
            (run, *pair) for run in runs for pair in zip(run.frames, run.states, strict=True)
        ]
        rng, is_training = random_generator(request.key), request.split == "training"
        if is_training:
            count = math.ceil(request.plan.count(medium.shape[1:]) / (2 * medium.axes))
            chosen = rng.choice(len(moments), count, replace=count > len(moments))
            moments = [moments[index] for index in chosen]
        keys = jax.random.split(request.key, len(moments))
        return joined(
            [
                _faces(
                    run.movie,
                    frame + offsets,
                    state,
                    cameras[number % len(cameras)],
                    key,
                    task,
                    symmetry if is_training else "none",
                )
                for number, ((run, frame, state), key) in enumerate(zip(moments, keys, strict=True))
            ]
        )

    return Examples(task, load)


@eqx.filter_jit
def _faces(
    movie: Float[Array, "time faces y x"],
    frames: Int[ArrayLike, " frames"],
    state: State,
    camera: Observer,
    key: PRNGKeyArray,
    task: Task,
    symmetry: Symmetry,
) -> tuple[Windows, Targets]:
    faces = np.arange(movie.shape[1] if task.symmetry != "none" else 1)
    with_opposites = np.stack([faces, faces ^ 1], 1)[:, : len(task.inputs)]
    windows = jnp.moveaxis(movie[frames][:, with_opposites], 1, 0)
    volumes = beneath_faces(state, movie.shape[1] // 2, task.layers or 1)[: len(faces)]

    def one(window: Array, volume: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        turn, *noise = jax.random.split(key, 1 + len(task.inputs))
        window = jax.vmap(camera.sample_movie, (1, 0), 1)(window, jnp.stack(noise))
        choices, target = jax.random.bernoulli(turn, shape=(3,)), jnp.concatenate(list(volume))
        return turned(window, choices, 2, symmetry), turned(target, choices, 2, symmetry)

    return jax.vmap(one)(windows, volumes, jax.random.split(key, len(faces)))
