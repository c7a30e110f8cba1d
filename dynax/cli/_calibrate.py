"""`dynax calibrate`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from dynax import cameras, io
from dynax._errors import InputError
from dynax.cli._inputs import about, protect
from dynax.plot._volume import calibration_figure

ROLES = ("x", "y", "X", "Y", "Z")
POOR, WILD = 2.0, 6.0
"""In pixels, a fit that no good target gives; and in medians, a point that does not belong."""


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.points.stem}-camera.json")
    figure = out.with_suffix(".png")
    if out == figure:
        raise InputError(f"{out} would be its own figure; end its name with .json")
    protect([options.points], out, figure)
    table = io.open_table(options.points)
    places = _places(table, options.columns)
    pieces = list(table.pieces())
    values = np.vstack([np.stack([table.numbers(p, n) for n in places], axis=1) for p in pieces])
    pixels, points = values[:, :2], values[:, 2:]

    with io.new_files(out, figure, force=options.force) as drafts:
        shape = options.image_shape and tuple(options.image_shape)
        with about(options.points):
            camera = cameras.calibrate(points, pixels, options.model, image_shape=shape)
        errors = cameras.reprojection_errors(camera, points, pixels)
        cameras.save_camera(drafts[0], camera, force=True)
        calibration_figure(points, pixels, errors).savefig(drafts[1])

    distances = np.hypot(*errors.T)
    rms, worst = float(np.sqrt(np.mean(distances**2))), float(distances.max())
    line = np.concatenate([piece.index for piece in pieces])[distances.argmax()]
    results = {"model": options.model, "points": len(points), "rms_px": rms, "max_px": worst}
    if worst > max(POOR, WILD * np.median(distances)):
        results["note"] = f"the point on line {line} fits far worse than the rest; check it"
    elif rms > POOR:
        results["note"] = "the fit is poor; check --columns, and the points' coordinates"
    note = f"\n{results['note']}" if "note" in results else ""
    text = (
        f"a {options.model} camera fits {len(points)} points to {rms:.3g} px (root mean square; "
        f"at most {worst:.3g})\nwrote {out}, {figure}{note}"
    )
    return results | {"output": str(out), "figure": str(figure)}, text


def _places(table: io.Table, roles: list[str] | None) -> list[int]:
    """Case tells a pixel's x from a point's X, so names must match exactly."""
    if roles is None:
        roles = [name.split("[")[0].split("(")[0].strip() for name in table.names]
        if any(roles.count(role) != 1 for role in ROLES):
            raise InputError(
                f"{table.path} has no header with x, y, X, Y and Z; give each column's role in "
                "order, such as --columns x,y,X,Y,Z"
            )
    if any(roles.count(role) != 1 for role in ROLES):
        raise InputError(f"--columns {','.join(roles)} must name each of x, y, X, Y and Z once")
    # Separators at the ends of lines make columns that nobody sees.
    first = next(table.pieces())
    filled = [place for place in range(len(table.names)) if any(first[place].str.strip())]
    places = range(len(table.names)) if len(roles) == len(table.names) else filled
    if len(roles) != len(places):
        raise InputError(
            f"{table.path} has {len(places)} columns, but --columns names {len(roles)}; give a "
            "role to each, and _ to those to skip"
        )
    return [places[roles.index(role)] for role in ROLES]
