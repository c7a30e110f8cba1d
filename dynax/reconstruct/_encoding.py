"""From measured frames to a network's input, and from its output back to the data's units."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dynax.reconstruct._gaps import fill_gaps, laplacian, relax, spread
from dynax.reconstruct._task import Task

Window = Float[Array, "frames inputs *measured"]
Estimate = Float[Array, "channels *space"]
Channels = Float[Array, "*space channels"]

NEAR_A_LIMIT = 0.004
"""In standard deviations."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Instrument:
    """What the examples show of how the inputs were measured."""

    enlarge: int = 1
    """The outputs have this many times the cells along each axis."""
    stuck: tuple[float, ...] = ()
    """Values that a cell shows when it has failed, and so count as missing."""
    has_gaps: bool = False
    restores: bool = False
    """The first outputs are the inputs' own quantities, so the network only corrects them."""
    is_exact: bool = False
    """Measured values of those need no correction."""
    is_dense: bool = False
    """So many are exact that interpolation errs only where the field bends."""
    relaxations: int = 0
    """The steps by which the interpolation is moved towards a thin plate."""
    is_raw: bool = False
    """The network gets the frames as they are, as the papers' networks do."""


class Scaling(eqx.Module):
    """`(value − offset) / scale` of each field is of order one."""

    offset: Float[Array, " fields"]
    scale: Float[Array, " fields"]

    def apply(self, values: Float[Array, "*any fields"]) -> Float[Array, "*any fields"]:
        wide = values.astype(jnp.promote_types(values.dtype, jnp.float32))
        offset, scale = (jnp.asarray(x, wide.dtype) for x in (self.offset, self.scale))
        return ((wide - offset) / scale).astype(jnp.float32)

    def undo(self, values: Float[Array, "*any fields"]) -> Float[Array, "*any fields"]:
        offset, scale = (jnp.asarray(x, values.dtype) for x in (self.offset, self.scale))
        return values * scale + offset


class Prepared(NamedTuple):
    features: Channels
    guess: Channels
    """What the network's output is added to."""
    is_final: Bool[Array, "*space channels"]
    """Where the guess needs no correction."""
    gain: Float[Array, "*space 1"]
    """What the network's output is multiplied by."""


class Encoding(eqx.Module):
    task: Task = eqx.field(static=True)
    instrument: Instrument = eqx.field(static=True)
    inputs: Scaling
    outputs: Scaling
    whitening: Float[Array, "features features"]
    """Decorrelates the frames and fields, whose small differences hold the motion."""
    limits: Float[Array, "2 channels"]
    """The scaled values at which outputs saturate, or infinities. Estimates are clipped to them."""

    @property
    def features(self) -> int:
        has_masks = self.instrument.has_gaps and not self.instrument.is_raw
        per_input = len(self.task.offsets) * (1 + has_masks) + self.instrument.is_dense
        return len(self.task.inputs) * per_input

    @property
    def corrects(self) -> bool:
        """Whether the residuals are the errors of a guess, and so show where there is work."""
        return self.instrument.restores and not self.task.is_blind and not self.task.layers

    def prepare(self, window: Window) -> Prepared:
        task, instrument = self.task, self.instrument
        for level in () if instrument.is_raw else instrument.stuck:
            window = jnp.where(window == level, jnp.nan, window)
        images = jnp.moveaxis(self.inputs.apply(jnp.moveaxis(window, 1, -1)), -1, 1)
        images = images.reshape(-1, *window.shape[2:])
        if instrument.is_raw:
            space = [instrument.enlarge * size for size in images.shape[1:]]
            nothing = jnp.zeros((*space, task.channels), jnp.float32)
            features = jnp.nan_to_num(jnp.moveaxis(images, 0, -1))
            return Prepared(features, nothing, nothing != 0, nothing[..., :1] + 1)

        images = spread(images, instrument.enlarge)
        known = ~jnp.isnan(images)
        if instrument.has_gaps:
            images = relax(fill_gaps(images), known, instrument.relaxations)
        values, known = (jnp.moveaxis(x, 0, -1) for x in (images, known))
        features = jnp.matmul(values, self.whitening, precision="highest")
        if instrument.has_gaps:
            features = jnp.concatenate([features, known - 0.5], -1, jnp.float32)

        restored = len(task.inputs) * instrument.restores
        first = task.offsets.index(0) * len(task.inputs)
        rest = [(0, 0)] * task.dimensions + [(0, task.channels - restored)]
        guess, known = (jnp.pad(x[..., first : first + restored], rest) for x in (values, known))
        gain = jnp.ones_like(guess[..., :1])
        if instrument.is_dense:
            bend, gain = _bending(guess)
            features = jnp.concatenate([features, bend], -1)
        return Prepared(features, guess, known & instrument.is_exact, gain)

    def residual(self, prepared: Prepared, target: Estimate) -> Channels:
        """What the network should give; NaN where that does not matter."""
        wanted = self.outputs.apply(jnp.moveaxis(target, 0, -1)) - prepared.guess
        return jnp.where(prepared.is_final, jnp.nan, wanted / prepared.gain)

    def at_limit(self, target: Estimate) -> Int[Array, "*space channels"]:
        """−1 at the lower limit, 1 at the upper, and 0 between."""
        scaled, (low, high) = self.outputs.apply(jnp.moveaxis(target, 0, -1)), self.limits
        return (scaled > high - NEAR_A_LIMIT).astype(jnp.int8) - (scaled < low + NEAR_A_LIMIT)

    def finish(self, prepared: Prepared, output: Channels, dtype: jnp.dtype) -> Estimate:
        scaled = prepared.guess + jnp.where(prepared.is_final, 0, prepared.gain * output)
        scaled = jnp.where(prepared.is_final, scaled, jnp.clip(scaled, *self.limits))
        return jnp.moveaxis(self.outputs.undo(scaled.astype(dtype)), -1, 0)


def _bending(guess: Channels) -> tuple[Channels, Float[Array, "*space 1"]]:
    """The curvature, brought to order one, and a gain that grows with it.

    Flat regions then stay free of the network's own jitter, which would exceed their error.
    """
    curvature = laplacian(jnp.moveaxis(guess, -1, 0))
    nearby = jnp.abs(curvature).mean(0, keepdims=True)
    for _ in range(4):
        nearby += laplacian(nearby) / (2 * guess.ndim - 1)
    size = jnp.sqrt(nearby + 0.01)
    return jnp.moveaxis(curvature / size, 0, -1), 0.3 * size[0, ..., None]
