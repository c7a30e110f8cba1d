"""Give a system the maps, fibres and stimuli that a command names."""

import dataclasses
import math
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import get_parameters
from dynax.io import open_arrays
from dynax.systems import (
    AbstractReactionDiffusion,
    AbstractSystem,
    CylinderFlow,
    ElectroMechanics,
    Lorenz96,
    Stimulus,
    pacing,
    s1_s2,
)

Grid = tuple[int, ...]
Maps = Mapping[str, np.ndarray]

FIBRE_SETTINGS = ("fibre_angle", "anisotropy")
REGIONS = ("mask", "obstacle", "s1", "s2")
PULSE_STEPS = 10
PULSE_CHARGE = 0.8  # above every model's threshold; Barkley's diverges if u is driven past 1


def read_maps(options: Namespace, system: AbstractSystem) -> dict[str, np.ndarray]:
    allowed = _map_names(system)
    for name, _ in options.map:
        if name not in allowed:
            has = ", ".join(allowed) or "none"
            raise InputError(f"{options.system} takes no map {name!r}; it takes {has}")
        if name in dict(options.set):
            raise InputError(f"{name} has both --set and --map; give one of them")
    return {name: _read_map(name, path) for name, path in options.map}


def grid_of(maps: Maps) -> Grid | None:
    return next((_grid(name, values) for name, values in maps.items()), None)


def with_anatomy(
    system: AbstractSystem, options: Namespace, maps: Maps, grid: Grid, end: float
) -> AbstractSystem:
    """The system with its maps and fibres, and with its stimuli up to the time `end`."""
    for name, path in options.map:
        if _grid(name, maps[name]) != grid:
            raise InputError(
                f"{path} has shape {maps[name].shape}, but the grid is {grid}; "
                "a map needs one value per cell"
            )
    given = _fibre_settings(options) | dict(maps)
    medium = medium_of(system)
    if medium is None:
        if describe_anatomy(options):
            raise InputError(f"{options.system} is no excitable tissue; leave out the stimuli")
        return dataclasses.replace(system, **given)
    stimuli = _stimuli(options, medium, maps, grid, end)
    given = {name: value for name, value in given.items() if name not in ("s1", "s2")}
    if "fibre_angle" in given:
        if "fibres" in given or len(grid) < 2:
            raise InputError("fibre_angle needs a 2D or 3D grid, and no map of fibres beside it")
        angle = np.radians(given.pop("fibre_angle"))
        given["fibres"] = np.stack([np.sin(angle), np.cos(angle)])
    if medium is system:
        return dataclasses.replace(system, **given, stimuli=stimuli)
    # Without anisotropy, fibres only direct the contraction.
    electrical = vars(medium).keys() - ({"fibres"} if "anisotropy" not in given else set())
    own = {name: given.pop(name) for name in given.keys() - electrical}
    medium = dataclasses.replace(medium, **given, stimuli=stimuli)
    return dataclasses.replace(system, **own, electrical=medium)


def describe_anatomy(options: Namespace) -> dict[str, Any]:
    """The fibres' and the stimuli's options, as a file's attributes."""
    timing = {name: getattr(options, name) for name in ("pace", "beats", "s1_s2", "pulse")}
    return _fibre_settings(options) | {name: value for name, value in timing.items() if value}


def starting_state(system: AbstractSystem, key: PRNGKeyArray, grid: Grid, dtype: Any) -> PyTree:
    """Random, but at rest in stimulated tissue and outside a mask."""
    state, medium = system.initial_state(key, grid, dtype), medium_of(system)
    if medium is None or (medium.mask is None and not medium.stimuli):
        return state
    is_random = not medium.stimuli and np.asarray(medium.mask) > 0
    rest = medium.rest_state(grid, dtype)
    if medium is system:
        return jnp.where(is_random, state, rest)
    return state._replace(electrical=jnp.where(is_random, state.electrical, rest))


def medium_of(system: AbstractSystem) -> AbstractReactionDiffusion | None:
    medium = system.electrical if isinstance(system, ElectroMechanics) else system
    return medium if isinstance(medium, AbstractReactionDiffusion) else None


def _fibre_settings(options: Namespace) -> dict[str, Any]:
    return {name: value for name, value in options.set if name in FIBRE_SETTINGS}


def _map_names(system: AbstractSystem) -> list[str]:
    parameters = [name for name in get_parameters(system) if name not in ("dt", "dx")]
    if medium_of(system):
        return ["mask", "fibres", *FIBRE_SETTINGS, "s1", "s2", *parameters]
    if isinstance(system, Lorenz96):
        return parameters
    return ["obstacle"] if isinstance(system, CylinderFlow) else []


def _grid(name: str, values: np.ndarray) -> Grid:
    return values.shape[1:] if name == "fibres" else values.shape


def _read_map(name: str, path: Path) -> np.ndarray:
    with open_arrays(path) as arrays:
        if name not in arrays and len(arrays) != 1:
            raise InputError(
                f"{path} holds {', '.join(arrays) or 'nothing'}; name the array {name!r}, "
                "or save it on its own"
            )
        values = np.asarray(arrays[name if name in arrays else next(iter(arrays))])
    if values.dtype.kind not in "biuf" or not values.size or not np.isfinite(values).all():
        raise InputError(f"{path} must hold a finite number for every cell; fill in its gaps")
    if name in REGIONS and not values.any():
        raise InputError(f"{path} is 0 everywhere; mark the cells of the {name} with 1, or white")
    is_picture = name in REGIONS and values.dtype.kind != "f"
    return (values != 0 if is_picture else values).astype(np.float64)


def _stimuli(
    options: Namespace, medium: AbstractReactionDiffusion, maps: Maps, grid: Grid, end: float
) -> tuple[Stimulus, ...]:
    period, beats, delay = options.pace, options.beats, options.s1_s2
    if beats and not period:
        raise InputError("--beats counts the pulses of --pace; give --pace PERIOD too")
    if period and delay and not beats:
        raise InputError("--s1-s2 follows the last pulse of --pace; say which with --beats N")
    if "s2" in maps and not delay:
        raise InputError("the map s2 needs a time; give --s1-s2 DELAY")
    if not (period or delay or options.pulse or "s1" in maps):
        return ()
    # The model's default step, so that the pulse does not change with --dt.
    defaults: dict[str, Any] = {field.name: field.default for field in dataclasses.fields(medium)}
    brief = PULSE_STEPS * defaults["dt"]
    duration, amplitude = options.pulse or (brief, PULSE_CHARGE / brief)
    if period and period <= duration:
        raise InputError(f"pulses of {duration:g} overlap at --pace {period:g}; shorten --pulse")
    strip, corner = np.zeros((2, *grid))
    tissue = maps.get("mask", np.ones(grid))
    edge = np.nonzero(tissue)[-1].min()
    strip[..., edge : edge + max(3, grid[-1] // 20)] = 1
    corner[(..., *(slice(size // 2) for size in grid[-2:]))] = 1
    paced, premature = maps.get("s1", strip), maps.get("s2", corner)
    for name, region in {"s1": paced, "s2": premature if delay else paced}.items():
        if not (region * tissue).any():
            raise InputError(f"{name} lies outside the mask; place it with --map {name}=FILE")
    count = max(1, math.ceil(end / period)) if period else 1
    first = pacing(paced, period or 1, beats or count, duration=duration, amplitude=amplitude)
    return s1_s2(first, premature, delay) if delay else (first,)
