"""Tables of measured trajectories, whose columns the user names."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dynax._errors import InputError
from dynax.io._clock import named_clock
from dynax.io._table import Table, open_table
from dynax.io._table_layout import MISSING
from dynax.io._tracks import TRACKMATE

TRACKS = tuple(
    f"{name}{end}"
    for name in ("particle", "track", "trajectory", "run")
    for end in ("", "_id", "id")
)


class Samples(NamedTuple):
    """Empty cells are NaN."""

    time: Float[np.ndarray, " rows"]
    q: Float[np.ndarray, "rows axes"]
    p: Float[np.ndarray, "rows axes"] | None
    track: np.ndarray | None
    """Each row's label, as it is written."""
    names: list[str]
    """Of the columns of q and p."""
    time_name: str
    track_name: str | None


def read_samples(
    path: str | Path,
    time: str | None = None,
    q: Sequence[str] = (),
    p: Sequence[str] = (),
    track: str | None = None,
) -> Samples:
    """By default the columns have their usual names: q is x and any of y and z that varies.

    Rows whose track is empty or -1 belong to none, and are left out.
    """
    table = open_table(path)
    if p and len(p) != len(q):
        raise InputError(
            f"there are {len(q)} columns for q and {len(p)} for p; give one p for each"
        )
    clock = table.require(time) if time else named_clock(table)
    places = [table.require("time", "frame", "T") if clock is None else clock]
    places += [table.require(name) for name in (*q, *p)] or _usual_positions(table)
    if len(set(places)) < len(places):
        raise InputError(f"{path}: a column is named twice; give time, q and p their own")
    label = table.require(track) if track else _usual_track(table, places)
    table.require_room(16 * len(places))
    values, labels = [], []
    for piece in table.pieces():
        values.append(np.column_stack([table.numbers(piece, n, missing=True) for n in places]))
        labels.append(piece[label].str.strip().to_numpy(str) if label is not None else [])
    values, labels = np.concatenate(values), None if label is None else np.concatenate(labels)
    if labels is not None:
        is_tracked = ~np.isin(np.char.lower(labels), ["-1", "-1.0", *MISSING])
        values, labels = values[is_tracked], labels[is_tracked]
    varies = [len(np.unique(column[~np.isnan(column)])) > 1 for column in values.T]
    kept = [n for n in range(1, len(places)) if q or varies[n]] or [1]
    axes, names = len(q or kept), [table.names[places[n]] for n in kept]
    momenta = values[:, 1 + axes :] if p else None
    chosen = (
        [*q, *p] or names,
        table.names[places[0]],
        None if label is None else table.names[label],
    )
    return Samples(values[:, 0], values[:, kept[:axes]], momenta, labels, *chosen)


def _usual_positions(table: Table) -> list[int]:
    places = [table.find(axis, TRACKMATE[axis][0]) for axis in "xyz"]
    if places[0] is None:
        raise InputError(
            f"{table.path} has no column x; name the positions among {', '.join(table.names)}"
        )
    return [place for place in places if place is not None]


def _usual_track(table: Table, taken: list[int]) -> int | None:
    """A column that numbers the rows, as an ID often does, tells no tracks apart."""
    place = table.find(*TRACKS, "id")
    if place is None or place in taken:
        return None
    is_counter = table.find("id") == place and next(table.pieces())[place].is_unique
    return None if is_counter else place
