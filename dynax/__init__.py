"""GPU-first differentiable physics: simulate a system and fit it to partial measurements."""

import importlib
from typing import TYPE_CHECKING, Any

from dynax._errors import InputError, SimulationError
from dynax._version import __version__

if TYPE_CHECKING:
    from dynax import (
        analysis,
        assimilation,
        cameras,
        core,
        discover,
        feedback,
        forecast,
        io,
        nn,
        observe,
        plot,
        reconstruct,
        stencil,
        studies,
        systems,
        tracking,
        training,
    )
    from dynax._storage import load, save
    from dynax.assimilation import Fit, assimilate
    from dynax.core import Run, Stepper, ensemble, simulate, stream, which_path

__all__ = [
    "Fit",
    "InputError",
    "Run",
    "SimulationError",
    "Stepper",
    "__version__",
    "analysis",
    "assimilate",
    "assimilation",
    "cameras",
    "core",
    "discover",
    "ensemble",
    "feedback",
    "forecast",
    "io",
    "load",
    "nn",
    "observe",
    "plot",
    "reconstruct",
    "save",
    "simulate",
    "stencil",
    "stream",
    "studies",
    "systems",
    "tracking",
    "training",
    "which_path",
]

_HOMES = {
    "Fit": "assimilation",
    "assimilate": "assimilation",
    "load": "_storage",
    "save": "_storage",
    "Run": "core",
    "Stepper": "core",
    "ensemble": "core",
    "simulate": "core",
    "stream": "core",
    "which_path": "core",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"dynax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"dynax.{name}")
    raise AttributeError(f"module 'dynax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
