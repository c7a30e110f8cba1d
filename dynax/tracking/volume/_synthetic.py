"""Synthetic recordings: a rig of cameras, and a renderer for the particles of any flow."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.cameras import Camera, Pinhole, look_at, project

THESIS_RIG = ((0, 0), (120, 0), (240, 0), (0, 90))
"""Three cameras around the volume and one above it (Herzog 2021)."""
CROSS_RIG = ((-30, 0), (30, 0), (0, -30), (0, 30))
"""Four cameras that look through one window."""


def camera_rig(
    side: float,
    pixels: int,
    angles: Sequence[tuple[float, float]] = THESIS_RIG,
    *,
    centre: Sequence[float] = (0, 0, 0),
    distance: float = 5.0,
) -> tuple[Pinhole, ...]:
    """Cameras that each see the whole of a cube, whose side spans `pixels` at its middle.

    Args:
        angles: Each camera's azimuth about Y from +Z, and its elevation, in degrees.
        distance: From the cube's centre, in sides.
    """
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * side + centre

    def rig(shape: tuple[int, int]) -> tuple[Pinhole, ...]:
        def towards(azimuth: float, elevation: float) -> np.ndarray:
            a, e = np.radians([azimuth, elevation])
            return np.array([np.sin(a) * np.cos(e), np.sin(e), np.cos(a) * np.cos(e)])

        lens = {"pixel_size": side / pixels, "image_shape": shape}
        places = [centre + distance * side * towards(a, e) for a, e in angles]
        ups = [towards(a, e + 90) for a, e in angles]
        return tuple(
            look_at(place, np.array(centre), up=up, **lens)
            for place, up in zip(places, ups, strict=True)
        )

    reach = np.abs(jax.jit(project)(rig((1, 1)), corners.astype(np.float32))).max(axis=(0, 1))
    columns, rows = (16 * int(np.ceil((2 * half + 6) / 16)) for half in reach)
    return rig((rows, columns))


@functools.partial(jax.jit, static_argnames=("image_shape", "sigma"))
def render(
    cameras: Sequence[Camera],
    points: Float[ArrayLike, "n 3"],
    brightness: Float[ArrayLike, "*#camera_n"] = 1000.0,
    *,
    sigma: float = 0.55,
    noise: float = 0.0,
    key: PRNGKeyArray | None = None,
    image_shape: tuple[int, int] | None = None,
) -> Float[Array, "camera y x"]:
    """Each camera's image of Gaussian spots, integrated over the pixels. It is differentiable.

    Args:
        brightness: The value of a pixel that has a spot in its middle, by (camera, particle).
        sigma: The spots' standard deviation in pixels, before the integration.
        noise: The standard deviation of each pixel's Gaussian noise, which `key` draws.
        image_shape: By default the first camera's.
    """
    height, width = image_shape or cameras[0].image_shape or (0, 0)
    if not height:
        raise InputError("the cameras do not record an image size; give image_shape")
    seen, side = project(cameras, points), 2 * int(np.ceil(3 * sigma + 0.5))
    places = jnp.floor(seen)[..., None] + np.arange(side, dtype=np.float32) + 1 - side // 2

    def share(distance: Array | float) -> Array:
        return erf((distance + 0.5) / (sigma * 2**0.5)) - erf((distance - 0.5) / (sigma * 2**0.5))

    light = share(places - seen[..., None]) / share(0.0)
    light = (
        light[..., 1, :, None] * light[..., 0, None, :] * jnp.asarray(brightness)[..., None, None]
    )
    index = jnp.where(places >= 0, places, height + width).astype(jnp.int32)
    camera = np.arange(len(cameras))[:, None, None, None]
    images = jnp.zeros((len(cameras), height, width), light.dtype)
    images = images.at[camera, index[..., 1, :, None], index[..., 0, None, :]].add(
        light, mode="drop"
    )
    if key is None:
        return images
    return images + noise * jax.random.normal(key, images.shape, images.dtype)
