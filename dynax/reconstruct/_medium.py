"""Random runs of a 3D medium, with movies of its faces: the data of Stenger et al. (2023)."""

import dataclasses
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from dynax._errors import InputError
from dynax.core import random_generator, require_count, require_memory, simulate
from dynax.reconstruct._plan import Scale
from dynax.reconstruct._random_runs import (
    MOST_ATTEMPTS,
    Ranges,
    is_active,
    no_survivors,
    symmetry_of,
    varied,
)
from dynax.reconstruct._simulation import pace_of
from dynax.reconstruct._task import SPLITS, Split
from dynax.systems import AbstractReactionDiffusion

State = Float[Array, "fields z y x"]


class Filmed(NamedTuple):
    """One run. Its faces come in opposite pairs."""

    movie: Float[Array, "time faces y x"]
    states: list[State]
    frames: range
    """Where each of the states is in the movie."""
    system: AbstractReactionDiffusion


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Medium:
    """Runs are made on the device as training needs them. Those that die are drawn again."""

    system: AbstractReactionDiffusion
    shape: tuple[int, int, int]
    """Depth first. A cube is filmed on all six faces, and any other shape on the first and last."""
    layers: int = 32
    """How many to reconstruct, the surface included."""
    transient: tuple[int, int] = (3000, 3500)
    """The least and most steps before the first target."""
    every: int = 16
    """Steps between frames."""
    targets: int = 1
    """The states kept of a training run, `gap` frames apart. The other splits keep one."""
    gap: int = 8
    held: int = 8
    """A pool of training examples comes from this many runs, of which `fresh` are new."""
    fresh: float = 1.0
    unseen: int = 3
    """The runs for validation, and again for testing."""
    vary: Ranges = dataclasses.field(default_factory=dict)
    """Parameters that each run draws anew, with their least and greatest values."""
    reach: tuple[int, int] | None = None
    """Keep all runs, with this many frames before and after their targets, for several models."""
    seed: int = 0
    _runs: dict = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.system, AbstractReactionDiffusion) or len(self.shape) != 3:
            raise InputError("a medium needs a reaction-diffusion system, and a shape of 3 sizes")
        for name in ("layers", "every", "targets", "gap", "held", "unseen"):
            require_count(name, getattr(self, name))
        if self.layers > self.shape[0]:
            raise InputError(
                f"a medium {self.shape[0]} cells deep has no {self.layers} layers; ask for fewer"
            )

    @property
    def axes(self) -> int:
        """How many are looked along."""
        return 3 if len(set(self.shape)) == 1 and symmetry_of(self.system) == "square" else 1

    def runs(self, split: Split, pool: int, reach: tuple[int, int]) -> list[Filmed]:
        """Those of one pool. Each split has its own random starts."""
        first = int(pool * self.fresh)
        numbers = range(first, first + self.held) if split == "training" else range(self.unseen)
        states = len(numbers) * (self.targets if split == "training" else 1)
        needed = 4 * states * len(self.system.fields) * math.prod(self.shape)
        require_memory(needed, f"simulating the {split} data", "use a smaller shape or scale")
        if self.reach is not None:
            reach = max(reach[0], self.reach[0]), max(reach[1], self.reach[1])
        wanted: list[tuple[Split, int, tuple[int, int]]] = [
            (split, number, reach) for number in numbers
        ]
        for name in self._runs.keys() - wanted:
            if self.reach is None and name[0] == split:
                del self._runs[name]
        self._runs.update(
            {name: self._surviving(*name) for name in wanted if name not in self._runs}
        )
        return [self._runs[name] for name in wanted]

    def _surviving(self, split: Split, number: int, reach: tuple[int, int]) -> Filmed:
        for attempt in range(MOST_ATTEMPTS):
            own = (number * MOST_ATTEMPTS + attempt) * len(SPLITS) + SPLITS.index(split)
            key = jax.random.fold_in(jax.random.key(self.seed), own)
            system = varied(self.system, self.vary, self.shape, jax.random.fold_in(key, 1))
            start = _start(system, key, self.shape)
            steps = random_generator(key).integers(*self.transient, endpoint=True)
            targets = self.targets if split == "training" else 1
            run = self._film(system, start, math.ceil(steps / self.every), targets, reach)
            if _has_survived(system, start, run.states[-1], run.movie[-1]):
                return run
        raise no_survivors(self.system, self.shape)

    def _film(
        self,
        system: AbstractReactionDiffusion,
        state: State,
        first_target: int,
        targets: int,
        reach: tuple[int, int],
    ) -> Filmed:
        """In clips of `gap` frames, so that any length and window share their compiled code."""
        before, after = math.ceil((reach[0] + 1) / self.gap), math.ceil(reach[1] / self.gap)
        skipped = max(0, first_target - before * self.gap)
        state = _skip(system, state, np.array(skipped, np.int32), self.every)
        clips, states = [], []
        for clip in range(before + targets - 1 + after):
            frame = np.array(skipped + clip * self.gap, np.int32)
            movie, state = _clip(system, state, frame, self.every, self.gap, self.axes)
            clips.append(movie)
            if 0 <= clip + 1 - before < targets:
                states.append(state)
        frames = range(before * self.gap - 1, len(clips) * self.gap, self.gap)[:targets]
        return Filmed(jnp.concatenate(clips), states, frames, system)


def beneath_faces(state: State, axes: int, layers: int) -> Float[Array, "faces fields layers y x"]:
    """The layers under each face, from the outside in."""
    volumes = [jnp.moveaxis(state, 1 + axis, 1) for axis in range(axes)]
    return jnp.stack([x for v in volumes for x in (v[:, :layers], v[:, -layers:][:, ::-1])])


_start = eqx.filter_jit(lambda system, key, shape: system.initial_state(key, shape))


@eqx.filter_jit
def _skip(
    system: AbstractReactionDiffusion, state: State, frames: Int[ArrayLike, ""], every: int
) -> State:
    def advance(frame: Array, state: State) -> State:
        return simulate(system, state, every, t0=frame * every * system.dt, throw=False).final

    return jax.lax.fori_loop(0, frames, advance, state)


@eqx.filter_jit
def _clip(
    system: AbstractReactionDiffusion,
    state: State,
    frame: Int[ArrayLike, ""],
    every: int,
    frames: int,
    axes: int,
) -> tuple[Float[Array, "frames faces y x"], State]:
    def faces(state: State) -> Float[Array, "faces y x"]:
        return beneath_faces(state[:1], axes, 1)[:, 0, 0]

    t0 = frame * every * system.dt
    run = simulate(system, state, frames * every, every=every, observe=faces, t0=t0, throw=False)
    return run.ys, run.final


@eqx.filter_jit
def _has_survived(
    system: AbstractReactionDiffusion, start: State, end: State, last: Array
) -> Array:
    return is_active(system, start, end) & jnp.isfinite(last).all()


def medium_for(system: AbstractReactionDiffusion, scale: Scale = "cpu", seed: int = 0) -> Medium:
    """The paper's cubes at `paper` scale. At `cpu` they are smaller, and each gives more."""
    transient, every = pace_of(system)
    sizes = {
        "smoke": {"shape": (16, 16, 16), "layers": 8, "targets": 4, "held": 2, "unseen": 1},
        "cpu": {"shape": (64, 64, 64), "targets": 16, "held": 8, "unseen": 4},
        "paper": {"shape": (120, 120, 120), "targets": 4, "held": 64, "fresh": 16, "unseen": 17},
    }
    transient = transient // 15 if scale == "smoke" else transient
    span = (transient, transient + transient // 6)
    return Medium(system=system, transient=span, every=every, seed=seed, **sizes[scale])
