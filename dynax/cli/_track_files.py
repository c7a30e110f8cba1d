"""The outputs that `dynax track` and `dynax link` share."""

import math
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dynax import io
from dynax._errors import InputError
from dynax.cli._inputs import protect
from dynax.core import require_memory

FIGURE_ROWS = 500_000
"""The figure shows the first frames only, so that its memory is bounded too."""


def outputs(options: Namespace, name: str, inputs: Iterable[Path]) -> tuple[Path, Path]:
    """The table and its figure, once it is sure that they can be written."""
    out = options.out or Path(f"{name}-tracks.csv")
    if out.suffix.lower() != ".csv":
        raise InputError(f"{out} has no known format for tracks; end its name with .csv")
    figure = out.with_suffix(".png")
    protect(inputs, out, figure)
    io.require_free(out, figure, force=options.force)
    return out, figure


def require_room(cameras: Sequence[io.Frames]) -> None:
    """Frames are taken one at a time, but each in floats, and again filtered."""
    needed = 2 * 4 * sum(math.prod(frames.shape) for frames in cameras)
    require_memory(needed, "tracking in one frame", "crop the images", platform="cpu")


def job(options: Namespace, inputs: Iterable[Path]) -> str:
    """What must be the same for an interrupted run to go on."""
    settings = {k: v for k, v in vars(options).items() if k not in ("force", "json", "out")}
    return io.fingerprint(inputs, sorted(settings.items()))


def job_by_frame(
    options: Namespace, cameras: Sequence[io.Frames], others: Iterable[Path]
) -> list[str]:
    """Rests on the frames that chose the settings and those done, so the rest can be repaired."""
    used = sorted({frames.file_of(number) for frames in cameras for number in frames.used})
    jobs = [f"{job(options, [*used, *others])} {cameras[0].numbers}"]
    for number in cameras[0].numbers:
        jobs.append(io.fingerprint((frames.file_of(number) for frames in cameras), jobs[-1]))
    return jobs


def summary(
    frames: int, points: int, tracks: int, resumed_at: int, out: Path, figure: Path
) -> tuple[dict[str, Any], str]:
    results = {"frames": frames, "points": points, "tracks": tracks, "resumed_at": resumed_at}
    text = f"resumed after {resumed_at} frames\n" if resumed_at else ""
    text += f"{points} points in {frames} frames make {tracks} tracks\nwrote {out}, {figure}"
    return results | {"output": str(out), "figure": str(figure)}, text
