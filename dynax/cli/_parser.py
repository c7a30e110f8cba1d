"""The commands' arguments. Nothing here imports JAX, so help is immediate."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from dynax._errors import InputError
from dynax._version import __version__
from dynax.cli import _camera_options, _discover_options, _forecast_options, _tracking_options
from dynax.cli._model_options import TASKS, reconstruct_options
from dynax.cli._options import (
    SYSTEMS,
    Add,
    Commands,
    count,
    positive,
    recording_options,
    scale_option,
    set_option,
    whole,
)

STUDIES = (
    "convection",
    "cross-estimate",
    "cylinder",
    "deformation",
    "depth",
    "electrotaxis",
    "feedback",
    "flock",
    "kuramoto-sivashinsky",
    "lorenz96",
    "lyapunov",
    "pipe-flow",
    "restore",
    "spiral-forecast",
    "wake-forecast",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _map(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not like mask=heart.png")
    return name.replace("-", "_"), Path(path)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dynax",
        description="Simulate physical systems, fit them, and reconstruct what was not seen.",
    )
    parser.add_argument("--version", action="version", version=f"dynax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, entry in _COMMANDS.items():
        _add_command(commands, name, *entry)
    train = commands.add_parser("train", help="train a model for `dynax reconstruct`")
    tasks = train.add_subparsers(dest="task", required=True, metavar="TASK")
    for name, (summary, declare) in TASKS.items():
        _add_command(tasks, name, summary, f"the model's folder (default: {name}-model)", declare)
    return parser


def _add_command(
    commands: Any, name: str, summary: str, out: str, declare: Callable[[Add], None]
) -> None:
    command = commands.add_parser(name, help=summary, description=summary)
    declare(command.add_argument)
    command.add_argument("--out", type=Path, help=out)
    command.add_argument("--force", action="store_true", help="replace existing outputs")
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _system(add: Add) -> None:
    add("system", choices=SYSTEMS, metavar="SYSTEM", help=", ".join(SYSTEMS))
    set_option(add)
    add(
        "--map", type=_map, nargs="+", action="extend", default=[], metavar="NAME=FILE",
        help="one value per cell, for mask, obstacle, fibre_angle, s1, s2 or a parameter",
    )  # fmt: skip
    add("--pace", type=positive, metavar="PERIOD", help="stimulate the region s1 from time 0 on")
    add("--beats", type=count, metavar="N", help="the pulses of --pace (default: to the end)")
    add("--s1-s2", type=positive, metavar="DELAY", help="stimulate s2 this long after the last s1")
    add(
        "--pulse", type=positive, nargs=2, metavar=("DURATION", "AMPLITUDE"),
        help="of each stimulus (default: it adds 0.8 to u, in 10 of the model's default steps)",
    )  # fmt: skip


def _demo(add: Add) -> None:
    add("--seed", type=whole, default=0, help="draws the waves and the weights")


def _simulate(add: Add) -> None:
    _system(add)
    add(
        "--shape", type=count, nargs="+", metavar="N",
        help="the grid (default: a map's, or the paper's)",
    )  # fmt: skip
    add("--steps", type=count, default=1000, help="time steps to take (default: 1000)")
    add("--every", type=count, help="steps between records (default: for about 100 records)")
    add("--transient", type=whole, default=0, metavar="STEPS", help="steps to discard first")
    add("--dt", type=positive, help="the time step (default: the paper's)")
    add("--dx", type=positive, help="the grid spacing (default: the paper's)")
    add("--fields", nargs="+", metavar="NAME", help="record only these fields")
    add("--seed", type=whole, default=0, help="draws the initial state (default: 0)")
    add("--float64", action="store_true", help="compute in double precision")
    add("--movie", type=Path, metavar="GIF", help="also write a movie of the first field")
    add("--vtk", type=Path, metavar="VTI", help="also write the last record for ParaView")


def _fit(add: Add) -> None:
    _system(add)
    recording_options(add)
    add("--dx", type=positive, help="the distance between pixels (default: from the file)")
    add("--dt", type=positive, help="the time between frames (default: from the file)")
    add("--fields", nargs="+", metavar="NAME", help="fit several of the file's fields together")
    add("--parameters", nargs="*", metavar="NAME", help="the unknowns (default: the main ones)")
    add(
        "--units", choices=("auto", "model", "camera"), default="auto",
        help="model: values and times are the model's own; camera: scale each pixel and fit a "
        "time scale (default: camera for whole numbers, --invert, or a range unlike the model's)",
    )  # fmt: skip
    add("--iterations", type=count, default=400, help="the most gradients to spend (default: 400)")


def _maps(add: Add) -> None:
    recording_options(add)
    add("--fps", type=positive, help="frames a second (default: from the file's times)")
    add("--dx", type=positive, help="the distance between pixels (default: from the file, or 1)")


def _study(add: Add) -> None:
    add("name", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    scale_option(add)
    add("--method", help="run one of the study's methods, such as unet, esn or hybrid")


_COMMANDS: Commands = {
    "demo": (
        "learn to see beneath a surface, and forecast what lies there",
        "the report's folder (default: dynax-demo)",
        _demo,
    ),
    "simulate": (
        "run a system from a random start, or pace it from rest",
        ".nc or .npy (default: SYSTEM.nc)",
        _simulate,
    ),
    "fit": (
        "estimate parameters and hidden fields from a recording",
        ".nc or .npy (default: RECORDING-SYSTEM-fit.nc, in the current folder)",
        _fit,
    ),
    "maps": (
        "measure a recording's period, and map activation, duration, velocity and phase",
        ".nc or .npy (default: RECORDING-maps.nc, in the current folder)",
        _maps,
    ),
    "reconstruct": (
        "apply a trained model to a recording",
        ".nc or .npy (default: RECORDING-reconstructed.nc, in the current folder)",
        reconstruct_options,
    ),
    **_forecast_options.COMMANDS,
    **_camera_options.COMMANDS,
    **_tracking_options.COMMANDS,
    **_discover_options.COMMANDS,
    "study": ("repeat a published experiment", "the report's folder (default: dynax-NAME)", _study),
}
