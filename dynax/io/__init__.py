"""Reading recordings and writing results."""

from dynax.io._atomic import new_files, require_free
from dynax.io._damage import naming_damage
from dynax.io._formats import files_in, open_arrays
from dynax.io._frames import Frames, open_frames
from dynax.io._journal import Journal, TrackWriter, fingerprint, resuming, writing_tracks
from dynax.io._points import PointTable, open_points
from dynax.io._recording import OpenRecording, Recording, open_recording, read_recording
from dynax.io._samples import Samples, read_samples
from dynax.io._series import TABLES, Series, read_series, write_series
from dynax.io._table import Table, open_table, read_table
from dynax.io._tracks import read_tracks, write_tracks
from dynax.io._vtk import write_vtk
from dynax.io._write import FORMAT_VERSION, check_format, describe, write_fields

__all__ = [
    "FORMAT_VERSION",
    "TABLES",
    "Frames",
    "Journal",
    "OpenRecording",
    "PointTable",
    "Recording",
    "Samples",
    "Series",
    "Table",
    "TrackWriter",
    "check_format",
    "describe",
    "files_in",
    "fingerprint",
    "naming_damage",
    "new_files",
    "open_arrays",
    "open_frames",
    "open_points",
    "open_recording",
    "open_table",
    "read_recording",
    "read_samples",
    "read_series",
    "read_table",
    "read_tracks",
    "require_free",
    "resuming",
    "write_fields",
    "write_series",
    "write_tracks",
    "write_vtk",
    "writing_tracks",
]
