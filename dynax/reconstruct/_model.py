"""A trained model, as a pure function and in its folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from dynax import nn
from dynax._errors import InputError
from dynax.core import cast_floats, keeps_precision
from dynax.reconstruct._blind import hidden_rows, hide
from dynax.reconstruct._encoding import Encoding, Instrument, Scaling, Window
from dynax.reconstruct._frames import with_field_axis
from dynax.reconstruct._intensity import Range
from dynax.reconstruct._networks import build_network
from dynax.reconstruct._task import Task
from dynax.reconstruct._windows import turned
from dynax.training import load_model, save_model

GPU_CELLS_AT_ONCE = 2**23
CPU_CELLS_AT_ONCE = 2**15


class Reconstructor(eqx.Module):
    """Estimates fields from frames in the units that it was trained on.

    `dynax.reconstruct.apply` also checks a recording's scale, and reads it piece by piece.
    """

    encoding: Encoding
    network: nn.Layer
    architecture: str = eqx.field(static=True)
    ranges: tuple[Range, ...] = eqx.field(static=True)

    @property
    def task(self) -> Task:
        return self.encoding.task

    @property
    def endings(self) -> tuple[str, ...]:
        """One for each block of `names`."""
        is_uncertain = isinstance(self.network, nn.Diffusion)
        return ("", "_spread", "_low", "_high") if is_uncertain else ("",)

    @property
    def names(self) -> tuple[str, ...]:
        """The outputs; then, from a diffusion model, their spreads and 90% intervals."""
        return tuple(name + ending for ending in self.endings for name in self.task.outputs)

    @keeps_precision
    def __call__(
        self, movie: Float[ArrayLike, "time *measured"]
    ) -> Float[Array, "estimates outputs *space"]:
        """The outputs at each of `frames_for` a movie, (time, *space) or (time, field, *space)."""
        array: Any = jnp.asarray(movie)
        frames: Any = with_field_axis(array, self.task.dimensions, len(self.task.inputs))
        wanted = np.array(self.frames_for(len(frames)))
        return self.at(frames, np.clip(wanted[:, None] + self.task.offsets, 0, len(frames) - 1))

    def frames_for(self, length: int, stride: int = 1) -> range:
        """The frames of a movie that get an estimate. Its first and last are repeated as needed."""
        if self.task.layers is None:
            return range(length)
        before, after = -stride * min(self.task.offsets), stride * max(self.task.offsets)
        if length <= before + after:
            raise InputError(
                f"the model needs {before + after + 1} frames, and the movie has {length}; record "
                "more, check its axes, or train with a shorter --window"
            )
        return range(before, length - after)

    @keeps_precision
    def at(
        self,
        frames: Float[ArrayLike, "time inputs *measured"],
        windows: Int[ArrayLike, "estimates frames"],
    ) -> Float[Array, "estimates outputs *space"]:
        """One estimate from the frames that each row names."""
        return _at(self._unranged(), jnp.asarray(frames), jnp.asarray(windows))

    def estimate(
        self, window: Window, key: PRNGKeyArray | None = None
    ) -> Float[Array, "outputs *space"]:
        """All of `names` at one frame; for a task with layers, as (name, depth, *space).

        The key draws a diffusion model's ensemble.
        """
        task = self.task
        window = window.astype(jnp.promote_types(window.dtype, jnp.float32))
        if not task.is_blind:
            channels = self._averaged(window, key)
            layers = [task.layers] if task.layers else []
            return channels.reshape(len(self.names), *layers, *channels.shape[1:])
        centre = task.offsets.index(0)
        even, odd = jax.vmap(lambda parity: self._averaged(hide(window, centre, parity), key))(
            jnp.arange(2)
        )
        return jnp.where(hidden_rows(window.shape[2:], 0), even, odd)

    def _averaged(
        self, window: Window, key: PRNGKeyArray | None
    ) -> Float[Array, "channels *space"]:
        if self.task.symmetry == "none" or not isinstance(self.network, nn.UNet):
            return self._channels(window, key)

        def mirrored(window: Window) -> Array:
            def one(choices: Array) -> Array:
                return turned(
                    self._channels(turned(window, choices, 2, "mirror")), choices, 2, "mirror"
                )

            choices = np.array([(0, x, y) for x in (0, 1) for y in (0, 1)], bool)
            together = None if jax.default_backend() == "cpu" else len(choices)
            return jax.lax.map(one, choices, batch_size=together).mean(0)

        if self.task.symmetry == "mirror":
            return mirrored(window)
        return (mirrored(window) + mirrored(window.mT).mT) / 2

    def _channels(
        self, window: Window, key: PRNGKeyArray | None = None
    ) -> Float[Array, "channels *space"]:
        encoding, network = self.encoding, self.network
        prepared = encoding.prepare(window)
        if jax.default_backend() == "gpu" and isinstance(network, nn.UNet | nn.Diffusion):
            network = cast_floats(network, jnp.dtype(jnp.bfloat16))
        if not isinstance(network, nn.Diffusion):
            return encoding.finish(prepared, network(prepared.features), window.dtype)
        median, spread, *ends = network.summary(prepared.features, key)
        median, *ends = (encoding.finish(prepared, x, window.dtype) for x in (median, *ends))
        spread = jnp.where(
            prepared.is_final,
            0,
            prepared.gain * spread * jnp.asarray(encoding.outputs.scale, window.dtype),
        )
        return jnp.concatenate([median, jnp.moveaxis(spread, -1, 0), *ends])

    def _unranged(self) -> "Reconstructor":
        """Without what differs between models that could share compiled code."""
        return dataclasses.replace(self, ranges=())

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        description = {
            "kind": "reconstructor",
            "task": dataclasses.asdict(self.task),
            "instrument": dataclasses.asdict(self.encoding.instrument),
            "network": json.loads(self.architecture),
            "ranges": [dataclasses.asdict(one) for one in self.ranges],
        }
        save_model(folder, self, description, force=force)


@eqx.filter_jit
def _at(model: Reconstructor, frames: Array, windows: Array) -> Array:
    most = CPU_CELLS_AT_ONCE if jax.default_backend() == "cpu" else GPU_CELLS_AT_ONCE
    cells = frames[0, 0].size * model.encoding.instrument.enlarge**model.task.dimensions
    if isinstance(model.network, nn.Diffusion):
        cells *= model.network.members
    cells *= model.task.layers or 1
    size = max(1, min(len(windows), most // cells))
    # Whole batches, since a remainder would be compiled separately.
    padded = jnp.pad(windows, ((0, -len(windows) % size), (0, 0)), "edge")
    return jax.lax.map(lambda rows: model.estimate(frames[rows]), padded, batch_size=size)[
        : len(windows)
    ]


def load(folder: str | Path) -> Reconstructor:
    """A model that `dynax train` or `Reconstructor.save` wrote."""

    def build(description: dict[str, Any]) -> Reconstructor:
        task = Task(**_with_tuples(description["task"]))
        instrument = Instrument(**_with_tuples(description["instrument"]))
        inputs, outputs = (Scaling(*jnp.ones((2, n))) for n in (len(task.inputs), task.channels))
        whitening = jnp.eye(len(task.offsets) * len(task.inputs))
        encoding = Encoding(
            task, instrument, inputs, outputs, whitening, jnp.ones((2, task.channels))
        )
        architecture = json.dumps(description["network"])
        network = build_network(architecture, jax.random.key(0))
        ranges = tuple(Range(**one) for one in description["ranges"])
        return Reconstructor(encoding, network, architecture, ranges)

    return load_model(folder, build)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}
