"""Published experiments, and the demonstration."""

from dynax.studies._cross_estimate import run as cross_estimate
from dynax.studies._cylinder import run as cylinder
from dynax.studies._deformation import run as deformation
from dynax.studies._demo import run as demo
from dynax.studies._depth import run as depth
from dynax.studies._feedback import run as feedback
from dynax.studies._lyapunov import run as lyapunov
from dynax.studies._report import Report, Row, Scale, Table
from dynax.studies._restore import run as restore

__all__ = [
    "Report",
    "Row",
    "Scale",
    "Table",
    "cross_estimate",
    "cylinder",
    "deformation",
    "demo",
    "depth",
    "feedback",
    "lyapunov",
    "restore",
]
