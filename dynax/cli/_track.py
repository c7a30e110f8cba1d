"""`dynax track`."""

import importlib
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
from tqdm import tqdm

from dynax import io, plot, tracking
from dynax._errors import InputError
from dynax.cli._inputs import about
from dynax.cli._track_files import FIGURE_ROWS, job_by_frame, outputs, require_room, summary

SAMPLES, BACKGROUND_SAMPLES = 3, 25

Detect = Callable[[np.ndarray], tracking.Spots]


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    if options.cameras:
        return importlib.import_module("dynax.cli._track_volume").run(options)
    if options.volume or options.tolerance or options.keep_calibration:
        raise InputError("--volume, --tolerance and --keep-calibration need --cameras")
    source = options.images[0].resolve()
    source = source.parent if len(options.images) > 1 else source
    with io.open_frames(
        options.images, variable=options.variable, axes=options.axes, frames=options.frames
    ) as frames:
        require_room([frames])
        mask = _read_mask(options, frames.shape)
        others = [options.mask] if options.mask else []
        out, figure = outputs(options, source.stem, [*frames.files, *others])
        detect, settings = _detection(options, frames, mask)
        # A region's centre wanders with its outline, so it is given more room.
        least = settings["diameter"] * (2 if settings["labels"] else 1)
        found = (detect(image).position for image in frames)
        max_step = options.max_step or tracking.longest_step(found, least)
        found.close()

        job = job_by_frame(options, [frames], others)
        with io.writing_tracks(out, tracking.COLUMNS, job, force=options.force) as writer:
            start, points = writer.done, int(writer.state.get("points", 0))
            linker = tracking.Linker(max_step, options.gap, state=writer.state)
            rest = frames.part(slice(start, None))
            images = tqdm(rest, "tracking", len(frames), False, initial=start, disable=None)
            for number, image in zip(rest.numbers, images, strict=True):
                rows = tracking.frame_rows(detect(image), linker, number)
                points += len(rows["x"])
                writer.append(rows, linker.state | {"points": points})
            shown = pandas.read_csv(writer.path, nrows=FIGURE_ROWS, dtype=float)
            with io.new_files(figure, force=options.force) as (draft,):
                plot.tracks_figure(shown, frames[0]).savefig(draft)

    results, text = summary(len(frames), points, linker.tracks, start, out, figure)
    kind = "regions" if settings["labels"] else f"spots above {settings['threshold']:.3g},"
    text = f"{kind} {settings['diameter']:.3g} px wide; steps up to {max_step:.3g} px\n{text}"
    if not points:
        settings.setdefault("note", "nothing was found; try --invert, --diameter or --threshold")
    note = f"\n{settings['note']}" if "note" in settings else ""
    return results | settings | {"max_step": max_step}, text + note


def _read_mask(options: Namespace, shape: tuple[int, ...]) -> np.ndarray | None:
    if options.mask is None:
        return None
    with io.open_frames(options.mask) as masks:
        if len(masks) > 1 or masks.shape != shape or not masks[0].any():
            raise InputError(
                f"{options.mask} is no mask for these frames; give one image of their size, "
                f"{shape}, that is not zero where the particles are"
            )
        return masks[0] != 0


def _detection(
    options: Namespace, frames: io.Frames, mask: np.ndarray | None
) -> tuple[Detect, dict[str, Any]]:
    """How to find each frame's objects, and the settings that were chosen for it."""
    samples = frames.sample(SAMPLES)
    if not any(np.ptp(image.astype(float)) for image in samples):
        samples = [next((image for image in frames if np.ptp(image.astype(float))), samples[0])]
    filled = [image for image in samples if image.any()]
    is_free = not (options.diameter or options.threshold or options.invert)
    if options.labels or (is_free and filled and all(map(tracking.is_segmentation, filled))):

        def regions(labels: np.ndarray) -> tracking.Spots:
            with about(options.images[0]):
                return tracking.region_centres(labels if mask is None else labels * mask)

        areas = np.concatenate([regions(image).mass for image in samples])
        diameter = float(np.sqrt(4 / np.pi * np.median(areas))) if len(areas) else 1.0
        return regions, {"labels": True, "diameter": diameter, "threshold": None}

    stills = frames.sample(BACKGROUND_SAMPLES) if options.background else []
    # Behind dark particles, the background is the brightest that a pixel gets.
    extreme = np.max if options.invert else np.min
    statistic = np.median if options.background == "median" else extreme
    with about(options.images[0]):
        detector = tracking.fit_detector(
            samples,
            options.diameter,
            options.threshold,
            invert=options.invert,
            mask=mask,
            background=tracking.static_background(stills, statistic) if stills else None,
            deconvolution=options.deconvolve,
        )
    settings = {"labels": False, "diameter": detector.diameter, "threshold": detector.threshold}
    low, high = np.quantile(detector.contrast(samples[0]), [0.001, 0.999])
    if -low > 1.5 * high:
        look, remedy = ("bright", "leave out") if options.invert else ("dark", "give")
        settings["note"] = f"the particles look {look}; if they are, {remedy} --invert"
    return detector, settings
