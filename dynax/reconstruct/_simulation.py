"""Runs of a simulator, as training data."""

import dataclasses
import itertools
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import require_count, require_stable, simulate
from dynax.reconstruct._plan import Scale
from dynax.reconstruct._task import SPLITS, Split
from dynax.systems import AbstractReactionDiffusion, AbstractSystem, BuenoOrovio, ElectroMechanics

Symmetry = Literal["none", "mirror", "square"]
Runs = Float[Array, "runs time fields *space"]

MOST_ATTEMPTS = 8
LEAST_ACTIVITY = 0.05
"""A run has died when its first field varies less than this share of what it did at the start."""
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
    """How many are held at once."""
    pools_per_draw: int | None = None
    """Training gets new runs after this many pools; by default it keeps its first."""
    symmetry: Symmetry = "none"
    """Whether mirrored runs, or transposed ones too, are as likely as the runs themselves."""
    is_chaotic: bool = False
    """Also draw again those that repeat themselves."""
    seed: int = 0
    _held: dict = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("every", "frames", "runs"):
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
        key = jax.random.key(self.seed)
        require_stable(self.system, self.system.rest_state(self.shape))
        frames = self.frames
        if split != "training":
            frames = min(frames, max(frames // 4, self.least_frames))
        kept: list[Array] = []
        for attempt in range(MOST_ATTEMPTS):
            number = (draw * MOST_ATTEMPTS + attempt) * len(SPLITS) + SPLITS.index(split)
            keys = jax.random.split(jax.random.fold_in(key, number), self.runs)
            movies, is_alive, is_steady = _record(
                self.system, keys, self.shape, names, self.transient, self.every, frames
            )
            kept += itertools.compress(movies, is_alive & ~(is_steady & self.is_chaotic))
            if len(kept) >= self.runs:
                return jnp.stack(kept[: self.runs])
        raise InputError(
            f"nearly every run of {type(self.system).__name__} on {self.shape} cells died, blew up "
            "or settled; use a larger --shape, or other parameters"
        )


@eqx.filter_jit
def _record(
    system: AbstractSystem,
    keys: PRNGKeyArray,
    shape: tuple[int, ...],
    names: tuple[str, ...],
    transient: int,
    every: int,
    frames: int,
) -> tuple[Runs, Bool[Array, " runs"], Bool[Array, " runs"]]:
    def record(state: PyTree) -> Float[Array, "fields *space"]:
        outputs = system.outputs(state)
        return jnp.stack([outputs[name] for name in names])

    def one(key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        start = system.initial_state(key, shape)
        state = simulate(system, start, transient, throw=False).final if transient else start
        t0 = transient * system.dt
        run = simulate(
            system, state, frames * every, every=every, observe=record, t0=t0, throw=False
        )
        return run.ys, run.status.ok & is_active(system, start, run.final), _recurs(run.ys[:, 0])

    return jax.lax.map(one, keys) if jax.default_backend() == "cpu" else jax.vmap(one)(keys)


def is_active(system: AbstractSystem, start: PyTree, end: PyTree) -> Bool[Array, ""]:
    first, last = (next(iter(system.outputs(state).values())) for state in (start, end))
    return last.std() > LEAST_ACTIVITY * first.std()


def _recurs(movie: Float[Array, "time *space"]) -> Bool[Array, ""]:
    distance = jnp.abs(movie - movie[0]).reshape(len(movie), -1).mean(1)
    has_left = jnp.cumsum(distance > distance.max() / 2) > 0
    return jnp.any(has_left & (distance < RECURRENCE * distance.max()))


def symmetry_of(system: AbstractSystem) -> Symmetry:
    """What is safe to assume: nothing, if any parameter differs between cells or directions."""
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves(system)):
        return "none"
    if isinstance(system, ElectroMechanics):
        return "mirror"
    return "square" if isinstance(system, AbstractReactionDiffusion) else "none"


def simulation_for(system: AbstractSystem, scale: Scale = "cpu", seed: int = 0) -> Simulation:
    """The thesis's data at `paper` scale, and fewer and shorter runs at the others."""
    is_paper = scale == "paper"
    shape = system.default_shape if len(system.default_shape) < 3 else (128, 128)
    transient, every, frames, runs = 3000, 16, 400, 16 if is_paper else 2
    if isinstance(system, BuenoOrovio):
        transient, every, frames, runs = (20_000, 40, 160, 8) if is_paper else (5000, 40, 130, 1)
    elif isinstance(system, ElectroMechanics):
        transient, every, frames, runs = (6250, 6, 1000, 32) if is_paper else (3000, 6, 3600, 1)
    if scale == "smoke":
        shape, transient, frames, runs = tuple(min(n, 48) for n in shape), 200, 24, 1
    return Simulation(
        system=system,
        shape=shape,
        transient=transient,
        every=every,
        frames=frames,
        least_frames=frames if is_paper else 40,
        runs=runs,
        pools_per_draw=4 if is_paper else None,
        symmetry=symmetry_of(system),
        is_chaotic=is_paper and isinstance(system, BuenoOrovio),
        seed=seed,
    )
