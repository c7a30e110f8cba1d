"""The arguments of `dynax track` and `dynax link`."""

from pathlib import Path

from dynax.cli import _volume_options
from dynax.cli._options import Add, Commands, file_options, positive, whole


def _track(add: Add) -> None:
    add(
        "images", type=Path, nargs="+", metavar="IMAGES",
        help="a folder of frames, the frames themselves, or a stack (TIFF, .npy, .npz, .mat, "
        "netCDF, HDF5); with --cameras, one folder or stack for each camera",
    )  # fmt: skip
    file_options(add)
    add("--cameras", type=Path, nargs="+", metavar="CAMERA", help="calibrations, to track in 3D")
    add("--diameter", type=positive, help="a spot's width in pixels (default: measured)")
    add("--invert", action="store_true", help="the particles are darker than their background")
    add(
        "--threshold", type=positive, metavar="LEVEL",
        help="the least `signal` of a spot, in grey levels (default: 5 times the noise)",
    )  # fmt: skip
    add("--mask", type=Path, metavar="IMAGE", help="look only where this is not zero")
    add(
        "--background", choices=("median", "minimum"),
        help="also subtract what stays still, such as dirt and stuck particles",
    )  # fmt: skip
    add(
        "--deconvolve", type=whole, default=0, metavar="N",
        help="Richardson-Lucy iterations to part overlapping spots, such as 30 (default: none)",
    )  # fmt: skip
    add(
        "--labels", action="store_true",
        help="the images are segmentation masks (default: if they look so, and no --diameter "
        "or --threshold is given)",
    )  # fmt: skip
    add(
        "--max-step", type=positive, metavar="D",
        help="the farthest that a particle moves in a frame (default: measured)",
    )  # fmt: skip
    _gap_option(add, default=2)
    _volume_options.declare(add)


def _link(add: Add) -> None:
    add("table", type=Path, help="rows of frame, x, y and perhaps z; or TrackMate's spots")
    add(
        "--max-step", type=positive, required=True, metavar="D",
        help="the farthest that a particle moves in a frame, in the table's unit",
    )  # fmt: skip
    _gap_option(add, default=0)
    add(
        "--columns", type=lambda text: [name.strip() for name in text.split(",")],
        metavar="FRAME,X,Y[,Z]",
        help="the names of these columns if they differ; without a header, their places from 0",
    )  # fmt: skip


def _gap_option(add: Add, default: int) -> None:
    add(
        "--gap", type=whole, default=default, metavar="N",
        help=f"for how many frames in a row a particle may go unseen (default: {default})",
    )  # fmt: skip


COMMANDS: Commands = {
    "track": (
        "find particles or cells in images, and follow them in 2D or 3D",
        ".csv (default: IMAGES-tracks.csv, in the current folder)",
        _track,
    ),
    "link": (
        "join a table's points into tracks",
        ".csv (default: TABLE-tracks.csv, in the current folder)",
        _link,
    ),
}
