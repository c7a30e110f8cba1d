"""Tables of points and tracks, as trackpy and TrackMate write them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from dynax._errors import InputError
from dynax.io._atomic import new_files
from dynax.io._table import Table, gather, open_table

if TYPE_CHECKING:
    from pandas import DataFrame

TRACKMATE = {
    "particle": ("TRACK_ID", "Track ID"),
    "x": ("POSITION_X", "X"),
    "y": ("POSITION_Y", "Y"),
    "z": ("POSITION_Z", "Z"),
    "frame": ("FRAME", "Frame"),
}
"""TrackMate's key and title for each of trackpy's columns."""


def point_columns(table: Table, names: Sequence[str] | None = None) -> dict[str, int]:
    """The places of frame, x, y and perhaps z, which have these `names` or the usual ones."""
    if names is not None:
        if len(set(names)) != len(names) or len(names) not in (3, 4):
            raise InputError(f"{','.join(names)} are not the columns of frame, x, y and perhaps z")
        return dict(zip(("frame", *"xyz"), map(table.require, names), strict=False))
    places = {name: table.require(name, TRACKMATE[name][0]) for name in ("frame", "x", "y")}
    depth = table.find("z", TRACKMATE["z"][0])
    is_used = depth is not None and any(next(table.pieces())[depth])
    return places | ({"z": depth} if depth is not None and is_used else {})


def read_points(
    table: Table, piece: "DataFrame", places: Mapping[str, int]
) -> Float[np.ndarray, "rows columns"]:
    """A piece's frame numbers and coordinates."""
    values = np.stack([table.numbers(piece, place) for place in places.values()], axis=1)
    _require_whole(table, places["frame"], values[:, 0], piece.index.to_numpy())
    return values


def _require_whole(table: Table, place: int, values: np.ndarray, lines: np.ndarray) -> None:
    if (is_bad := (values != np.round(values)) | (np.abs(values) > 2**53)).any():
        row = np.argmax(is_bad)
        raise InputError(
            f"{table.path}, line {lines[row]}: column {table.names[place]} has {values[row]:g}; "
            "it must count in whole numbers"
        )


def read_tracks(path: str | Path) -> "DataFrame":
    """A trackpy table or a TrackMate spots table, with trackpy's names and in the file's order.

    Its columns are frame, particle if the file has tracks, x, y, z unless that is constant, and
    then the rest. A spot that belongs to no track has particle -1.
    """
    import pandas

    table = open_table(path)
    places = point_columns(table)
    table.require_room(8 * len(table.names))
    track = table.find("particle", TRACKMATE["particle"][0])
    own = places if track is None else places | {"particle": track}
    # An unnamed column is the index that pandas writes.
    taken, parts = {"", *own, *(table.names[place] for place in own.values())}, []

    def pieces() -> Iterator["DataFrame"]:
        """One pass over the text serves the points and the other columns."""
        for piece in table.pieces():
            part = pandas.DataFrame(read_points(table, piece, places), columns=list(places))
            if track is not None:
                particle = np.nan_to_num(table.numbers(piece, track, missing=True), nan=-1)
                _require_whole(table, track, particle, piece.index.to_numpy())
                part.insert(1, "particle", particle.astype(int))
            parts.append(part.astype({"frame": int}))
            yield piece

    others = [place for place, name in enumerate(table.names) if name not in taken]
    rest = gather(table, pieces(), others, missing=True).reset_index(drop=True)
    tracks = pandas.concat(parts, ignore_index=True)
    if "z" in places and np.ptp(tracks["z"]) == 0:
        del tracks["z"]
    return pandas.concat([tracks, rest], axis=1)


def write_tracks(
    path: str | Path, tracks: "DataFrame", *, trackmate: bool = False, force: bool = False
) -> None:
    """Write .csv, in trackpy's form or TrackMate's, or .vtu, with a line for each track."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".vtu"):
        raise InputError(f"{path} has no known format for tracks; end its name with .csv or .vtu")
    if absent := [name for name in ("frame", "particle", "x", "y") if name not in tracks]:
        raise InputError(f"the tracks have no column {absent[0]}; link them first, or rename it")
    tracks = tracks.reset_index(drop=True)
    with new_files(path, force=force) as (draft,):
        if suffix == ".vtu":
            _write_lines(draft, tracks)
        elif trackmate:
            _write_trackmate(draft, tracks)
        else:
            tracks.to_csv(draft, index=False, errors="surrogateescape")


def _write_trackmate(path: Path, tracks: "DataFrame") -> None:
    import pandas

    particle = tracks["particle"].astype("Int64").where(tracks["particle"] >= 0)
    keys = {name: key for name, (key, _) in TRACKMATE.items()}
    spots = tracks.assign(particle=particle).drop(columns=list(keys.values()), errors="ignore")
    spots = spots.rename(columns=keys)
    usual = {"ID": spots.index, "POSITION_Z": 0.0, "POSITION_T": spots["FRAME"].astype(float)}
    usual |= {"LABEL": [f"ID{row}" for row in spots.index], "QUALITY": 1.0, "RADIUS": 1.0}
    spots = spots.assign(**{key: values for key, values in usual.items() if key not in spots})
    first = ["LABEL", "ID", "TRACK_ID", "QUALITY", *(f"POSITION_{axis}" for axis in "XYZT")]
    spots = spots.reindex(columns=list(dict.fromkeys([*first, "FRAME", "RADIUS", *spots])))
    titles = [dict(TRACKMATE.values()).get(key, str(key).capitalize()) for key in spots]
    # Readers skip three rows after the keys: titles, short titles and units.
    units = ["(length)" if key in first[4:7] else "" for key in spots]
    head = pandas.DataFrame([titles, titles, units], columns=spots.columns)
    head.to_csv(path, index=False, errors="surrogateescape")
    spots.to_csv(path, mode="a", index=False, header=False, errors="surrogateescape")


def _write_lines(path: Path, tracks: "DataFrame") -> None:
    from pyevtk.hl import polyLinesToVTK

    tracks = tracks.loc[tracks["particle"] >= 0].sort_values(["particle", "frame"])
    if not len(tracks):
        raise InputError("there are no tracks to export; link the points first")
    numeric = tracks.select_dtypes("number")
    columns = {"z": np.zeros(len(tracks))} | {str(n): np.array(numeric[n], float) for n in numeric}
    x, y, z = (columns.pop(axis) for axis in "xyz")
    lengths = np.unique(columns["particle"], return_counts=True)[1]
    polyLinesToVTK(str(path.with_suffix("")), x, y, z, lengths, pointData=columns)
