"""Vector fields and equations from trajectories."""

from dynax.discover._files import load, save
from dynax.discover._fit import fit
from dynax.discover._model import Langevin, NeuralODE
from dynax.discover._rank import Candidate, Discovery, discover
from dynax.discover._rollouts import Rollouts, rollouts
from dynax.discover._solve import solve, trajectory_loss
from dynax.discover._trajectories import Trajectories, from_table, trajectories

__all__ = [
    "Candidate",
    "Discovery",
    "Langevin",
    "NeuralODE",
    "Rollouts",
    "Trajectories",
    "discover",
    "fit",
    "from_table",
    "load",
    "rollouts",
    "save",
    "solve",
    "trajectories",
    "trajectory_loss",
]
