"""The one training loop, its data streams and checkpoints, and saved models."""

from dynax.training._checkpoints import Checkpoints
from dynax.training._folder import CHECKPOINTS, DESCRIPTION, WEIGHTS, load_model, save_model
from dynax.training._settings import Settings
from dynax.training._stream import Stream, count_examples, draw_row
from dynax.training._train import History, Trained, train

__all__ = [
    "CHECKPOINTS",
    "DESCRIPTION",
    "WEIGHTS",
    "Checkpoints",
    "History",
    "Settings",
    "Stream",
    "Trained",
    "count_examples",
    "draw_row",
    "load_model",
    "save_model",
    "train",
]
