"""Each method's network for a task, and how it is trained."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from dynax._errors import InputError
from dynax.reconstruct._encoding import Encoding
from dynax.reconstruct._networks import describe_network
from dynax.reconstruct._plan import Plan
from dynax.reconstruct._task import Task


@dataclasses.dataclass(frozen=True)
class Method:
    describe: Callable[[Encoding, Plan], str]
    is_raw: bool = False
    """Whether it goes without our interpolation, whitening and residual output."""
    power: int = 1
    """Of the error in the loss."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Where they differ from the plan's."""


def _shape(encoding: Encoding) -> dict[str, int]:
    task = encoding.task
    return {"inputs": encoding.features, "outputs": task.channels, "dimensions": task.dimensions}


def _unet(encoding: Encoding, plan: Plan) -> str:
    # A patch must not squeeze many inputs into few channels.
    widths = [max(width, min(2 * plan.widths[0], encoding.features)) for width in plan.widths]
    return describe_network(
        "unet", **_shape(encoding), widths=widths, blocks=plan.blocks, patch=plan.patch
    )


def _autoencoder(encoding: Encoding, plan: Plan) -> str:
    enlarge = encoding.instrument.enlarge
    return describe_network("autoencoder", **_shape(encoding), width=plan.filters, enlarge=enlarge)


METHODS: dict[str, Method | None] = {
    "unet": Method(_unet),
    "autoencoder": Method(_autoencoder, is_raw=True),
    "esn": None,
}


def choose_method(name: str, task: Task) -> Method | None:
    """None stands for the echo state network, which is not trained by descent."""
    known = {"unet": METHODS["unet"]} if task.is_blind else METHODS
    if name not in known:
        raise InputError(f"the method for {task.name} must be {' or '.join(known)}, not {name!r}")
    return known[name]
