"""Measure the optics from a few frames, correct the calibration, and notice swapped cameras."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from dynax._errors import InputError
from dynax.cameras import Camera, Corrected, Soloff
from dynax.cameras._models import SOLOFF_POWERS, monomials
from dynax.tracking._detect import DIAMETER_IN_SIGMAS
from dynax.tracking._settings import fit_detector
from dynax.tracking.volume._background import Cleaner, fit_cleaner, without_level
from dynax.tracking.volume._match import Matches, best_claims, match
from dynax.tracking.volume._optics import Optics, round_shape, window_for
from dynax.tracking.volume._particles import join, select
from dynax.tracking.volume._peaks import Peaks, find_peaks, nearest_map
from dynax.tracking.volume._region import common_view, views
from dynax.tracking.volume._scene import crowding, measure_noise, typical

SAMPLES, RAYS = 9, 3000
FEWEST_RAYS = 12
"""With fewer spots than this, a lack of matches says nothing about the cameras."""
LEAST_TOLERANCE, UNTESTED_TOLERANCE, MOST_TOLERANCE = 1.0, 2.0, 8.0
SCATTERS = 0.05 * 1.2 ** np.arange(27)
ROUNDS = 6
POINTS_PER_TERM = 8

_without_level = jax.jit(without_level, static_argnums=1)


class _Agreement(NamedTuple):
    """How well the cameras' peaks meet in space, beyond what chance gives."""

    matches: Matches
    """Those within the scatter."""
    scatter: float
    excess: float
    """How many particles that is in a frame."""
    is_real: bool
    chance: float
    """The share of the matches that chance accounts for."""


class Setup(NamedTuple):
    optics: Optics
    clean: Cleaner


class _Trial(NamedTuple):
    setup: Setup
    peaks: list[Peaks]
    agreement: _Agreement | None
    """None if there are too few spots to tell."""

    @property
    def particles(self) -> float:
        return self.agreement.excess if self.agreement and self.agreement.is_real else 0.0

    @property
    def spots(self) -> float:
        return _spots(self.peaks)


def survey(
    frames: Any,
    cameras: Sequence[Camera],
    *,
    volume: Float[ArrayLike, "3 2"] | None = None,
    diameter: float | None = None,
    tolerance: float | None = None,
    self_calibrate: bool = True,
    invert: bool = False,
    mask: Bool[np.ndarray, "camera y x"] | None = None,
    background: Literal["median", "minimum"] | None = None,
) -> Setup:
    """All that the tracker needs to know, from up to nine frames spread over a recording.

    Args:
        frames: Anything with a length, whose items are images by (camera, y, x).
        volume: The lowest and highest X, Y and Z to search. By default all that the cameras see.
        diameter: A first guess at a spot's width in pixels.
        tolerance: How many pixels a spot may lie from its particle's projection.
        self_calibrate: Correct the cameras by the particles, where that is significant.
        invert: The particles are dark.
        mask: Where to look. Pixels that are NaN are left out too.
        background: Subtract this statistic of each pixel, in place of the automatic choice.
    """
    if not len(frames):
        raise InputError("there are no frames to track")
    samples = [np.asarray(frames[n]) for n in _spread(len(frames), SAMPLES)]
    for sample in samples:
        check_cameras(cameras, sample.shape)
    size = samples[0].shape
    if len({sample.shape for sample in samples}) > 1 or (mask is not None and mask.shape != size):
        raise InputError(f"every frame and the mask must have the first frame's image size, {size}")
    if not any(map(_has_light, samples)):
        samples = [np.asarray(next(filter(_has_light, frames), samples[0]))]

    blank, ones = Soloff(np.zeros((len(SOLOFF_POWERS), 2))), np.ones(size[0], np.float32)
    cameras = tuple(Corrected(camera, blank) for camera in cameras)
    region = common_view(cameras, size[1:], volume)
    one = np.ones((), np.float32)
    optics = Optics(
        cameras, region, round_shape(ones), ones, 0 * ones, ones, one, np.zeros_like(one), window=4
    )

    def trial(clean: Cleaner) -> _Trial:
        width = diameter or _diameter(samples, clean)
        sigma = max(width / DIAMETER_IN_SIGMAS, 0.5)
        own = optics.but(shape=round_shape(sigma * ones), window=window_for(sigma))
        own, peaks = _brightness(own.but(tolerance=tolerance or UNTESTED_TOLERANCE), samples, clean)
        if sum(int((found.camera == 0).sum()) for found in peaks) < FEWEST_RAYS:
            return _Trial(Setup(own, clean), peaks, None)
        widest = 0.35 / np.sqrt(max(crowding(found, size) for found in peaks) + 1e-9)
        own = own.but(tolerance=max(np.clip(widest, 1, MOST_TOLERANCE), tolerance or 0))
        return _Trial(Setup(own, clean), peaks, _agreement(own, peaks, size))

    best = trial(clean := fit_cleaner(samples, invert, mask, background))
    if background is None and clean.still is not None:
        # Particles that hardly move are part of the still pattern, and must not go with it.
        plain = trial(dataclasses.replace(clean, still=None))
        # A target left in view agrees in part with any cameras, and must not hide their faults.
        is_minor = plain.spots < 0.6 * best.spots and plain.particles < 0.1 * best.spots
        best = plain if plain.particles > 1.15 * best.particles and not is_minor else best
    (optics, clean), peaks, agreement = best
    if agreement is None:
        return best.setup
    _check_order(optics, peaks, size, agreement)
    for _ in range(ROUNDS * self_calibrate):
        if (corrected := _corrected(optics, agreement.matches)) is None:
            break
        optics, agreement = corrected, _agreement(corrected, peaks, size)
    # Noise and overlapping neighbours displace peaks too, and the refinement undoes that.
    usual = optics.relative_noise.mean() ** 2 + 1.5 * crowding(peaks[0], size) + 0.05**2
    spread = np.mean(agreement.matches.scatter**2) if agreement.chance < 0.1 else 0
    slack = np.sqrt(max(spread - usual, 0))
    measured = np.clip(2.2 * agreement.scatter + 3 * slack, LEAST_TOLERANCE, optics.tolerance)
    return Setup(optics.but(tolerance=tolerance or measured, slack=slack), clean)


def _spread(length: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, count).round().astype(int)).tolist()


def _spots(peaks: Sequence[Peaks]) -> float:
    """In the first camera's average frame."""
    return sum(int((frame.camera == 0).sum()) for frame in peaks) / max(len(peaks), 1)


def _has_light(frame: ArrayLike) -> bool:
    return all(np.diff(np.nan_to_num(image)).any() for image in np.asarray(frame))


def _diameter(samples: Sequence[np.ndarray], clean: Cleaner) -> float:
    lit = itertools.islice(filter(_has_light, samples), 2)
    images = [np.asarray(clean(sample))[0] for sample in lit]
    return fit_detector(images, threshold=0).diameter if images else 1.0


def check_cameras(cameras: Sequence[Camera], size: tuple[int, ...]) -> None:
    if len(cameras) < 2:
        raise InputError("positions in space need two cameras or more")
    if len(size) != 3 or size[0] != len(cameras):
        raise InputError(
            f"a frame must hold one image for each of the {len(cameras)} cameras, as (camera, y, "
            f"x), but its shape is {size}"
        )
    for number, camera in enumerate(cameras, 1):
        if camera.image_shape not in (None, size[1:]):
            raise InputError(
                f"camera {number} was calibrated for an image size of {camera.image_shape}, but "
                f"its images are {size[1:]}; give uncropped images, or calibrate again"
            )


def _brightness(
    optics: Optics, frames: Sequence[np.ndarray], clean: Cleaner
) -> tuple[Optics, list[Peaks]]:
    """The noise and the typical spot's height, and the clear peaks of enough frames."""
    peaks: list[Peaks] = []
    noises = []
    for frame in filter(_has_light, frames):
        images = _without_level(clean(frame), optics.window)
        top = np.asarray(images).max(axis=(1, 2))
        if not (top > 1e-4 * np.abs(np.nan_to_num(frame[:, ::8, ::8])).max()).all():
            continue
        # Until the gain is known, the brightest pixel stands in, with room for one far too bright.
        rough = optics.but(gain=top / 4, noise=measure_noise(images, top / 4))
        found = find_peaks(rough, images, 4.0, 0.2)
        peaks.append(found._replace(brightness=found.brightness * rough.gain[found.camera]))
        noises.append(rough.noise)
        if sum(len(p.camera) for p in peaks) > RAYS * len(top):
            break
    if not peaks:
        return optics.but(gain=optics.gain, noise=0 * optics.gain), []
    whole, noise = join(*peaks), np.median(np.stack(noises), axis=0)
    # Chance gives this many peaks of 4 standard deviations, and they are the faintest.
    chance, gain, faintest = int(1e-4 * len(peaks) * np.prod(np.shape(frames[0])[1:])), [], []
    for camera in range(len(noise)):
        own = select(whole, whole.camera == camera)
        heights = np.sort(own.brightness)
        heights = heights[min(chance, int((own.significance < 4.8).sum())) :]
        gain.append(typical(heights) if len(heights) else max(10 * noise[camera], 1e-6))
        faintest.append(heights[0] if len(heights) else np.inf)
    peaks = [select(p, p.brightness >= np.array(faintest)[p.camera]) for p in peaks]
    peaks = [p._replace(brightness=p.brightness / np.array(gain)[p.camera]) for p in peaks]
    return optics.but(gain=gain, least_gain=0.6 * np.array(gain), noise=noise), peaks


def _matches(optics: Optics, peaks: Sequence[Peaks], size: tuple[int, ...], rays: int) -> Matches:
    found = []
    for frame in peaks:
        pixels = frame.pixel[frame.camera == 0]
        pixels = pixels[:: len(pixels) * len(peaks) // rays + 1]
        table = nearest_map(frame, size, float(optics.tolerance) + 1)
        found.append(best_claims(match(optics, table, 0, pixels), size[2]))
    return join(*found)


def _agreement(
    optics: Optics,
    peaks: Sequence[Peaks],
    size: tuple[int, ...],
    rays: int = RAYS,
    only: int | None = None,
) -> _Agreement:
    """Chance is measured by moving the images in a way that no move in space can undo.

    With `only`, just that camera's image moves, which tells whether it agrees with the others.
    """
    jacobian = views(optics.cameras, optics.region.centre[None])[1].reshape(-1, 3)
    apart = np.random.default_rng(0).normal(size=len(jacobian))
    apart -= jacobian @ np.linalg.lstsq(jacobian, apart)[0]
    apart = (apart * 5 * optics.tolerance / np.linalg.norm(apart) * size[0] ** 0.5).reshape(-1, 2)
    if only is not None:
        apart = 1.5 * optics.tolerance * np.outer(np.arange(size[0]) == only, [1, 1])
    moved = [frame._replace(pixel=frame.pixel + apart[frame.camera]) for frame in peaks]
    real, chance = (_matches(optics, frames, size, rays) for frames in (peaks, moved))
    found, expected = (np.searchsorted(np.sort(m.scatter), SCATTERS) for m in (real, chance))
    excess = found - expected
    spots = [int((frame.camera == 0).sum()) for frame in peaks]
    walked = max(1, sum(len(range(0, n, n * len(peaks) // rays + 1)) for n in spots))
    is_real = (excess > np.maximum(4 * np.sqrt(expected + found / 4), 0.02 * walked)).any()
    # Where chance is common, the last few true matches are not worth a wider tolerance.
    merit = excess - expected / 2
    best = np.argmax(merit >= 0.96 * merit.max())
    return _Agreement(
        select(real, real.scatter <= SCATTERS[best]),
        SCATTERS[best],
        excess.max() / walked * np.mean(spots),
        bool(is_real),
        expected[best] / max(found[best], 1),
    )


def _check_order(
    optics: Optics, peaks: Sequence[Peaks], size: tuple[int, ...], given: _Agreement
) -> None:
    """Say why the images do not fit the cameras. Of many, only swaps and shifts are tried."""
    # In a symmetric rig, up to a fifth of the spots agree even in swapped cameras, among as many
    # that agree by chance.
    if given.is_real and given.excess > (0.1 if given.chance < 0.2 else 0.4) * _spots(peaks):
        return
    usual = np.arange(size[0])
    orders = [np.array(order) for order in itertools.permutations(usual)][1:]
    if size[0] > 4:
        shifts = [np.roll(usual, n) for n in usual[1:]]
        orders = [order for order in orders if (order != usual).sum() == 2] + shifts + [usual[::-1]]
    best, most = None, 1.5 * given.excess * given.is_real
    for order in orders:
        renamed = [frame._replace(camera=order[frame.camera]) for frame in peaks]
        agreement = _agreement(optics, renamed, size, RAYS // 3)
        if agreement.is_real and agreement.excess > most:
            best, most = order, agreement.excess
    if best is not None:
        order = " ".join(str(camera + 1) for camera in best)
        raise InputError(
            f"the cameras are swapped: the images fit them in the order {order}; give them so"
        )
    if not given.is_real:
        raise InputError(
            f"the cameras' lines of sight do not meet within {optics.tolerance:.2g} pixels: they "
            "may be swapped, out of step, or moved since their calibration; check the files, or "
            "allow a larger tolerance"
        )
    # True matches of the other cameras often find some peak in one that shows something else.
    if size[0] > 3:
        each = [_agreement(optics, peaks, size, only=camera) for camera in range(size[0])]
        worst, middle = np.argsort([own.excess for own in each])[[0, size[0] // 2]]
        is_apart = each[middle].is_real and each[middle].excess > 2 * each[worst].excess
        if is_apart and not each[worst].is_real:
            raise InputError(
                f"camera {worst + 1} does not see the particles that the others do: it may be out "
                "of step, or moved since its calibration; check its files, or leave it out"
            )


def _corrected(optics: Optics, matches: Matches) -> Optics | None:
    """Volume self-calibration (Wieneke 2008): a polynomial takes up each camera's disparities.

    None if they are no more than noise.
    """
    count, cameras = matches.disparity.shape[:2]
    used = max(
        (n for n in (1, 4, 10, len(SOLOFF_POWERS)) if n * POINTS_PER_TERM <= count), default=0
    )
    if not used:
        return None
    box = optics.cameras[0].correction
    if not box.coefficients.any():
        low, high = np.quantile(matches.position, [0.01, 0.99], axis=0).astype(float)
        box = Soloff(box.coefficients, (high + low) / 2, 0.6 * (high - low) + optics.region.pixel)
    scaled = ((matches.position - box.centre) / box.scale).clip(-1, 1)
    terms = np.asarray(monomials(scaled, SOLOFF_POWERS[:used]))
    disparity = matches.disparity.reshape(count, -1).astype(float)
    left, fitted, weight = disparity, np.zeros((used, 2 * cameras)), np.ones((count, 1))
    for _ in range(5):
        squares = (left**2).sum(axis=1, keepdims=True)
        weight = 1 / (1 + squares / (2 * np.median(squares) + 1e-6))
        # The ridge keeps the polynomial flat where there are no particles.
        ridge = np.diag(np.arange(used) > 0) * 1e-3 * weight.sum()
        fitted = np.linalg.solve(terms.T @ (weight * terms) + ridge, terms.T @ (weight * disparity))
        left = disparity - terms @ fitted
    before, after = ((weight * part**2).sum() for part in (disparity, left))
    if (before - after) / used < 4 * after / (count - used) or (before - after) / count < 0.02**2:
        return None
    steps = np.pad(fitted, [(0, len(SOLOFF_POWERS) - used), (0, 0)]).reshape(-1, cameras, 2)
    better = (
        Corrected(old.camera, Soloff(old.correction.coefficients + step, box.centre, box.scale))
        for old, step in zip(optics.cameras, steps.swapaxes(0, 1), strict=True)
    )
    return optics.but(cameras=tuple(better))
