"""`dynax fit`."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from dynax import io, plot
from dynax._errors import InputError
from dynax.assimilation import RecordingFit, fit_optical, fit_recording, is_in_model_units
from dynax.cli._inputs import about, as_voltage, read
from dynax.cli._systems import build_system
from dynax.core import get_parameters
from dynax.systems import AbstractReactionDiffusion

POOR_FIT = 0.5


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.recording.resolve().stem}-{options.system}-fit.nc")
    io.check_format(out)
    figure = out.with_suffix(".png")
    settings = dict(options.set)
    system = build_system(options.system, settings)
    unknown = options.parameters
    if unknown is None:
        unknown = [name for name in system.free_parameters if name not in settings]
    get_parameters(system, unknown)
    if "dx" in settings:
        raise InputError("give the size of a pixel with --dx, not with --set")
    fields = system.output_names()
    recording = read(options, fields, options.frames)
    with about(options.recording):
        system.check_shape(recording.values.shape[1:])
    output = next(
        (name for name in (options.variable, recording.name) if name in fields), fields[0]
    )

    has_spacing = "dx" in get_parameters(system)
    dt, dx = options.dt or recording.dt, (options.dx or recording.dx) if has_spacing else None
    if dt is None or (has_spacing and dx is None):
        missing = "--dt, the time between frames" if dt is None else "--dx, the size of a pixel"
        raise InputError(f"{options.recording} does not record its spacing; give {missing}")
    is_medium = isinstance(system, AbstractReactionDiffusion)
    is_camera = options.units == "camera" or (
        options.units == "auto"
        and is_medium
        and output == fields[0]
        and (options.invert or not is_in_model_units(system, recording.values, dt))
    )
    if dx and "diffusion" in settings:  # then it is meant in the recording's unit of length
        system = build_system(options.system, settings | {"dx": dx})

    with io.new_files(out, figure, force=options.force) as drafts:
        common = {
            "parameters": unknown,
            "iterations": options.iterations,
            "progress": True,
        }
        if is_camera:
            measured = as_voltage(options, fields, recording)
            with about(options.recording):
                result = fit_optical(system, measured, dt=dt, dx=dx or 1.0, **common)
        else:
            # Coefficients of any scale, and chaos, need double precision; media need speed.
            least = np.float32 if is_medium else np.float64
            measured = recording.values.astype(np.result_type(recording.values, least))
            measured = -measured if options.invert else measured
            with about(options.recording):
                result = fit_recording(system, measured, dt=dt, dx=dx, output=output, **common)

        results = _results(result, is_camera)
        times = recording.times(dt)
        fitted = np.asarray(result.fit.fitted)
        attributes = io.describe(result.fit.system) | {
            **results["parameters"],
            **{f"{name}_uncertainty": error for name, error in results["uncertainty"].items()},
            **{key: value for key, value in results.items() if not isinstance(value, dict)},
            "recording": options.recording.resolve().name,
        }
        movies = {"measured": measured, "fitted": fitted, **result.fields}
        io.write_fields(
            drafts[0], movies, times=times, dx=dx or 1.0, attributes=attributes, force=True
        )
        hidden = {name: movie for name, movie in result.fields.items() if name != output}
        plot.fit_figure(measured, fitted, hidden, times).savefig(drafts[1])
    text = f"{_summary(results, measured.shape)}\nwrote {out}, {figure}"
    return results | {"output": str(out), "figure": str(figure)}, text


def _results(result: RecordingFit, is_camera: bool) -> dict[str, Any]:
    fit = result.fit
    values, errors = (
        {k: float(v) for k, v in d.items()} for d in (fit.parameters, fit.uncertainty)
    )
    if is_camera:  # the fitted step is the time scale in another form
        errors["time_scale"] = result.time_scale * errors.pop("dt") / values.pop("dt")
        values["time_scale"] = result.time_scale
    return {
        "parameters": values,
        "uncertainty": errors,
        "r2": float(fit.r2),
        "r2_windows": float(fit.r2_windows),
        "windows": int(fit.windows),
        "units": "camera" if is_camera else "model",
        "steps_per_frame": result.every,
    }


def _summary(results: dict[str, Any], shape: tuple[int, ...]) -> str:
    lines = [f"{shape[0]} frames of {'×'.join(map(str, shape[1:]))}, in {results['units']} units"]
    for name, value in results["parameters"].items():
        error = results["uncertainty"].get(name, math.nan)
        remark = "" if error < abs(value) or name == "offset" else "  (not determined by this data)"
        lines.append(f"  {name:16}{value:12.6g} ± {error:.2g}{remark}")
    lines.append(f"R² of one free run: {results['r2']:.4f}")
    if results["windows"] > 1:
        lines.append(
            f"R² of {results['windows']} shorter runs: {results['r2_windows']:.4f}. One run cannot "
            "follow chaos or pacing for this long, so the fields come from these."
        )
    if not results["r2_windows"] > POOR_FIT:
        lines.append("This fit is poor. Check --axes, --dt, --dx, --units and --frames.")
    return "\n".join(lines)
