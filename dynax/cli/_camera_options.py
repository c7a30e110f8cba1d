"""The arguments of `dynax calibrate`."""

from pathlib import Path

from dynax.cli._options import Add, Commands, count


def _calibrate(add: Add) -> None:
    add("points", type=Path, help="a table with a row for each point of the target")
    add(
        "--columns", type=lambda text: [role.strip() for role in text.split(",")], metavar="ROLES",
        help="each column's role in order, such as x,y,X,Y,Z: x and y in pixels, X, Y and Z in "
        "space, and any other word to skip a column (default: the header's names)",
    )  # fmt: skip
    add(
        "--model", choices=("soloff", "pinhole"), default="soloff",
        help="soloff (default) absorbs windows and lens errors; pinhole holds beyond the target",
    )  # fmt: skip
    add(
        "--image-shape", type=count, nargs=2, metavar=("ROWS", "COLUMNS"),
        help="record the images' size, so that cropped ones are noticed",
    )  # fmt: skip


COMMANDS: Commands = {
    "calibrate": (
        "fit a camera to the points of a target",
        "the camera's file (default: POINTS-camera.json, in the current folder)",
        _calibrate,
    ),
}
