"""Aliev-Panfilov tissue that contracts: active stress drives a damped mass-spring lattice."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import (
    Adjoint,
    Loop,
    Parameter,
    Path,
    cast_floats,
    optional_parameter,
    parameter,
    require_count,
    require_positive,
    scan_steps,
)
from dynax.systems._aliev_panfilov import AlievPanfilov
from dynax.systems._lattice import (
    Cells,
    Lattice,
    Springs,
    area_change,
    edge_stiffnesses,
    flatten_cells,
)
from dynax.systems._system import AbstractSystem

STRESSED_PADDING = 2
"""Layers of padding that repeat the stress at the tissue's edge."""

_PER_CELL = (
    "stress_gain",
    "contractility",
    "edge_stiffness",
    "active_stiffness",
    "passive_stiffness",
)
_SHAPE_THE_STRESS = (
    "stress_gain",
    "resting_rate",
    "excited_rate",
    "stress_threshold",
    "stress_steepness",
)


class Muscle(NamedTuple):
    """The state of `ElectroMechanics`. Vectors are in cells, in the order of the grid's axes."""

    electrical: Float[Array, "2 rows columns"]
    """The voltage u and the recovery variable v."""
    stress: Cells
    displacement: Float[Array, "2 node_rows node_columns"]
    """Of each corner of a cell, those of the padding included."""
    velocity: Float[Array, "2 node_rows node_columns"]
    """The mean over the last substep."""


class ElectroMechanics(AbstractSystem):
    """`Ta_t = rate(u)·(stress_gain·u − Ta)`, and Ta shortens a spring along each cell's fibre.

    That spring's rest length is divided by `1 + contractility·Ta`. A passive spring crosses it,
    and one more lies on each edge. The defaults are those of Herzog (2021). The three stiffnesses
    of the tissue, `stress_gain` and `contractility` may be arrays with one value per cell.

    Attributes:
        electrical: The excitation, with its mask and stimuli. It sets `dt`.
        fibres: The direction of contraction, (2,) or (2, *grid), in the order of the grid's
            axes. By default that of `electrical`, or else the last axis.
        padding: Layers of unexcitable cells around the tissue. Their outer rim is fixed.
        substeps: Verlet steps of the lattice in each electrical step.
    """

    electrical: AlievPanfilov = eqx.field(default_factory=AlievPanfilov)
    _: dataclasses.KW_ONLY
    fibres: Float[Array, "2 *grid"] | None = eqx.field(default=None, converter=optional_parameter)
    stress_gain: Parameter = parameter(3.0)
    resting_rate: Parameter = parameter(1.0)
    excited_rate: Parameter = parameter(0.1)
    stress_threshold: Parameter = parameter(0.1)
    stress_steepness: Parameter = parameter(30.0)
    contractility: Parameter = parameter(10.0)
    edge_stiffness: Parameter = parameter(13.0)
    active_stiffness: Parameter = parameter(9.0)
    passive_stiffness: Parameter = parameter(2.0)
    padding_edge_stiffness: Parameter = parameter(23.0)
    padding_active_stiffness: Parameter = parameter(23.0)
    mass: Parameter = parameter(0.2)
    damping: Parameter = parameter(6.86)
    padding: int = eqx.field(default=10, static=True)
    substeps: int = eqx.field(default=5, static=True)

    dimensions: ClassVar[tuple[int, ...]] = (2,)
    default_shape: ClassVar[tuple[int, ...]] = (100, 100)
    free_parameters: ClassVar[tuple[str, ...]] = AlievPanfilov.free_parameters

    def __check_init__(self) -> None:
        if not isinstance(self.electrical, AlievPanfilov) or self.electrical.periodic:
            raise InputError("electrical must be an AlievPanfilov with periodic=False")
        require_count("padding", self.padding)
        require_count("substeps", self.substeps)
        require_positive(mass=self.mass)
        signed = ("fibres", "stress_threshold")
        unsigned = {name: value for name, value in self._arrays().items() if name not in signed}
        require_positive(allow_zero=True, **unsigned)

    @property
    def dt(self) -> Parameter:
        return self.electrical.dt

    @property
    def dx(self) -> Parameter:
        return self.electrical.dx

    def step(self, state: Muscle, t: Float[Array, ""] | float = 0.0) -> Muscle:
        return cast_floats(self, state.stress.dtype).loop(state, "forward").step(state, t)

    def loop(self, state: Muscle, adjoint: Adjoint) -> Loop:
        excitation = self.electrical.loop(state.electrical, adjoint)
        grid, (eta, is_active) = state.stress.shape, self._orientation(state.stress.shape)
        lattice = Lattice(
            state.displacement.shape[1:],
            self._springs(grid, eta, is_active),
            self.mass,
            self.damping,
            self.dt / self.substeps,
        )
        relaxed = jnp.asarray(0.5, state.stress.dtype) if eta is None else jnp.hypot(0.5, eta - 0.5)
        nearest = flatten_cells(self._extend(jnp.arange(state.stress.size).reshape(grid)))
        stressed = min(STRESSED_PADDING, self.padding)
        contractility = jnp.pad(jnp.broadcast_to(self.contractility, grid), stressed, mode="edge")
        contractility = flatten_cells(jnp.pad(contractility, self.padding - stressed))

        @jax.checkpoint
        def step(carry: PyTree, t: Float[Array, ""]) -> PyTree:
            electrical, stress, motion = carry
            stress += self.dt * self._stress_change(excitation.leave(electrical)[0], stress)
            felt = stress.ravel().at[nearest].get(mode="promise_in_bounds")
            shortened = relaxed / (1 + contractility * felt)
            lengths = [_choose(active, shortened, relaxed) for active in is_active]
            motion = lattice.advance(motion, lengths, self.substeps)
            return excitation.advance(electrical, t[None]), stress, motion

        def enter(state: Muscle) -> PyTree:
            motion = lattice.enter(state.displacement, state.velocity)
            return excitation.enter(state.electrical), state.stress, motion

        def leave(carry: PyTree) -> Muscle:
            electrical, stress, motion = carry
            return Muscle(excitation.leave(electrical), stress, *lattice.leave(motion))

        path = Path("xla", f"the lattice has no fused kernel (the excitation: {excitation.path})")
        return Loop(scan_steps(step), enter, leave, path)

    def area_change(self, state: Muscle) -> Cells:
        """Each cell's area over its area at rest, less one. Below −1 a cell has turned over."""
        tissue = slice(self.padding, -self.padding)
        return area_change(state.displacement[:, tissue, tissue])

    def outputs(self, state: Muscle) -> dict[str, Cells]:
        mechanical = {"active_stress": state.stress, "area_change": self.area_change(state)}
        return self.electrical.outputs(state.electrical) | mechanical

    def useful_outputs(self, unknowns: Sequence[str]) -> Sequence[str]:
        is_mechanical = any(name in self._arrays() for name in unknowns)
        return self.output_names() if is_mechanical else self.electrical.fields

    def check_measured(self, outputs: Sequence[str], unknowns: Sequence[str]) -> None:
        if "u" not in outputs:
            raise InputError(
                f"{outputs[0]} alone gives no first guess of the excitation; fit the field u too"
            )
        if "active_stress" not in outputs and {"stress_gain", "contractility"} <= set(unknowns):
            raise InputError(
                "only the product of stress_gain and contractility moves the tissue; "
                "set one of them, or fit the field active_stress too"
            )
        for name in (name for name in unknowns if name in self._arrays()):
            is_seen = name in _SHAPE_THE_STRESS and "active_stress" in outputs
            if not is_seen and "area_change" not in outputs:
                raise InputError(
                    f"{name} has no effect on {' or '.join(outputs)}; fit the field area_change too"
                )

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Muscle:
        return Muscle(*(jnp.zeros(part, dtype) for part in self._shapes(tuple(shape))))

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Muscle:
        return self.rest_state(shape)._replace(electrical=self.electrical.draw_state(key, shape))

    def largest_stable_dt(self, state: Muscle) -> Float[Array, ""]:
        """The least of the limits of the excitation, the stress, and the lattice near rest."""

        def largest(*values: Parameter) -> Float[Array, ""]:
            return jnp.stack([jnp.max(jnp.asarray(value)) for value in values]).max()

        edge = largest(self.edge_stiffness, self.padding_edge_stiffness)
        axial = largest(
            self.active_stiffness, self.passive_stiffness, self.padding_active_stiffness
        )
        frequency = jnp.sqrt((4 * edge + 2 * axial) / self.mass)
        fastest = largest(frequency / self.substeps, self.resting_rate, self.excited_rate)
        return jnp.minimum(2 / fastest, self.electrical.largest_stable_dt(state.electrical))

    def check_state(self, state: Muscle) -> None:
        if not isinstance(state, Muscle):
            raise InputError(
                f"ElectroMechanics needs a Muscle, not {type(state).__name__}; "
                "make one with initial_state or rest_state"
            )
        self.electrical.check_state(state.electrical)
        grid, dtype = state.electrical.shape[1:], state.electrical.dtype
        self.check_shape(grid)
        for name, part, shape in zip(state._fields, state, self._shapes(grid), strict=True):
            if (part.shape, part.dtype) != (shape, dtype):
                raise InputError(
                    f"the state's {name} is {part.dtype} of shape {part.shape}, but with this "
                    f"electrical state and padding it must be {dtype} of shape {shape}"
                )
        allowed = dict.fromkeys(_PER_CELL, ((), grid)) | {"fibres": ((2,), (2, *grid))}
        for name, value in self._arrays().items():
            if value.shape not in (shapes := allowed.get(name, ((),))):
                raise InputError(
                    f"{name} has shape {value.shape}, but on this grid it must have "
                    f"{' or '.join(map(str, shapes))}"
                )

    def _arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if eqx.is_array(value)}

    def _shapes(self, grid: tuple[int, ...]) -> list[tuple[int, ...]]:
        nodes = (2, *(size + 2 * self.padding + 1 for size in grid))
        return [(2, *grid), grid, nodes, nodes]

    def _stress_change(self, u: Cells, stress: Cells) -> Cells:
        # The switch is already 0 at the cap, and beyond it the gradient would overflow.
        exponent = jnp.minimum(self.stress_steepness * (self.stress_threshold - u), 10)
        switch = jnp.exp(-jnp.exp(exponent))
        rate = self.resting_rate + (self.excited_rate - self.resting_rate) * switch
        mask = 1 if self.electrical.mask is None else self.electrical.mask
        return rate * (mask * self.stress_gain * u - stress)

    def _extend(self, values: Array) -> Array:
        """Repeat the tissue's edge through the padding."""
        return jnp.pad(values, self.padding, mode="edge") if values.ndim else values

    def _orientation(self, grid: tuple[int, ...]) -> tuple[Array | None, Sequence[Array | bool]]:
        """η, and where each pair of axial springs is the active one. A pair can turn by ±45°."""
        fibres = self.electrical.fibres if self.fibres is None else self.fibres
        if fibres is None:
            return None, (False, True)
        down, right = (flatten_cells(self._extend(jnp.broadcast_to(f, grid))) for f in fibres)
        is_steep = jnp.abs(down) > jnp.abs(right)
        across, along = jnp.where(is_steep, right, -down), jnp.where(is_steep, down, right)
        return 0.5 + 0.5 * across / jnp.where(along == 0, 1, along), (is_steep, ~is_steep)

    def _springs(
        self, grid: tuple[int, ...], eta: Array | None, is_active: Sequence[Array | bool]
    ) -> Springs:
        def surround(tissue: Parameter, outside: Parameter) -> Cells:
            return jnp.pad(jnp.broadcast_to(tissue, grid), self.padding, constant_values=outside)

        edges = edge_stiffnesses(surround(self.edge_stiffness, self.padding_edge_stiffness))
        active = flatten_cells(surround(self.active_stiffness, self.padding_active_stiffness))
        passive = flatten_cells(self._extend(jnp.asarray(self.passive_stiffness)))
        return Springs(*edges, [_choose(where, active, passive) for where in is_active], eta)


def _choose(condition: Array | bool, chosen: Array, other: Array) -> Array:
    """Like `where`, but a known condition leaves a scalar a scalar."""
    if isinstance(condition, bool):
        return chosen if condition else other
    return jnp.where(condition, chosen, other)
