"""Each method's network for a task, and how it is trained."""

import dataclasses
from collections.abc import Callable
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


def _shape(encoding: Encoding) -> dict[str, int]:
    task = encoding.task
    return {"inputs": encoding.features, "outputs": task.channels, "dimensions": task.dimensions}


def _levels(encoding: Encoding, plan: Plan) -> dict[str, Any]:
    sizes = {name: getattr(plan, name) for name in ("widths", "blocks", "patch", "rim")}
    return _shape(encoding) | sizes


def _unet(encoding: Encoding, plan: Plan) -> str:
    return describe_network("unet", **_levels(encoding, plan))


def _diffusion(encoding: Encoding, plan: Plan) -> str:
    sampling = {"steps": plan.sampling_steps, "members": plan.members}
    return describe_network("diffusion", **_levels(encoding, plan), **sampling)


def _autoencoder(encoding: Encoding, plan: Plan) -> str:
    enlarge = encoding.instrument.enlarge
    return describe_network("autoencoder", **_shape(encoding), width=plan.filters, enlarge=enlarge)


def _volume(task: Task) -> dict[str, Any]:
    return {"inputs": len(task.inputs), "outputs": len(task.outputs), "layers": task.layers}


def _volume_autoencoder(encoding: Encoding, plan: Plan) -> str:
    task, frames = encoding.task, len(encoding.task.offsets)
    return describe_network(
        "volume-autoencoder", **_volume(task), frames=frames, width=plan.filters
    )


def _st_lstm(encoding: Encoding, plan: Plan) -> str:
    return describe_network("st-lstm", **_volume(encoding.task), width=2 * plan.filters)


FOR_ANY_TASK: dict[str, Method | None] = {"unet": Method(_unet)}
FOR_CLEAN_TARGETS = FOR_ANY_TASK | {"diffusion": Method(_diffusion, power=2)}
FOR_FRAMES = FOR_CLEAN_TARGETS | {"autoencoder": Method(_autoencoder, is_raw=True), "esn": None}
FOR_VOLUMES = FOR_CLEAN_TARGETS | {
    "autoencoder": Method(_volume_autoencoder, is_raw=True),
    "st-lstm": Method(_st_lstm, is_raw=True),
}


def choose_method(name: str, task: Task) -> Method | None:
    """None stands for the echo state network, which is not trained by descent."""
    known = FOR_ANY_TASK if task.is_blind else FOR_VOLUMES if task.layers else FOR_FRAMES
    if name not in known:
        raise InputError(f"the method for {task.name} must be {' or '.join(known)}, not {name!r}")
    return known[name]
