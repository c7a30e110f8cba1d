"""What the fused kernels need of Mosaic GPU, whose interface still moves.

No other module touches it. A block is 128 threads, and a vector is one register in each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Int

from dynax.stencil._lanewise import LANES, Lanes

Index = Int[Array, ""] | int


def kernel(
    body: Callable[..., None],
    outputs: Sequence[tuple[int, ...]],
    *,
    blocks: int,
    shared: int,
    interpret: bool,
) -> Callable[..., Sequence[Array]]:
    """`body(*inputs, *outputs, shared_memory)` in each block. It places its own barriers."""
    return plgpu.kernel(
        body,
        out_type=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in outputs],
        scratch_types=[plgpu.SMEM((shared,), jnp.float32)],
        grid=(blocks,),
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,
            unsafe_no_auto_barriers=True,
            lowering_semantics=plgpu.LoweringSemantics.Lane,
        ),
        interpret=plgpu.InterpretGPUParams(inline_mgpu="ignore") if interpret else None,
    )


def barrier() -> None:
    plgpu.inline_mgpu()(lambda _: mgpu.utils.warpgroup_barrier())()


def _layout() -> Any:
    return plgpu.Layout.WG_STRIDED((LANES,), vec_size=1)


def lane_numbers() -> Int[Array, " lanes"]:
    return plgpu.broadcasted_iota(jnp.int32, (LANES,), 0, layout=_layout())


def load(ref: Any, start: Index) -> Lanes:
    return plgpu.load(ref.at[pl.ds(start, LANES)], layout=_layout(), optimized=False)


def store(ref: Any, start: Index, value: Lanes) -> None:
    ref[pl.ds(start, LANES)] = value


def when(condition: Any, action: Callable[[], None]) -> None:
    pl.when(condition)(action)


def place(value: Array) -> Array:
    return plgpu.layout_cast(value, _layout())


def reciprocal(value: Lanes) -> Lanes:
    result = plgpu.ShapeDtypeStruct((LANES,), jnp.dtype(jnp.float32), _layout())

    def of_one(x: Any, _: Any) -> Any:
        return mgpu.utils.inline_ptx("rcp.approx.ftz.f32 $0, $1;", x, result_types=x.type)

    @plgpu.inline_mgpu(arg_types=(_layout(),), return_type=result)
    def of_all(_: Any, lanes: Any) -> Any:
        return lanes.foreach(of_one, create_array=True)

    return of_all(place(value))  # pyright: ignore[reportCallIssue]
