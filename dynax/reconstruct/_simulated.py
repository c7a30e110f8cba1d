"""Examples from a simulator: impaired frames with their clean ones, or some fields with others."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import random_generator
from dynax.observe import Chain, Observer
from dynax.reconstruct._random_runs import symmetry_of
from dynax.reconstruct._simulation import Simulation
from dynax.reconstruct._task import Examples, Request, Targets, Task, Windows, window_offsets
from dynax.reconstruct._windows import clean_windows, cut_short, joined


def restoration(
    simulation: Simulation,
    observers: Observer | Sequence[Observer],
    *,
    window: int = 1,
    outputs: Sequence[str] | None = None,
) -> Examples:
    """The system's first field, from what any one of these instruments records of it.

    Args:
        window: How many frames around each one the model sees.
        outputs: The fields to estimate, the observed one first. Give all, to `refine` afterwards.
    """
    first = simulation.system.output_names()[:1]
    return from_simulation(
        simulation, first, outputs or first, window_offsets(window), observers, name="restore"
    )


def from_simulation(
    simulation: Simulation,
    inputs: Sequence[str],
    outputs: Sequence[str],
    offsets: Sequence[int] = (0,),
    observers: Observer | Sequence[Observer] = (),
    *,
    name: str = "cross-estimate",
) -> Examples:
    """Some of a system's fields at one frame, from others at the frames `offsets` away.

    Each window's inputs pass through one of the `observers`, which all give frames of one size.
    """
    system, inputs, outputs = simulation.system, tuple(inputs), tuple(outputs)
    cameras = [observers] if isinstance(observers, Observer) else list(observers) or [Chain(())]
    if not inputs or not outputs or 0 not in offsets:
        raise InputError("give at least one input and one output, and offsets that include 0")
    # Worth its four passes only here; and a lattice of samples has no mirror image.
    is_averaged = name == "deformation" and cameras[0].source_shape((1, 1)) == (1, 1)
    task = Task(
        name=name,
        inputs=inputs,
        outputs=outputs,
        offsets=tuple(sorted(offsets)),
        dimensions=len(simulation.shape),
        fields=tuple(system.output_names()),
        interval=simulation.every * float(system.dt),
        spacing=float(getattr(system, "dx", 1)),
        symmetry=symmetry_of(system) if is_averaged else "none",
    )
    names = tuple(dict.fromkeys(inputs + outputs))

    def load(request: Request) -> tuple[Windows, Targets]:
        runs, rng = (
            simulation.movies(names, request.split, request.number),
            random_generator(request.key),
        )
        tile = _observable(request.plan.tile_of(runs.shape[3:]), cameras)
        count, offsets = math.ceil(request.plan.count(tile) / len(cameras)), request.task.offsets
        pools = []
        for camera, key in zip(cameras, jax.random.split(request.key, len(cameras)), strict=True):
            clean = clean_windows(runs, offsets, tile, symmetry_of(system), count, rng)
            shown = cut_short(request, count, rng)
            pools.append(
                _measure(
                    camera,
                    clean,
                    shown,
                    key,
                    len(inputs),
                    offsets.index(0),
                    tuple(map(names.index, outputs)),
                )
            )
        return joined(pools)

    return Examples(task, load)


def _observable(tile: tuple[int, ...], cameras: Sequence[Observer]) -> tuple[int, ...]:
    """The largest tile within this one that is a whole number of the cameras' pixels."""
    factors = {camera.source_shape((1,) * len(tile))[-1] for camera in cameras}
    if len(factors) > 1:
        raise InputError("the observers must all give frames of one size; train a model for each")
    factor = factors.pop()
    if factor > min(tile):
        raise InputError(f"frames of {tile} cells have no every {factor}th; use a larger scale")
    return tuple(size - size % factor for size in tile)


@eqx.filter_jit
def _measure(
    camera: Observer,
    clean: Float[Array, "count frames fields *space"],
    shown: Int[ArrayLike, "count frames"],
    key: PRNGKeyArray,
    inputs: int,
    centre: int,
    outputs: tuple[int, ...],
) -> tuple[Array, Array]:
    def one(window: Array, shown: Array, key: PRNGKeyArray) -> Array:
        each_field = jax.vmap(camera.sample_movie, (1, 0), 1)
        return each_field(window[:, :inputs], jax.random.split(key, inputs))[shown]

    windows = jax.vmap(one)(clean, jnp.asarray(shown), jax.random.split(key, len(clean)))
    return windows, clean[:, centre][:, outputs, ...]
