"""The fused path: any number of steps, and their adjoint, as launches of the fused kernel."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from dynax.stencil._lanewise import Lanewise, Machine, NotLanewiseError, lanewise
from dynax.stencil._rows import Rows, choose_rows
from dynax.stencil._rule import Inputs, Rule, Values, blank_cell
from dynax.stencil._sweep import Cell, Sweep, run_sweep
from dynax.stencil._tiling import Tiling, Work, plan_launches

Packed = Float[Array, " packed"]
Batch = Float[Array, "members packed"]

SCALAR = jax.ShapeDtypeStruct((), jnp.float32)


@dataclasses.dataclass(frozen=True)
class FusedEngine:
    """Advances a packed state."""

    rule: Rule
    grid: tuple[int, ...]
    interpret: bool = False

    @functools.cached_property
    def rows(self) -> Rows:
        return choose_rows(self.grid, self.rule.fields, self.rule.periodic)

    def pack(self, fields: Float[Array, "fields *grid"]) -> Packed:
        return self.rows.pack(fields)

    def unpack(self, packed: Packed) -> Float[Array, "fields *grid"]:
        return self.rows.unpack(packed)

    def pack_map(self, values: Float[Array, "*grid"]) -> Packed:
        return self.rows.pack(values[None])

    def check(self, inputs: Inputs) -> None:
        """Raise `NotLanewiseError` unless the step and its adjoint can both be lowered."""
        if any(constant.shape for constant in inputs.constants):
            raise NotLanewiseError("a table of values")
        kernels = self._kernels(inputs)
        floats = [jnp.issubdtype(dtype, jnp.floating) for dtype in kernels.constant_types]
        kernels.step_program()
        kernels.adjoint_program(Inputs(floats, [True] * kernels.maps, [True] * kernels.signals))

    def forward(self, state: Packed, inputs: Inputs, steps: int) -> Packed:
        kernels = self._kernels(inputs)
        return _for_ensemble(lambda s, i: kernels.advance(s, i, steps)[-1], state, inputs)

    def backward(
        self, state: Packed, inputs: Inputs, steps: int, cotangent: Packed, wanted: Inputs
    ) -> tuple[Packed, Inputs]:
        kernels = self._kernels(inputs)

        def pull_back(states: tuple[Batch, Batch], inputs: Inputs) -> tuple[Batch, Inputs]:
            start, cotangent = states
            tape = [start, *kernels.advance(start, inputs, steps - 1, keep_all=True)]
            return kernels.pull_back(cotangent, tape, inputs, wanted)

        cotangent, found = _for_ensemble(pull_back, (state, cotangent), inputs)
        return cotangent, jax.tree.map(
            lambda like, value: value if value is None else value.astype(like.dtype), inputs, found
        )

    def _kernels(self, inputs: Inputs) -> "_Kernels":
        types = tuple(constant.dtype for constant in inputs.constants)
        return _Kernels(self, types, len(inputs.maps), len(inputs.signals))


def _for_ensemble(function: Callable[..., PyTree], states: PyTree, inputs: Inputs) -> PyTree:
    """Call a function of a whole ensemble on one member, such that `vmap` enlarges the ensemble.

    The tiling depends on how much work there is. Inputs that members share keep one copy.
    """

    @jax.custom_batching.custom_vmap
    def call(states: PyTree, inputs: Inputs) -> PyTree:
        return function(states, inputs)

    @call.def_vmap
    def _(size: int, mapped: PyTree, states: PyTree, inputs: Inputs) -> PyTree:
        members = jax.tree.leaves(states)[0].shape[jax.tree.leaves(mapped[0])[0]]

        def merge(value: Array, is_mapped: bool, may_share: bool = False) -> Array:
            if may_share and not is_mapped and len(value) == 1:
                return value
            rest = value.shape[1 + is_mapped :]
            return jnp.broadcast_to(value, (size, members, *rest)).reshape(size * members, *rest)

        merged = call(
            jax.tree.map(merge, states, mapped[0]),
            jax.tree.map(functools.partial(merge, may_share=True), inputs, mapped[1]),
        )
        results = jax.tree.map(lambda x: x.reshape(size, members, *x.shape[1:]), merged)
        return results, jax.tree.map(lambda _: True, results)

    results = call(*jax.tree.map(lambda value: value[None], (states, inputs)))
    return jax.tree.map(lambda value: value[0], results)


@dataclasses.dataclass(frozen=True)
class _Kernels:
    """Builds and launches a rule's sweeps.

    A sweep's scalars are the constants, then the signals of each of its steps. Its sources are
    the maps, then (for the adjoint) the stored state of each step.
    """

    engine: FusedEngine
    constant_types: tuple[Any, ...]
    maps: int
    signals: int

    def advance(self, state: Batch, inputs: Inputs, steps: int, keep_all: bool = False) -> list:
        """The state after each launch, or after each step."""
        if steps == 0:
            return []
        program, states, done = self.step_program(), [], 0
        work = self._work(program, keeps_every_step=keep_all)
        for tiling in plan_launches(self.engine.rows, work, len(state), steps):
            scalars = self._scalars(inputs, range(done, done + tiling.depth))
            sweep = _step_sweep(self, tiling, keep_all)
            states += run_sweep(sweep, scalars, state, *inputs.maps)[0]
            state, done = states[-1], done + tiling.depth
        return states

    def pull_back(
        self, cotangent: Batch, tape: Sequence[Batch], inputs: Inputs, wanted: Inputs
    ) -> tuple[Batch, Inputs]:
        """Run the adjoint through the stored states. Maps' gradients ride along as fields."""
        rows, fields, riders = self.engine.rows, self.engine.rule.fields, sum(wanted.maps)
        work = self._work(self.adjoint_program(wanted), wanted)
        cotangent = jnp.pad(cotangent, ((0, 0), (0, riders * rows.field_length)))
        count, left = len(self.constant_types), len(tape)
        constants = [0.0 if keep else None for keep in wanted.constants]
        signals: list[Any] = [[None] * left if keep else None for keep in wanted.signals]
        for tiling in plan_launches(rows, work, len(cotangent), left):
            steps = range(left - 1, left - 1 - tiling.depth, -1)
            sweep = _adjoint_sweep(self, tiling, Inputs(*map(tuple, wanted)))
            sources = [*inputs.maps, *(tape[step] for step in steps)]
            (cotangent,), sums = run_sweep(sweep, self._scalars(inputs, steps), cotangent, *sources)
            for slot, total in sums.items():
                if slot < count:
                    constants[slot] = constants[slot] + total
                else:
                    step, signal = divmod(slot - count, self.signals)
                    signals[signal][steps[step]] = total
            left -= tiling.depth

        def part(first: int, count: int) -> Batch:
            return cotangent[:, first * rows.field_length :][:, : rows.length(count)]

        riding = iter(range(fields, fields + riders))
        maps = [part(next(riding), 1) if keep else None for keep in wanted.maps]
        signals = [None if steps is None else jnp.stack(steps, axis=1) for steps in signals]
        return part(0, fields), Inputs(constants, maps, signals)

    def step_program(self) -> Lanewise:
        return _step_program(self)

    def adjoint_program(self, wanted: Inputs) -> Lanewise:
        return _adjoint_program(self, Inputs(*map(tuple, wanted)))

    def blanks(self) -> tuple[Any, Any, Inputs]:
        rule = self.engine.rule
        counts = len(self.constant_types), self.maps, self.signals
        cell, taps = blank_cell(rule.fields, rule.diffusing, rule.offsets, jnp.float32)
        return cell, taps, Inputs(*([SCALAR] * count for count in counts))

    def typed(self, inputs: Inputs) -> Inputs:
        """Constants reach the kernel as float32, whatever they were."""
        pairs = zip(inputs.constants, self.constant_types, strict=True)
        return inputs._replace(constants=[value.astype(dtype) for value, dtype in pairs])

    def slots(self, step: int) -> tuple[range, range]:
        """Where the constants and one step's signals are among a sweep's scalars."""
        count = len(self.constant_types)
        first = count + step * self.signals
        return range(count), range(first, first + self.signals)

    def inputs_at(self, step: int, cell: Cell, scalars: Values) -> Inputs:
        constants, signals = ([scalars[slot] for slot in slots] for slots in self.slots(step))
        return Inputs(constants, cell.reads[: self.maps], signals)

    def _scalars(self, inputs: Inputs, steps: range) -> Float[Array, "#members scalars"]:
        signals = [signal[:, step] for step in steps for signal in inputs.signals]
        values = [value.astype(jnp.float32) for value in (*inputs.constants, *signals)]
        return jnp.stack(jnp.broadcast_arrays(*values), axis=1)

    def _work(self, program: Lanewise, wanted: Inputs | None = None, **more: Any) -> Work:
        rule, scalars = self.engine.rule, len(self.constant_types) + 4 * self.signals
        fields, stored = rule.fields, 0
        if wanted is not None:
            fields, stored = fields + sum(wanted.maps), rule.fields
            scalars += 2 * sum(wanted.constants) + 4 * sum(wanted.signals)
        reads = self.maps + stored
        return Work(fields, rule.diffusing, program.operations, reads, stored, scalars, **more)


# Cached so that launches of the same kind share one trace and one compiled kernel.
_cached = functools.lru_cache(maxsize=16)


@_cached
def _step_program(kernels: _Kernels) -> Lanewise:
    forward = kernels.engine.rule.forward
    return lanewise(lambda c, t, inputs: forward(c, t, kernels.typed(inputs)), *kernels.blanks())


@_cached
def _adjoint_program(kernels: _Kernels, wanted: Inputs) -> Lanewise:
    def backward(cotangent: Values, taps: Any, cell: Values, inputs: Inputs) -> PyTree:
        marks = Inputs(*map(list, wanted))
        return kernels.engine.rule.backward(cotangent, taps, cell, kernels.typed(inputs), marks)

    cell, taps, inputs = kernels.blanks()
    return lanewise(backward, cell, taps, cell, inputs)


@_cached
def _step_sweep(kernels: _Kernels, tiling: Tiling, keep_all: bool) -> Sweep:
    engine, program, steps = kernels.engine, kernels.step_program(), range(tiling.depth)

    def update(step: int, cell: Cell, scalars: Values, machine: Machine) -> tuple[Values, dict]:
        inputs = kernels.inputs_at(step, cell, scalars)
        return program(cell.fields, cell.taps, inputs, machine=machine), {}

    reads = [[(source, 0) for source in range(kernels.maps)]] * tiling.depth
    kept = steps if keep_all else steps[-1:]
    rule = engine.rule
    return Sweep(update, rule, rule.fields, engine.rows, tiling, reads, kept, [], engine.interpret)


@_cached
def _adjoint_sweep(kernels: _Kernels, tiling: Tiling, wanted: Inputs) -> Sweep:
    engine, program, steps = kernels.engine, kernels.adjoint_program(wanted), range(tiling.depth)
    rule, maps = engine.rule, kernels.maps

    marks = (*wanted.constants, *wanted.signals)

    def summed(step: int) -> list[int]:
        slots = [slot for group in kernels.slots(step) for slot in group]
        return [s for s, keep in zip(slots, marks, strict=True) if keep]

    def update(step: int, cell: Cell, scalars: Values, machine: Machine) -> tuple[Values, dict]:
        cotangent, riders = cell.fields[: rule.fields], cell.fields[rule.fields :]
        inputs = kernels.inputs_at(step, cell, scalars)
        cotangent, found = program(cotangent, cell.taps, cell.reads[maps:], inputs, machine=machine)
        riders = [a + b for a, b in zip(riders, jax.tree.leaves(found.maps), strict=True)]
        parts = jax.tree.leaves((found.constants, found.signals))
        return [*cotangent, *riders], dict(zip(summed(step), parts, strict=True))

    reads = [
        [(source, 0) for source in range(maps)] + [(maps + step, f) for f in range(rule.fields)]
        for step in steps
    ]
    sums = sorted({slot for step in steps for slot in summed(step)})
    fields = rule.fields + sum(wanted.maps)
    return Sweep(
        update, rule, fields, engine.rows, tiling, reads, steps[-1:], sums, engine.interpret
    )
