"""`dynax reconstruct`."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from dynax import io, plot, reconstruct
from dynax.cli._inputs import about
from dynax.reconstruct import Reconstruction

SHOWN_IN_1D = 256


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.recording.resolve().stem}-reconstructed.nc")
    io.check_format(out)
    figure = out.with_suffix(".png")
    model = reconstruct.load(options.model)
    task = model.task
    with (
        io.open_recording(
            options.recording,
            variable=options.variable,
            axes=options.axes,
            frames=options.frames,
            fields=task.fields if set(task.inputs) <= set(task.fields) else task.inputs,
            wanted=task.inputs,
            dimensions=task.dimensions,
        ) as movie,
        io.new_files(out, figure, force=options.force) as drafts,
    ):
        dt, dx, layout = options.dt or movie.dt, options.dx or movie.dx, movie.layout
        known_dx = None if dx == 1 and not options.dx else dx  # coordinates that only count pixels
        with about(options.recording):
            job = reconstruct.apply(
                model, movie, dt=dt, dx=known_dx, units=options.units, invert=options.invert
            )
        if task.layers:
            layout = "tfzyx" if options.all_frames else "fzyx"
            latest = max(task.offsets) == 0 < -min(task.offsets)
            one = job.frames[-1:] if latest else job.frames[:1]
            job = job if options.all_frames else dataclasses.replace(job, frames=one)
        first: list[np.ndarray] = []
        io.write_fields(
            drafts[0],
            _pieces(job, first),
            times=movie.times(dt or task.interval or 1.0)[job.frames.start : job.frames.stop],
            dx=dx / model.encoding.instrument.enlarge if dx else task.spacing or 1.0,
            attributes={"task": task.name, "recording": options.recording.resolve().name},
            layout=layout,
            force=True,
        )
        _figure(job, first[0]).savefig(drafts[1])

    start, stop = (movie.frames[0] + frame for frame in (job.frames.start, job.frames.stop))
    is_rescaled = job.rescaled is not None and not task.is_blind
    where = f"frame {start}" if len(job.frames) == 1 else f"frames {start}:{stop}"
    size = "×".join(map(str, first[0].shape[2:]))
    lines = [f"{', '.join(model.names)} on {size} cells, at {where}", f"wrote {out}, {figure}"]
    if is_rescaled:
        lines.insert(
            0, "the recording's range was mapped onto the model's; --units model stops that"
        )
    results = {"output": str(out), "figure": str(figure), "fields": list(model.names)}
    return results | {"frames": [start, stop], "rescaled": is_rescaled}, "\n".join(lines)


def _pieces(job: Reconstruction, first: list[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """The first piece is also put in that list, for the figure."""
    with tqdm(desc="reconstructing", total=len(job.frames), disable=None, leave=False) as bar:
        for piece in job:
            first += [] if first else [piece[:SHOWN_IN_1D]]
            bar.update(len(piece))
            yield dict(zip(job.model.names, piece.swapaxes(0, 1), strict=True))


def _figure(job: Reconstruction, piece: np.ndarray) -> Figure:
    names, task = job.model.names[: 2 * len(job.model.task.outputs)], job.model.task
    if task.layers:
        return plot.layers_figure(dict(zip(names, piece[0], strict=False)))
    images = {"recording": plot.picture_of(job.movie[: len(piece)][:, 0])}
    images |= {name: plot.picture_of(piece[:, index]) for index, name in enumerate(names)}
    return plot.training_figure(images, None)
