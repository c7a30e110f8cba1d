"""Timed currents into the first field."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from dynax._errors import InputError
from dynax.core import Parameter, as_parameter, require_count, require_positive


class Stimulus(eqx.Module):
    """Adds `amplitude · region` to du/dt for `duration` after each of the `onsets`.

    A step gets the part of a pulse that overlaps it. The charge therefore does not depend on
    the time step, and the timing has a gradient.
    """

    region: Float[Array, "*grid"] = eqx.field(converter=as_parameter)
    onsets: Float[Array, "..."] = eqx.field(converter=as_parameter)
    duration: Parameter = eqx.field(default=1.0, converter=as_parameter)
    amplitude: Parameter = eqx.field(default=1.0, converter=as_parameter)

    def __check_init__(self) -> None:
        require_positive(duration=self.duration)
        if jnp.ndim(self.duration) or jnp.ndim(self.amplitude):
            raise InputError("a stimulus has one duration and amplitude; vary its region instead")

    def charge(self, times: Float[Array, " steps"], dt: Parameter) -> Float[Array, " steps"]:
        """What a step from each of the times adds to u, where the region is 1."""
        since = times[:, None] - jnp.ravel(self.onsets)
        overlap = jnp.clip(since + dt, 0, self.duration) - jnp.clip(since, 0, self.duration)
        return self.amplitude * overlap.sum(axis=1)


def pacing(
    region: Float[ArrayLike, "*grid"],
    period: Parameter,
    beats: int,
    *,
    start: Parameter = 0.0,
    duration: Parameter = 1.0,
    amplitude: Parameter = 1.0,
) -> Stimulus:
    """A train of pulses, one each `period`."""
    require_positive(period=period)
    onsets = [start + beat * period for beat in range(require_count("beats", beats))]
    return Stimulus(region, onsets, duration, amplitude)


def s1_s2(
    s1: Stimulus, region: Float[ArrayLike, "*grid"], delay: Parameter
) -> tuple[Stimulus, Stimulus]:
    """A stimulus, and one like it in another region `delay` after its last pulse."""
    require_positive(delay=delay)
    return s1, Stimulus(region, s1.onsets.max() + delay, s1.duration, s1.amplitude)
