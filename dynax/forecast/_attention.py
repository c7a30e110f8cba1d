"""Which parts of its input a hybrid attends to."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Float

from dynax._errors import InputError
from dynax.core import cast_floats, keeps_precision, require_count, simulate
from dynax.forecast._forecaster import Frame, Frames
from dynax.forecast._hybrid import Hybrid

PROBES = 16


@keeps_precision
def attention_map(
    model: Hybrid, past: Float[ArrayLike, "time fields *space"], ahead: int = 0
) -> Frames:
    """A weight from 0 to 1 for each value of `model.recent(past)`.

    With `ahead` = 0 it is the map of Herzog (2021): the reconstruction error's gradient, taken
    back through the bottleneck to the input, where it is positive. Otherwise it is how strongly
    each value moves the forecast that many steps ahead.
    """
    ahead, past = require_count("ahead", ahead, least=0), model.recent(past)
    if not ahead and (model.autoencoder.encoder is None or model.reader is not None):
        raise InputError(
            "this hybrid's bottleneck is exact, or is not fed by the frames themselves, so there "
            "is no reconstruction error to trace; pass ahead=1 or more"
        )
    return _attention(cast_floats(model, past.dtype), past, ahead)


@eqx.filter_jit
def _attention(model: Hybrid, past: Frames, ahead: int) -> Frames:
    def reconstruction_error(frames: Frames) -> Float[jax.Array, ""]:
        return jnp.abs(
            jax.vmap(model.decode)(model.encode(frames)).reshape(past.shape) - past
        ).mean()

    def forecast(frames: Frames) -> Frame:
        return model.output(simulate(model, model.start(frames), ahead, throw=False).final)

    if ahead:
        # The norms of the Jacobian's columns, from its products with random signs.
        frame, backwards = jax.vjp(forecast, past)
        signs = jax.random.rademacher(jax.random.key(0), (PROBES, *frame.shape), frame.dtype)
        weights = jnp.linalg.norm(jax.vmap(backwards)(signs)[0], axis=0)
    else:
        weights = jnp.maximum(jax.grad(reconstruction_error)(past), 0)
    return weights / jnp.maximum(weights.max(), jnp.finfo(weights.dtype).tiny)
