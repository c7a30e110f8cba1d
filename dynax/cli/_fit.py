"""`dynax fit`."""

import contextlib
import math
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynax import io, plot
from dynax._errors import InputError
from dynax.analysis import r_squared
from dynax.assimilation import RecordingFit, fit_optical, fit_recording, is_in_model_units
from dynax.cli._anatomy import describe_anatomy, medium_of, read_maps, with_anatomy
from dynax.cli._inputs import about, as_voltage, read
from dynax.cli._systems import build_system
from dynax.core import get_parameters
from dynax.systems import AbstractReactionDiffusion, AbstractSystem, CylinderFlow

POOR_FIT = 0.5


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.recording.resolve().stem}-{options.system}-fit.nc")
    io.check_format(out)
    figure = out.with_suffix(".png")
    settings = dict(options.set)
    system = build_system(options.system, settings)
    maps = read_maps(options, system)
    given, unknown = settings.keys() | maps.keys(), options.parameters
    if unknown is None:
        unknown = [name for name in system.free_parameters if name not in given]
    if "dx" in settings:
        raise InputError("give the size of a pixel with --dx, not with --set")
    fields = system.output_names()
    recordings = _read_fields(options, system, unknown)
    output, recording = next(iter(recordings.items()))
    grid = recording.values.shape[1:]
    with about(options.recording):
        system.check_shape(grid)

    has_spacing = "dx" in get_parameters(system)
    dt, dx = options.dt or recording.dt, (options.dx or recording.dx) if has_spacing else None
    if dt is None or (has_spacing and dx is None):
        missing = "--dt, the time between frames" if dt is None else "--dx, the size of a pixel"
        raise InputError(f"{options.recording} does not record its spacing; give {missing}")
    is_medium = isinstance(system, AbstractReactionDiffusion)
    is_camera = options.units == "camera" or (
        options.units == "auto"
        and is_medium
        and list(recordings) == fields[:1]
        and (options.invert or not is_in_model_units(system, recording.values, dt))
    )
    if dx and "diffusion" in given:  # then it is meant in the recording's unit of length
        system = build_system(options.system, settings | {"dx": dx})
    if is_camera and is_medium and (maps or describe_anatomy(options) or len(recordings) > 1):
        raise InputError(
            "a camera's fit chooses its own grid and time scale, so it takes one field and no "
            "maps, fibres or stimuli; leave them out, or give --units model"
        )
    times = recording.times(dt)
    system = with_anatomy(system, options, maps, grid, times[-1])
    for name, value in get_parameters(system, unknown).items():
        if value.shape not in ((), grid):
            raise InputError(f"{name} is neither a number nor a map; fit it with dynax.assimilate")

    with io.new_files(out, figure, force=options.force) as drafts:
        common = {
            "parameters": unknown,
            "iterations": options.iterations,
            "progress": True,
        }
        scores = {}
        if is_camera:
            measured = as_voltage(options, fields, recording)
            with about(options.recording):
                result = fit_optical(system, measured, dt=dt, dx=dx or 1.0, **common)
        else:
            # Coefficients of any scale, and chaos, need double precision; large grids need speed.
            is_large = medium_of(system) or isinstance(system, CylinderFlow)
            least = np.float32 if is_large else np.float64
            movie = np.stack([each.values for each in recordings.values()], axis=1)
            movie = movie.astype(np.result_type(movie, least)) * (-1 if options.invert else 1)
            measured, names = movie[:, 0], list(recordings)
            movie, shown = (movie, names) if len(names) > 1 else (measured, output)
            with about(options.recording):
                result = fit_recording(
                    system, movie, dt=dt, dx=dx, output=shown, t0=times[0], **common
                )
            if len(names) > 1:
                scores = _score_fields(result, dict(zip(names, movie.swapaxes(0, 1), strict=True)))

        results = _results(result, is_camera) | scores
        fitted = np.asarray(result.fit.fitted).reshape(len(times), -1, *grid)[:, 0]
        fitted_maps = {name: value for name, value in result.fit.parameters.items() if value.ndim}
        attributes = io.describe(result.fit.system) | {
            **describe_anatomy(options),
            **results["parameters"],
            **{f"{name}_uncertainty": error for name, error in results["uncertainty"].items()},
            **{key: value for key, value in results.items() if not isinstance(value, dict)},
            "recording": options.recording.resolve().name,
        }
        movies = {"measured": measured, "fitted": fitted, **result.fields}
        io.write_fields(
            drafts[0],
            movies,
            times=times,
            dx=dx or 1.0,
            maps=fitted_maps,
            attributes=attributes,
            force=True,
        )
        hidden = {name: movie for name, movie in result.fields.items() if name != output}
        plot.fit_figure(measured, fitted, hidden, times).savefig(drafts[1])
    text = f"{_summary(results, measured.shape)}\nwrote {out}, {figure}"
    text += "".join(f"\n{out} has the fitted map of {name}" for name in fitted_maps)
    return results | {"output": str(out), "figure": str(figure)}, text


def _read_fields(
    options: Namespace, system: AbstractSystem, unknown: Sequence[str]
) -> dict[str, io.Recording]:
    """The movies to fit, each by the name of the output that it shows."""
    fields = system.output_names()

    def read_field(name: str) -> io.Recording:
        return read(Namespace(**vars(options) | {"variable": name}), fields, options.frames)

    if options.fields:
        if options.variable:
            raise InputError("--fields and --variable both choose the movie; give one of them")
        if not set(options.fields) <= set(fields):
            raise InputError(
                f"{options.system} has the fields {', '.join(fields)}; choose from them"
            )
        found = {name: read_field(name) for name in options.fields}
    else:
        recording = read(options, fields, options.frames)
        named = (name for name in (options.variable, recording.name) if name in fields)
        found = {next(named, fields[0]): recording}
        for name in () if options.variable else system.useful_outputs(unknown):
            if name not in found:
                with contextlib.suppress(InputError):  # the file need not have it
                    found[name] = read_field(name)
    if len({recording.values.shape for recording in found.values()}) > 1:
        raise InputError(
            f"{options.recording} has {', '.join(found)} in different shapes; "
            "resample them, or choose with --fields"
        )
    return found


def _score_fields(result: RecordingFit, movies: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Pooled, fields with different means would flatter the fit, so the first stands for it."""
    fitted = np.asarray(result.fit.fitted).swapaxes(0, 1)
    first = next(iter(movies))
    each = {name: float(r_squared(movies[name], fitted[k])) for k, name in enumerate(movies)}
    windows = float(r_squared(movies[first], result.fields[first]))
    return {"r2": each[first], "r2_windows": windows, "r2_fields": each}


def _results(result: RecordingFit, is_camera: bool) -> dict[str, Any]:
    fit = result.fit
    values, errors = (
        {k: float(v) for k, v in d.items() if not v.ndim} for d in (fit.parameters, fit.uncertainty)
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
    lines += [f"  {name:16}{r2:12.4f}" for name, r2 in results.get("r2_fields", {}).items()]
    if results["windows"] > 1:
        lines.append(
            f"R² of {results['windows']} shorter runs: {results['r2_windows']:.4f}. One run cannot "
            "follow chaos or pacing for this long, so the fields come from these."
        )
    if not results["r2_windows"] > POOR_FIT:
        lines.append("This fit is poor. Check --axes, --dt, --dx, --units and --frames.")
    return "\n".join(lines)
