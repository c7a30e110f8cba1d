"""The outputs that `dynax track` and `dynax link` share."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dynax import io
from dynax._errors import InputError

FIGURE_ROWS = 500_000
"""The figure shows the first frames only, so that its memory is bounded too."""


def outputs(options: Namespace, name: str, inputs: Iterable[Path]) -> tuple[Path, Path]:
    """The table and its figure, once it is sure that they can be written."""
    out = options.out or Path(f"{name}-tracks.csv")
    if out.suffix.lower() != ".csv":
        raise InputError(f"{out} has no known format for tracks; end its name with .csv")
    figure = out.with_suffix(".png")
    if {out.resolve(), figure.resolve()} & {path.resolve() for path in inputs}:
        raise InputError(f"{out} or its figure would replace an input; choose another name")
    io.require_free(out, figure, force=options.force)
    return out, figure


def job(options: Namespace, inputs: Iterable[Path]) -> str:
    """What must be the same for an interrupted run to go on."""
    settings = {k: v for k, v in vars(options).items() if k not in ("force", "json", "out")}
    return io.fingerprint(inputs, sorted(settings.items()))


def summary(
    frames: int, points: int, tracks: int, resumed_at: int, out: Path, figure: Path
) -> tuple[dict[str, Any], str]:
    results = {"frames": frames, "points": points, "tracks": tracks, "resumed_at": resumed_at}
    text = f"resumed after {resumed_at} frames\n" if resumed_at else ""
    text += f"{points} points in {frames} frames make {tracks} tracks\nwrote {out}, {figure}"
    return results | {"output": str(out), "figure": str(figure)}, text
