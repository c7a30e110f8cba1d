"""Time one piece of work, with its compilation and its memory apart."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._case import on_gpu
from benchmarks._measure import device_peak_bytes, host_peak_bytes

COMPILE_EVENTS = "/jax/core/compile/"


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float
    """Without compilation."""
    compile_seconds: float
    """Tracing, lowering, and compiling or fetching from the cache."""
    cpu_seconds: float
    """The same two as the time of all cores together, which other work disturbs less."""
    compile_cpu_seconds: float
    compilations: int
    peak_bytes: int
    """The host's: all of a command's, and what a function adds to its inputs."""
    device_peak_bytes: int | None


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class _Compiling:
    """Follows JAX's events. They nest, so only the outermost are timed."""

    def __init__(self) -> None:
        self.depth, self.count, self.spent = 0, 0, np.zeros(2)

    def begin(self, event: str, *_: Any, **__: Any) -> None:
        if event.startswith(COMPILE_EVENTS):
            self.spent -= 0 if self.depth else _clocks()
            self.depth += 1

    def end(self, event: str, *_: Any, **__: Any) -> None:
        if event.startswith(COMPILE_EVENTS):
            self.depth -= 1
            self.spent += 0 if self.depth else _clocks()
            self.count += "backend_compile" in event


def time_job(job: Callable[[], Any]) -> Timing:
    import jax

    compiling = _Compiling()
    jax.monitoring.register_scalar_listener(compiling.begin)
    jax.monitoring.register_event_duration_secs_listener(compiling.end)
    with contextlib.suppress(OSError):  # only Linux can forget the peak of the preparation
        Path("/proc/self/clear_refs").write_text("5")
    held, start = host_peak_bytes(), _clocks()
    jax.block_until_ready(job())
    wall, cpu = zip(
        (_clocks() - start - compiling.spent).tolist(), compiling.spent.tolist(), strict=True
    )
    jax.monitoring.unregister_scalar_listener(compiling.begin)
    jax.monitoring.unregister_event_duration_listener(compiling.end)
    on_device = device_peak_bytes() if on_gpu() else None
    return Timing(*wall, *cpu, compiling.count, host_peak_bytes() - held, on_device)


def time_command(arguments: str, folder: Path, cache: Path) -> Timing:
    """For a new process, which keeps compiled code as the command does, but under `cache`."""
    from dynax.cli import _main

    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(cache)
    for name in [name for name in os.environ if name.startswith("JAX_") and "CACHE" in name]:
        del os.environ[name]
    _main._keep_compiled_code()

    sys.argv[1:] = arguments.split()

    def job() -> None:
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            if code := _main.main():
                sys.exit(code)

    found = time_job(job)
    whole = time.process_time() - found.compile_cpu_seconds
    return dataclasses.replace(found, cpu_seconds=whole, peak_bytes=host_peak_bytes())
