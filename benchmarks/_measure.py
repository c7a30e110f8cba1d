"""Time one contender. Each runs in a process of its own, so that its peak memory is its own."""

import dataclasses
import importlib
import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import benchmarks
from benchmarks._case import Case, Job, jax_job, on_gpu

LAPS = 5
SAMPLE_SIZE = 4096


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    compile_seconds: float
    peak_bytes: int
    sample: np.ndarray
    cpu_seconds: float
    """Of all cores and finished child processes together, which other work disturbs less."""


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def all_cases() -> dict[str, Case]:
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = [importlib.import_module(f"benchmarks.{n}") for n in names if not n.startswith("_")]
    return {case.name: case for module in modules for case in module.CASES}


def catalogue() -> tuple[str, dict[str, dict]]:
    """The device's name, and each case without its functions."""
    import jax

    device = f"{jax.devices()[0].device_kind}, JAX {jax.__version__}"
    return device, {
        name: vars(case) | {"dynax": None, "peers": list(case.peers)}
        for name, case in all_cases().items()
    }


def lap(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure(name: str, contender: str) -> Measurement | str:
    """The median time of the contender's fastest setting, or why it could not be measured."""
    os.dup2(2, 1)  # what a peer prints must not spoil the JSON
    case = all_cases()[name]
    try:
        jobs = (case.dynax if contender == "dynax" else case.peers[contender])()
    except ImportError as error:
        return str(error)
    if case.is_training:
        start, before, error = time.perf_counter(), _cpu_seconds(), jobs()
        seconds, cpu = time.perf_counter() - start, _cpu_seconds() - before
        return Measurement(seconds, 0.0, _peak_bytes(), np.asarray(error), cpu)
    trials = [(lap(job), lap(job), job) for job in ([jobs] if callable(jobs) else jobs)]
    first, _, job = min(trials, key=lambda trial: trial[1])
    before, seconds = _cpu_seconds(), statistics.median(lap(job) for _ in range(LAPS))
    cpu = (_cpu_seconds() - before) / LAPS
    peak, result = getattr(job, "peak_bytes", None) or _peak_bytes(), job()
    result = np.asarray(result.cpu() if hasattr(result, "cpu") else result).ravel()
    sample = result[np.random.default_rng(0).integers(len(result), size=SAMPLE_SIZE)]
    return Measurement(seconds, max(0.0, first - seconds), peak, sample, cpu)


def bandwidth() -> float:
    """Bytes a second that the device reads and writes, updating a large array in place."""
    import jax

    values, passes = np.ones(2**28 if on_gpu() else 2**25, np.float32), 40
    job = jax_job(lambda x: jax.lax.fori_loop(0, passes, lambda _, x: 0.5 * x + 1, x), values)
    return 2 * values.nbytes * passes / min(lap(job) for _ in range(LAPS))


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _peak_bytes() -> int:
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
        return sys.modules["torch"].cuda.max_memory_allocated()
    return device_peak_bytes() if on_gpu() else host_peak_bytes()


def device_peak_bytes() -> int:
    return sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"]


def host_peak_bytes() -> int:
    kilobytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * kilobytes
