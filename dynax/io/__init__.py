"""Reading recordings and writing results."""

from dynax.io._atomic import new_files, require_free
from dynax.io._formats import naming_damage, open_arrays
from dynax.io._recording import OpenRecording, Recording, open_recording, read_recording
from dynax.io._vtk import write_vtk
from dynax.io._write import FORMAT_VERSION, check_format, describe, write_fields

__all__ = [
    "FORMAT_VERSION",
    "OpenRecording",
    "Recording",
    "check_format",
    "describe",
    "naming_damage",
    "new_files",
    "open_arrays",
    "open_recording",
    "read_recording",
    "require_free",
    "write_fields",
    "write_vtk",
]
