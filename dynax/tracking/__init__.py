"""From images to trajectories."""

from dynax.tracking._assign import assign
from dynax.tracking._centres import Spots, is_segmentation, radial_centre, region_centres
from dynax.tracking._detect import Detector
from dynax.tracking._filters import deconvolve, static_background
from dynax.tracking._histograms import Velocities, first_velocities
from dynax.tracking._link import Linker
from dynax.tracking._mixture import MixturePredictor, Predictor, fit_mixture, predict
from dynax.tracking._movie import COLUMNS, frame_rows, link, longest_step, track
from dynax.tracking._neighbours import Neighbours, nearest, nearest_in_capacity
from dynax.tracking._settings import fit_detector, locate, pixel_noise

__all__ = [
    "COLUMNS",
    "Detector",
    "Linker",
    "MixturePredictor",
    "Neighbours",
    "Predictor",
    "Spots",
    "Velocities",
    "assign",
    "deconvolve",
    "first_velocities",
    "fit_detector",
    "fit_mixture",
    "frame_rows",
    "is_segmentation",
    "link",
    "locate",
    "longest_step",
    "nearest",
    "nearest_in_capacity",
    "pixel_noise",
    "predict",
    "radial_centre",
    "region_centres",
    "static_background",
    "track",
]
