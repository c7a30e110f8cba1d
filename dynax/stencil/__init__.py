"""Explicit steps on a grid: Laplacians, transforms, the XLA path, fused kernels, adjoints."""

from dynax.stencil._conductance import conductances
from dynax.stencil._device import on_cpu
from dynax.stencil._fourier import FourierPair, Modes
from dynax.stencil._indexing import sorting_order, take
from dynax.stencil._laplacian import Offset, Stencil, choose_stencil, laplacian
from dynax.stencil._loop import stencil_loop
from dynax.stencil._path import Backend, check_backend
from dynax.stencil._rule import Rule, Taps, Values, trace_rule
from dynax.stencil._spectral import spectral_loop
from dynax.stencil._xla import GPU_UNROLL

__all__ = [
    "GPU_UNROLL",
    "Backend",
    "FourierPair",
    "Modes",
    "Offset",
    "Rule",
    "Stencil",
    "Taps",
    "Values",
    "check_backend",
    "choose_stencil",
    "conductances",
    "laplacian",
    "on_cpu",
    "sorting_order",
    "spectral_loop",
    "stencil_loop",
    "take",
    "trace_rule",
]
