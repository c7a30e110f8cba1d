"""Find spots: remove the background, take the peaks above a threshold, and centre them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from dynax._errors import InputError
from dynax.tracking._blocks import in_blocks
from dynax.tracking._centres import Spots, radial_centre
from dynax.tracking._filters import blur, deconvolve, erode, gaussian_taps, shifted

DIAMETER_IN_SIGMAS = 4.5
"""A Gaussian spot's visible width, where it has fallen to 8% of its height."""
DISC_TO_GAUSSIAN = 1.6
"""A disc answers a Laplacian as a Gaussian spot of so many times its diameter does."""


@dataclasses.dataclass(frozen=True)
class Detector:
    """Finds the spots in an image. `fit_detector` chooses the first two settings from images."""

    diameter: float
    """A spot's visible width in pixels."""
    threshold: float
    """The least height of a smoothed spot above its surroundings, in grey levels."""
    invert: bool = False
    """The spots are dark."""
    mask: Bool[np.ndarray, "y x"] | None = None
    """Where to look. Pixels that are NaN are left out too."""
    background: Float[np.ndarray, "y x"] | None = None
    """A still image to subtract. Uneven lighting is removed without one."""
    deconvolution: int = 0
    """Richardson-Lucy iterations, which part spots that overlap."""
    flat: bool = False
    """The spots are discs or saturated. Filters for a peaked spot would see their rims."""

    def __post_init__(self) -> None:
        if not self.diameter >= 1:
            raise InputError(f"the diameter is {self.diameter}; give it in pixels, from 1 up")

    @property
    def scale(self) -> float:
        """The diameter of the Gaussian spot that the filters are made for."""
        return self.diameter * (DISC_TO_GAUSSIAN if self.flat else 1)

    def __call__(self, image: Shaped[np.ndarray, "y x"]) -> Spots:
        image, mask = self.prepare(image)
        shape = (self.scale, self.deconvolution)
        contrast, sharp, is_peak = _find_peaks(image, mask, np.float32(self.threshold), *shape)
        # The host counts the peaks, so there is no capacity to exceed.
        peaks = np.stack(np.divmod(np.flatnonzero(is_peak), image.shape[1]), axis=1)
        # A peak on the very edge is the flank of a spot whose centre may lie anywhere outside.
        peaks = peaks[((peaks > 0) & (peaks < np.array(image.shape) - 1)).all(axis=1)]
        offset, mass, signal = in_blocks(
            lambda block: _measure(contrast, sharp, block, *shape), peaks, size=256
        )
        return Spots(peaks[:, ::-1] + offset.astype(float), mass, signal)

    def prepare(self, image: np.ndarray) -> tuple[Float[np.ndarray, "y x"], np.ndarray | None]:
        """Bright spots without the still background, and the mask of the pixels that count."""
        image, mask = np.asarray(image), self.mask
        if image.ndim != 2 or min(image.shape) < self.diameter:
            raise InputError(
                f"an image of shape {image.shape} cannot show spots {self.diameter:g} pixels wide; "
                "give one grey frame, and the diameter in pixels"
            )
        for name, other in (("mask", mask), ("background", self.background)):
            if other is not None and other.shape != image.shape:
                raise InputError(
                    f"the {name} is {other.shape}, but the image is {image.shape}; "
                    "they must be of one size"
                )
        may_have_gaps, image = image.dtype.kind == "f", image.astype(np.float32)
        if self.background is not None:
            image -= self.background
        if may_have_gaps and not (is_known := np.isfinite(image)).all():
            mask = is_known if mask is None else is_known & (mask != 0)
        return np.negative(image, out=image) if self.invert else image, (
            None if mask is None else mask != 0
        )

    def contrast(self, image: Shaped[np.ndarray, "y x"]) -> Float[np.ndarray, "y x"]:
        """The filtered image, which the threshold is applied to."""
        margin, never = _margin(self.scale), np.float32(np.inf)
        contrast = _find_peaks(*self.prepare(image), never, self.scale, self.deconvolution)[0]
        return np.asarray(contrast)[margin:-margin, margin:-margin]


def band(diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """The taps that smooth the noise away, and those of the surroundings to subtract.

    Surroundings no wider than a spot sharpen it, so that close neighbours stay apart.
    """
    return gaussian_taps(max(0.55, diameter / 7)), _box(max(2, int(diameter / 2)))


def _box(reach: int) -> np.ndarray:
    return np.full(2 * reach + 1, 1 / (2 * reach + 1))


def _margin(diameter: float) -> int:
    return max(2, int(diameter / 2))


@functools.partial(jax.jit, static_argnames=("diameter", "deconvolution"))
def _find_peaks(
    image: Float[Array, "y x"],
    mask: Bool[Array, "y x"] | None,
    threshold: Float[Array, ""],
    diameter: float,
    deconvolution: int,
) -> tuple[Array, Array | None, Bool[Array, "y x"]]:
    """The filtered and the deconvolved image, with margins for patches; and where the peaks are."""
    narrow, wide = band(diameter)
    if mask is not None:
        image = jnp.where(mask, image, 0)
        nearby = blur(image, wide) / (blur(mask.astype(image.dtype), wide) + 1e-12)
        image = jnp.where(mask, image, nearby)
    contrast, sharp = blur(image, narrow) - blur(image, wide), None
    if deconvolution:
        # The mean of the surroundings includes the spots, and cutting there would narrow them.
        floor = blur(erode(blur(image, narrow), round(diameter)), wide)
        sharp = deconvolve(image - floor, diameter / DIAMETER_IN_SIGMAS, deconvolution)
    reach = max(1, int(diameter / (6 if deconvolution else 3)))
    is_peak = _is_highest(contrast if sharp is None else sharp, reach) & (contrast > threshold)
    margin = _margin(diameter)
    contrast, sharp = jax.tree.map(lambda x: jnp.pad(x, margin, mode="edge"), (contrast, sharp))
    return contrast, sharp, is_peak if mask is None else is_peak & mask


def _is_highest(image: Float[Array, "y x"], reach: int) -> Bool[Array, "y x"]:
    """Of equal pixels, as on a saturated spot, only the first counts."""

    def highest(windows: list[Array]) -> Array:
        return functools.reduce(jnp.maximum, windows)

    framed = jax.lax.optimization_barrier(jnp.pad(image, reach, constant_values=-jnp.inf))
    beside = shifted(framed[reach:-reach], reach, 1)
    rows = shifted(jax.lax.optimization_barrier(highest(shifted(framed, reach, 1))), reach, 0)
    earlier = highest(rows[:reach] + beside[:reach])
    return (beside[reach] > earlier) & (beside[reach] >= highest(rows[reach:]))


@functools.partial(jax.jit, static_argnames=("diameter", "deconvolution"))
def _measure(
    contrast: Array,
    sharp: Array | None,
    peaks: Int[Array, "spots 2"],
    diameter: float,
    deconvolution: int,
) -> tuple[Float[Array, "spots 2"], Float[Array, " spots"], Float[Array, " spots"]]:
    margin, radius = _margin(diameter), max(1.6, diameter / (4.5 if deconvolution else 3.2))
    is_inside = np.hypot(*np.indices((2 * margin + 1,) * 2) - margin) <= max(1, diameter / 2)

    def measure(peak: Int[Array, " 2"]) -> tuple[Array, Array, Array]:
        patch = core = jax.lax.dynamic_slice(contrast, peak, is_inside.shape)
        if sharp is not None:
            core = jax.lax.dynamic_slice(sharp, peak, is_inside.shape)
        mass = jnp.where(is_inside, jnp.maximum(patch, 0), 0).sum()
        return radial_centre(core, radius), mass, patch[margin, margin]

    return jax.vmap(measure)(peaks)
