"""A track as a sum of basis functions of time, whose derivatives give velocity and acceleration."""

import functools
import itertools
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from dynax.analysis._tracks import Ordered, in_order
from dynax.core import keeps_precision

if TYPE_CHECKING:
    from pandas import DataFrame

CORE, MARGIN, FRAMES_PER_BASIS = 24, 12, 2
"""A long track is fitted in windows, of which only the middle is used."""
SMOOTHINGS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 100.0)
WIDTHS = (2.0, 4.0, 8.0)
"""In frames."""
WINDOWS_AT_ONCE = 256

Setting = tuple[float, float]
"""The smoothing and the width."""


class Trajectory(eqx.Module):
    """A parabola plus evenly spaced Gaussians in time."""

    weights: Float[Array, "3+bases axes"]
    centres: Float[Array, " bases"]
    width: Float[Array, ""]
    middle: Float[Array, ""]
    duration: Float[Array, ""]

    def basis(self, time: Float[ArrayLike, ""]) -> Float[Array, " 3+bases"]:
        scaled = (time - self.middle) / self.duration
        bumps = jnp.exp(-0.5 * ((time - self.centres) / self.width) ** 2)
        return jnp.concatenate([jnp.stack([jnp.ones_like(scaled), scaled, scaled**2]), bumps])

    def position(self, time: Float[ArrayLike, ""]) -> Float[Array, " axes"]:
        return (self.basis(time)[:, None] * self.weights).sum(axis=0)

    def velocity(self, time: Float[ArrayLike, ""]) -> Float[Array, " axes"]:
        return jax.jacfwd(self.position)(jnp.asarray(time, self.weights.dtype))

    def acceleration(self, time: Float[ArrayLike, ""]) -> Float[Array, " axes"]:
        return jax.jacfwd(self.velocity)(jnp.asarray(time, self.weights.dtype))


@keeps_precision
@eqx.filter_jit
def fit_trajectory(
    times: Float[ArrayLike, " points"],
    positions: Float[ArrayLike, "points axes"],
    bases: int,
    smoothing: Float[ArrayLike, ""] = 0.1,
    width: Float[ArrayLike, ""] | None = None,
) -> Trajectory:
    """Fit one track by least squares. It works under `vmap` and `grad`; rows of NaN are gaps.

    Args:
        bases: How many Gaussians span the times; from 4 up.
        smoothing: The noise of the positions, over the size of the path's bends. The larger it
            is, the nearer the fit comes to a parabola.
        width: Of the Gaussians, in time; by default 1.5 times their spacing.
    """
    positions = jnp.asarray(positions) * 1.0
    times = jnp.asarray(times, positions.dtype)
    is_known = jnp.isfinite(positions).all(axis=1)
    share = is_known / jnp.maximum(is_known.sum(), 1)
    spacing = jnp.ptp(times) / (bases - 3)
    middle = jnp.sum(share * times)
    duration = jnp.sqrt(jnp.sum(share * (times - middle) ** 2) + (spacing / 8) ** 2)
    centres = times.min() + spacing * (jnp.arange(bases, dtype=times.dtype) - 1)
    shape = (centres, jnp.asarray(1.5 * spacing if width is None else width), middle, duration)
    curve = Trajectory(jnp.zeros(()), *shape)
    # Two points fix no parabola: the slight penalties then choose the straight line.
    penalty = jnp.concatenate([jnp.array([0, 1e-6, 1e-4]), jnp.full(bases, smoothing)])
    design = jnp.concatenate([jax.vmap(curve.basis)(times) * is_known[:, None], jnp.diag(penalty)])
    q, r = jnp.linalg.qr(design.astype(positions.dtype))
    known = jnp.where(is_known[:, None], positions, 0)
    projected = jnp.dot(q[: len(times)].T, known, precision="highest")
    return Trajectory(jax.scipy.linalg.solve_triangular(r, projected), *shape)


def smooth_tracks(
    tracks: "DataFrame", dt: float = 1.0, smoothing: float | None = None, width: float | None = None
) -> "DataFrame":
    """The table with fitted positions, and with velocities `vx`… and accelerations `ax`….

    `smoothing` and `width` (in frames) are those of `fit_trajectory`, and by default those that
    best predict points that are held out. A velocity is NaN where a track has just one point,
    and an acceleration where it has two.
    """
    ordered = in_order(tracks)
    windows, window, slot = _windows(ordered)
    counts = np.isfinite(windows[..., 0]).sum(axis=1)
    origins = np.nanmean(windows, axis=1, keepdims=True)
    windows = (windows - origins).astype(np.float32)
    choices = itertools.product(
        [smoothing] if smoothing else SMOOTHINGS, [width] if width else WIDTHS
    )
    setting = _best_setting(windows[counts >= min(8, counts.max())], list(choices))
    fitted = _fit_windows(windows, setting)[window, :, slot].astype(float)
    fitted[:, 0] += origins[window, 0]
    columns = {}
    for order, prefix in enumerate(("", "v", "a")):
        for axis, values in zip(ordered.axes, fitted[:, order].T, strict=True):
            column = np.array(tracks[axis], float) if order == 0 else np.full(len(tracks), np.nan)
            column[ordered.rows] = np.where(counts[window] > order, values / dt**order, np.nan)
            columns[prefix + axis] = column
    return tracks.assign(**columns)


def _windows(ordered: Ordered) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The windows' positions, and each point's own window and place in it."""
    starts = np.flatnonzero(np.diff(ordered.track, prepend=-1))
    part, slot = np.divmod(ordered.frame - ordered.frame[starts][ordered.track], CORE)
    keys, window = np.unique(ordered.track * (part.max() + 2) + part, return_inverse=True)
    windows = np.full((len(keys), CORE + 2 * MARGIN, len(ordered.axes)), np.nan)
    for shift in (-1, 0, 1):
        other, place = np.clip(window + shift, 0, len(keys) - 1), slot + MARGIN - shift * CORE
        fits = (keys[other] == keys[window] + shift) & (place >= 0) & (place < windows.shape[1])
        windows[other[fits], place[fits]] = ordered.position[fits]
    return windows, window, slot + MARGIN


def _best_setting(windows: np.ndarray, choices: list[Setting]) -> Setting:
    windows = windows[:: len(windows) // WINDOWS_AT_ONCE + 1]
    is_held = (np.indices(windows.shape[:2]).sum(axis=0) % 5 == 0) & np.isfinite(windows[..., 0])
    is_held &= np.isfinite(np.roll(windows, 1, axis=1) + np.roll(windows, -1, axis=1))[..., 0]
    shown = np.where(is_held[..., None], np.nan, windows)
    errors = [np.abs(_fit_windows(shown, s)[:, 0] - windows)[is_held].sum() for s in choices]
    return choices[int(np.argmin(errors))]


def _fit_windows(windows: np.ndarray, setting: Setting) -> np.ndarray:
    """Position, velocity and acceleration, as (window, derivative, frame, axis)."""
    filled = np.resize(
        windows, (len(windows) + -len(windows) % WINDOWS_AT_ONCE, *windows.shape[1:])
    )
    blocks = filled.reshape(-1, WINDOWS_AT_ONCE, *windows.shape[1:])
    return np.concatenate([_derivatives(block, setting) for block in blocks])[: len(windows)]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None))
def _derivatives(positions: Array, setting: Setting) -> Array:
    times = jnp.arange(len(positions), dtype=positions.dtype)
    curve = fit_trajectory(times, positions, len(positions) // FRAMES_PER_BASIS + 3, *setting)
    parts = (curve.position, curve.velocity, curve.acceleration)
    return jnp.stack([jax.vmap(part)(times) for part in parts])
