"""The arguments of `dynax train` and `dynax reconstruct`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from dynax.cli._options import (
    SYSTEMS,
    Add,
    count,
    file_options,
    non_negative,
    positive,
    recording_options,
    scale_option,
    set_option,
    whole,
)

FRAME_METHODS = ("unet", "autoencoder", "esn", "diffusion")
DEPTH_METHODS = ("unet", "autoencoder", "st-lstm", "diffusion")
MEDIA = ("aliev-panfilov", "barkley", "bueno-orovio", "fenton-karma")


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.partition("=")
    try:
        low, high = map(float, ends.split(":"))
        if low <= high:
            return name.replace("-", "_"), (low, high)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not like eps=0.07:0.09")


def _training(add: Add, methods: Sequence[str], window: str) -> None:
    scale_option(add)
    add("--method", choices=methods, default="unet", help="default: unet")
    add("--steps", type=count, help="training steps (default: the scale's)")
    add("--window", type=count, metavar="N", help=f"frames that the model sees (default: {window})")
    add("--seed", type=whole, default=0, help="draws the data and the weights (default: 0)")


def _simulated(add: Add, systems: Sequence[str], default: str) -> None:
    add("--system", choices=systems, default=default, help=f"default: {default}")
    set_option(add)
    add(
        "--vary", type=_range, nargs="+", action="extend", default=[], metavar="NAME=LOW:HIGH",
        help="parameters that each run draws anew",
    )  # fmt: skip
    add("--shape", type=count, nargs="+", metavar="N", help="the simulated grid")
    add("--every", type=count, help="simulator steps between frames")
    add("--transient", type=whole, metavar="STEPS", help="steps to discard first")
    add("--gaussian-noise", type=non_negative, nargs="+", metavar="SIGMA", help="added to inputs")


def _impaired(add: Add, systems: Sequence[str], default: str) -> None:
    _training(add, FRAME_METHODS, "1")
    add("--before", type=whole, metavar="N", help="of those, before the target (default: half)")
    _simulated(add, systems, default)
    add("--noise", type=non_negative, nargs="+", metavar="P", help="share of pixels set to 0 or 1")
    add("--blur", type=positive, nargs="+", metavar="M", help="cycles kept per 512 pixels")
    add("--undersample", type=count, nargs=1, metavar="K", help="every K-th pixel is recorded")
    add("--dead-pixels", type=non_negative, nargs="+", metavar="P", help="share of pixels lost")
    add("--electrodes", type=count, nargs="+", metavar="N", help="pixels kept of the grid")


def _restore(add: Add) -> None:
    _impaired(add, [name for name in SYSTEMS if name != "boids"], "bueno-orovio")


def _deformation(add: Add) -> None:
    _impaired(add, ["electro-mechanics"], "electro-mechanics")


def _cross_estimate(add: Add) -> None:
    add("--inputs", nargs="+", metavar="NAME", help="the measured fields (default: the first)")
    add("--outputs", nargs="+", metavar="NAME", help="those to estimate (default: the others)")
    _restore(add)


def _depth(add: Add) -> None:
    _training(add, DEPTH_METHODS, "32")
    add("--before", type=whole, metavar="N", help="of those, before the target (default: 0)")
    add("--past", action="store_true", help="the target is the last frame, as in live imaging")
    add("--layers", type=count, help="how many to reconstruct (default: 32)")
    add("--thickness", type=count, metavar="N", help="a slab this deep, instead of a cube")
    add("--sides", type=int, choices=(1, 2), default=1, help="faces of the slab that are seen")
    _simulated(add, MEDIA, "barkley")


def _pairs(add: Add) -> None:
    add("--inputs", type=Path, nargs="+", required=True, metavar="X", help="one file per run")
    add("--targets", type=Path, nargs="+", required=True, metavar="Y", help="what each should give")
    file_options(add)
    add("--target-variable", help="where it differs from --variable")
    add("--target-axes", help="where they differ from --axes")
    _training(add, FRAME_METHODS, "5 of a movie, 1 of unrelated images")


def _denoise(add: Add) -> None:
    add("recordings", type=Path, nargs="+", metavar="RECORDING", help="one file per run")
    file_options(add)
    _training(add, ["unet"], "13")


TASKS: dict[str, tuple[str, Callable[[Add], None]]] = {
    "restore": ("clean frames from impaired ones; by default, from noise of any level", _restore),
    "deformation": ("voltage from the change of area", _deformation),
    "cross-estimate": ("hidden fields from measured ones", _cross_estimate),
    "depth": ("the layers beneath a surface, from its movie", _depth),
    "pairs": ("your own targets from your own inputs", _pairs),
    "denoise": ("a clean movie from a noisy one alone", _denoise),
}


def reconstruct_options(add: Add) -> None:
    add("model", type=Path, help="a folder from `dynax train`")
    recording_options(add)
    add("--dt", type=positive, help="time between frames (default: the file's, or the model's)")
    add("--dx", type=positive, help="distance between pixels (default: the same)")
    add(
        "--units", choices=("auto", "model", "camera"), default="auto",
        help="model: take the recording as it is, unchecked; camera: map its range onto the "
        "model's (default: as it is, if the ranges agree)",
    )  # fmt: skip
    add("--all-frames", action="store_true", help="a volume at every frame, not just at one")
