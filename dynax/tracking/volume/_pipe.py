"""The synthetic pipe flow of Herzog (2021), chapter 5."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from dynax.cameras import Pinhole
from dynax.tracking.volume._region import views
from dynax.tracking.volume._score import Points
from dynax.tracking.volume._synthetic import camera_rig, render

PIXEL = 3.8 / 7
"""In millimetres: the thesis's particles move 3.8 mm, or 7 pixels, in a frame."""
FULL_SIZE = 920
RADII, SPREAD, OUTER_SHARE = (0.35, 0.21), 0.05, 18 / 28
"""Of the two streams, in sides of the cube."""
BRIGHTNESS, FLICKER = (800.0, 1200.0), 0.05


@dataclasses.dataclass(frozen=True)
class PipeFlow:
    """Two annular streams that spiral in opposite directions along X, seen by four cameras.

    Indexing gives a frame's images, and `truth` its particles. Lengths are millimetres.
    """

    density: float = 0.05
    """Particles per pixel around the average particle's image."""
    step: float = 7.0
    """Pixels a frame."""
    frames: int = 30
    size: int = FULL_SIZE
    """The cube's side in pixels. The pipe shrinks with it, and pixels and steps do not."""
    signal_to_noise: float = 5.0
    """The mean height of a spot, over the standard deviation of each pixel's noise."""
    seed: int = 0

    @functools.cached_property
    def cameras(self) -> tuple[Pinhole, ...]:
        return camera_rig(self.size * PIXEL, self.size)

    @functools.cached_property
    def count(self) -> int:
        """The particles in each frame."""
        sample, cell = self._start(20_000, np.random.default_rng(0))[0], self.size / 30
        cells = np.floor(views(self.cameras, sample)[0] / cell) @ [1, 1000]
        counts = [np.unique(own, return_counts=True)[1] for own in cells.T]
        pairs = np.mean([(n * (n - 1.0)).sum() for n in counts]) / len(sample) ** 2
        return round(self.density * cell**2 / pairs)

    def __len__(self) -> int:
        return self.frames

    def __iter__(self) -> Iterator[Float[np.ndarray, "camera y x"]]:
        return map(self.__getitem__, range(self.frames))

    def __getitem__(self, frame: int) -> Float[np.ndarray, "camera y x"]:
        frame = range(self.frames)[frame]
        random = np.random.default_rng([self.seed, 1, frame])
        brightness = self._motion[2] * random.normal(1, FLICKER, self._motion[2].shape)
        noise = np.mean(BRIGHTNESS) / self.signal_to_noise
        key = jax.random.key(random.integers(2**31))
        points = self._motion[0][frame].astype(np.float32)
        return np.asarray(
            render(self.cameras, points, np.float32(brightness), noise=noise, key=key)
        )

    def truth(self, frame: int) -> Points:
        return Points(frame, self._motion[1][frame], self._motion[0][frame])

    def _start(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Positions, and each particle's way along X."""
        is_outer = random.random(count) < OUTER_SHARE
        radius = np.where(is_outer, *RADII) + SPREAD * random.normal(size=count).clip(-2.9, 2.9)
        angle = random.uniform(0, 2 * np.pi, count)
        unit = [random.random(count) - 0.5, radius * np.sin(angle), radius * np.cos(angle)]
        return np.stack(unit, axis=1) * self.size * PIXEL, np.where(is_outer, 1.0, -1.0)

    @functools.cached_property
    def _motion(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions and identities by frame, and brightnesses by camera."""
        random, side = np.random.default_rng([self.seed, 0]), self.size * PIXEL
        position, way = self._start(self.count, random)
        scale = random.uniform(0.95, 1.05, (self.count, 3)) * way[:, None] * self.step * PIXEL

        def velocity(at: np.ndarray) -> np.ndarray:
            angle = np.arctan2(at[:, 1], at[:, 2])
            return scale * np.stack([2 + 0 * angle, np.cos(angle), -np.sin(angle)], 1) / np.sqrt(5)

        identity, positions, identities = np.arange(self.count), [], []
        for _ in range(self.frames):
            positions.append(position)
            identities.append(identity)
            # The midpoint rule keeps the radii, and so the density, which Euler's would not.
            position = position + velocity(position + velocity(position) / 2)
            has_left = np.abs(position[:, 0]) > side / 2
            position[:, 0] -= has_left * way * side
            identity = identity + has_left * self.count
        brightness = random.uniform(*BRIGHTNESS, (len(self.cameras), self.count))
        return np.array(positions), np.array(identities), brightness
