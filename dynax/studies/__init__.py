"""Published experiments, and the demonstration."""

from dynax.studies._cylinder import run as cylinder
from dynax.studies._demo import run as demo
from dynax.studies._feedback import run as feedback
from dynax.studies._lyapunov import run as lyapunov
from dynax.studies._report import Report, Row, Scale, Table

__all__ = ["Report", "Row", "Scale", "Table", "cylinder", "demo", "feedback", "lyapunov"]
