"""Particles in space, from the images of several cameras."""

from dynax.tracking.volume._movie import COLUMNS, as_columns, follow, reconstruct, track
from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._pipe import PipeFlow
from dynax.tracking.volume._score import Points, Scores, score
from dynax.tracking.volume._survey import Setup, survey
from dynax.tracking.volume._synthetic import CROSS_RIG, THESIS_RIG, camera_rig, render
from dynax.tracking.volume._tracker import Tracker

__all__ = [
    "COLUMNS",
    "CROSS_RIG",
    "THESIS_RIG",
    "Optics",
    "PipeFlow",
    "Points",
    "Scores",
    "Setup",
    "Tracker",
    "as_columns",
    "camera_rig",
    "follow",
    "reconstruct",
    "render",
    "score",
    "survey",
    "track",
]
