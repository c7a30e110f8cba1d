"""Join a rule to the path that runs it, and give both paths their adjoint."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jaxtyping import Array, Float, PyTree

from dynax.core import Adjoint, Loop
from dynax.stencil._device import on_cpu
from dynax.stencil._flat import FlatEngine
from dynax.stencil._fused import FusedEngine
from dynax.stencil._laplacian import Offset
from dynax.stencil._path import Backend, choose_path, stencil_obstacle
from dynax.stencil._rule import Inputs, Rule, Values
from dynax.stencil._slabs import Slabs
from dynax.stencil._xla import XlaEngine

CELLS_WORTH_FLATTENING = 2**14


def stencil_loop(
    rule: Rule,
    state: Float[Array, "fields *grid"],
    constants: list[Array],
    maps: Values,
    signals_at: Callable[[Float[Array, " steps"]], Values],
    *,
    adjoint: Adjoint,
    backend: Backend,
    devices: int | None = None,
    conductances: Sequence[Mapping[Offset, int]] = (),
) -> Loop:
    """The loop that advances states like this one by a rule, on one device or on several.

    `conductances` says which of the maps are those, by field and neighbour. They stop all flux at a
    no-flux edge themselves.
    """
    # Mirrored conductances would point the wrong way, and spoil the adjoint's symmetry.
    wraps = rule.periodic or bool(conductances)
    slabs = Slabs(state.shape[1:], devices, wraps) if devices and devices > 1 else None
    grid = slabs.padded_grid if slabs else state.shape[1:]
    signals = jax.eval_shape(signals_at, jax.ShapeDtypeStruct((1,), state.dtype))
    inputs = Inputs(constants, list(maps), list(signals))
    path = choose_path(state.dtype, adjoint, backend, lambda: stencil_obstacle(rule, grid, inputs))
    is_large = len(grid) > 1 and math.prod(grid) >= CELLS_WORTH_FLATTENING
    if path.name == "fused":
        engine = FusedEngine(rule, grid, interpret=backend == "interpret")
    elif conductances and is_large and on_cpu() and not (rule.periodic or slabs):
        engine = FlatEngine(rule, grid, conductances)
    else:
        engine = XlaEngine(rule, grid)

    def packed(inputs: Inputs) -> Inputs:
        return inputs._replace(maps=[engine.pack_map(values) for values in inputs.maps])

    def advance(carry: PyTree, inputs: Inputs, steps: int) -> PyTree:
        if adjoint == "forward":
            return engine.forward(carry, inputs, steps)
        return _advance(engine, steps, carry, inputs)

    def on_slab(slab: Array, inputs: Inputs, steps: int) -> Array:
        return engine.unpack(advance(engine.pack(slab), packed(inputs), steps))

    if slabs:
        run, enter, leave = functools.partial(slabs.advance, on_slab), slabs.place, slabs.place
    else:
        run, enter, leave, inputs = advance, engine.pack, engine.unpack, packed(inputs)

    def at_times(carry: PyTree, times: Float[Array, " steps"]) -> PyTree:
        return run(carry, inputs._replace(signals=list(signals_at(times))), len(times))

    return Loop(at_times, enter, leave, path)


@jax.tree_util.register_static
class _Wanted(tuple):
    """Which inputs need a gradient. It passes through a residual without becoming arrays."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _advance(engine: FusedEngine | XlaEngine, steps: int, carry: PyTree, inputs: Inputs) -> PyTree:
    return engine.forward(carry, inputs, steps)


def _advance_and_keep_start(
    engine: FusedEngine | XlaEngine, steps: int, carry: PyTree, inputs: Inputs
) -> tuple[PyTree, PyTree]:
    wanted = _Wanted(tuple(primal.perturbed for primal in group) for group in inputs)
    carry, inputs = jax.tree.map(
        lambda primal: primal.value, (carry, inputs), is_leaf=lambda x: type(x) is CustomVJPPrimal
    )
    return engine.forward(carry, inputs, steps), (carry, inputs, wanted)


def _pull_back(
    engine: FusedEngine | XlaEngine, steps: int, kept: PyTree, cotangent: PyTree
) -> tuple[PyTree, Inputs]:
    carry, inputs, wanted = kept
    cotangent = jax.tree.map(
        lambda like, value: jnp.zeros_like(like) if type(value) is SymbolicZero else value,
        carry,
        cotangent,
    )
    return engine.backward(carry, inputs, steps, cotangent, Inputs(*map(list, wanted)))


_advance.defvjp(_advance_and_keep_start, _pull_back, symbolic_zeros=True)
