"""Runs in OpenLPT's own environment. It tracks the recording in a folder, and saves the tracks.

The settings are those that OpenLPT's own interface starts with, except the ones given.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyopenlpt

RUN = """0,{last}
1
0
4
{cameras}
{images}
{volume}
{pixel}
{folder}/
Tracer
{folder}/tracer.txt
0,-1
{folder}/
{folder}/
"""
TRACER = """{search}
4
{spacing}
0.25
{grid}
{grid}
{grid}
{spacing}
{loops}
4
0.1
{tolerance}
1.0
{reduced}
2
{threshold}
2.0
"""


def main(folder: Path) -> None:
    given = json.loads((folder / "settings.json").read_text())
    given["cameras"] = "\n".join(f"{folder}/camera{n}.txt,255" for n in range(4))
    given["images"] = "\n".join(f"{folder}/images{n}.txt" for n in range(4))
    (folder / "run.txt").write_text(RUN.format(folder=folder, **given))
    (folder / "tracer.txt").write_text(TRACER.format(**given))
    start = time.perf_counter()
    pyopenlpt.run(str(folder / "run.txt"))
    seconds, tables = time.perf_counter() - start, [np.empty((0, 5))]
    for kind in ("LongTrackActive", "LongTrackInactive", "ExitTrack"):
        for path in folder.glob(f"ConvergeTrack/{kind}_*.csv"):
            if rows := path.read_text().splitlines()[1:]:
                table = np.loadtxt(rows, delimiter=",", usecols=range(5), ndmin=2)
                table[:, 0] += 10**7 * len(tables)
                tables.append(table)
    np.savez(folder / "tracks.npz", tracks=np.concatenate(tables), seconds=seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
