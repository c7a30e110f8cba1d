"""Runs of a simulator, as training data."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import require_count, require_memory, simulate
from dynax.reconstruct._plan import Scale
from dynax.reconstruct._random_runs import (
    MOST_ATTEMPTS,
    Ranges,
    is_active,
    no_survivors,
    varied,
)
from dynax.reconstruct._task import SPLITS, Split
from dynax.systems import AbstractSystem, AlievPanfilov, BuenoOrovio, ElectroMechanics, FentonKarma

Runs = Float[Array, "runs time fields *space"]

RECURRENCE = 0.1
"""A run is steady when it returns to within this share of the farthest that it has been."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Simulation:
    """Random runs, made on the device. Those that die or blow up are drawn again."""

    system: AbstractSystem
    shape: tuple[int, ...]
    transient: int
    """Steps to discard."""
    every: int
    """Steps between frames."""
    frames: int
    """Of a training run. The others have a quarter as many, but at least `least_frames`."""
    least_frames: int = 40
    runs: int = 1
    """How many are held at once for training."""
    unseen: int = 8
    """The most for validation, and again for testing."""
    pools_per_draw: int | None = None
    """Training gets new runs after this many pools; by default it keeps its first."""
    vary: Ranges = dataclasses.field(default_factory=dict)
    """Parameters that each run draws anew, with their least and greatest values."""
    is_chaotic: bool = False
    """Also draw again those that repeat themselves."""
    seed: int = 0
    _held: dict = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("every", "frames", "runs", "unseen"):
            require_count(name, getattr(self, name))
        self.system.check_shape(self.shape)

    def movies(self, names: tuple[str, ...], split: Split, pool: int = 0) -> Runs:
        """The named outputs. Each split has its own random starts."""
        draw = pool // self.pools_per_draw if self.pools_per_draw else 0
        held_draw, held_names, runs = self._held.get(split, (None, (), None))
        if held_draw != draw or not set(names) <= set(held_names):
            self._held[split] = runs = None
            held_names, runs = names, self._simulate(names, split, draw)
            self._held[split] = (draw, names, runs)
        assert runs is not None
        return runs if names == held_names else runs[:, :, [*map(held_names.index, names)]]

    def _simulate(self, names: tuple[str, ...], split: Split, draw: int) -> Runs:
        known = self.system.output_names()
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"the system has no {unknown[0]!r}; choose from {', '.join(known)}")
        frames, count = self.frames, self.runs
        if split != "training":
            frames, count = (
                min(frames, max(frames // 4, self.least_frames)),
                min(count, self.unseen),
            )
        needed = 4 * count * frames * len(names) * math.prod(self.shape)
        require_memory(needed, f"simulating the {split} data", "use a smaller shape or scale")
        kept: list[Array] = []
        for attempt in range(MOST_ATTEMPTS * count):
            number = (draw * MOST_ATTEMPTS * count + attempt) * len(SPLITS) + SPLITS.index(split)
            key = jax.random.fold_in(jax.random.key(self.seed), number)
            system = varied(self.system, self.vary, self.shape, jax.random.fold_in(key, 1))
            movie, is_alive, is_steady = _record(
                system, key, self.shape, names, self.transient, self.every, frames
            )
            if is_alive and not (is_steady and self.is_chaotic):
                kept.append(movie)
            if len(kept) == count:
                return jnp.stack(kept)
        raise no_survivors(self.system, self.shape)


@eqx.filter_jit
def _record(
    system: AbstractSystem,
    key: PRNGKeyArray,
    shape: tuple[int, ...],
    names: tuple[str, ...],
    transient: int,
    every: int,
    frames: int,
) -> tuple[Float[Array, "time fields *space"], Bool[Array, ""], Bool[Array, ""]]:
    def record(state: PyTree) -> Float[Array, "fields *space"]:
        outputs = system.outputs(state)
        return jnp.stack([outputs[name] for name in names])

    start = system.initial_state(key, shape)
    state = simulate(system, start, transient, throw=False).final if transient else start
    t0 = transient * system.dt
    run = simulate(system, state, frames * every, every=every, observe=record, t0=t0, throw=False)
    return run.ys, run.status.ok & is_active(system, start, run.final), _recurs(run.ys[:, 0])


def _recurs(movie: Float[Array, "time *space"]) -> Bool[Array, ""]:
    distance = jnp.abs(movie - movie[0]).reshape(len(movie), -1).mean(1)
    has_left = jnp.cumsum(distance > distance.max() / 2) > 0
    return jnp.any(has_left & (distance < RECURRENCE * distance.max()))


def pace_of(system: AbstractSystem) -> tuple[int, int]:
    """The steps until a random start has become waves, and between frames that resolve them."""
    if isinstance(system, BuenoOrovio | FentonKarma):
        return 5000, 40
    return (3000, 6) if isinstance(system, AlievPanfilov | ElectroMechanics) else (3000, 16)


def simulation_for(system: AbstractSystem, scale: Scale = "cpu", seed: int = 0) -> Simulation:
    """The thesis's data at `paper` scale, and fewer and shorter runs at the others."""
    is_paper, (transient, every) = scale == "paper", pace_of(system)
    shape = system.default_shape if len(system.default_shape) < 3 else (128, 128)
    frames, runs, pools = (400, 16, 4) if is_paper else (400, 2, 8)
    if isinstance(system, BuenoOrovio):
        transient, frames, runs, pools = (20_000, 160, 8, 24) if is_paper else (5000, 130, 3, None)
    elif isinstance(system, ElectroMechanics):
        transient, frames, runs, pools = (6250, 1000, 32, 24) if is_paper else (3000, 3600, 2, 32)
    if scale == "smoke":
        shape, transient, frames, runs = tuple(min(n, 48) for n in shape), 200, 40, 1
    return Simulation(
        system=system,
        shape=shape,
        transient=transient,
        every=every,
        frames=frames,
        least_frames=frames if is_paper else 40,
        runs=runs,
        pools_per_draw=None if scale == "smoke" else pools,
        is_chaotic=is_paper and isinstance(system, BuenoOrovio),
        seed=seed,
    )
