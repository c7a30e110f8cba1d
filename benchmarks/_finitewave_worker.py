"""Runs in Finitewave's own environment, since it needs an older NumPy than JAX allows.

It runs the tissue in the given folder once for each line of input, and answers with its peak
memory.
"""

import resource
import sys
from pathlib import Path

import finitewave
import numpy as np


def main(folder: Path) -> None:
    given = np.load(folder / "tissue.npz")
    # Finitewave's outermost cells are never tissue.
    mask, region = (np.pad(given[name], 1) for name in ("mask", "region"))
    tissue = finitewave.CardiacTissue(mask.shape)
    tissue.mesh = mask.astype(np.int8)
    tissue.fibers = np.pad(np.moveaxis(given["fibres"], 0, -1), [(1, 1)] * mask.ndim + [(0, 0)])
    model = finitewave.AlievPanfilov()
    model.cardiac_tissue, model.prog_bar, model.npfloat = tissue, False, "float32"
    model.dt, model.dr, model.t_max = 0.01, 0.25, 0.01 * (int(given["steps"]) - 0.5)
    model.stim_sequence = finitewave.StimSequence()
    model.stim_sequence.add_stim(finitewave.StimCurrentMatrix(0, 2.0, 0.49, region))
    model.initialize()
    for _ in sys.stdin:
        model.u[:], model.u_new[:], model.v[:], model.t, model.step = 0, 0, 0, 0, 0
        model.stim_sequence.initialize(model)
        model.run(initialize=False)
        np.save(folder / "u.npy", model.u[(slice(1, -1),) * mask.ndim])
        print(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
