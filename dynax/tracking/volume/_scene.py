"""Iterative reconstruction of one frame: match what is left, refine, remove ghosts, and again."""

import numpy as np
from jaxtyping import Array, Float

from dynax.tracking._settings import pixel_noise
from dynax.tracking.volume._match import WIDTHS, best_claims, match
from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._particles import (
    Particles,
    is_repeat,
    join,
    new_particles,
    select,
    shuffled,
)
from dynax.tracking.volume._peaks import Peaks, find_peaks, nearest_map
from dynax.tracking.volume._refine import refine
from dynax.tracking.volume._shape import FEWEST, improve_shape

SIGNIFICANCE = 4.5
"""Of a particle in all cameras together, in standard deviations of the residual."""
FAINT_PEAK, CLEAR_PEAK = 2.3, 3.0
"""The significance of the peaks that can be matched, and of those whose lines are walked."""
FAINTEST, MOST_ASKED = 0.15, 0.55
"""The range of the brightness that is asked of a new particle, unless the noise asks for more."""
SETTLED = 0.002
"""The search ends when a pass adds less than this share of the particles."""
UPSET = 0.05
"""Once this share is new, all particles are refined together again."""


class Scene:
    """The particles found so far in one frame's images, and the residual that they leave."""

    def __init__(self, optics: Optics, images: Float[Array, "camera y x"], capacity: int) -> None:
        self.optics, self.images, self.residual, self.capacity = optics, images, images, capacity
        self.particles = new_particles(np.empty((0, 3)), len(optics.cameras))
        self.clutter, self.unsettled = 0.0, 0

    @property
    def least(self) -> float:
        """The brightness that tells a particle from noise and from unexplained neighbours."""
        optics = self.optics
        unit = SIGNIFICANCE / np.sqrt(np.pi * np.sum(optics.sigma**2))
        crowded = np.clip(unit * self.clutter, FAINTEST, MOST_ASKED)
        return float(max(unit * optics.relative_noise.mean(), crowded))

    def fit(self, sweeps: int, judge_from: int = 1) -> None:
        """Refine all particles together, and the background's level."""
        old = self.particles
        old = old._replace(least=np.where(old.track < 0, np.float32(self.least), old.least))
        self.capacity = max(self.capacity, len(old.track))
        options = {"judge_from": judge_from, "level": True, "capacity": self.capacity}
        fitted, self.residual = refine(self.optics, self.images, old, sweeps, **options)
        self.particles, self.unsettled = alive(fitted), 0
        if len(self.particles.track):
            self.clutter = float(np.median(self.particles.clutter))

    def add(self, new: Particles, sweeps: int = 4) -> int:
        """Refine particles against the residual, best first, and keep those that hold up."""
        known = self.particles.position
        new = select(
            new,
            ~is_repeat(np.concatenate([known, new.position]), len(known), self.optics.resolution),
        )
        if not len(new.track):
            return 0
        options = {"judge_from": sweeps // 2, "capacity": self.capacity}
        new = shuffled(new, len(new.track))
        new, self.residual = refine(self.optics, self.residual, new, sweeps, **options)
        self.particles = join(self.particles, new := alive(new))
        self.unsettled += len(new.track)
        return len(new.track)

    def search(self, passes: int, first_camera: int = 0, learn: bool = False) -> None:
        """Add particles from the residual, walking the lines of each camera in turn."""
        cameras, idle = len(self.optics.cameras), 0
        for turn in range(passes):
            before = len(self.particles.track)
            self.add(self._candidates((first_camera + turn) % cameras))
            if self.unsettled > UPSET * len(self.particles.track):
                if learn:
                    self.learn()
                self.fit(3)
            count = len(self.particles.track)
            idle = idle + 1 if count - before <= SETTLED * count else 0
            if idle >= (2 if learn and count else 1) and (turn or count == before):
                break

    def learn(self, among: np.ndarray | slice = slice(None)) -> None:
        """Measure the optics again. The residual is out of date until the next `fit`."""
        chosen = select(self.particles, among)
        if len(chosen.track) < FEWEST:
            return
        optics = improve_shape(self.optics, chosen, self.residual)
        typical = np.median(chosen.brightness, axis=0) ** (
            len(chosen.track) / (len(chosen.track) + 20)
        )
        self.optics = optics.but(gain=optics.gain * typical, noise=measure_noise(self.residual))
        now = self.particles
        self.particles = now._replace(
            brightness=now.brightness / typical, usual=now.usual / typical
        )

    def _candidates(self, source: int) -> Particles:
        optics, size = self.optics, self.images.shape
        peaks = find_peaks(optics, self.residual, FAINT_PEAK, min(0.7 * self.least, 0.3))
        rays = peaks.pixel[(peaks.camera == source) & (peaks.significance > CLEAR_PEAK)]
        if not len(rays):
            return select(self.particles, slice(0))
        table = nearest_map(peaks, size, float(optics.tolerance) + 1)
        found = match(optics, table, source, rays, _misses_allowed(optics, peaks, size))
        found = select(found, found.scatter < 1.25 * optics.tolerance / WIDTHS)
        found = best_claims(found, size[2])
        camera = np.arange(size[0])
        column, row = np.round(np.nan_to_num(found.pixel)).astype(int).transpose(2, 0, 1)
        pixels = np.asarray(self.residual)[
            camera, row.clip(0, size[1] - 1), column.clip(0, size[2] - 1)
        ]
        heights = np.where(np.isnan(found.pixel[..., 0]), np.nan, pixels / optics.gain)
        return new_particles(
            found.position,
            size[0],
            brightness=np.nanmedian(heights, axis=1, keepdims=True).clip(FAINTEST)
            if len(row)
            else 0,
            offset=found.disparity * (optics.slack > 0),
            least=self.least,
        )


def alive(particles: Particles) -> Particles:
    return select(particles, particles.brightness[:, 0] > 0)


def measure_noise(images: Float[Array, "camera y x"]) -> Float[np.ndarray, " camera"]:
    """From the middle of each image."""
    middle = tuple(slice(max(0, size // 2 - 192), size // 2 + 192) for size in images.shape[1:])
    return np.array([pixel_noise(image[middle]) for image in np.asarray(images)])


def crowding(peaks: Peaks, size: tuple[int, ...]) -> float:
    """The peaks per pixel around a typical peak."""
    if not len(peaks.camera):
        return 0.0
    column, row = (peaks.pixel.clip(0) // 64).astype(int).T
    counts = np.bincount((peaks.camera * (size[1] // 64 + 1) + row) * (size[2] // 64 + 1) + column)
    return float((counts * (counts - 1.0)).sum() / counts.sum() / 64**2)


def _misses_allowed(optics: Optics, peaks: Peaks, size: tuple[int, ...]) -> int:
    """Cameras may lack a peak, as long as the others are unlikely to agree by chance."""
    density, tolerance = crowding(peaks, size), float(optics.tolerance)
    pairs, third = density * max(size) * 2 * tolerance, density * np.pi * tolerance**2
    enough = (n for n in range(3, size[0]) if pairs * third ** (n - 2) * size[0] < 2)
    return min(size[0] - next(enough, size[0]), size[0] // 3)
