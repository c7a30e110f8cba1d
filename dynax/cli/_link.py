"""`dynax link`."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas
from tqdm import tqdm

from dynax import io, plot
from dynax.cli._track_files import FIGURE_ROWS, job, outputs, summary
from dynax.tracking import Linker


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out, figure = outputs(options, options.table.stem, [options.table])
    with (
        io.open_points(options.table, options.columns) as table,
        io.resuming(out, job(options, [options.table])) as journal,
    ):
        linker = Linker(options.max_step, options.gap, state=journal.state)
        start, total = journal.done, len(table.frames)
        for index in tqdm(
            range(start, total), "linking", total, False, initial=start, disable=None
        ):
            particles = linker(table.points(index), int(table.frames[index]))
            journal.append(particles.astype(np.int64).tobytes(), linker.state)
        particles = np.fromfile(journal.path, np.int64)
        first = table.values[table.order[:FIGURE_ROWS]]
        shown = pandas.DataFrame(first, columns=["frame", *"xyz"][: first.shape[1]])
        with io.new_files(out, figure, force=options.force) as drafts:
            table.write(drafts[0], particles)
            plot.tracks_figure(shown.assign(particle=particles[:FIGURE_ROWS])).savefig(drafts[1])

    results, text = summary(total, len(particles), linker.tracks, start, out, figure)
    if total > 1 and (apart := int(np.diff(table.frames).min())) > options.gap + 1:
        results["note"] = (
            f"the frames are {apart} or more apart, so nothing was linked; number them in a row, "
            f"or give --gap {apart - 1}"
        )
        text += f"\n{results['note']}"
    return results, text
