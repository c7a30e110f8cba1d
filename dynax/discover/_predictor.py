"""A learned field as the tracker's guide."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax._errors import InputError
from dynax.core import cast_floats, require_positive
from dynax.discover._model import NeuralODE, in_precision
from dynax.discover._trajectories import Trajectories, spread

HISTORY, EXAMPLES = 5, 8192
OUTLIER = 5.0
"""In median distances. A greater miss is a wrong link, and must not widen every search."""


class FieldPredictor(eqx.Module):
    """A `tracking.Predictor`: a field, corrected by how the track has strayed from it."""

    model: NeuralODE
    substeps: int = eqx.field(static=True)
    """The model's steps in a frame."""
    gains: Float[Array, "known misses"]
    """For each number of known misses, the weight of each in the next."""
    covariances: Float[Array, "known axes axes"]
    history: int = eqx.field(static=True, default=HISTORY)

    def __call__(
        self, positions: Float[Array, "history axes"]
    ) -> tuple[Float[Array, " axes"], Float[Array, "axes axes"]]:
        expected, misses = self.followed(positions)
        is_known = ~jnp.isnan(misses[:, 0])
        correction = jnp.sum(self.gains[is_known.sum(), :, None] * jnp.nan_to_num(misses), axis=0)
        return expected + correction, self.covariances[is_known.sum()]

    def followed(
        self, positions: Float[Array, "history axes"]
    ) -> tuple[Float[Array, " axes"], Float[Array, "misses axes"]]:
        """Where the field goes from the last position, and by how much it missed the others."""
        model, order = cast_floats(self.model, positions.dtype), self.model.layout.order
        dt = self.substeps * model.dt

        def next_after(before: Array, state: Array) -> Array:
            if order == 2:
                chord = jnp.concatenate([state, (state - before) / dt])
                speed_up = jnp.split(model.vector_field(chord), 2)[1]
                state = chord.at[len(state) :].add(dt / 2 * speed_up)
            moved = jax.lax.fori_loop(0, self.substeps, lambda _, x: model.step(x), state)
            return moved[: len(before)]

        expected = jax.vmap(next_after)(
            positions[: len(positions) - order + 1], positions[order - 1 :]
        )
        return expected[-1], positions[order:] - expected[:-1]


def field_predictor(
    model: NeuralODE, data: Trajectories, dt: float | None = None
) -> FieldPredictor:
    """Calibrate a predictor on tracks like those that it will guide.

    Args:
        model: A field of q, or of q and its velocity.
        data: They show how far to trust the field, and how far a track's own past.
        dt: The time between frames: a multiple of the data's interval, and by default that.
    """
    layout, dt = model.layout, data.interval if dt is None else dt
    require_positive(dt=dt)
    if (layout.order == 2 and not layout.p_is_velocity) or layout.axes != data.axes:
        raise InputError("a tracker sees only positions; fit the field to these tracks without p")
    stride, substeps = max(1, round(dt / data.interval)), int(np.ceil(dt / model.longest_dt - 0.01))
    data = data.cut_at_gaps(1.5 * data.interval)
    starts = spread(np.flatnonzero(data.left >= stride * HISTORY), EXAMPLES)
    if len(starts) < 4 * HISTORY:
        raise InputError(f"too few tracks last {HISTORY + 1} frames without a gap; record more")
    positions = data.q[starts[:, None] + stride * np.arange(HISTORY + 1)].astype(np.float32)
    model = eqx.tree_at(lambda model: model.dt, model, np.asarray(dt / max(substeps, 1)))
    model = in_precision(model, np.dtype(np.float32))
    blank = FieldPredictor(model, max(substeps, 1), jnp.zeros(()), jnp.zeros(()))
    misses = np.asarray(_misses(blank, jnp.asarray(positions)), float)
    sizes = np.linalg.norm(misses, axis=2).max(axis=1)
    misses = misses[sizes <= OUTLIER * np.median(sizes)]

    count = misses.shape[1] - 1
    gains, covariances = np.zeros((count + 1, count)), []
    for known in range(count + 1):
        past, latest = np.moveaxis(misses[:, count - known : count], 1, 2), misses[:, -1]
        gain = np.linalg.lstsq(past.reshape(latest.size, known), latest.ravel())[0]
        gains[known, count - known :], rest = gain, latest - past @ gain
        floor = np.diag((1e-6 * np.abs(data.q).max(axis=0)) ** 2)
        covariances.append(rest.T @ rest / len(rest) + floor)
    weights, spreads = (jnp.asarray(np.array(x), jnp.float32) for x in (gains, covariances))
    return FieldPredictor(model, blank.substeps, weights, spreads)


@eqx.filter_jit
def _misses(predictor: FieldPredictor, positions: Array) -> Array:
    return jax.vmap(predictor.followed)(positions)[1]
