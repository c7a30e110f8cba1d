"""`dynax simulate`."""

import math
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from tqdm import tqdm

from dynax import io, plot
from dynax._errors import InputError
from dynax.cli._anatomy import describe_anatomy, grid_of, read_maps, starting_state, with_anatomy
from dynax.cli._systems import build_system
from dynax.core import bytes_of, require_memory, simulate, stream, which_path
from dynax.systems import AbstractSystem, CylinderFlow

PREVIEW_FRAMES = 200
PREVIEW_WIDTH = 600


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.system}.nc")
    io.check_format(out)
    grid = {name: getattr(options, name) for name in ("dt", "dx") if getattr(options, name)}
    system = build_system(options.system, dict(options.set) | grid)
    steps = options.steps
    most = max(1, steps // 100)
    every = options.every or next((n for n in range(most, most // 2, -1) if steps % n == 0), most)
    maps = read_maps(options, system)
    shape = tuple(options.shape or grid_of(maps) or system.default_shape)
    dtype = np.float64 if options.float64 else np.float32
    _require_room(system, shape, dtype)
    end = float(system.dt) * (options.transient + steps)
    system = with_anatomy(system, options, maps, shape, end)
    if options.movie and (options.movie.suffix.lower() != ".gif" or len(shape) < 2):
        raise InputError(f"--movie {options.movie} needs the suffix .gif, and a 2D or 3D grid")
    if options.vtk and options.vtk.suffix != ".vti":
        raise InputError(f"--vtk {options.vtk} needs the suffix .vti")
    targets = {
        "output": out,
        "figure": out.with_suffix(".png"),
        "movie": options.movie,
        "vtk": options.vtk,
    }
    targets = {key: path for key, path in targets.items() if path}

    with (
        jax.enable_x64(options.float64),
        io.new_files(*targets.values(), force=options.force) as drafts,
    ):
        state = starting_state(system, jax.random.key(options.seed), shape, dtype)
        available = list(system.outputs(state))
        names = list(dict.fromkeys(options.fields or available))
        if not set(names) <= set(available):
            raise InputError(
                f"{options.system} has the fields {', '.join(available)}; choose from them"
            )

        def observe(state: PyTree) -> list[Array]:
            return [system.outputs(state)[name] for name in names]

        path, dt = which_path(system, state), float(system.dt)
        times = dt * (options.transient + every * np.arange(1, steps // every + 1))
        shown = np.arange(len(times))[:: -math.ceil(max(1, len(times)) / PREVIEW_FRAMES)][::-1]
        previews: dict[str, list[np.ndarray]] = defaultdict(list)
        last: dict[str, Array] = {}

        def pieces() -> Iterator[dict[str, Array]]:
            start = simulate(system, state, options.transient).final if options.transient else state
            runs = stream(
                system, start, steps, every=every, observe=observe, first_step=options.transient
            )
            done = 0
            with tqdm(total=len(times) * every, unit="step", delay=2, leave=False) as progress:
                for run in runs:
                    piece, count = dict(zip(names, run.ys, strict=True)), len(run.ts)
                    wanted = shown[(shown >= done) & (shown < done + count)] - done
                    for name, values in piece.items():
                        previews[name].append(_thumbnails(np.asarray(values)[wanted]))
                    if count:
                        last.update({name: values[-1] for name, values in piece.items()})
                    yield piece
                    done += count
                    progress.update(count * every)

        record = {
            "seed": options.seed,
            "steps": steps,
            "every": every,
            "transient": options.transient,
        }
        dx, attributes = float(getattr(system, "dx", 1.0)), io.describe(system) | record
        attributes |= describe_anatomy(options)
        io.write_fields(
            drafts[0],
            pieces(),
            times=times,
            dx=dx,
            maps={name: values for name, values in maps.items() if values.shape == shape},
            attributes=attributes,
            force=True,
        )
        movies = {name: np.concatenate(parts) for name, parts in previews.items()}
        plot.fields_figure(movies, times[shown]).savefig(drafts[1])
        if options.movie:
            plot.write_movie(drafts[2], movies[names[0]])
        if options.vtk:
            io.write_vtk(drafts[-1], last, dx=dx, force=True)

    results = {key: str(path) for key, path in targets.items()}
    text = (
        f"{len(times)} records of {', '.join(names)} on {'×'.join(map(str, shape))}, by {path}\n"
        f"wrote {', '.join(results.values())}"
    )
    found = {"fields": names, "shape": list(shape), "records": len(times)}
    return results | found | record | {"path": path.name, "path_reason": path.reason}, text


def _require_room(system: AbstractSystem, shape: tuple[int, ...], dtype: Any) -> None:
    """Records go to the file, but the first state, the present one and the next are held."""
    system.check_shape(shape)
    if isinstance(system, CylinderFlow):  # its resting state would draw the obstacle first
        state = jax.ShapeDtypeStruct((9, *shape), dtype)
    else:
        with jax.enable_x64(dtype == np.float64):
            state = jax.eval_shape(lambda: system.rest_state(shape, dtype))
    job = f"a grid of {'×'.join(map(str, shape))}"
    require_memory(3 * bytes_of(state), job, "choose a smaller --shape")


def _thumbnails(frames: np.ndarray) -> np.ndarray:
    frames = plot.slices(frames)
    stride = math.ceil(max(frames.shape[1:]) / PREVIEW_WIDTH)
    return frames[(slice(None), *[slice(None, None, stride)] * (frames.ndim - 1))].astype(
        np.float32
    )
