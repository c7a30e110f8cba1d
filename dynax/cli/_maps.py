"""`dynax maps`."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from dynax import io, plot
from dynax._errors import InputError
from dynax.analysis import filaments, wave_maps
from dynax.cli._inputs import about, as_voltage, read

FIELDS = ("u", "v")


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.recording.resolve().stem}-maps.nc")
    io.check_format(out)
    figure = out.with_suffix(".png")
    recording = read(options, FIELDS, options.frames)
    dt, dx = 1 / options.fps if options.fps else recording.dt, options.dx or recording.dx or 1.0
    if dt is None:
        raise InputError(f"{options.recording} does not record its times; give --fps")

    with io.new_files(out, figure, force=options.force) as drafts:
        voltage = as_voltage(options, FIELDS, recording)
        with about(options.recording):
            maps = wave_maps(voltage, dt, dx)
        images = {name: getattr(maps, name) for name in ("activation", "apd50", "apd80", "speed")}
        results = {"period": maps.period, "beats": maps.beats}
        results |= {name: _quantile(images[name], 0.5) for name in ("apd50", "apd80", "speed")}
        results["activation_span"] = _quantile(maps.activation, 0.99)
        tips = maps.singularities()
        results["singularities"] = float(np.median(np.abs(tips).reshape(len(tips), -1).sum(axis=1)))
        if voltage.ndim == 4:
            lines = filaments(maps.phase[len(voltage) // 2])
            results["filaments"], images["filament"] = (
                len(lines),
                np.zeros(voltage.shape[1:], np.int32),
            )
            for number, line in enumerate(lines, 1):
                images["filament"][tuple(line.points.astype(int).T)] = number
        axes = "zyx"[3 - len(maps.velocity) :]
        images |= {f"velocity_{axis}": part for axis, part in zip(axes, maps.velocity, strict=True)}
        movies, times = (
            {"voltage": voltage, "phase": maps.phase, "singularity": tips},
            recording.times(dt),
        )
        if out.suffix.lower() == ".npy":
            movies, times = {name: image[None] for name, image in images.items()}, times[:1]
        attributes = results | {"recording": options.recording.resolve().name}
        io.write_fields(
            drafts[0], movies, times=times, dx=dx, maps=images, attributes=attributes, force=True
        )
        plot.maps_figure(maps).savefig(drafts[1])

    unit = " s" if options.fps else ""
    rhythm = "a single beat" if math.isnan(maps.period) else f"period {maps.period:.4g}{unit}"
    text = (
        f"{len(voltage)} frames of {'×'.join(map(str, voltage.shape[1:]))}; {rhythm}; "
        f"maps from {maps.beats} beat{'s' * (maps.beats > 1)}\n"
        f"activation within {results['activation_span']:.3g}{unit}; medians: APD80 "
        f"{results['apd80']:.3g}{unit}, speed {results['speed']:.3g}, "
        f"{results['singularities']:g} spiral tips\nwrote {out}, {figure}"
    )
    return results | {"output": str(out), "figure": str(figure)}, text


def _quantile(image: np.ndarray, share: float) -> float:
    known = image[np.isfinite(image)]
    return float(np.quantile(known, share)) if known.size else math.nan
