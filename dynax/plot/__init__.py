"""Figures and movies. None needs a display."""

from dynax.plot._comparison import comparison_figure, fit_figure
from dynax.plot._fields import fields_figure, slices, write_movie
from dynax.plot._maps import maps_figure
from dynax.plot._learned import curves_figure, layers_figure, picture_of, training_figure

__all__ = ["curves_figure","layers_figure","picture_of","training_figure",
    "comparison_figure",
    "fields_figure",
    "fit_figure",
    "maps_figure",
    "slices",
    "write_movie",
]
