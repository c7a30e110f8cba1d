"""The kinds of values, and the options that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

Add = Callable[..., Any]
Commands = dict[str, tuple[str, str, Callable[[Add], None]]]
"""By name: a summary, the help of --out, and a function that declares the other arguments."""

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


def _number(kind: Callable[[str], Any], least: float, wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if least <= kind(text) < (2**31 if kind is int else math.inf):
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


count = _number(int, 1, "a whole number from 1 to 2³¹")
whole = _number(int, 0, "a whole number from 0 to 2³¹")
positive = _number(float, math.ulp(0), "a positive number")
non_negative = _number(float, 0, "zero or a positive number")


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


def set_option(add: Add) -> None:
    add(
        "--set", type=_setting, nargs="+", action="extend", default=[], metavar="NAME=VALUE",
        help="parameters and settings, such as eps=0.07 periodic=true",
    )  # fmt: skip


def scale_option(add: Add) -> None:
    add(
        "--scale", choices=("smoke", "cpu", "paper"), default="cpu",
        help="seconds; minutes on two cores (default); or the paper's size, for a GPU",
    )  # fmt: skip


def file_options(add: Add) -> None:
    add("--variable", help="the array's name, where the file has several")
    add("--axes", help="one letter per axis from t, z, y, x, f (field) and c (colour): xt, yxt")
    add("--frames", type=_frames, metavar="A:B", help="use frames A to B-1, counted from 0")


def recording_options(add: Add) -> None:
    add("recording", type=Path, help=".npy, .npz, .mat, netCDF, HDF5, TIFF, or a folder of images")
    file_options(add)
    add("--invert", action="store_true", help="the signal falls as the voltage rises")
