"""The forecasts that any other has to beat."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.core import Parameter, as_parameter, require_count, require_positive
from dynax.forecast._forecaster import AbstractForecaster, Frame, Frames, jittered, per_field
from dynax.forecast._series import Series, as_runs, field_rms, field_scales, split_end, windows
from dynax.forecast._skill import backtest, digits
from dynax.forecast._sparse import triangle

Delays = Float[Array, "lags modes"]

MOST_INPUTS = 256
RIDGES = (1e-24, 1e-12, 1e-8, 1e-5, 1e-3)


class Persistence(AbstractForecaster):
    """Tomorrow will be like today."""

    dt: Parameter = eqx.field(converter=as_parameter)
    noise: Float[Array, " fields"] = eqx.field(default=0.0, converter=as_parameter)

    history: ClassVar[int] = 1

    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> Frame:
        return jittered(jnp.asarray(past)[-1:], self.noise, key)[0]

    def step(self, state: Frame, t: Float[Array, ""] | float = 0.0) -> Frame:
        return state

    def output(self, state: Frame) -> Frame:
        return state


class Autoregression(AbstractForecaster):
    """The leading principal components, each a linear function of their recent past."""

    weights: Float[Array, "lags modes modes"]
    offset: Float[Array, " modes"]
    modes: Float[Array, "modes fields *space"]
    mean: Frame
    scale: Float[Array, " fields"]
    noise: Float[Array, " fields"]
    dt: Parameter

    prefers_float64: ClassVar[bool] = True

    @property
    def history(self) -> int:
        return len(self.weights)

    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> Delays:
        past = jittered(jnp.asarray(past)[-self.history :], self.noise, key)
        scaled = (past - jnp.asarray(self.mean, past.dtype)) / per_field(self.scale, past[0])
        modes = jnp.asarray(self.modes, past.dtype).reshape(len(self.modes), -1)
        return jnp.matmul(scaled.reshape(len(past), -1), modes.T, precision="highest")

    def step(self, state: Delays, t: Float[Array, ""] | float = 0.0) -> Delays:
        weights, offset = (jnp.asarray(x, state.dtype) for x in (self.weights, self.offset))
        latest = jnp.tensordot(state, weights, precision="highest") + offset
        return jnp.concatenate([state[1:], latest[None]])

    def output(self, state: Delays) -> Frame:
        modes, mean = (jnp.asarray(x, state.dtype) for x in (self.modes, self.mean))
        scaled = jnp.tensordot(state[-1], modes, 1, precision="highest")
        return mean + per_field(self.scale, scaled) * scaled


def fit_persistence(series: Series, dt: float) -> Persistence:
    pairs = windows(as_runs(series), 2, 256)
    return Persistence(dt, field_rms(pairs[:, 1] - pairs[:, 0]))


def fit_autoregression(series: Series, dt: float, *, modes: int = 48) -> Autoregression:
    """Fit by least squares. The lags and the ridge are those that best forecast the last fifth."""
    require_positive(dt=dt)
    runs = as_runs(series, 12)
    frames, scale = windows(runs, 1, 512)[:, 0].astype(float), field_scales(runs)[1]
    mean, spread = frames.mean(axis=0), scale.reshape(-1, *[1] * (frames.ndim - 2))

    def flat(frames: np.ndarray) -> np.ndarray:
        return ((frames - mean) / spread).reshape(len(frames), -1)

    basis = np.linalg.svd(flat(frames), full_matrices=False)[2][: require_count("modes", modes)]
    most = max(1, min(MOST_INPUTS // len(basis), max(map(len, runs)) // 5))
    training, held_out = split_end(runs, 0.2, most)
    delays = windows([flat(run) @ basis.T for run in training], most + 1, 20_000)
    table = np.column_stack([np.ones(len(delays)), delays.reshape(len(delays), -1)])
    square, count = triangle(table) / np.sqrt(len(table)), len(basis)

    def fitted(lags: int, ridge: float) -> Autoregression:
        used = [0, *range(1 + (most - lags) * count, 1 + most * count)]
        left, singular, right = np.linalg.svd(square[:, used], full_matrices=False)
        solution = np.zeros((1 + most * count, count))
        inverse = singular / (singular**2 + ridge * singular[0] ** 2)
        solution[used] = (right.T * inverse) @ left.T @ square[:, -count:]
        errors = ((table[:256, :-count] @ solution - delays[:256, -1]) @ basis).reshape(
            -1, *mean.shape
        )
        parts = (
            solution[1:].reshape(most, count, count),
            solution[0],
            basis.reshape(-1, *mean.shape),
        )
        return Autoregression(*parts, mean, scale, field_rms(errors) * scale, np.float64(dt))  # pyright: ignore

    leads = int(np.clip((max(map(len, held_out)) - most) // 2, 1, 200))
    stretches = windows(held_out, most + leads, max(1, min(16, 2**22 // (leads * mean.size))))
    lags = sorted({min(most, n) for n in (1, 2, 4, 12, 32, 96, most)})
    with jax.enable_x64(True):
        candidates = (fitted(n, ridge) for n in lags for ridge in RIDGES)
        return max(candidates, key=lambda model: digits(backtest(model, stretches, leads, scale)))
