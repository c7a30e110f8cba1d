"""Fit a movie as it comes from a file: choose the time step, the grid and the observer."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, Shaped

from dynax._errors import InputError
from dynax.assimilation._assimilate import Fit, assimilate
from dynax.assimilation._excitable import guess_medium
from dynax.assimilation._problem import grid_system
from dynax.assimilation._set_up import check_recording
from dynax.core import get_parameters, precision_of, replace_parameters, require_positive, simulate
from dynax.observe import Affine, Field, Resample
from dynax.systems import AbstractReactionDiffusion, AbstractSystem, Boids, ElectroMechanics, Muscle

Movie = Float[np.ndarray, "time *space"]

SHARE_OF_STABLE_STEP = 0.7
MOST_STEPS_PER_FRAME = 5000
REFINEMENTS = 2
FLOCK_WINDOW = 3  # an agent that bounces off a wall at the wrong step spoils its whole window


@dataclasses.dataclass(frozen=True)
class RecordingFit:
    fit: Fit
    every: int
    """The fitted system's steps per frame."""
    time_scale: float
    """The model's time per unit of the recording's."""
    fields: dict[str, Movie]
    """Each of the system's outputs at each frame, on the recording's pixels."""


def is_in_model_units(
    system: AbstractReactionDiffusion, movie: Shaped[np.ndarray, "time *space"], dt: float
) -> bool:
    """Whether values and times could be the model's own as they stand, noise included."""
    low, high = map(float, system.bounds()[0])
    if not math.isfinite(high - low):
        return True
    bottom, top = (np.nanquantile(movie.astype(np.float32), [0.01, 0.99]) - low) / (high - low)
    # Frames closer than a tenth of a step are in seconds, for a model that counts otherwise.
    is_timed = bool(dt > 0.1 * system.dt)
    return movie.dtype.kind == "f" and is_timed and bool(-0.6 < bottom < 0.3 and 0.2 < top < 1.6)


def fit_recording(
    system: AbstractSystem,
    movie: Movie,
    *,
    dt: float,
    dx: float | None = None,
    output: str | Sequence[str] | None = None,
    parameters: Sequence[str] | None = None,
    **options: Any,
) -> RecordingFit:
    """Fit a movie of a system's outputs, in the model's own units.

    Args:
        system: The model. Its time step is lowered as far as the recording needs.
        movie: The frames, with NaN for what is missing.
        dt: The time between frames.
        dx: The distance between cells, if it is not the system's.
        output: Which of the system's outputs the movie shows. With a list, the movie's second
            axis runs over them. By default the first.
        parameters: The unknowns. By default the system's `free_parameters`.
        options: Passed on to `assimilate`.
    """
    require_positive(dt=dt)
    with precision_of(movie):
        frames = check_recording(movie)
        output = system.output_names()[0] if output is None else output
        movies = _by_name(system, frames, output)
        pixels = Resample(next(iter(movies.values())).shape[1:], spectral=True)
        system.check_shape(pixels.shape)
        unknown = system.free_parameters if parameters is None else parameters
        unknown = list(get_parameters(system, [unknown] if isinstance(unknown, str) else unknown))
        system.check_measured(list(movies), unknown)
        if dx is not None:
            system = _with_spacing(system, dx, "diffusion" in unknown)
        system = _with_guesses(system, movies, dt, unknown)
        shape = system.resolving_shape(pixels.shape)
        if shape != pixels.shape:
            spacing = get_parameters(system)["dx"] * pixels.shape[0] / shape[0]
            system = replace_parameters(system, {"dx": spacing})
        observe = _Outputs(system, output, pixels)
        if isinstance(system, Boids):
            options = {"window": FLOCK_WINDOW} | options
        if isinstance(system, ElectroMechanics):
            fit, every = _fit_muscle(system, frames, movies, observe, dt, unknown, options)
        else:
            longest = float(system.accurate_dt())
            fit, every = _fit(system, frames, observe, shape, dt, longest, unknown, options)
        return RecordingFit(fit, every, 1.0, _fields(fit, pixels))


def fit_optical(
    system: AbstractSystem,
    movie: Movie,
    *,
    dt: float,
    dx: float,
    parameters: Sequence[str] | None = None,
    **options: Any,
) -> RecordingFit:
    """Fit an excitable medium to a movie from `normalise_optical`, in any units of dt and dx.

    The time scale, and one gain and offset for all pixels, are fitted with the parameters.
    """
    require_positive(dt=dt, dx=dx)
    if not isinstance(system, AbstractReactionDiffusion):
        raise InputError(f"{type(system).__name__} is no excitable medium; use a cardiac model")
    movie = np.asarray(check_recording(movie.astype(np.float32)))
    system.check_shape(movie.shape[1:])
    names = list(
        get_parameters(system, system.free_parameters if parameters is None else parameters)
    )
    if "diffusion" not in names:
        raise InputError("diffusion cannot be held fixed in a camera's units; make it an unknown")
    guess = guess_medium(system, movie, dx, names)
    pixels = Resample(movie.shape[1:])
    observe = Field() >> pixels >> Affine(guess.gain)
    options = {"window": round(guess.beat.interval or len(movie))} | options
    unknown = list(dict.fromkeys([*names, "dt", "gain", "offset"]))
    frame = float(guess.system.dt)
    longest = frame * guess.beat.rise / 16
    fit, every = _fit(guess.system, movie, observe, guess.grid, frame, longest, unknown, options)
    return RecordingFit(fit, every, float(fit.system.dt) * every / dt, _fields(fit, pixels))


def _by_name(system: AbstractSystem, frames: Any, output: str | Sequence[str]) -> dict[str, Movie]:
    names, known = [output] if isinstance(output, str) else output, system.output_names()
    if not names or not set(names) <= set(known):
        raise InputError(
            f"{type(system).__name__} has the fields {', '.join(known)}; choose from them"
        )
    if isinstance(output, str):
        return {output: frames}
    if frames.ndim < 3 or frames.shape[1] != len(names):
        raise InputError(
            f"a movie of {' and '.join(names)} needs the shape (time, {len(names)}, *space), "
            f"not {frames.shape}"
        )
    return dict(zip(names, frames.swapaxes(0, 1), strict=True))


class _Outputs(eqx.Module):
    """An observer of a system's outputs. Unlike a closure, it lets fits share compiled code."""

    leaves: list[Any]
    """The system's, without their names, which would clash with those of the unknowns."""
    structure: Any = eqx.field(static=True)
    output: str | tuple[str, ...] = eqx.field(static=True)
    pixels: Resample

    def __init__(
        self, system: AbstractSystem, output: str | Sequence[str], pixels: Resample
    ) -> None:
        self.leaves, self.structure = jax.tree.flatten(system)
        self.output = output if isinstance(output, str) else tuple(output)
        self.pixels = pixels

    def __call__(self, state: PyTree) -> Array:
        outputs = jax.tree.unflatten(self.structure, self.leaves).outputs(state)
        if isinstance(self.output, str):
            return self.pixels(outputs[self.output])
        return jnp.stack([self.pixels(outputs[name]) for name in self.output])


def _with_guesses(
    system: AbstractSystem, movies: dict[str, Movie], dt: float, unknown: Sequence[str]
) -> AbstractSystem:
    if (first := system.output_names()[0]) not in movies:
        return system
    guesses = eqx.filter_jit(system.guess_parameters)(*map(jnp.asarray, (movies[first], dt)))
    guesses = {name: float(guesses[name]) for name in unknown if name in guesses}
    is_usable = all(math.isfinite(value) and value for value in guesses.values())
    return replace_parameters(system, guesses) if is_usable else system


def _with_spacing(system: AbstractSystem, dx: float, guess_diffusion: bool) -> AbstractSystem:
    require_positive(dx=dx)
    values: dict[str, Any] = {"dx": dx}
    medium = grid_system(system)
    is_medium = isinstance(medium, AbstractReactionDiffusion)
    if guess_diffusion and is_medium and not isinstance(medium.diffusion, tuple):
        # Whatever the unit of length, a resolved front is a few cells wide.
        values["diffusion"] = medium.diffusion * (dx / medium.dx) ** 2
    return replace_parameters(system, values)


def _fit(
    system: Any,
    movie: Any,
    observe: Callable[[PyTree], Array],
    shape: tuple[int, ...],
    frame: float,
    longest: float,
    parameters: Sequence[str],
    options: dict[str, Any],
) -> tuple[Fit, int]:
    """Fit with a whole number of steps per frame, and with more if stability got in the way."""
    rest = system.rest_state(shape, movie.dtype)
    longest = min(longest, SHARE_OF_STABLE_STEP * float(_limit(system, rest)))
    every = math.ceil(frame / longest * (1 - 1e-4))
    if every > MOST_STEPS_PER_FRAME:
        raise InputError(
            f"frames {frame:g} apart are {every} of the model's steps apart, too far to follow; "
            "check dt and dx, and that time is the first axis"
        )
    most = every * 2**REFINEMENTS
    while True:
        system = replace_parameters(system, {"dt": frame / every})
        fit = assimilate(
            system,
            movie,
            every=every,
            observe=observe,
            parameters=parameters,
            shape=shape,
            **options,
        )
        system, observe, frame = fit.system, fit.observe, float(fit.system.dt) * every
        if every == most or system.dt < 0.93 * _limit(system, rest):
            return fit, every
        every *= 2


def _fit_muscle(
    system: ElectroMechanics,
    frames: Any,
    movies: dict[str, Movie],
    observe: Callable[[PyTree], Array],
    dt: float,
    unknown: Sequence[str],
    options: dict[str, Any],
) -> tuple[Fit, int]:
    """Nothing acts back on the excitation, so it is fitted first, without the costly lattice."""
    medium, shape = system.electrical, movies["u"].shape[1:]
    electrical = [name for name in unknown if name in get_parameters(medium)]
    mechanical = [name for name in unknown if name not in electrical]
    seen = tuple(index for index, name in enumerate(medium.fields) if name in movies)
    voltage = np.stack([movies[medium.fields[index]] for index in seen], axis=1)
    longest = min(float(medium.dt), float(_limit(system, system.rest_state(shape))))
    fit, every = _fit(medium, voltage, Field(seen), shape, dt, longest, electrical, options)
    system = eqx.tree_at(lambda system: system.electrical, system, fit.system)
    states = _contract(system, fit.states, every, jnp.asarray(options.get("t0", 0.0)))
    if len(seen) == len(movies):
        order = [medium.fields.index(name) for name in movies]
        fitted = fit.fitted[:, np.searchsorted(seen, order)].reshape(frames.shape)
        parts = {"system": system, "observe": observe, "states": states, "fitted": fitted}
        return dataclasses.replace(fit, **parts), every
    start = jax.tree.map(lambda values: values[0], states)
    whole = assimilate(
        system, frames, every=every, observe=observe, parameters=mechanical, state=start, **options
    )
    return dataclasses.replace(
        whole,
        parameters=fit.parameters | whole.parameters,
        uncertainty=fit.uncertainty | whole.uncertainty,
    ), every


@eqx.filter_jit
def _contract(system: ElectroMechanics, excitation: Array, every: int, t0: Array) -> Muscle:
    """The muscle at each frame of an excitation, if it is relaxed at the first."""

    def next_frame(state: Muscle, now: tuple[Array, Array]) -> tuple[Muscle, Muscle]:
        state = state._replace(electrical=now[0])
        return simulate(system, state, every, t0=now[1], throw=False).final, state

    times = t0 + system.dt * every * jnp.arange(len(excitation))
    rest = system.rest_state(excitation.shape[2:], excitation.dtype)
    return jax.lax.scan(next_frame, rest, (excitation, times))[1]


@eqx.filter_jit
def _limit(system: AbstractSystem, state: PyTree) -> Array:
    return system.largest_stable_dt(state)


def _fields(fit: Fit, pixels: Resample) -> dict[str, Movie]:
    system: Any = fit.system
    movies = _output_movies(system, fit.states, pixels)
    return {name: np.asarray(movies[name]) for name in system.output_names()}


@eqx.filter_jit
def _output_movies(system: AbstractSystem, states: PyTree, pixels: Resample) -> dict[str, Array]:
    return jax.vmap(lambda state: jax.tree.map(pixels, system.outputs(state)))(states)
