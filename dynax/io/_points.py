"""A table of points that may be larger than memory, and in any order, taken frame by frame."""

import contextlib
import csv
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from dynax.io._table import Table, open_table
from dynax.io._tracks import point_columns, read_points


@dataclasses.dataclass(frozen=True)
class PointTable:
    """The coordinates lie in a temporary file; memory holds only the order of the rows."""

    table: Table
    values: Float[np.ndarray, "rows columns"]
    """Frame, x, y, and z unless that is constant."""
    order: Int[np.ndarray, " rows"]
    """The rows by frame."""
    frames: Int[np.ndarray, " frames"]
    """The numbers of the frames that have points."""
    starts: Int[np.ndarray, " frames+1"]
    """Where each begins in `order`."""

    def points(self, index: int) -> Float[np.ndarray, "points axes"]:
        return self.values[self.order[self.starts[index] : self.starts[index + 1]], 1:]

    def write(self, path: Path, particles: Int[np.ndarray, " rows"]) -> None:
        """The table as CSV, cell for cell, with a last column of `particles`, given in `order`."""
        by_row = np.empty(len(particles), particles.dtype)
        by_row[self.order] = particles
        names, layout, done = list(self.table.names), self.table.layout, 0
        if "particle" in names:
            earlier = "particle_input"
            while earlier in names:
                earlier += "_input"
            names = [earlier if name == "particle" else name for name in names]
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow([*names, "particle"])
            for piece in self.table.pieces():
                columns = [piece[place].tolist() for place in piece]
                for place in np.flatnonzero(layout.is_numeric) if layout.decimal == "," else ():
                    columns[place] = [cell.replace(",", ".") for cell in columns[place]]
                added = by_row[done : done + len(piece)].tolist()
                writer.writerows(zip(*columns, added, strict=True))
                done += len(piece)


@contextlib.contextmanager
def open_points(path: str | Path, columns: Sequence[str] | None = None) -> Iterator[PointTable]:
    """`columns` names those of frame, x, y and perhaps z, if not as trackpy or TrackMate do."""
    table = open_table(path)
    places = point_columns(table, columns)
    table.require_room(3 * 8)  # the order of the rows, and their particles in both orders
    with tempfile.TemporaryFile() as store:
        for piece in table.pieces():
            store.write(read_points(table, piece, places).tobytes())
        store.flush()
        values = np.asarray(np.memmap(store, float, "r")).reshape(-1, len(places))
        if "z" in places and np.ptp(values[:, -1]) == 0:
            values = values[:, :-1]
        order = np.argsort(values[:, 0], kind="stable")
        frames, counts = np.unique(values[:, 0], return_counts=True)
        yield PointTable(table, values, order, frames.astype(int), np.append(0, counts.cumsum()))
