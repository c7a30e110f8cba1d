"""Clean and hidden fields from impaired, indirect or partial recordings."""

from dynax.reconstruct._apply import Reconstruction, apply
from dynax.reconstruct._depth import depth
from dynax.reconstruct._gaps import fill_gaps
from dynax.reconstruct._learn import Outcome, learn
from dynax.reconstruct._medium import Medium, medium_for
from dynax.reconstruct._model import Reconstructor, load
from dynax.reconstruct._plan import Plan, Scale
from dynax.reconstruct._plans import plan_for
from dynax.reconstruct._recorded import denoising, pairs
from dynax.reconstruct._refine import refine
from dynax.reconstruct._score import Tested, evaluate
from dynax.reconstruct._simulated import from_simulation, restoration
from dynax.reconstruct._simulation import Simulation, simulation_for
from dynax.reconstruct._task import Examples, Task, window_offsets

__all__ = [
    "Examples",
    "Medium",
    "Outcome",
    "Plan",
    "Reconstruction",
    "Reconstructor",
    "Scale",
    "Simulation",
    "Task",
    "Tested",
    "apply",
    "denoising",
    "depth",
    "evaluate",
    "fill_gaps",
    "from_simulation",
    "learn",
    "load",
    "medium_for",
    "pairs",
    "plan_for",
    "refine",
    "restoration",
    "simulation_for",
    "window_offsets",
]
