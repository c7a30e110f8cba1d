"""Pictures of a run."""

from collections.abc import Mapping
from pathlib import Path

import imageio.v3
import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib import colormaps, colors
from matplotlib.figure import Figure

from dynax._errors import InputError
from dynax.plot._panels import limits, new_figure, show, show_space_time

Movie = Float[ArrayLike, "time *space"]

SMALLEST_MOVIE = 256


def slices(movie: Movie) -> Float[np.ndarray, "time ..."]:
    """A 3D movie as its three middle slices side by side; any other as it is."""
    movie = np.asarray(movie)
    if movie.ndim < 4:
        return movie
    cuts = [movie.take(movie.shape[axis] // 2, axis) for axis in (1, 2, 3)]
    height = max(cut.shape[1] for cut in cuts)
    padded = [
        np.pad(
            cut.astype(float), ((0, 0), (0, height - cut.shape[1]), (0, 2)), constant_values=np.nan
        )
        for cut in cuts
    ]
    return np.concatenate(padded, axis=2)[..., :-2]


def fields_figure(movies: Mapping[str, Movie], times: Float[ArrayLike, " time"]) -> Figure:
    """One row per field: a space-time plot in 1D, or else the first, middle and last frames."""
    movies, times = {name: slices(movie) for name, movie in movies.items()}, np.asarray(times)
    shape = np.shape(next(iter(movies.values())))
    frames = sorted({0, len(times) // 2, len(times) - 1})
    if len(shape) == 2:
        figure, panels = new_figure(len(movies), 1, width=9)
    else:
        width = 3.6 * np.clip(shape[2] / shape[1], 1, 1.8)
        figure, panels = new_figure(len(movies), len(frames), width)
    for row, (name, movie) in zip(panels, movies.items(), strict=True):
        if len(shape) == 2:
            show_space_time(row[0], movie, times, name)
            continue
        chosen = np.asarray(movie)[frames]
        for axes, image, time in zip(row, chosen, times[frames], strict=True):
            show(axes, image, f"{name} at t = {time:.4g}", **limits(chosen))
    return figure


def write_movie(path: str | Path, movie: Movie, fps: float = 20) -> None:
    """An animated GIF of one field on a 2D or 3D grid."""
    frames = slices(movie)
    if Path(path).suffix.lower() != ".gif" or frames.ndim != 3:
        raise InputError(f"{path} cannot be written: a movie is a .gif of a 2D or 3D field")
    zoom = max(1, SMALLEST_MOVIE // max(frames.shape[1:]))
    scale = colors.Normalize(np.nanmin(frames), np.nanmax(frames))
    paint = colormaps["viridis"].with_extremes(bad="white")
    pictures = [
        paint(scale(frame), bytes=True)[..., :3].repeat(zoom, 0).repeat(zoom, 1) for frame in frames
    ]
    imageio.v3.imwrite(path, pictures, duration=1000 / fps, loop=0)
