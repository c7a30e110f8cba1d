"""Filters and interpolation, as the yardstick for restoration."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float
from scipy import ndimage

from dynax.reconstruct import fill_gaps
from dynax.reconstruct._gaps import laplacian

Frame = Float[np.ndarray, "y x"]
Filter = Callable[[Frame], Frame]

TRIAL_FRAMES = 2


def best_classical(
    family: str, level: float, measured: Float[np.ndarray, "frames y x"], truth: np.ndarray
) -> tuple[float, str]:
    """The least mean absolute error, and its method. It is chosen on test frames, to its gain."""

    def error(method: Filter, count: int) -> float:
        estimates = np.clip([method(frame) for frame in measured[:count]], truth.min(), truth.max())
        return float(np.abs(estimates - truth[:count]).mean())

    if family == "noise":
        methods = dict(_for_noise())
    else:
        methods = dict(_for_blur(truth) if family == "blur" else _for_lattice(int(level)))
    name = min(methods, key=lambda name: error(methods[name], TRIAL_FRAMES))
    return error(methods[name], len(truth)), name


def _for_noise() -> Iterator[tuple[str, Filter]]:
    for size in (3, 5, 9):
        yield f"median {size}", lambda frame, size=size: ndimage.median_filter(frame, size)
    for sigma in (1, 2, 4):
        yield f"Gaussian {sigma}", lambda frame, sigma=sigma: ndimage.gaussian_filter(frame, sigma)
    yield "biharmonic fill", _between_impulses


@jax.jit
def _between_impulses(frame: Frame) -> Frame:
    """Drops every pixel that reads 0 or 1, and bends a thin plate through the others."""
    is_known = ((frame != 0) & (frame != 1))[None]
    start = fill_gaps(jnp.where(is_known, frame, jnp.nan))

    def bending(images: Array) -> Array:
        return laplacian(laplacian(images)) * ~is_known

    return (start + cg(bending, -bending(start), tol=1e-6, maxiter=1000)[0])[0]  # pyright: ignore


def _for_blur(truth: np.ndarray) -> Iterator[tuple[str, Filter]]:
    """No filter brings back modes that are gone, but more contrast steepens the fronts."""
    high = np.quantile(truth, 0.85)
    yield "clipping", lambda frame: frame
    for gain in (1.1, 1.25, 1.5, 2, 4):
        yield (
            f"contrast {gain}",
            lambda x, gain=gain: np.minimum(high / 2 + gain * (x - high / 2), np.maximum(x, high)),
        )


def _for_lattice(stride: int) -> Iterator[tuple[str, Filter]]:
    def spline(frame: Frame, order: int) -> Frame:
        places = np.indices(frame.shape) / stride
        return ndimage.map_coordinates(
            frame[::stride, ::stride], places, order=order, mode="nearest"
        )

    for order in (0, 1, 2, 3, 5):
        yield f"spline {order}", lambda frame, order=order: spline(frame, order)
