"""The commands' arguments. Nothing here imports JAX, so help is immediate."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from dynax._errors import InputError
from dynax._version import __version__

SYSTEMS = {
    "aliev-panfilov": "AlievPanfilov",
    "barkley": "Barkley",
    "boids": "Boids",
    "bueno-orovio": "BuenoOrovio",
    "cylinder-flow": "CylinderFlow",
    "electro-mechanics": "ElectroMechanics",
    "fenton-karma": "FentonKarma",
    "kuramoto-sivashinsky": "KuramotoSivashinsky",
    "lorenz96": "Lorenz96",
}
STUDIES = ("cylinder", "feedback", "lyapunov")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _number(kind: Callable[[str], Any], least: float, wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if least <= kind(text) < (2**31 if kind is int else math.inf):
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


_count = _number(int, 1, "a whole number from 1 to 2³¹")
_whole = _number(int, 0, "a whole number from 0 to 2³¹")
_positive = _number(float, math.ulp(0), "a positive number")


def _frames(text: str) -> slice:
    try:
        start, stop = (int(end) if end else None for end in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 257:357") from None
    return slice(start, stop)


def _setting(text: str) -> tuple[str, bool | float]:
    name, _, value = text.partition("=")
    try:
        switch = {"true": True, "false": False}.get(value.lower())
        if switch is not None or math.isfinite(float(value)):
            return name.replace("-", "_"), float(value) if switch is None else switch
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not like eps=0.08 or periodic=true")


def _map(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not like mask=heart.png")
    return name.replace("-", "_"), Path(path)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dynax", description="Simulate physical systems, and fit them to recordings."
    )
    parser.add_argument("--version", action="version", version=f"dynax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, out, declare) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        declare(command.add_argument)
        command.add_argument("--out", type=Path, help=out)
        command.add_argument("--force", action="store_true", help="replace existing outputs")
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


Add = Callable[..., Any]


def _system(add: Add) -> None:
    add("system", choices=SYSTEMS, metavar="SYSTEM", help=", ".join(SYSTEMS))
    add(
        "--set", type=_setting, nargs="+", action="extend", default=[], metavar="NAME=VALUE",
        help="parameters and settings, such as eps=0.07 periodic=true",
    )  # fmt: skip
    add(
        "--map", type=_map, nargs="+", action="extend", default=[], metavar="NAME=FILE",
        help="one value per cell, for mask, obstacle, fibre_angle, s1, s2 or a parameter",
    )  # fmt: skip
    add("--pace", type=_positive, metavar="PERIOD", help="stimulate the region s1 from time 0 on")
    add("--beats", type=_count, metavar="N", help="the pulses of --pace (default: to the end)")
    add("--s1-s2", type=_positive, metavar="DELAY", help="stimulate s2 this long after the last s1")
    add(
        "--pulse", type=_positive, nargs=2, metavar=("DURATION", "AMPLITUDE"),
        help="of each stimulus (default: it adds 0.8 to u, in 10 of the model's default steps)",
    )  # fmt: skip


def _recording(add: Add) -> None:
    add("recording", type=Path, help=".npy, .npz, .mat, netCDF, HDF5, TIFF, or a folder of images")
    add("--variable", help="the array's name, where the file has several")
    add("--axes", help="one letter per axis from t, z, y, x and f (field), such as xt")
    add("--frames", type=_frames, metavar="A:B", help="use frames A to B-1, counted from 0")
    add("--invert", action="store_true", help="the signal falls as the voltage rises")


def _demo(add: Add) -> None:
    add("--seed", type=_whole, default=0, help="draws the camera's noise")


def _simulate(add: Add) -> None:
    _system(add)
    add(
        "--shape", type=_count, nargs="+", metavar="N",
        help="the grid (default: a map's, or the paper's)",
    )  # fmt: skip
    add("--steps", type=_count, default=1000, help="time steps to take (default: 1000)")
    add("--every", type=_count, help="steps between records (default: for about 100 records)")
    add("--transient", type=_whole, default=0, metavar="STEPS", help="steps to discard first")
    add("--dt", type=_positive, help="the time step (default: the paper's)")
    add("--dx", type=_positive, help="the grid spacing (default: the paper's)")
    add("--fields", nargs="+", metavar="NAME", help="record only these fields")
    add("--seed", type=_whole, default=0, help="draws the initial state (default: 0)")
    add("--float64", action="store_true", help="compute in double precision")
    add("--movie", type=Path, metavar="GIF", help="also write a movie of the first field")
    add("--vtk", type=Path, metavar="VTI", help="also write the last record for ParaView")


def _fit(add: Add) -> None:
    _system(add)
    _recording(add)
    add("--dx", type=_positive, help="the distance between pixels (default: from the file)")
    add("--dt", type=_positive, help="the time between frames (default: from the file)")
    add("--fields", nargs="+", metavar="NAME", help="fit several of the file's fields together")
    add("--parameters", nargs="*", metavar="NAME", help="the unknowns (default: the main ones)")
    add(
        "--units", choices=("auto", "model", "camera"), default="auto",
        help="model: values and times are the model's own; camera: scale each pixel and fit a "
        "time scale (default: camera for whole numbers, --invert, or a range unlike the model's)",
    )  # fmt: skip
    add("--iterations", type=_count, default=400, help="the most gradients to spend (default: 400)")


def _maps(add: Add) -> None:
    _recording(add)
    add("--fps", type=_positive, help="frames a second (default: from the file's times)")
    add("--dx", type=_positive, help="the distance between pixels (default: from the file, or 1)")


def _study(add: Add) -> None:
    add("name", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    add(
        "--scale", choices=("smoke", "cpu", "paper"), default="cpu",
        help="seconds; minutes on two cores (default); or the paper's size, for a GPU",
    )  # fmt: skip


_COMMANDS: dict[str, tuple[str, str, Callable[[Add], None]]] = {
    "demo": (
        "recover a spiral wave's model from a noisy, coarse view, and forecast it",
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
    "study": ("repeat a published experiment", "the report's folder (default: dynax-NAME)", _study),
}
