"""Particles in space, from the images of several cameras."""

from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._pipe import PipeFlow
from dynax.tracking.volume._score import Points, Scores, score
from dynax.tracking.volume._survey import survey
from dynax.tracking.volume._synthetic import CROSS_RIG, THESIS_RIG, camera_rig, render
from dynax.tracking.volume._tracker import Tracker
