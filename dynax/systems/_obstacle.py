"""The solid parts of a flow's domain."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from dynax._errors import InputError
from dynax.core import Parameter, as_parameter, is_traced, require_positive
from dynax.systems._d2q9 import CX, CY

SMALLEST_SIDE = 3


class Obstacle(eqx.Module):
    """Solid cells on a grid of (y, x). All lengths are in cells.

    Args:
        mask: True where a cell is solid. It fixes array sizes, so it cannot be traced.
        distance: Each cell's distance from the surface, negative inside, which places the
            surface between cells. It has a gradient. By default the surface is halfway.
        radius: The length in the Reynolds number, and half of that in the force coefficients.
            By default half the height that the mask covers, or half the grid's if it is empty.
    """

    mask: Bool[ArrayLike, "y x"]
    distance: Float[ArrayLike, "y x"]
    radius: Parameter
    rim: Int[ArrayLike, " rim"]
    """Flat indices of the fluid cells beside the obstacle, the inlet or the outlet."""
    sides: Int[ArrayLike, " sides"]
    """Those of the other fluid cells in the first and last rows."""

    def __init__(
        self,
        mask: Bool[ArrayLike, "y x"],
        distance: Float[ArrayLike, "y x"] | None = None,
        radius: Parameter | None = None,
    ) -> None:
        self.mask = solid = _checked_mask(mask)
        self.distance = as_parameter(0.5 - solid if distance is None else distance)
        _check_distance(self.distance, solid)
        height = solid.any(axis=1).sum() or len(solid)
        self.radius = as_parameter(height / 2 if radius is None else radius)
        require_positive(radius=self.radius)

        is_rim = np.any([np.roll(solid, step, (0, 1)) for step in zip(CY, CX, strict=True)], 0)
        is_rim[:, [0, -1]] = True
        is_side = np.zeros_like(solid)
        is_side[[0, -1]] = True
        self.rim = np.flatnonzero(is_rim & ~solid).astype(np.int32)
        self.sides = np.flatnonzero(is_side & ~is_rim).astype(np.int32)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.mask)

    @classmethod
    def cylinders(cls, shape: Sequence[int], circles: Sequence[Sequence[float]]) -> "Obstacle":
        """Circles of (y, x, radius), with cell centres at whole numbers. The first sets Re."""
        if len(shape) != 2 or not len(circles) or any(np.shape(c) != (3,) for c in circles):
            raise InputError("cylinders need a shape (y, x) and a list of (y, x, radius)")
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        distances = [np.hypot(rows - y, columns - x) - radius for y, x, radius in circles]
        for circle, distance in zip(circles, distances, strict=True):
            if not (distance < 0).any():
                raise InputError(
                    f"the cylinder at (y, x, radius) = {tuple(circle)} covers no cell of a "
                    f"{tuple(shape)} grid; move or enlarge it"
                )
        distance = np.min(distances, axis=0)
        return cls(distance < 0, distance, circles[0][2])

    @classmethod
    def one_cylinder(cls, shape: Sequence[int] = (180, 520)) -> "Obstacle":
        """The cylinder of Herzog (2021), scaled to any grid."""
        return cls.cylinders(shape, [(shape[0] / 2, shape[1] / 4, min(shape) / 9)])

    @classmethod
    def three_cylinders(cls, shape: Sequence[int] = (360, 1040)) -> "Obstacle":
        """That cylinder on a domain twice as long and wide, with two more in its wake."""
        (height, length), radius = shape, min(shape) / 18
        places = [(1 / 2, 1 / 8, 1.0), (0.36, 0.3, 0.75), (0.62, 0.42, 1.25)]
        return cls.cylinders(shape, [(y * height, x * length, r * radius) for y, x, r in places])


def _checked_mask(mask: Bool[ArrayLike, "y x"]) -> np.ndarray:
    if is_traced(mask):
        raise InputError("an obstacle's mask cannot be traced; build it outside jit, vmap or grad")
    mask = np.asarray(mask)
    if mask.ndim != 2 or min(mask.shape) < SMALLEST_SIDE:
        raise InputError(
            f"an obstacle's mask needs axes (y, x) of {SMALLEST_SIDE} cells or more, "
            f"not shape {mask.shape}"
        )
    if not ((mask == 0) | (mask == 1)).all():
        raise InputError("an obstacle's mask must hold only true (solid) and false; threshold it")
    if mask.all(axis=0).any():
        raise InputError("the obstacle blocks a whole column; its mask must be true only in solids")
    return mask.astype(bool)


def _check_distance(distance: Float[ArrayLike, "y x"], mask: np.ndarray) -> None:
    if (shape := np.shape(distance)) != mask.shape:
        raise InputError(f"distance must have the mask's shape {mask.shape}, not {shape}")
    if is_traced(distance):
        return
    distance = np.asarray(distance)
    if not (np.isfinite(distance) & np.where(mask, distance <= 0, distance >= 0)).all():
        raise InputError("distance must be finite, negative inside the mask and positive outside")
