"""`dynax forecast`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

from dynax import io
from dynax._errors import InputError
from dynax.cli._inputs import about, protect
from dynax.forecast import Continuation, Trial, VectorField, continue_series
from dynax.io import TABLES, Series, read_series, write_series
from dynax.plot import forecast_figure

MOST_EQUATIONS = 6
BOUNDS = ("lower", "upper")
UNITS = {"Y": "yr", "M": "mo", "D": "d", "s": "s", "ms": "ms", "us": "µs"}


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    source = options.series.resolve()
    suffix = source.suffix.lower() if source.suffix.lower() in (".npy", *TABLES) else ".nc"
    out = options.out or Path(f"{source.stem}-forecast{suffix}")
    if out.suffix.lower() not in (".nc", ".npy", *TABLES):
        raise InputError(f"{out} has no known output format; end its name with .nc, .npy or .csv")
    figure, is_labelled = out.with_suffix(".png"), out.suffix.lower() == ".nc"
    bounds = {} if is_labelled else {kind: out.with_stem(f"{out.stem}-{kind}") for kind in BOUNDS}
    protect(io.files_in(source) if source.is_dir() else [source], out, figure, *bounds.values())
    series = read_series(
        options.series,
        variable=options.variable,
        axes=options.axes,
        frames=options.frames,
        time=options.time,
    )
    dt, values = options.dt or series.dt or 1.0, series.values
    series = series.spaced(dt)
    with io.new_files(out, figure, *bounds.values(), force=options.force) as drafts:
        with about(options.series):
            found = continue_series(
                # One field on a line may as well be so many variables.
                values[:, 0] if values.ndim == 3 and values.shape[1] == 1 else values,
                dt,
                options.steps,
                method=options.method,
                periodic=options.periodic,
                tolerance=options.tolerance,
                key=jax.random.key(options.seed),
                progress=True,
            )
        results = _results(found, series, dt, options.dx or series.dx or 1.0)
        times, shape = series.times_after(options.steps), (-1, *values.shape[1:])
        others = {kind: getattr(found, kind).reshape(shape) for kind in BOUNDS}
        attributes = {name: results[name] for name in ("method", "trust_horizon", "tolerance")}
        write_series(drafts[0], series, found.values.reshape(shape), times, others, attributes)
        for draft, kind in zip(drafts[2:], bounds, strict=True):
            write_series(draft, series, others[kind], times, {}, {})
        forecast_figure(values.reshape(-1, *found.values.shape[1:]), found, times, dt).savefig(
            drafts[1]
        )
    written = {"output": out, "figure": figure, **bounds}
    text = _clock(series) if source.suffix.lower() in TABLES else ""
    cells = f" on {'×'.join(map(str, values.shape[2:]))} cells" * (values.ndim > 2)
    names = ", ".join(series.names) if len(series.names) < 9 else f"{len(series.names)} variables"
    text += f"{len(values)} frames of {names}{cells}\n"
    text += f"{_text(found, results)}\nwrote {', '.join(map(str, written.values()))}"
    return results | {name: str(path) for name, path in written.items()}, text


def _results(found: Continuation, series: Series, dt: float, dx: float) -> dict[str, Any]:
    model, equations = found.chosen.forecaster, []
    if isinstance(model, VectorField) and model.is_sparse:
        names = [name if name.isidentifier() else f"u{name}" for name in series.names]
        is_named = len(names) == found.chosen.shape[0] and series.header[1]
        equations = model.equations(names if is_named else None, dx)
    return {
        "method": found.chosen.method,
        "trust_horizon": found.trusted * dt,
        "trusted_steps": found.trusted,
        "checked_steps": len(found.ensemble.factors),
        "tolerance": found.ensemble.tolerance,
        "equations": equations,
        "digits": {_label(trial, found): trial.digits for trial in found.trials},
        "interpolated": found.interpolated,
        "time_column": series.header[0],
    }


def _clock(series: Series) -> str:
    if (name := series.header[0]) is None:
        return "no column is taken for the times; --time names one\n"
    unit = f" {UNITS[series.calendar.counted]}" if series.calendar else ""
    column = f"column {name}" if name and series.header[1] else "the first column"
    return f"the times are in {column}, and a step is {series.dt:.6g}{unit}\n"


def _label(trial: Trial, found: Continuation) -> str:
    is_twice = sum(other.method == trial.method for other in found.trials) > 1
    return trial.method + is_twice * (", local" if len(trial.shape) > 1 else ", all to all")


def _text(found: Continuation, results: dict[str, Any]) -> str:
    steps, equations = len(found.values), results["equations"]
    lines = [f"digits kept over {results['checked_steps']} steps, on the last fifth of the series:"]
    for trial in found.trials:
        score = f"{trial.digits:6.2f}" if trial.forecaster else f"{'-':>6}"
        lines.append(
            f"{score}  {_label(trial, found)}" + f": {trial.failure}" * bool(trial.failure)
        )
    lines += equations[:MOST_EQUATIONS]
    if len(equations) > MOST_EQUATIONS:
        lines.append(f"and {len(equations) - MOST_EQUATIONS} more, which --json lists")
    if found.interpolated:
        lines.append(f"{found.interpolated} missing values were interpolated in time")
    span = f"all {steps}" if found.trusted == steps else f"{found.trusted} of the {steps}"
    lines.append(
        f"forecast by {found.chosen.method}; trust {span} steps "
        f"(time {results['trust_horizon']:.4g}), "
        f"to within {results['tolerance']:.2g} standard deviations"
    )
    return "\n".join(lines)
