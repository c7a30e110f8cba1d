"""A first guess for an excitable medium whose units are unknown, as in optical mapping.

The mean action potential sets the kinetics and the time scale, through fits of a single cell
from many starts. The wave speed then sets the diffusion, and the front's width the grid.
"""

import dataclasses
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax._errors import InputError
from dynax.analysis import activation_time, beat_interval, smooth_known
from dynax.assimilation._minimise import Quadratic, Vector, levenberg_marquardt, quadratic
from dynax.assimilation._problem import Scalar, instability
from dynax.core import cast_floats, get_parameters, replace_parameters, simulate
from dynax.systems import AbstractReactionDiffusion

Medium = AbstractReactionDiffusion

STARTS = 48
STEPS_PER_UPSTROKE = 16
CELLS_PER_FRONT = 4
FEWEST_CELLS = 16
CABLE_CELLS = 40
COST_OF_NO_WAVE = 100  # a factor


@dataclasses.dataclass(frozen=True)
class Beat:
    """What a recording shows of its waves, in frames and pixels."""

    shape: Float[np.ndarray, " frames"]
    """The mean action potential, from halfway up its upstroke."""
    rise: float
    speed: float
    interval: float | None


@dataclasses.dataclass(frozen=True)
class Guess:
    system: Medium
    """Its `dt` is one frame long."""
    grid: tuple[int, ...]
    gain: float
    beat: Beat


def measure_beat(movie: Float[np.ndarray, "time *space"]) -> Beat:
    """From a movie scaled to lie between 0 and 1."""
    smooth = smooth_known(movie, (0.7,) + (1.0,) * (movie.ndim - 1))
    onset = np.where(np.isnan(movie).all(axis=0), np.nan, activation_time(smooth, level=0.5))
    fires = ~np.isnan(onset)
    if fires.mean() < 0.05:
        raise InputError("these frames show no upstroke; choose frames that begin as a wave does")
    interval = beat_interval(smooth[:, fires])
    length = int(min(len(movie) - np.median(onset[fires]), 0.85 * (interval or math.inf)))
    before = min(length, len(movie) // 4)
    times = onset[fires] + np.arange(-before, length)[:, None]
    inside = (times >= 0) & (times <= len(movie) - 1)
    traces = smooth_known(movie, (0.3,) + (0,) * (movie.ndim - 1))[:, fires]
    frames = np.arange(len(movie))
    aligned = np.transpose(
        [np.interp(t, frames, x) for t, x in zip(times.T, traces.T, strict=True)]
    )
    shape = (aligned * inside).sum(axis=1) / np.maximum(inside.sum(axis=1), 1)
    changes = np.diff(shape)[(inside.mean(axis=1) > 0.25)[:-1]]
    if length < 4:
        raise InputError("these frames end as the wave begins; include a whole action potential")

    slopes = np.reshape(np.gradient(smooth_known(onset, 1.5)), (onset.ndim, *onset.shape))
    slowness = np.median(np.linalg.norm(slopes[:, fires], axis=0))
    rise = float(np.ptp(shape) / changes.max())
    # A front wider than the view tells only that the wave is fast.
    return Beat(shape[before:], rise, 1 / max(slowness, rise / max(onset.shape)), interval)


def guess_medium(
    system: Medium, movie: Float[np.ndarray, "time *space"], pixel: float, names: Sequence[str]
) -> Guess:
    """The system with the named parameters, diffusion, dx and dt set to suit the movie."""
    beat = measure_beat(movie)
    every = math.ceil(STEPS_PER_UPSTROKE / beat.rise)
    names = (*(name for name in names if name not in ("diffusion", "dt")), "dt")
    fits = _fit_cells(
        cast_floats(system, np.dtype(np.float32)),
        jnp.asarray(beat.shape, jnp.float32),
        every,
        names,
    )
    values, gain, cost, speed = jax.tree.map(np.asarray, fits)
    cost = np.where(speed > 0, cost, np.inf)
    best = np.argmin(cost)
    if not np.isfinite(cost[best]):
        raise InputError(
            f"{type(system).__name__} carries no wave like the recording's; try another model"
        )
    values = {name: float(value[best]) for name, value in values.items()}

    pixels = movie.shape[1:]
    cell = np.clip(
        beat.speed * beat.rise / CELLS_PER_FRONT, 0.5, max(1, max(pixels) / FEWEST_CELLS)
    )
    # Cells stay square, so the grid must have about the picture's proportions.
    grid = tuple(max(1, round(size / cell)) for size in pixels)
    frame = values["dt"] * every
    values["diffusion"] = (beat.speed * pixel / frame / float(speed[best])) ** 2
    values |= {"dt": frame, "dx": pixel * max(pixels) / max(grid)}
    return Guess(replace_parameters(system, values), grid, float(gain[best]), beat)


@eqx.filter_jit
def _fit_cells(
    system: Medium, shape: Float[Array, " frames"], every: int, names: tuple[str, ...]
) -> tuple[dict[str, Array], Array, Array, Array]:
    """For each start: the parameters, the gain, the cost, and the speed at unit diffusion."""
    system = replace_parameters(system, {"diffusion": 0 * system.dt})
    rest = system.rest_state((1,))
    top = system.bounds()[0][1]
    top = jnp.where(jnp.isfinite(top), top, 1)
    rate = system.kinetics(*rest[:, 0].at[0].set(0.6 * top))[0]
    system = replace_parameters(system, {"dt": top / rate / STEPS_PER_UPSTROKE})
    defaults = get_parameters(system, names)

    def decode(x: Vector) -> tuple[dict[str, Array], Scalar]:
        ratios = dict(zip(names, jnp.exp(x[:-1]), strict=True))
        return {name: defaults[name] * ratios[name] for name in names}, jnp.exp(x[-1]) / top

    def residuals(x: Vector) -> Float[Array, " residuals"]:
        values, gain = decode(x)
        cell = replace_parameters(system, values)
        start = rest.at[0].set(shape[0] / gain)
        steps = every * (len(shape) - 1)
        run = simulate(cell, start, steps, every=every, adjoint="forward", throw=False)
        errors = (gain * run.ys[:, 0, 0] - shape[1:]) / math.sqrt(len(shape))
        # Half the stable step is kept for diffusion.
        doubled = replace_parameters(cell, {"dt": 2 * cell.dt})
        return jnp.concatenate([errors, 0.004 * x, 0.1 * instability(doubled, start)[None]])

    def speed(x: Vector) -> Scalar:
        return _wave_speed(replace_parameters(system, decode(x)[0]), top)

    def evaluate(x: Vector) -> Quadratic:
        """A camera's blurred upstroke is matched best by a cell too sluggish to carry a wave."""
        at = quadratic(residuals, x)
        return at._replace(cost=at.cost * jnp.where(speed(x) > 0, 1, COST_OF_NO_WAVE))

    def fit(x: Vector) -> tuple[dict[str, Array], Array, Array, Array]:
        x, cost = levenberg_marquardt(evaluate, x, 30)
        return *decode(x), cost, speed(x)

    spreads = jnp.array([1.5] * (len(names) - 1) + [0.3, 0.1], jnp.float32)
    starts = spreads * jax.random.normal(jax.random.key(0), (STARTS, len(spreads)), jnp.float32)
    return jax.vmap(fit)(starts.at[0].set(0))


def _wave_speed(system: Medium, top: Scalar) -> Scalar:
    """The speed along a cable at unit diffusion, or NaN if no wave gets through."""
    dx = jnp.sqrt(system.dt / 0.15)
    cable = replace_parameters(system, {"diffusion": jnp.ones_like(dx), "dx": dx})
    start = cable.rest_state((CABLE_CELLS,)).at[0, :8].set(0.8 * top)
    voltage = simulate(cable, start, 1000, every=1, adjoint="forward", throw=False).ys[:, 0]
    near, far = activation_time(voltage[:, (20, 32)], level=0.4 * top)
    return 12 * dx / ((far - near) * system.dt)
