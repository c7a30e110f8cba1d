"""Figures and movies. None needs a display."""

from dynax.plot._comparison import comparison_figure, fit_figure
from dynax.plot._discovery import discovery_figure, field_figure, fields_side_by_side, seeded_figure
from dynax.plot._fields import fields_figure, slices, write_movie
from dynax.plot._forecast import forecast_figure
from dynax.plot._learned import curves_figure, layers_figure, picture_of, training_figure
from dynax.plot._maps import maps_figure
from dynax.plot._tracks import msd_figure, tracks_figure, velocity_figure

__all__ = [
    "comparison_figure",
    "curves_figure",
    "discovery_figure",
    "field_figure",
    "fields_figure",
    "fields_side_by_side",
    "fit_figure",
    "forecast_figure",
    "layers_figure",
    "maps_figure",
    "msd_figure",
    "picture_of",
    "seeded_figure",
    "slices",
    "tracks_figure",
    "training_figure",
    "velocity_figure",
    "write_movie",
]
