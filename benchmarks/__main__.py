"""Time dynax beside its peers, where a ratio above 1 means that dynax is faster; and then, as
`growth`, every command and heavy function on a small input, a usual one and ten times that."""

import argparse
import os
import sys
from collections.abc import Callable
from json import dumps
from typing import Any

import numpy as np

from benchmarks._growth.sweep import ROWS, sweep
from benchmarks._measure import Measurement, bandwidth, catalogue, in_new_process, measure


def compare(case: dict[str, Any], bytes_per_second: float, show: Callable[[str], None]) -> dict:
    show(f"\n{case['name']}: {case['work']}")
    ours: Measurement = in_new_process(measure, case["name"], "dynax")
    rows: dict[str, dict[str, Any]] = {}
    for name in ["dynax", *case["peers"]]:
        found = ours if name == "dynax" else in_new_process(measure, case["name"], name)
        if isinstance(found, str):
            rows[name] = {"not_measured": found}
            show(f"  {name:28} not measured: {found}")
            continue
        gap = float(np.linalg.norm(found.sample - ours.sample) / np.linalg.norm(ours.sample))
        if case["is_training"]:
            show(f"  {name:28} test error {found.sample.mean():.4g}")
            if not (ours.sample <= found.sample).all():
                raise SystemExit(f"{case['name']}: dynax did not reach the error of {name}")
        elif not gap <= case["tolerance"]:
            raise SystemExit(f"{case['name']}: {name} differs from dynax by {gap:.1e}")
        rate = case["updates"] / found.seconds
        rows[name] = {k: v for k, v in vars(found).items() if k != "sample"}
        rows[name] |= {"updates_per_second": rate, "difference": gap}
        show(
            f"  {name:28}{rate / 1e6:10.2f} M updates/s{found.seconds:9.3f} s (CPU"
            f"{found.cpu_seconds:8.2f})   compile{found.compile_seconds:6.1f} s   "
            f"peak{found.peak_bytes / 2**20:7.0f} MiB"
        )
    limit = case["bytes_per_update"] and bytes_per_second / case["bytes_per_update"]
    if limit:
        show(f"  {'limit of one step per pass':28}{limit / 1e6:10.2f} M updates/s")
    timed = {name: rows[name]["seconds"] for name in case["peers"] if "seconds" in rows[name]}
    peer = min(timed, key=timed.__getitem__, default=None)
    ratio = None if peer is None else timed[peer] / ours.seconds
    show("  ratio: no peer measured" if peer is None else f"  ratio: {ratio:.2f}× {peer}")
    summary = {"name": case["name"], "peer": peer, "ratio": ratio, "work": case["work"]}
    return summary | {"bandwidth_limit": limit, "contenders": rows}


def main(name: str, json: bool) -> None:
    # PyTorch peers share the GPU with the JAX that prepares their inputs.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device, cases = in_new_process(catalogue)
    chosen = [case for key, case in cases.items() if key.startswith(name)]
    rows = [key for key in ROWS if key.startswith(name)]
    if not chosen and not rows:
        names = ", ".join([*cases, *ROWS])
        print(f"no benchmark starts with {name!r}; choose from {names}", file=sys.stderr)
        raise SystemExit(2)

    def show(line: str) -> None:
        print(line, file=sys.stderr if json else sys.stdout, flush=True)

    speed = in_new_process(bandwidth)
    show(f"{device}, {os.cpu_count()} cores, memory at {speed / 1e9:.0f} GB/s")
    results = [compare(case, speed, show) for case in chosen]
    found = {"results": results, "growth": [sweep(row, show) for row in rows]}
    if json:
        print(dumps({"device": device, "bytes_per_second": speed} | found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", default="", help="run the benchmarks that start so")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    main(**vars(parser.parse_args()))
