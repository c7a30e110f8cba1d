"""`dynax track` with several cameras."""

import contextlib
import dataclasses
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas
from tqdm import tqdm

from dynax import io, plot
from dynax._errors import InputError
from dynax.cameras import load_camera
from dynax.cli._inputs import about
from dynax.cli._track_files import FIGURE_ROWS, job_by_frame, outputs, require_room, summary
from dynax.tracking import volume


@dataclasses.dataclass(frozen=True)
class _Views:
    """The cameras' frames, together."""

    cameras: Sequence[io.Frames]

    def __len__(self) -> int:
        return len(self.cameras[0])

    def __getitem__(self, index: int) -> np.ndarray:
        return np.stack([frames[index] for frames in self.cameras])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(np.stack, zip(*self.cameras, strict=True))


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    if options.threshold or options.deconvolve or options.labels:
        raise InputError(
            "--threshold, --deconvolve and --labels are for one camera; leave them out"
        )
    if len(options.images) != len(options.cameras):
        raise InputError(
            f"there are {len(options.images)} sets of images and {len(options.cameras)} cameras; "
            "give one folder or stack for each camera, in the same order"
        )
    cameras = [load_camera(path) for path in options.cameras]
    with contextlib.ExitStack() as stack:
        views = _open_views(options, stack)
        require_room(views.cameras)
        mask = _read_masks(options, views)
        others = [*options.cameras, *([options.mask] if options.mask else [])]
        inputs = [*(file for frames in views.cameras for file in frames.files), *others]
        out, figure = outputs(options, options.images[0].resolve().parent.name or "volume", inputs)
        with about(", ".join(map(str, options.cameras))):
            setup = volume.survey(
                views,
                cameras,
                volume=options.volume,
                diameter=options.diameter,
                tolerance=options.tolerance,
                self_calibrate=not options.keep_calibration,
                invert=options.invert,
                mask=mask,
                background=options.background,
            )

        job = job_by_frame(options, views.cameras, others)
        writing = io.writing_tracks(out, volume.COLUMNS, job, force=options.force)
        writer = stack.enter_context(writing)
        start, points = writer.done, int(writer.state.get("points", 0))
        settings = {"max_step": options.max_step, "gap": options.gap}
        tracker = volume.Tracker(setup, state=writer.state, **settings)
        rest = _Views([frames.part(slice(start, None)) for frames in views.cameras])
        progress = tqdm(rest, "tracking", len(views), False, initial=start, disable=None)
        for number, images in enumerate(progress, start + 1):
            final = tracker(images)
            rows = volume.as_columns(final + tracker.finish() if number == len(views) else final)
            rows["frame"] += views.cameras[0].numbers[0]
            points += len(rows["frame"])
            writer.append(rows, tracker.state | {"points": points})
        shown = pandas.read_csv(writer.path, nrows=FIGURE_ROWS, dtype=float)
        with io.new_files(figure, force=options.force) as (draft,):
            plot.tracks_figure(shown).savefig(draft)

    results, text = summary(len(views), points, tracker.tracks, start, out, figure)
    optics = tracker.optics
    results |= {
        "diameter": optics.diameter,
        "tolerance": float(optics.tolerance),
        "correction_px": optics.correction,
        "volume": np.stack([optics.region.low, optics.region.high], axis=1).tolist(),
    }
    found = (
        f"{len(cameras)} cameras; spots {optics.diameter:.3g} px wide, matched within "
        f"{optics.tolerance:.2g} px; cameras corrected by {optics.correction:.2g} px"
    )
    note = "" if points else "\nnothing was found; try --invert, --diameter or --tolerance"
    return results, f"{found}\n{text}{note}"


def _open_views(options: Namespace, stack: contextlib.ExitStack) -> _Views:
    settings = {"variable": options.variable, "axes": options.axes, "frames": options.frames}
    cameras = [stack.enter_context(io.open_frames(path, **settings)) for path in options.images]
    for path, frames in zip(options.images, cameras, strict=True):
        if len(frames) != len(cameras[0]):
            raise InputError(
                f"the frame counts differ: {options.images[0]} has {len(cameras[0])} frames and "
                f"{path} has {len(frames)}; complete the recording, or choose --frames"
            )
        if frames.shape != cameras[0].shape:
            raise InputError(
                f"the image sizes differ: {options.images[0]} has {cameras[0].shape} and {path} "
                f"has {frames.shape}; pad the smaller images at the right and the bottom"
            )
    return _Views(cameras)


def _read_masks(options: Namespace, views: _Views) -> np.ndarray | None:
    if options.mask is None:
        return None
    with io.open_frames(options.mask) as masks:
        if (len(masks), masks.shape) != (len(views.cameras), views.cameras[0].shape):
            raise InputError(
                f"{options.mask} is no mask for these cameras; give a folder or stack with one "
                f"image of {views.cameras[0].shape} for each camera"
            )
        return np.stack(list(masks)) != 0
