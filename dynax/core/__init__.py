"""The stepper interface, and the one loop that runs every stepper."""

from dynax.core._devices import DEVICE_AXIS, device_mesh, ensemble
from dynax.core._memory import bytes_of, require_memory
from dynax.core._parameters import (
    Parameter,
    as_parameter,
    as_parameters,
    get_parameters,
    optional_parameter,
    parameter,
    replace_parameters,
    require_positive,
)
from dynax.core._precision import (
    cast_floats,
    float_dtype,
    is_traced,
    keeps_precision,
    on_host,
    precision_of,
)
from dynax.core._random import random_generator
from dynax.core._simulate import Run, require_count, simulate, stream, which_path
from dynax.core._status import (
    NO_BAD_STEP,
    Status,
    all_finite,
    blow_up_error,
    raise_if,
    require_stable,
)
from dynax.core._stepper import Adjoint, Loop, Path, Stepper, scan_steps

__all__ = [
    "DEVICE_AXIS",
    "NO_BAD_STEP",
    "Adjoint",
    "Loop",
    "Parameter",
    "Path",
    "Run",
    "Status",
    "Stepper",
    "all_finite",
    "as_parameter",
    "as_parameters",
    "blow_up_error",
    "bytes_of",
    "cast_floats",
    "device_mesh",
    "ensemble",
    "float_dtype",
    "get_parameters",
    "is_traced",
    "keeps_precision",
    "on_host",
    "optional_parameter",
    "parameter",
    "precision_of",
    "raise_if",
    "random_generator",
    "replace_parameters",
    "require_count",
    "require_memory",
    "require_positive",
    "require_stable",
    "scan_steps",
    "simulate",
    "stream",
    "which_path",
]
