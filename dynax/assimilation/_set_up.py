"""Check a fit's arguments, and work out the state that it is about."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from dynax._errors import InputError
from dynax.assimilation._problem import Frames, Model, Problem, grid_fields, grid_system
from dynax.core import (
    Stepper,
    bytes_of,
    cast_floats,
    get_parameters,
    is_traced,
    require_count,
    require_memory,
    require_stable,
)
from dynax.observe import Chain, Observer
from dynax.systems import AbstractSystem

FEWEST_FRAMES = 3


def set_up(
    system: Stepper,
    recording: Float[ArrayLike, "time *frame"],
    every: int,
    observe: Callable[[PyTree], Array] | None,
    parameters: Sequence[str] | None,
    shape: Sequence[int] | None,
    state: PyTree[ArrayLike] | None,
    t0: float,
) -> tuple[Problem, PyTree]:
    """The problem, and a state to set out from."""
    frames = jnp.asarray(check_recording(recording))
    model = cast_floats(Model(system, observe or Chain(())), frames.dtype)
    if state is None:
        state = _blank_state(model, frames, shape)
    state = cast_floats(jax.tree.map(jnp.asarray, state), frames.dtype)
    system.check_state(state)
    seen = jax.eval_shape(lambda state: model.observe(state), state)
    if getattr(seen, "shape", None) != frames.shape[1:]:
        raise InputError(
            f"the observer gives {getattr(seen, 'shape', 'a pytree')}, but the recording's frames "
            f"are {frames.shape[1:]}; check `observe` and `shape`, and that time comes first"
        )
    if not is_traced((model, state)):
        require_stable(model.system, state)
        needed = 2 * bytes_of(frames) + len(frames) * bytes_of(state)
        require_memory(needed, f"a fit to {len(frames)} frames", "use fewer frames or pixels")

    if parameters is None:
        parameters = getattr(system, "free_parameters", ())
        # Several coefficients may share one default name, and a map is fitted only on request.
        single = {name for name, value in get_parameters(model).items() if not value.ndim}
        parameters = [name for name in parameters or () if name in single]
    unknowns = get_parameters(model, [parameters] if isinstance(parameters, str) else parameters)

    smoothing = 0.0
    if (part := grid_system(system)) is not None and part.is_smooth:
        grid = grid_fields(state).shape[1:]
        cells_per_value = math.prod(grid) / math.prod(frames.shape[1:])
        smoothing = max(1.0, 0.5 * cells_per_value ** (1 / len(grid)))
    filled, known, count, spread = _split_missing(frames)
    return Problem(
        model,
        filled,
        known,
        count,
        spread,
        jnp.asarray(t0, frames.dtype),
        jnp.asarray([0, -1], frames.dtype),
        every=require_count("every", every),
        scalars=tuple(name for name, value in unknowns.items() if not value.ndim),
        maps=tuple(name for name, value in unknowns.items() if value.ndim),
        smoothing=smoothing,
    ), state


@jax.jit
def _split_missing(frames: Frames) -> tuple[Frames, Array, Array, Array]:
    known = ~jnp.isnan(frames)
    return jnp.nan_to_num(frames), known, known.sum().astype(frames.dtype), jnp.nanstd(frames)


def check_recording(recording: Any) -> Any:
    """The frames as floats: in NumPy, unless they are traced."""
    frames = recording if is_traced(recording) else np.asarray(recording)
    frames = frames.astype(np.float64 if frames.dtype == np.float64 else np.float32)
    if frames.ndim == 0 or len(frames) < FEWEST_FRAMES:
        raise InputError(
            f"a fit needs at least {FEWEST_FRAMES} frames, time first, not shape {frames.shape}"
        )
    if is_traced(frames):
        return frames
    if np.isinf(frames).any():
        raise InputError("the recording holds infinite values; mark what is missing with NaN")
    if np.isnan(frames).all():
        raise InputError("the recording holds only NaN, so there is nothing to fit")
    if not (np.fmax.reduce(frames) > np.fmin.reduce(frames)).any():
        raise InputError("the recording does not change in time, so there is nothing to fit")
    return frames


def _blank_state(model: Model, frames: Frames, shape: Sequence[int] | None) -> PyTree:
    """The resting state on the grid that the observer turns into frames like these."""
    system, observe = model
    if not isinstance(system, AbstractSystem):
        if observe != Chain(()):
            raise InputError("this stepper cannot make its own state; give a rough one as `state`")
        return jnp.nan_to_num(frames[0])
    if shape is not None:
        system.check_shape(shape)
        return system.rest_state(shape, frames.dtype)

    frame = frames.shape[1:]
    source = observe.source_shape(frame) if isinstance(observe, Observer) else frame
    for grid in (source[1:], source, source[:1]):
        if len(grid) not in system.dimensions or not math.prod(grid):
            continue
        state = system.rest_state(grid, frames.dtype)
        try:
            if jax.eval_shape(lambda state: observe(state), state).shape == frame:
                return state
        except IndexError, TypeError, ValueError:
            continue  # the observer does not take this grid
    raise InputError(
        f"no state of {type(system).__name__} is known to give frames of shape {frame}; check "
        "`observe` (Field() is the first field alone), or give the grid as `shape`"
    )
