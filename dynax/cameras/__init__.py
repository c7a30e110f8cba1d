"""Camera models, their calibration, and lines of sight."""

from dynax.cameras._files import build_camera, describe_camera, load_camera, save_camera
from dynax.cameras._fit import calibrate, reprojection_errors
from dynax.cameras._geometry import (
    Line,
    Triangulation,
    line_of_sight,
    linearise,
    project,
    triangulate,
)
from dynax.cameras._imports import read_openlpt, read_openptv
from dynax.cameras._models import Camera, Corrected, Pinhole, Soloff, Window, look_at

__all__ = [
    "Camera",
    "Corrected",
    "Line",
    "Pinhole",
    "Soloff",
    "Triangulation",
    "Window",
    "build_camera",
    "calibrate",
    "describe_camera",
    "line_of_sight",
    "linearise",
    "load_camera",
    "look_at",
    "project",
    "read_openlpt",
    "read_openptv",
    "reprojection_errors",
    "save_camera",
    "triangulate",
]
