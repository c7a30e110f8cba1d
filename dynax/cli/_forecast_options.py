"""The arguments of `dynax forecast`."""

import argparse
from pathlib import Path

from dynax.cli._options import Add, Commands, count, file_options, positive, whole

METHODS = ("polynomial", "neural", "hybrid", "koopman", "esn", "autoregression", "persistence")


def _forecast(add: Add) -> None:
    add("series", type=Path, help="a table with a row per time, or any recording that `fit` reads")
    add("--steps", type=count, default=100, help="frames to forecast (default: 100)")
    add("--dt", type=positive, help="the time between frames (default: from the file, or 1)")
    add("--dx", type=positive, help="the distance between cells (default: from the file, or 1)")
    add("--time", metavar="COLUMN", help="a table's column of times, or none (default: found)")
    file_options(add)
    add("--method", choices=METHODS, help="default: the one that best forecasts the last fifth")
    add(
        "--periodic", action=argparse.BooleanOptionalAction,
        help="whether opposite edges meet (default: as the data suggest)",
    )  # fmt: skip
    add(
        "--tolerance", type=positive,
        help="the mean absolute error that ends the trust horizon, in standard deviations of the "
        "data (default: 0.1, or more for noisy data)",
    )  # fmt: skip
    add("--seed", type=whole, default=0, help="draws weights and ensembles (default: 0)")


COMMANDS: Commands = {
    "forecast": (
        "learn from a series and continue it, with intervals and a trust horizon",
        ".nc, .npy or .csv (default: SERIES-forecast, as a table or .npy if it is one, else .nc)",
        _forecast,
    )
}
