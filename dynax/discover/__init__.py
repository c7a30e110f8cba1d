"""Vector fields and equations from trajectories."""

from dynax.discover._diffusion import mean_transport
from dynax.discover._files import load, save
from dynax.discover._fit import fit
from dynax.discover._judge import Candidate
from dynax.discover._model import Langevin, NeuralODE
from dynax.discover._predictor import FieldPredictor, field_predictor
from dynax.discover._rank import Discovery, discover
from dynax.discover._rollouts import Rollouts, rollouts
from dynax.discover._solve import solve, trajectory_loss
from dynax.discover._track_forecaster import fit_track_forecaster, seed_tracks
from dynax.discover._trajectories import Trajectories, from_table, trajectories

__all__ = [
    "Candidate",
    "Discovery",
    "FieldPredictor",
    "Langevin",
    "NeuralODE",
    "Rollouts",
    "Trajectories",
    "discover",
    "field_predictor",
    "fit",
    "fit_track_forecaster",
    "from_table",
    "load",
    "mean_transport",
    "rollouts",
    "save",
    "seed_tracks",
    "solve",
    "trajectories",
    "trajectory_loss",
]
