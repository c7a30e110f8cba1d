"""From images of cells in a reversing field to their drift (after Herzog 2021, section 5.3)."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from dynax import discover, plot, tracking
from dynax.analysis import long_tracks
from dynax.studies._methods import DATA_SEED
from dynax.studies._report import Report, Row, Scale, Table

DRIFTS = {"right": (0.3, 0.0), "left": (-0.2, 0.0)}
"""In pixels a frame, before and after the field reverses."""
DIFFUSIVITY, AREA_PER_CELL, MARGIN, NOISE = 0.4, 1200, 12, 0.1
LEAST_POINTS = 5


class Size(NamedTuple):
    pixels: int
    frames: int
    """Of each polarity."""


SIZES: dict[Scale, Size] = {"smoke": Size(128, 30), "cpu": Size(512, 250), "paper": Size(1024, 500)}


def run(scale: Scale) -> Report:
    size, random = SIZES[scale], np.random.default_rng(DATA_SEED)
    paths = _paths(size, random)
    images = list(tqdm(_images(paths, size.pixels, random), "drawing", len(paths), disable=None))
    detector = tracking.fit_detector(images[:: len(images) // 4])
    step = tracking.longest_step((detector(image).position for image in images), detector.diameter)
    tracks = long_tracks(tracking.track(images, detector, step, gap=2), LEAST_POINTS)
    rows, fields = {}, []
    for place, (name, truth) in enumerate(DRIFTS.items()):
        data = discover.from_table(tracks.loc[tracks["frame"] // size.frames == place])
        model = discover.fit(data, "drift", key=jax.random.key(0))
        drift, diffusivity = discover.mean_transport(model, data)
        with jax.enable_x64(True):
            local = np.asarray(jax.vmap(model.vector_field)(data.q[:: len(data) // 2000 + 1]))
        rows[name] = {
            "label": f"Field to the {name}",
            "true": str(truth[0]),
            "drift": drift[0],
            "error": 100 * np.linalg.norm(drift - truth) / abs(truth[0]),
            "local_error": 100 * np.sqrt(np.mean(np.sum((local - truth) ** 2, 1))) / abs(truth[0]),
            "diffusivity": np.trace(diffusivity) / 2,
        }
        fields.append((model, data))
    columns = {
        "true": "True drift",
        "drift": "Mean learned drift",
        "error": "Its error, %",
        "local_error": "RMS error over the image, %",
        "diffusivity": f"D (true: {DIFFUSIVITY})",
    }
    text = (
        f"A synthetic stand-in for the thesis's amoebae: {paths.shape[1]} oval cells of varied "
        f"size and brightness walk at random, with a drift that reverses after {size.frames} "
        f"frames. They may overlap, and enter and leave an image of {size.pixels}² noisy pixels. "
        "The tracker knows only the images. A drift with diffusion is fitted to each polarity."
    )
    worst = Row("worst_error", "Larger error, %", max(row["error"] for row in rows.values()))
    table = Table("polarity", "In pixels and frames", columns, rows)
    return Report("Electrotaxis", text, [worst], plot.fields_side_by_side(fields), tables=[table])


def _paths(size: Size, random: np.random.Generator) -> Float[np.ndarray, "frames cells 2"]:
    """In a periodic dish that is a little larger than the image."""
    side = size.pixels + 2 * MARGIN
    cells = side**2 // AREA_PER_CELL
    drift = np.repeat(list(DRIFTS.values()), size.frames, axis=0)[:, None]
    steps = drift + np.sqrt(2 * DIFFUSIVITY) * random.standard_normal((len(drift), cells, 2))
    return (side * random.random((cells, 2)) + steps.cumsum(axis=0)) % side - MARGIN


def _images(
    paths: Float[np.ndarray, "frames cells 2"], pixels: int, random: np.random.Generator
) -> Iterator[Float[np.ndarray, "y x"]]:
    cells, patch = paths.shape[1], np.arange(-MARGIN + 2, MARGIN - 1)
    radius, stretch, light, angle = (
        random.uniform(*ends, (cells, 1, 1)) for ends in ((2, 3), (1, 1.4), (0.6, 1.4), (0, np.pi))
    )
    for centres in paths:
        angle = angle + 0.2 * random.standard_normal(angle.shape)
        x, y = np.round(centres.T).astype(int)[..., None] + patch
        dx, dy = (x - centres[:, :1])[:, None], (y - centres[:, 1:])[..., None]
        along = (dx * np.cos(angle) + dy * np.sin(angle)) / (radius * stretch)
        across = (dy * np.cos(angle) - dx * np.sin(angle)) / (radius / stretch)
        canvas = np.zeros((pixels + 4 * MARGIN,) * 2, np.float32)
        where = (y[..., None] + 2 * MARGIN, x[:, None] + 2 * MARGIN)
        np.add.at(canvas, where, light * np.exp(-0.5 * (along**2 + across**2)))
        image = canvas[2 * MARGIN : -2 * MARGIN, 2 * MARGIN : -2 * MARGIN]
        yield image + 1 + NOISE * random.standard_normal(image.shape, np.float32)
