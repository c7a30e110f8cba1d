"""The shape and the brightness of the spots, from what the fitted particles leave unexplained."""

import numpy as np
from jaxtyping import Array, Float

from dynax.cameras._models import QUADRATIC, monomials
from dynax.tracking.volume._optics import Optics, window_for
from dynax.tracking.volume._particles import Particles, select
from dynax.tracking.volume._refine import patches, shape_at
from dynax.tracking.volume._region import views

FEWEST, MOST = 5, 3000
EVENNESS = 300.0
"""The shape varies across the volume only as far as more than this many particles say so."""


def improve_shape(
    optics: Optics, particles: Particles, residual: Float[Array, "camera y x"]
) -> Optics:
    """One Gauss-Newton step for each camera's spot shape, as a function of the position."""
    if (count := len(particles.position)) < FEWEST:
        return optics
    some = select(particles, slice(None, None, count // MOST + 1))
    centre = np.moveaxis(views(optics.cameras, some.position)[0] + some.offset, 0, -1)
    shape = shape_at(optics, some.position)
    index, x, y, spot = patches(centre, shape, optics.window, residual.shape)
    left = np.asarray(residual).ravel()[index] / optics.gain[:, None]
    brightness = some.brightness.T
    slopes = -0.5 * np.stack([x * x, 2 * x * y, y * y]) * spot
    # A change of width is known only as far as one of brightness cannot mimic it.
    slopes -= spot * (slopes * spot).sum(1, keepdims=True) / ((spot * spot).sum(0) + 1e-6)
    slopes *= brightness
    weight = 1 / ((left**2).mean(0) + np.median(left**2) + (0.1 * brightness) ** 2)
    stiffness = np.einsum("ipcn,jpcn,cn->cnij", slopes, slopes, weight)
    pull = np.einsum("ipcn,pcn,cn->cni", slopes, left, weight)

    terms = np.asarray(monomials(optics.region.scaled(some.position), QUADRATIC), float)
    pairs = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    better, size = optics.shape.astype(float), 3 * len(QUADRATIC)
    for camera, (own, force) in enumerate(zip(stiffness, pull, strict=True)):
        normal = (pairs.T @ own.reshape(-1, 9)).reshape(len(QUADRATIC), -1, 3, 3)
        ridge = np.outer(np.arange(len(QUADRATIC)) > 0, EVENNESS * np.diag(own.mean(0))) / 30
        normal = normal.transpose(0, 2, 1, 3).reshape(size, size) + np.diag(ridge.ravel())
        step = np.linalg.lstsq(normal, (terms.T @ force - ridge * better[camera]).ravel())[0]
        limit = 0.4 * better[camera, 0, ::2].min()
        better[camera] += step.reshape(-1, 3) * limit / max(np.abs(step).max(), limit)
    optics = optics.but(shape=better)
    # Each window is compiled, so it does not follow every small change.
    sigma = float(optics.sigma.max())
    is_fit = window_for(0.9 * sigma) <= optics.window <= window_for(1.15 * sigma)
    return optics if is_fit else optics.but(window=window_for(sigma))
