"""What every forecaster offers beyond being a stepper."""

import abc
import math
from operator import attrgetter
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import Stepper, cast_floats, is_traced, precision_of, require_count, simulate

Frame = Float[Array, "fields *space"]
Frames = Float[Array, "time fields *space"]


class AbstractForecaster(Stepper):
    """A stepper that builds its state from the recent past, and says what a state looks like."""

    history: eqx.AbstractVar[int]
    """How many frames `start` reads."""
    prefers_float64: ClassVar[bool] = False
    """Whether `predict` computes in float64 for float32 data too, where JAX lets it."""

    @abc.abstractmethod
    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> PyTree[Array]:
        """The state at the last frame: the most likely, or with a key a member of an ensemble."""

    @abc.abstractmethod
    def output(self, state: PyTree[Array]) -> Frame:
        """The latest frame of a state."""

    @property
    def least_history(self) -> int:
        """How few frames `start` can do with."""
        return self.history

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
        keys = None if key is None else key[None]
        return self.predict_each(past[None], frames, keys)[0]  # pyright: ignore[reportIndexIssue]

    def predict_each(
        self,
        pasts: Float[ArrayLike, "starts time fields *space"],
        frames: int,
        keys: PRNGKeyArray | None = None,
    ) -> Float[Array, "starts frames fields *space"]:
        """`predict` from many pasts at once."""
        shape, frames = jnp.shape(pasts)[1:], require_count("frames", frames)
        if len(shape) < 2 or shape[0] < self.least_history:
            raise InputError(
                f"this forecaster starts from (time, fields, *space) with at least "
                f"{self.least_history} frames, not from shape {shape}"
            )
        widen = self.prefers_float64 and not is_traced((self, pasts, keys))
        with jax.enable_x64(True) if widen else precision_of(pasts, self):
            recent = jnp.asarray(pasts[:, -self.history :])  # pyright: ignore
            return _predict(self, recent, frames, keys, widen)

    def with_noise_times(self, factor: float) -> "AbstractForecaster":
        """A copy whose ensembles set out wider, if it has a `noise` to scale."""
        if not hasattr(self, "noise"):
            return self
        return eqx.tree_at(attrgetter("noise"), self, replace_fn=lambda noise: noise * factor)


def per_field(values: Float[ArrayLike, " fields"], frame: Frame) -> Float[Array, "fields *ones"]:
    """One value for each field, in a frame's precision and ready to broadcast against it."""
    return jnp.asarray(values, frame.dtype).reshape(-1, *[1] * (frame.ndim - 1))


def jittered(past: Frames, noise: Float[ArrayLike, " fields"], key: PRNGKeyArray | None) -> Frames:
    """The past as another recording with this noise might have seen it."""
    if key is None:
        return past
    return past + per_field(noise, past[0]) * jax.random.normal(key, past.shape, past.dtype)


@eqx.filter_jit
def _predict(
    model: AbstractForecaster, pasts: Array, frames: int, keys: PRNGKeyArray | None, widen: bool
) -> Array:
    dtype = jnp.promote_types(pasts.dtype, jnp.float32)
    pasts = pasts.astype(jnp.float64 if widen else dtype)
    model = cast_floats(model, pasts.dtype)

    def one(past: Frames, key: PRNGKeyArray | None) -> Frames:
        steps, observe = math.ceil(frames / model.block), eqx.Partial(type(model).frames, model)
        run = simulate(model, model.start(past, key), steps, every=1, observe=observe, throw=False)
        return run.ys.reshape(-1, *run.ys.shape[2:])[:frames].astype(dtype)

    return jax.vmap(one)(pasts, keys)
