"""Decide between the fused kernel and the XLA path, and say why."""

import math
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from dynax._errors import InputError
from dynax.core import Adjoint, Path
from dynax.stencil._device import default_device
from dynax.stencil._fused import FusedEngine
from dynax.stencil._lanewise import NotLanewiseError
from dynax.stencil._rule import Inputs, Rule

Backend = Literal["auto", "xla", "fused", "interpret"]

GPU_GENERATIONS = (9, 10)  # Hopper and data-centre Blackwell, which Mosaic GPU targets
MOST_VALUES = 2**30  # the kernel indexes one member's padded state with 32 bits


def check_backend(backend: str) -> None:
    if backend not in get_args(Backend):
        raise InputError(f"backend must be one of {get_args(Backend)}, not {backend!r}")


def choose_path(
    dtype: np.dtype, adjoint: Adjoint, backend: Backend, own_obstacle: Callable[[], str | None]
) -> Path:
    """`own_obstacle` says what, if anything, keeps this problem from its kernel."""
    if backend == "xla":
        return Path("xla", "backend='xla' was chosen")
    if adjoint == "forward":
        return Path("xla", "adjoint='forward' needs derivatives that the fused kernel lacks")
    obstacle = _device_obstacle() if backend == "auto" else None
    if not obstacle and dtype != np.float32:
        obstacle = f"the fused kernel computes in float32, and the state is {dtype}"
    obstacle = obstacle or own_obstacle()
    if not obstacle:
        chosen = "float32 on a supported GPU" if backend == "auto" else f"{backend=} was chosen"
        return Path("fused", chosen)
    if backend == "auto":
        return Path("xla", obstacle)
    raise InputError(f"{backend=} cannot run, because {obstacle}; use backend='auto'")


def _device_obstacle() -> str | None:
    device = default_device()
    if device.platform != "gpu":
        return (
            f"the fused kernel needs an NVIDIA GPU, and the device is a {device.platform.upper()}"
        )
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    if generation not in map(str, GPU_GENERATIONS):
        return f"the fused kernel needs a Hopper or Blackwell GPU, not {device.device_kind}"
    return None


def stencil_obstacle(rule: Rule, grid: tuple[int, ...], inputs: Inputs) -> str | None:
    engine = FusedEngine(rule, grid)
    if engine.rows.length(max(rule.fields, len(inputs.maps))) > MOST_VALUES:
        return f"{math.prod(grid)} cells are more than the fused kernel can index"
    try:
        engine.check(inputs)
    except NotLanewiseError as error:
        return f"the kinetics use {error}, which the fused kernel cannot lower"
    return None
