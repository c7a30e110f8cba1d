"""Published experiments, and the demonstration. Each is loaded when it is first used."""

import importlib
from collections.abc import Callable

from dynax.studies._report import Report, Row, Scale, Table

_STUDIES = (
    "convection",
    "cross_estimate",
    "cylinder",
    "deformation",
    "demo",
    "depth",
    "electrotaxis",
    "feedback",
    "flock",
    "kuramoto_sivashinsky",
    "lorenz96",
    "lyapunov",
    "pipe_flow",
    "restore",
    "spiral_forecast",
    "wake_forecast",
)

__all__ = ["Report", "Row", "Scale", "Table"]
__all__ += _STUDIES  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Callable[..., Report]:
    if name in _STUDIES:
        return importlib.import_module(f"dynax.studies._{name}").run
    raise AttributeError(f"module 'dynax.studies' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
