"""Reaction-diffusion in one, two and three dimensions, by explicit Euler steps."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax._errors import InputError
from dynax.core import (
    Adjoint,
    Loop,
    Parameter,
    as_parameter,
    is_traced,
    optional_parameter,
    require_count,
    require_positive,
)
from dynax.stencil import (
    Backend,
    Offset,
    Stencil,
    Taps,
    Values,
    check_backend,
    choose_stencil,
    conductances,
    stencil_loop,
    trace_rule,
)
from dynax.systems._grid import AbstractGridSystem, State
from dynax.systems._stimulus import Stimulus

Scalar = Float[Array, ""]
Diffusion = Parameter | tuple[Parameter, ...]

_NOT_KINETIC = ("diffusion", "mask", "fibres", "anisotropy", "stimuli")


def diffusion_field(default: float) -> Any:
    """Declare the diffusion coefficient: the first field's, or a tuple for the leading fields."""
    return eqx.field(default=default, converter=as_diffusion, kw_only=True)


def as_diffusion(value: Any) -> Any:
    is_several = isinstance(value, tuple | list)
    return tuple(map(as_parameter, value)) if is_several else as_parameter(value)


def _as_stimuli(value: Stimulus | Sequence[Stimulus]) -> tuple[Stimulus, ...]:
    return (value,) if isinstance(value, Stimulus) else tuple(value)


class AbstractReactionDiffusion(AbstractGridSystem):
    """`∂fields/∂t = kinetics(fields) + ∇·(D∇fields)`.

    Any parameter of the kinetics, and `diffusion`, may be an array with one value per cell.

    Attributes:
        periodic: Whether the edges wrap around. Otherwise no flux crosses them.
        stencil: The Laplacian's points: 3 in 1D, 5 or 9 in 2D, 7 in 3D. By default the paper's.
        mask: 1 in tissue. Cells where it is 0 keep their values, and no flux reaches them.
        fibres: The fibre direction, (axes,) or (axes, *grid), in the order of the grid's axes.
            In 3D, two components lay the fibres in the planes of y and x, which is faster.
        anisotropy: Diffusion across the fibres, as a fraction of `diffusion` along them.
        stimuli: Timed currents into the first field.
        backend: "auto" uses the fused kernel where it applies; "xla" and "fused" insist;
            "interpret" runs the kernel in Pallas's slow interpreter, for testing.
        devices: How many devices share the grid, each with a slab along its first axis.
    """

    diffusion: eqx.AbstractVar[Diffusion]
    _: dataclasses.KW_ONLY
    periodic: bool = eqx.field(default=False, static=True)
    stencil: int | None = eqx.field(default=None, static=True)
    mask: Float[Array, "*grid"] | None = eqx.field(default=None, converter=optional_parameter)
    fibres: Float[Array, "axes ..."] | None = eqx.field(default=None, converter=optional_parameter)
    anisotropy: Parameter | None = eqx.field(default=None, converter=optional_parameter)
    stimuli: tuple[Stimulus, ...] = eqx.field(default=(), converter=_as_stimuli)
    backend: Backend = eqx.field(default="auto", static=True)
    devices: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        check_backend(self.backend)
        if self.devices is not None:
            require_count("devices", self.devices)
        if not 1 <= len(self.diffusions) <= len(self.fields):
            raise InputError(
                f"diffusion has {len(self.diffusions)} entries for {len(self.fields)} fields; "
                "give a tuple with one per diffusing field, or an array with one value per cell"
            )
        if (self.fibres is None) != (self.anisotropy is None):
            raise InputError("fibres and anisotropy go together; give both or neither")
        for diffusion in self.diffusions:
            require_positive(diffusion=diffusion, allow_zero=True)
        if self.anisotropy is not None:
            require_positive(anisotropy=self.anisotropy, allow_zero=True)
        mask = self.mask
        if mask is not None and not is_traced(mask) and not 0 <= mask.min() <= mask.max() <= 1:
            raise InputError("the mask must lie between 0 and 1; for a picture, use `picture > 0`")

    @abc.abstractmethod
    def kinetics(self, *fields: Scalar) -> Sequence[Scalar]:
        """The rate of change of each field of one cell, without diffusion."""

    @abc.abstractmethod
    def decay_rates(self, state: State) -> Sequence[Parameter]:
        """How fast each field can relax at most, which limits the time step."""

    @property
    def diffusions(self) -> tuple[Parameter, ...]:
        return self.diffusion if isinstance(self.diffusion, tuple) else (self.diffusion,)

    @property
    def _is_uniform(self) -> bool:
        return self.mask is None and self.fibres is None and not any(map(jnp.ndim, self.diffusions))

    def laplacian_stencil(self, ndim: int) -> Stencil:
        return choose_stencil(ndim, self.stencil)

    def step(self, state: State, t: Scalar | float = 0.0) -> State:
        return self.loop(state, "forward").step(state, t)

    def loop(self, state: State, adjoint: Adjoint) -> Loop:
        grid = state.shape[1:]
        per_cell, at_cell = self.split_cells(grid)
        offsets, weights, diffuse = self._diffusion_operator(grid, state.dtype)
        regions = [stimulus.region for stimulus in self.stimuli]
        masks = [] if self.mask is None else [self.mask]
        maps, layout = jax.tree.flatten((per_cell, weights, regions, masks))

        def react(cell: Values, maps: Values, charges: Values) -> Values:
            per_cell, _, regions, masks = jax.tree.unflatten(layout, maps)
            changes = [self.dt * rate for rate in at_cell(per_cell).kinetics(*cell)]
            for region, charge in zip(regions, charges, strict=True):
                changes[0] += region * charge
            changes = [masks[0] * change for change in changes] if masks else changes
            return [value + change for value, change in zip(cell, changes, strict=True)]

        rule, constants = trace_rule(
            react,
            lambda taps, maps: diffuse(taps, jax.tree.unflatten(layout, maps)[1]),
            fields=len(self.fields),
            diffusing=len(self.diffusions),
            offsets=offsets,
            periodic=self.periodic,
            maps=len(maps),
            signals=len(self.stimuli),
            dtype=state.dtype,
        )
        return stencil_loop(
            rule,
            state,
            constants,
            [jnp.asarray(values, state.dtype) for values in maps],
            lambda times: [s.charge(times, self.dt).astype(state.dtype) for s in self.stimuli],
            adjoint=adjoint,
            backend=self.backend,
            devices=self.devices,
            conductances=jax.tree.unflatten(layout, range(len(maps)))[1] or (),
        )

    def split_cells(self, grid: tuple[int, ...]) -> tuple[Self, Callable[[Self], Self]]:
        """The kinetics' per-cell parameters, and a function from one cell's to its system."""

        def is_per_cell(path: Any, leaf: Any) -> bool:
            return path[0].name not in _NOT_KINETIC and jnp.shape(leaf) == grid

        per_cell, shared = eqx.partition(self, jax.tree.map_with_path(is_per_cell, self))
        return per_cell, lambda values: eqx.combine(values, shared)

    def _diffusion_operator(
        self, grid: tuple[int, ...], dtype: Any
    ) -> tuple[tuple[Offset, ...], Any, Callable[[Taps, Any], Values]]:
        """The cells that one step of diffusion reads, its per-cell weights, and the step."""
        stencil, scale = self.laplacian_stencil(len(grid)), self.dt / self.dx**2
        if self._is_uniform:

            def uniform(taps: Taps, _: Any) -> Values:
                return [scale * d * stencil(t) for d, t in zip(self.diffusions, taps, strict=True)]

            return stencil.offsets, None, uniform

        centre = (0,) * len(grid)
        weights = [self._conductances(scale * d, stencil, grid, dtype) for d in self.diffusions]

        def varying(taps: Taps, weights: Any) -> Values:
            return [
                functools.reduce(operator.add, (w[o] * (t[o] - t[centre]) for o in w))
                for w, t in zip(weights, taps, strict=True)
            ]

        return (centre, *weights[0]), weights, varying

    def _conductances(
        self, along: Parameter, stencil: Stencil, grid: tuple[int, ...], dtype: Any
    ) -> dict[Offset, Float[Array, "*grid"]]:
        along = jnp.broadcast_to(along, grid)
        across = along if self.anisotropy is None else along * self.anisotropy

        def tensor(i: int, j: int) -> Float[Array, "*grid"] | None:
            if self.fibres is None or i < len(grid) - len(self.fibres):
                return across if i == j else None
            # Where there is no direction, tissue conducts as it does across fibres.
            length = jnp.maximum(jnp.sum(self.fibres**2, axis=0), 1e-12)
            share = self.fibres[i - len(grid)] * self.fibres[j - len(grid)] / length
            return across * (i == j) + (along - across) * share

        mask = jnp.ones(grid, dtype) if self.mask is None else jnp.asarray(self.mask, dtype)
        corners = across if len(stencil.offsets) == 9 else None
        return conductances(tensor, mask, periodic=self.periodic, corner_share=corners)

    def largest_stable_dt(self, state: State) -> Scalar:
        """Euler's method needs `dt · rate ≤ 2`, for diffusion and kinetics together."""
        grid = state.shape[1:]
        stencil = self.laplacian_stencil(len(grid))
        rates = [jnp.max(jnp.asarray(rate)) for rate in self.decay_rates(state)]
        for field, diffusion in enumerate(self.diffusions):
            if self._is_uniform:
                fastest = stencil.spectral_radius * diffusion
            else:  # Gershgorin's bound
                weights = self._conductances(diffusion, stencil, grid, state.dtype).values()
                fastest = 2 * jnp.stack([jnp.maximum(w, 0) for w in weights]).sum(axis=0).max()
            rates[field] += fastest / self.dx**2
        return 2 / jnp.maximum(jnp.stack(rates).max(), 0)

    def check_state(self, state: State) -> None:
        super().check_state(state)
        grid = state.shape[1:]
        self.laplacian_stencil(len(grid))
        for name, value, shapes in self._arrays(grid):
            if value is not None and jnp.shape(value) not in shapes:
                raise InputError(
                    f"{name} has shape {jnp.shape(value)}, but on this grid it must have "
                    f"{' or '.join(map(str, shapes))}"
                )

    def _arrays(self, grid: tuple[int, ...]) -> list[tuple[str, Any, list[tuple[int, ...]]]]:
        """Each array, with the shapes that it may have."""
        kinetic = {
            name: value
            for name, value in vars(self).items()
            if name not in _NOT_KINETIC and eqx.is_array(value)
        }
        components = sorted({len(grid), min(2, len(grid))})
        return [
            ("dt", self.dt, [()]),
            ("dx", self.dx, [()]),
            ("mask", self.mask, [grid]),
            ("fibres", self.fibres, [(n, *cells) for n in components for cells in ((), grid)]),
            ("anisotropy", self.anisotropy, [(), grid]),
            *(("diffusion", diffusion, [(), grid]) for diffusion in self.diffusions),
            *(("a stimulus's region", stimulus.region, [grid]) for stimulus in self.stimuli),
            *((name, value, [(), grid]) for name, value in kinetic.items()),
        ]
