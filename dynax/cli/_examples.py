"""The examples that each task of `dynax train` learns from."""

import contextlib
import dataclasses
import itertools
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from dynax import io, observe, reconstruct
from dynax._errors import InputError
from dynax.cli._anatomy import FIBRE_SETTINGS
from dynax.cli._inputs import about
from dynax.cli._systems import build_system
from dynax.reconstruct import Examples, Plan, Simulation
from dynax.systems import AbstractReactionDiffusion

IMPAIRMENTS = ("blur", "undersample", "gaussian_noise", "noise", "dead_pixels", "electrodes")
BLUR_CELLS = 512
ANY_NOISE = (
    *map(observe.ImpulseNoise, (0.1, 0.3, 0.5, 0.7, 0.9)),
    *map(observe.GaussianNoise, (0.02, 0.05, 0.1, 0.2, 0.35)),
)


def examples_for(options: Namespace, plan: Plan, files: contextlib.ExitStack) -> Examples:
    """The recordings stay open until `files` closes."""
    if options.task in ("pairs", "denoise"):
        return _recorded(options, files)
    if dict(options.set).keys() & set(FIBRE_SETTINGS):
        raise InputError("training with fibres needs Python; see dynax.reconstruct.Simulation")
    system = build_system(options.system, dict(options.set))
    changes: dict[str, Any] = {"vary": dict(options.vary)}
    changes |= {"every": options.every} if options.every else {}
    changes |= {"shape": tuple(options.shape)} if options.shape else {}
    for end in zip(*changes["vary"].values(), strict=True):
        build_system(
            options.system, dict(options.set) | dict(zip(changes["vary"], end, strict=True))
        )
    if options.task == "depth":
        assert isinstance(system, AbstractReactionDiffusion)
        return _depth(options, system, changes)
    simulation = reconstruct.simulation_for(system, options.scale, options.seed)
    changes |= {} if options.transient is None else {"transient": options.transient}
    simulation = dataclasses.replace(simulation, **changes)
    observers, names = _observers(options, simulation, plan), system.output_names()
    if options.task == "restore":
        inputs, outputs, observers = names[:1], names[:1], observers or ANY_NOISE
    elif options.task == "deformation":
        inputs, outputs = ["area_change"], names[:1]
    else:
        inputs = options.inputs or names[:1]
        outputs = options.outputs or [name for name in names if name not in inputs]
    offsets = reconstruct.window_offsets(options.window or 1, options.before)
    return reconstruct.from_simulation(
        simulation, inputs, outputs, offsets, observers, name=options.task
    )


def _observers(options: Namespace, simulation: Simulation, plan: Plan) -> list[observe.Observer]:
    """One instrument for each combination of the values given."""
    tile = math.prod(plan.tile_of(simulation.shape)) / math.prod(simulation.shape)
    kinds = {
        "blur": lambda radius: observe.LowPass(radius, BLUR_CELLS),
        "undersample": observe.Subsample,
        "gaussian_noise": observe.GaussianNoise,
        "noise": observe.ImpulseNoise,
        "dead_pixels": observe.DeadPixels,
        "electrodes": lambda count: observe.Electrodes(math.ceil(count * tile)),
    }
    stages = [
        list(map(kinds[name], given)) for name in IMPAIRMENTS if (given := getattr(options, name))
    ]
    return [observe.Chain(chain) for chain in itertools.product(*stages) if chain]


def _depth(
    options: Namespace, system: AbstractReactionDiffusion, changes: dict[str, Any]
) -> Examples:
    medium = reconstruct.medium_for(system, options.scale, options.seed)
    if options.transient is not None:
        changes["transient"] = (options.transient, options.transient * 7 // 6)
    if options.thickness:
        if options.shape or options.layers:
            raise InputError("--thickness sets the shape and the layers; drop the other option")
        changes |= {"shape": (options.thickness, *medium.shape[1:]), "layers": options.thickness}
    elif options.sides == 2 and not options.shape:
        raise InputError("--sides 2 needs a slab; give its --thickness")
    else:
        deepest = changes.get("shape", medium.shape)[0]
        changes["layers"] = options.layers or (
            deepest if options.sides == 2 else min(deepest, medium.layers)
        )
    window = options.window or 32
    return reconstruct.depth(
        dataclasses.replace(medium, **changes),
        window=window,
        before=window - 1 if options.past else options.before or 0,
        sides=options.sides,
        observers=tuple(map(observe.GaussianNoise, options.gaussian_noise or ())),
    )


def _recorded(options: Namespace, files: contextlib.ExitStack) -> Examples:
    def opened(paths: list[Path], variable: str | None, axes: str | None) -> list[io.OpenRecording]:
        return [
            files.enter_context(
                io.open_recording(path, variable=variable, axes=axes, frames=options.frames)
            )
            for path in paths
        ]

    paths = options.inputs if options.task == "pairs" else options.recordings
    inputs = opened(paths, options.variable, options.axes)
    for movie in inputs:
        if movie.dt and inputs[0].dt and not math.isclose(movie.dt, inputs[0].dt, rel_tol=0.02):
            raise InputError(f"{movie.path} has another frame rate than {paths[0]}; resample it")
    shared = {
        "dimensions": len(inputs[0].shape) - 2,
        "window": options.window,
        "interval": inputs[0].dt,
    }
    if options.task == "denoise":
        with about(paths[0]):
            return reconstruct.denoising(inputs, **shared)
    variable, axes = (
        options.target_variable or options.variable,
        options.target_axes or options.axes,
    )
    targets = opened(options.targets, variable, axes)
    with about(f"{paths[0]} and {options.targets[0]}"):
        return reconstruct.pairs(inputs, targets, **shared)
