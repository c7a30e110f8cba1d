"""What is known of how particles are imaged."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from dynax.cameras import Corrected, build_camera, describe_camera
from dynax.cameras._models import QUADRATIC, SOLOFF_POWERS, monomials
from dynax.tracking._detect import DIAMETER_IN_SIGMAS
from dynax.tracking.volume._region import Region

QUIETEST = 0.02
"""Of a particle's brightness: the shape of its image is known no better."""
NUMBERS = ("shape", "gain", "least_gain", "noise", "tolerance", "slack")


class Optics(eqx.Module):
    """The cameras, and what the images have told about them. `survey` measures it."""

    cameras: tuple[Corrected, ...]
    region: Region
    shape: Float[np.ndarray, "camera term 3"]
    """A spot is exp(−(a·x² + 2b·xy + c·y²)/2), with a, b and c quadratic in the scaled position."""
    gain: Float[np.ndarray, " camera"]
    """The height of a typical particle's spot in grey levels, which is a brightness of 1."""
    least_gain: Float[np.ndarray, " camera"]
    """Or ever fainter ghosts would lower the gain, which would let in fainter ones."""
    noise: Float[np.ndarray, " camera"]
    """In grey levels."""
    tolerance: Float[np.ndarray, ""]
    """How many pixels a spot may lie from its particle's projection."""
    slack: Float[np.ndarray, ""]
    """The standard deviation of the errors that remain in the calibration, in pixels."""
    window: int = eqx.field(static=True)
    """The side of the square of pixels that a spot covers."""

    @property
    def sigma(self) -> Float[np.ndarray, " camera"]:
        """The spots' standard deviation in pixels, in the middle of the region."""
        a, b, c = self.shape[:, 0].T
        return np.maximum(a * c - b * b, 1e-6) ** -0.25

    @property
    def diameter(self) -> float:
        return float(DIAMETER_IN_SIGMAS * self.sigma.mean())

    @property
    def correction(self) -> float:
        """The root mean square of what self-calibration adds, amid the particles."""
        terms = np.asarray(
            monomials(np.indices((3, 3, 3)).reshape(3, -1).T / 2 - 0.5, SOLOFF_POWERS)
        )
        shifts = np.array([terms @ camera.correction.coefficients for camera in self.cameras])
        return float(np.sqrt(2 * np.mean(shifts**2)))

    @property
    def relative_noise(self) -> Float[np.ndarray, " camera"]:
        return (self.noise / self.gain).clip(QUIETEST)

    def but(self, **changes: Any) -> "Optics":
        """A copy. Numbers become float32 arrays, so that compiled code is reused."""
        for name in changes.keys() & set(NUMBERS):
            changes[name] = np.asarray(changes[name], np.float32)
        return dataclasses.replace(self, **changes)

    def arrays(self) -> dict[str, Any]:
        cameras = json.dumps([describe_camera(camera) for camera in self.cameras])
        own = {name: getattr(self, name) for name in NUMBERS}
        return own | self.region._asdict() | {"window": self.window, "cameras": cameras}

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any]) -> "Optics":
        cameras = tuple(map(build_camera, json.loads(str(arrays["cameras"]))))
        region = Region(*(np.asarray(arrays[name]) for name in Region._fields))
        own = (np.asarray(arrays[name]) for name in NUMBERS)
        return Optics(cameras, region, *own, window=int(arrays["window"]))


def round_shape(sigma: Float[np.ndarray, " camera"]) -> Float[np.ndarray, "camera term 3"]:
    shape = np.zeros((len(sigma), len(QUADRATIC), 3), np.float32)
    shape[:, 0, ::2] = sigma[:, None] ** -2.0
    return shape


def window_for(sigma: float) -> int:
    return max(4, round(5.8 * sigma))
