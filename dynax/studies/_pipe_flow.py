"""Tracking in a synthetic pipe flow, against the seeding density (Herzog 2021, chapter 5)."""

import itertools
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dynax.plot._volume import density_figure
from dynax.studies._report import Report, Row, Scale, Table
from dynax.tracking.volume import PipeFlow, follow, score
from dynax.tracking.volume._pipe import FULL_SIZE, PIXEL

RADIUS = 1.5
"""In millimetres: how close a point must be to its particle."""
SCORED, UNSCORED = 6, 4
"""The frames that count as converged, and the last ones, whose new tracks cannot be confirmed."""
PUBLISHED = {(0.05, 7): "92.5", (0.11, 7): "80", (0.11, 14): "77 at 0.10"}
DENSITIES = (0.005, 0.025, 0.05, 0.08, 0.11, 0.15)
SEED = 2021


class Settings(NamedTuple):
    size: int
    frames: dict[float, int]
    """By density: denser flows take longer to converge."""
    steps: tuple[int, ...]


SETTINGS: dict[Scale, Settings] = {
    "smoke": Settings(144, {0.05: 14}, (7,)),
    "cpu": Settings(320, dict(zip(DENSITIES, (16, 16, 16, 20, 24, 30), strict=True)), (7, 14)),
    "paper": Settings(
        FULL_SIZE, dict(zip(DENSITIES, (16, 16, 20, 24, 30, 50), strict=True)), (7, 14)
    ),
}


def run(scale: Scale) -> Report:
    settings, late = SETTINGS[scale], slice(-SCORED - UNSCORED, -UNSCORED)
    cases = list(itertools.product(settings.frames, settings.steps))
    scores, rows, image = {}, {}, np.empty((0, 0))
    for density, step in tqdm(cases, "pipe flow", disable=None):
        flow = PipeFlow(density, step, settings.frames[density], settings.size, seed=SEED + step)
        # The tracker is given the images and the cameras, and nothing else.
        found = follow(flow, flow.cameras)
        own = scores[density, step] = score(found, [flow.truth(p.frame) for p in found], RADIUS)
        rows[f"{density:g}_{step}"] = {
            "label": f"{density:g} per pixel, {step} px a frame",
            "particles": str(flow.count),
            "matched": 100 * own.matched[late].mean(),
            "published": PUBLISHED.get((density, step), ""),
            "ghosts": 100 * own.ghosts[late].mean(),
            "error": own.error[late].mean() / PIXEL,
            "length": own.track_length[late.stop - 1],
            "true_length": own.true_length[late.stop - 1],
            "frames_to_90": np.argmax(own.matched >= 0.9) + 1 if own.matched.max() >= 0.9 else "",
        }
        image = flow[0][0]
    columns = {
        "particles": "particles",
        "matched": "matched, %",
        "published": "thesis, %",
        "ghosts": "ghosts, %",
        "error": "error, px",
        "length": "track length",
        "true_length": "true length",
        "frames_to_90": "frames to 90%",
    }
    table = Table("pipe", "Once converged", columns, rows)
    worst = [
        Row("least_matched", "Fewest matched, %", min(row["matched"] for row in rows.values())),
        Row("most_ghosts", "Most ghosts, %", max(row["ghosts"] for row in rows.values())),
    ]
    middle = tuple(slice(n // 2 - 40, n // 2 + 40) for n in image.shape)
    converged = {case: own.matched[late].mean() for case, own in scores.items()}
    figure = density_figure(image[middle], scores, converged, [(0.05, 92.5), (0.1, 77), (0.11, 80)])
    method = (
        f"Four cameras see a pipe {settings.size} pixels long. A spot's height is 5 times the "
        "standard deviation of each pixel's noise, and the density is that around the average "
        f"particle. A particle is matched if a point lies within {RADIUS} mm "
        f"({RADIUS / PIXEL:.1f} px) and belongs to the same track as in the frame before. Figures "
        f"are means over {SCORED} frames, which end {UNSCORED} before the recording does. The "
        "tracker runs with its defaults, and knows only the images and the cameras."
    )
    return Report("Tracking a synthetic pipe flow", method, worst, figure, tables=[table])
