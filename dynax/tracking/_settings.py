"""Choose a detector's diameter and threshold from a few of its images."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from dynax.tracking._centres import Spots
from dynax.tracking._detect import DIAMETER_IN_SIGMAS, Detector, band

SIGNIFICANCE = 5.0
"""In standard deviations of the filtered noise: about one false spot in a million pixels."""
FAINTEST = 0.03
"""Of the brightest spots. It matters only where an image has next to no noise."""
WINDOW = 384
USUAL_DIAMETER = 7.0


def fit_detector(
    images: Sequence[Shaped[np.ndarray, "y x"]] | Shaped[np.ndarray, "frames y x"],
    diameter: float | None = None,
    threshold: float | None = None,
    **settings: Any,
) -> Detector:
    """A `Detector` for images like these, with whichever of the two numbers is missing measured."""
    detector = Detector(diameter or 1.0, 0.0, **settings)
    prepared = []
    for image in images:
        values, mask = detector.prepare(image)
        prepared.append(values if mask is None else np.where(mask, values, np.nan))
    # A blank frame says nothing of the noise.
    telling = [n for n, image in enumerate(prepared) if np.diff(_known(image)).any()]
    measured = _spot_diameter([prepared[n] for n in telling])
    if diameter is None:
        diameter = min(measured or USUAL_DIAMETER, *prepared[0].shape)
        detector = dataclasses.replace(detector, diameter=diameter)
    elif measured > 1.3 * diameter and "flat" not in settings and not detector.deconvolution:
        detector = dataclasses.replace(detector, flat=_sees_rims(detector, images[telling[0]]))
    if threshold is None:
        scale = detector.scale
        levels = [_threshold(prepared[n], detector.contrast(images[n]), scale) for n in telling]
        noise, faintest = np.array(levels or [(1.0, 1.0)]).T
        threshold = float(max(np.median(noise), faintest.max()))
    return dataclasses.replace(detector, threshold=threshold)


def locate(
    image: Shaped[np.ndarray, "y x"], diameter: float | None = None, **settings: Any
) -> Spots:
    """The spots in one image. For a movie, `fit_detector` keeps the settings alike throughout."""
    return fit_detector([image], diameter, **settings)(image)


def pixel_noise(image: Float[np.ndarray, "y x"]) -> float:
    """The standard deviation of white noise, from the finest detail, which spots barely have."""
    image = image[:, : WINDOW * 2] if image.size > 4 * WINDOW**2 else image
    detail = np.abs(_known(np.diff(np.diff(image, 2, axis=0), 2, axis=1)[::2, ::2]))
    if not detail.size:
        return 0.0
    # The mean of the smaller four fifths, since grey levels make a median jump.
    kept = int(0.8 * len(detail))
    return float(np.partition(detail, kept)[: kept + 1].mean()) / (6 * 0.5586)


def _sees_rims(detector: Detector, image: np.ndarray) -> bool:
    """Whether the filters for peaked spots find several where those for flat ones find one."""
    counts = []
    for flat in (False, True):
        trial = dataclasses.replace(detector, flat=flat)
        threshold = np.quantile(trial.contrast(image), 1 - 1e-4) / 2
        counts.append(len(dataclasses.replace(trial, threshold=threshold)(image).mass))
    return counts[0] > 1.5 * counts[1] and counts[1] > 0


def _known(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def _threshold(image: np.ndarray, contrast: np.ndarray, diameter: float) -> tuple[float, float]:
    """What noise can reach, and what is negligible beside the brightest spots."""
    narrow, wide = band(diameter)
    narrow, wide = (np.pad(t, (max(len(narrow), len(wide)) - len(t)) // 2) for t in (narrow, wide))
    kernel, lag = np.outer(narrow, narrow) - np.outer(wide, wide), max(1, round(diameter / 3))
    gain, contrast = np.linalg.norm(kernel), np.where(np.isfinite(image), contrast, np.nan)
    low, middle, high, bright = np.quantile(_thinned(contrast), [0.16, 0.5, 0.84, 0.999])
    # Compression and debayering correlate the noise, so the filter removes less of it than of white
    # noise. It shows in the filtered image's curvature, whose lower quartile lies between spots.
    curvature = _thinned(np.abs(_curvature(contrast, lag)))
    quartile = 0.3186 * np.linalg.norm(_curvature(np.pad(kernel, 2 * lag), lag)) / gain
    correlated = np.quantile(curvature, 0.25) / quartile if curvature.size else 0.0
    white = gain * pixel_noise(image)
    # The curvature misses the coarsest part of such noise, and the spread includes the spots.
    level = SIGNIFICANCE * min(
        correlated * (1.3 if correlated > 2 * white else 1), (high - low) / 2
    )
    if high - middle > 1.25 * (middle - low):
        # Noise is symmetric. These are spots, so many that they leave no room to measure it.
        level = min(level, bright / 4)
    rounding = 1e-5 * np.abs(_known(image)).max()
    faintest = FAINTEST * np.quantile(_known(contrast), 1 - 1e-4)
    return max(level, SIGNIFICANCE * white), max(rounding, faintest)


def _thinned(image: np.ndarray) -> np.ndarray:
    values = _known(image)
    return values[:: len(values) // 50_000 | 1]


def _curvature(image: np.ndarray, lag: int) -> np.ndarray:
    return image[2 * lag :] - 2 * image[lag:-lag] + image[: -2 * lag]


def _spot_diameter(images: Sequence[np.ndarray]) -> float:
    """From the scale at which the Laplacian of a Gaussian responds most to each spot; or 0."""
    found = []
    for image in images[:: max(1, len(images) - 1)]:
        image = _busiest_window(image)
        noise = pixel_noise(image)
        image = np.where(np.isfinite(image), image, np.nanmedian(image))
        sigmas = 0.5 * 1.25 ** np.arange(20)
        sigmas = sigmas[: max(3, np.searchsorted(sigmas, min(image.shape) / 8))]
        responses, gains = map(np.stack, zip(*_laplacians(image, sigmas), strict=True))
        levels = 5 * noise * gains[:, None, None]
        is_blob = (responses == _highest_around(responses)) & (responses > levels)
        is_blob[[0, -1]] = False
        scale, y, x = np.nonzero(is_blob)
        below, top, above = (responses[scale + n, y, x] for n in (-1, 0, 1))
        between = (above - below) / (2 * (2 * top - above - below) + 1e-30)
        found.append(np.stack([sigmas[scale] * 1.25**between, top]))
    sigma, strength = np.concatenate(found, axis=1) if found else np.empty((2, 0))
    if not sigma.size:
        return 0.0
    middle = np.quantile(sigma, 0.5, weights=strength**2, method="inverted_cdf")
    return max(3.0, float(round(DIAMETER_IN_SIGMAS * middle)))


def _laplacians(image: np.ndarray, sigmas: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each scale's response, with mirrored edges, and its gain for white noise.

    SciPy's cosine transform and filters would save less time than their import takes.
    """
    height, width = image.shape
    spectrum = np.fft.rfft2(np.pad(image, ((0, height), (0, width)), "symmetric"))
    cycles = np.fft.fftfreq(2 * height)[:, None] ** 2 + np.fft.rfftfreq(2 * width) ** 2
    waves = (4 * np.pi**2 * cycles).astype(np.float32)
    for variance in (sigmas**2).tolist():
        # The limit keeps subnormal numbers, which are slow, out of the transforms.
        weights = variance * waves * np.exp(-np.minimum(variance / 2 * waves, 30))
        rows = np.fft.ifft(spectrum * weights, axis=0)[:height]
        yield np.fft.irfft(rows)[:, :width], np.sqrt(np.mean(weights[:height, :width] ** 2))


def _highest_around(values: np.ndarray) -> np.ndarray:
    for axis in range(values.ndim):
        old, values = values.swapaxes(0, axis), values.copy()
        new = values.swapaxes(0, axis)
        np.maximum(new[1:], old[:-1], out=new[1:])
        np.maximum(new[:-1], old[1:], out=new[:-1])
    return values


def _busiest_window(image: np.ndarray) -> np.ndarray:
    corners = [range(0, max(1, n - WINDOW // 2), WINDOW) for n in image.shape]
    windows = [image[y : y + WINDOW, x : x + WINDOW] for y in corners[0] for x in corners[1]]
    return max(windows, key=lambda part: _known(part).size and _known(part).var() * part.size)
