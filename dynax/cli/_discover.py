"""`dynax discover`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dynax import discover, io, plot
from dynax.cli._inputs import about
from dynax.discover import Discovery
from dynax.training import DESCRIPTION, WEIGHTS

KINDS = ("network", "formula")


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.table.stem}-field")
    figure = out / "field.png"
    folders = [out / kind for kind in KINDS]
    files = [folder / name for folder in folders for name in (DESCRIPTION, WEIGHTS)]
    io.require_free(figure, *files, force=options.force)
    read = io.read_samples(options.table, options.time, options.q, options.p, options.track)
    with about(options.table):
        data = discover.trajectories(
            options.dt * read.time, read.q, read.p, track=read.track, names=read.names
        )
        found = discover.discover(
            data,
            options.structure,
            key=jax.random.key(options.seed),
            samples=options.samples,
            width=options.width,
            progress=True,
        )
    with io.new_files(figure, force=options.force) as (draft,):
        plot.discovery_figure(found).savefig(draft)
        for folder, candidate in zip(folders, (found.ranking[0], found.formula), strict=True):
            if candidate is not None:
                discover.save(folder, candidate.model, force=options.force)
    if found.formula is None:  # one from other data must not stay beside this network
        for stale in files[2:]:
            stale.unlink(missing_ok=True)
    results = _results(found) | {"rows": len(data), "ignored_rows": len(read.time) - len(data)}
    results["columns"] = {"time": read.time_name, "track": read.track_name, "state": read.names}
    results |= {"model": str(folders[found.best is found.formula]), "figure": str(figure)}
    return results, f"{_text(results)}\nwrote {out}, {figure}"


def _results(found: Discovery) -> dict[str, Any]:
    first = found.ranking[0].model
    results = {
        "structure": first.layout.structure,
        "rollout_rmse": found.best.rmse,
        "rollout_samples": found.samples,
        "ranking": {own.structure: own.rmse for own in found.ranking},
        "baselines": found.baselines,
        "beats_baselines": found.beats_baselines,
        "equations": found.formula.model.equations() if found.formula else [],
        "coefficients": found.formula.model.coefficients() if found.formula else {},
    }
    if first.diffusion is not None:
        drift, diffusivity = discover.mean_transport(first, found.training)
        results |= {"drift": drift.tolist(), "diffusivity": np.diag(diffusivity).tolist()}
    return results


def _text(results: dict[str, Any]) -> str:
    time, track, state = results["columns"].values()
    lines = [f"{', '.join(state)} over {time}" + (f", for each {track}" if track else "")]
    lines.append(f"RMSE of free runs over {results['rollout_samples']} held-out samples:")
    errors = {"formula": results["rollout_rmse"]} if results["equations"] else {}
    errors |= results["ranking"] | {f"({k})": v for k, v in results["baselines"].items()}
    lines += [f"{error:10.3g}  {name}" for name, error in errors.items()]
    if results["beats_baselines"]:
        lines.append(f"the most restrictive structure that fits is {results['structure']}")
        lines += results["equations"] or ["no short formula does as well"]
    else:
        lines.append("no field forecasts these tracks better than a baseline does")
    for name in ("drift", "diffusivity") if "drift" in results else ():
        lines.append(f"mean {name}: {', '.join(f'{value:.4g}' for value in results[name])}")
    if results["ignored_rows"]:
        lines.append(
            f"{results['ignored_rows']} rows with an empty cell or a spike were taken as gaps"
        )
    return "\n".join(lines)
