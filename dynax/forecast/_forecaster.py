"""What every forecaster offers beyond being a stepper."""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import Stepper, cast_floats, precision_of, require_count, simulate

Frame = Float[Array, "fields *space"]
Frames = Float[Array, "time fields *space"]


class AbstractForecaster(Stepper):
    """A stepper that builds its state from the recent past, and says what a state looks like."""

    history: eqx.AbstractVar[int]
    """How many frames `start` reads."""

    @abc.abstractmethod
    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> PyTree[Array]:
        """The state at the last frame: the most likely, or with a key a member of an ensemble."""

    @abc.abstractmethod
    def output(self, state: PyTree[Array]) -> Frame:
        """The latest frame of a state."""

    @property
    def block(self) -> int:
        """How many frames one step makes. They are `dt / block` apart."""
        return 1

    def frames(self, state: PyTree[Array]) -> Frames:
        """All the frames that the latest step made."""
        return self.output(state)[None]

    def predict(
        self,
        past: Float[ArrayLike, "time fields *space"],
        frames: int,
        key: PRNGKeyArray | None = None,
    ) -> Frames:
        """The frames that follow `past`, in its precision. After a blow-up they are not finite."""
        shape = jnp.shape(past)
        if len(shape) < 2 or shape[0] < self.history:
            raise InputError(
                f"this forecaster starts from (time, fields, *space) with at least "
                f"{self.history} frames, not from shape {shape}"
            )
        frames = require_count("frames", frames)
        with precision_of(past, self):
            return _predict(self, jnp.asarray(past)[-self.history :], frames, key)


@eqx.filter_jit
def _predict(
    model: AbstractForecaster, past: Frames, frames: int, key: PRNGKeyArray | None
) -> Frames:
    past = past.astype(jnp.promote_types(past.dtype, jnp.float32))
    model = cast_floats(model, past.dtype)
    steps, frames_of = (
        math.ceil(frames / model.block),
        jax.tree_util.Partial(type(model).frames, model),
    )
    run = simulate(model, model.start(past, key), steps, every=1, observe=frames_of, throw=False)
    return run.ys.reshape(-1, *run.ys.shape[2:])[:frames]
