"""The arguments that `dynax track` takes with several cameras."""

from dynax.cli._options import Add, positive


def declare(add: Add) -> None:
    add(
        "--volume", type=float, nargs=6, metavar=("X0", "X1", "Y0", "Y1", "Z0", "Z1"),
        help="with --cameras: the box to search (default: all that the cameras see together)",
    )  # fmt: skip
    add(
        "--tolerance", type=positive, metavar="PIXELS",
        help="with --cameras: how far a particle's image may lie from where the calibration "
        "puts it (default: measured in the first frames)",
    )  # fmt: skip
    add(
        "--keep-calibration", action="store_true",
        help="with --cameras: do not correct the cameras by the particles in the first frames",
    )  # fmt: skip
