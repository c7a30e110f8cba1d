"""Published experiments, and the demonstration."""

from dynax.studies._demo import run as demo
from dynax.studies._report import Report, Row, Scale

__all__ = ["Report", "Row", "Scale", "demo"]
