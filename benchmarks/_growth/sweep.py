"""Run a row at each of its sizes, the smallest first, starting with nothing compiled."""

import contextlib
import dataclasses
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks._growth.commands import COMMANDS
from benchmarks._growth.functions import FUNCTIONS
from benchmarks._growth.timing import Timing, time_command, time_job
from benchmarks._measure import in_new_process

ROWS = {f"growth-dynax-{name}": row for name, row in COMMANDS.items()}
ROWS |= {f"growth-{name}": row for name, row in FUNCTIONS.items()}
LINE = (
    "  n = {n:<8}{seconds:8.3f} s (CPU{cpu_seconds:8.3f})   compile{compile_seconds:6.1f} s "
    "(CPU{compile_cpu_seconds:6.1f}) for{compilations:4}   peak"
)


def sweep(name: str, show: Callable[[str], None]) -> dict[str, Any]:
    row = ROWS[name]
    show(f"\n{name}: {row.work}")
    with tempfile.TemporaryDirectory() as folder:
        timings = (_command if isinstance(row.run, str) else _function)(name, Path(folder))
    sizes = [{"n": size} | vars(found) for size, found in zip(row.sizes, timings, strict=True)]
    for size in sizes:
        on_gpu = size["device_peak_bytes"]
        peak = f"{size['peak_bytes'] >> 20:6} MiB" + (f", GPU {on_gpu >> 20} MiB" if on_gpu else "")
        show(LINE.format(**size) + peak)
    growth = cpu_growth = None
    if row.usual:
        _, usual, large = timings
        growth, cpu_growth = large.seconds / usual.seconds, large.cpu_seconds / usual.cpu_seconds
        show(f"  ten times the input: {growth:.1f} times as long (CPU {cpu_growth:.1f})")
    summary = {"name": name, "work": row.work, "growth": growth, "cpu_growth": cpu_growth}
    return summary | {"sizes": sizes}


def _function(name: str, folder: Path) -> list[Timing]:
    return in_new_process(_time_calls, name, folder)


def _time_calls(name: str, folder: Path) -> list[Timing]:
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    row, timings = ROWS[name], []
    for size in row.sizes:
        with _inside(folder / str(size)):
            given = jax.block_until_ready(row.prepare(size))
            timings.append(time_job(functools.partial(row.run, given)))
    return timings


def _command(name: str, folder: Path) -> list[Timing]:
    """Each size is a process of its own, timed from outside, so with its imports."""
    row, timings = ROWS[name], []
    in_new_process(_write_inputs, name, folder)
    for size in row.sizes:
        start = time.perf_counter()
        found = in_new_process(time_command, row.run.format(n=size), folder / str(size), folder)
        seconds = time.perf_counter() - start - found.compile_seconds
        timings.append(dataclasses.replace(found, seconds=seconds))
    return timings


def _write_inputs(name: str, folder: Path) -> None:
    for size in ROWS[name].sizes:
        with _inside(folder / str(size)):
            ROWS[name].prepare(size)


def _inside(folder: Path) -> contextlib.chdir:
    folder.mkdir()
    return contextlib.chdir(folder)
