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
FAINTEST, MOST_ASKED = 0.15, 0.5
"""The range of the brightness that is asked of a new particle, unless the noise asks for more."""
SETTLED = 0.002
"""The search ends when a pass adds less than this share of the particles."""
LOOSER = 1.3
"""The tolerance grows by this after two passes, for spots that a neighbour has displaced."""
UPSET = 0.05
"""Once this share is new, all particles are refined together again."""


class Scene:
    """The particles found so far in one frame's images, and the residual that they leave."""

    def __init__(self, optics: Optics, images: Float[Array, "camera y x"], capacity: int) -> None:
        self.optics, self.images, self.residual, self.capacity = optics, images, images, capacity
        self.particles = new_particles(np.empty((0, 3)), len(optics.cameras))
        self.clutter, self.unsettled, self.misses = 0.0, 0, 0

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
        fitted, self.residual = self._refine(self.images, old, sweeps, judge_from, level=True)
        self.particles, self.unsettled = alive(fitted), 0
        if len(self.particles.track):
            self.clutter = float(np.median(self.particles.clutter))
        else:
            self.clutter = float(
                np.mean(_middle(self.residual).std(axis=(1, 2)) / self.optics.gain)
            )

    def add(self, new: Particles, sweeps: int = 4) -> int:
        """Refine particles against the residual, best first, and keep those that hold up."""
        known = self.particles.position
        new = select(
            new,
            ~is_repeat(self.optics, np.concatenate([known, new.position]), len(known)),
        )
        if not len(new.track):
            return 0
        new = shuffled(new, len(new.track))
        new, self.residual = self._refine(self.residual, new, sweeps, sweeps // 2)
        self.particles = join(self.particles, new := alive(new))
        self.unsettled += len(new.track)
        return len(new.track)

    def search(self, passes: int, first_camera: int = 0, learn: bool = False) -> None:
        """Add particles from the residual, walking the lines of each camera in turn."""
        counts = [len(self.particles.track)]
        for turn in range(passes):
            source = (first_camera + turn) % len(self.optics.cameras)
            added = self.add(self._candidates(source, LOOSER if turn > 1 else 1.0))
            if self.unsettled > UPSET * len(self.particles.track):
                if learn:
                    self.learn()
                self.fit(3)
            counts.append(len(self.particles.track))
            gains = [added] if turn < 3 else [added, (counts[-1] - counts[-4]) / 3]
            # A particle may have a peak of its own in one camera only.
            has_tried_all = turn >= (len(self.optics.cameras) if learn else 1) or not added
            if has_tried_all and min(gains) <= SETTLED * counts[-1] / (10 if learn else 1):
                break

    def learn(self, among: np.ndarray | slice = slice(None)) -> None:
        """Measure the optics again. The residual is out of date until the next `fit`."""
        chosen = select(self.particles, among)
        if len(chosen.track) < FEWEST:
            return
        optics = improve_shape(self.optics, chosen, self.residual)
        count, now = len(chosen.track), self.particles
        ratio = np.array([*map(typical, chosen.brightness.T)], np.float32) ** (count / (count + 20))
        ratio = np.maximum(ratio, optics.least_gain / optics.gain)
        noise = measure_noise(self.residual, optics.gain)
        self.optics = optics.but(gain=optics.gain * ratio, noise=noise)
        self.particles = now._replace(brightness=now.brightness / ratio, usual=now.usual / ratio)

    def _refine(
        self, images: Array, some: Particles, sweeps: int, judge_from: int, level: bool = False
    ) -> tuple[Particles, Array]:
        self.capacity = max(self.capacity, len(some.track))
        flags = {"level": level, "lenient": self.misses > 0}
        return refine(
            self.optics,
            images,
            some,
            sweeps,
            judge_from=judge_from,
            capacity=self.capacity,
            **flags,
        )

    def _candidates(self, source: int, looseness: float) -> Particles:
        optics = self.optics.but(tolerance=looseness * self.optics.tolerance)
        cameras, height, width = size = self.images.shape
        # The level holds the mean light of the particles not yet found: twice their variance.
        lift = 2.5 * max(self.clutter**2 - optics.relative_noise.mean() ** 2, 0)
        peaks = find_peaks(optics, self.residual, FAINT_PEAK, min(0.7 * self.least, 0.3), lift)
        rays = peaks.pixel[(peaks.camera == source) & (peaks.significance > CLEAR_PEAK)]
        if not len(rays):
            return select(self.particles, slice(0))
        table = nearest_map(peaks, size, float(optics.tolerance) + 1)
        self.misses = _misses_allowed(optics, peaks, size)
        found = match(optics, table, source, rays, self.misses)
        found = select(found, found.scatter < 1.25 * optics.tolerance / WIDTHS)
        found = best_claims(found, width, shared=int(cameras > 3))
        column, row = np.round(np.nan_to_num(found.pixel)).astype(int).transpose(2, 0, 1)
        places = np.arange(cameras), row.clip(0, height - 1), column.clip(0, width - 1)
        is_found = np.isfinite(found.pixel[..., 0])
        heights = np.asarray(self.residual)[places] / optics.gain * is_found
        return new_particles(
            found.position,
            cameras,
            brightness=(heights.sum(axis=1) / is_found.sum(axis=1)).clip(FAINTEST)[:, None],
            offset=found.disparity * (self.optics.slack > 0),
            least=0.75 * self.least,  # until its neighbours have given back its light
        )


def alive(particles: Particles) -> Particles:
    return select(particles, particles.brightness[:, 0] > 0)


def typical(brightness: Float[np.ndarray, " n"]) -> float:
    """Half of the light is in brighter spots, so any number of faint ghosts hardly changes it."""
    ordered = np.sort(brightness)
    return float(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])


def measure_noise(
    images: Float[Array, "camera y x"], gain: Float[np.ndarray, " camera"]
) -> Float[np.ndarray, " camera"]:
    """A sensor's stripes make its noise larger on the scale of a spot than on that of a pixel.

    So do particles that are not yet found, so stripes count only while they are faint.
    """
    middle = _middle(images)
    sums = middle[:, :-1:2] + middle[:, 1::2]
    low, high = np.quantile(sums[..., :-1:2] + sums[..., 1::2], [0.02275, 0.5], axis=(1, 2))
    coarse = np.minimum((high - low) / 4, 0.06 * gain)
    return np.maximum([pixel_noise(image) for image in middle], coarse)


def _middle(images: Float[Array, "camera y x"]) -> Float[np.ndarray, "camera rows columns"]:
    rows, columns = (slice(max(0, n // 2 - 192), n // 2 + 192) for n in images.shape[1:])
    return np.asarray(images)[:, rows, columns]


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
    enough = (n for n in range(3, size[0]) if pairs * third ** (n - 2) * size[0] < 10)
    return min(size[0] - next(enough, size[0]), size[0] // 3)
