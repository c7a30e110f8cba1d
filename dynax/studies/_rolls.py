"""A steady stand-in for convection in a cube, and what four cameras record of it."""

from collections.abc import Iterator, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax.core import simulate
from dynax.systems import ODE
from dynax.tracking.volume import CROSS_RIG, Points, camera_rig, render

SIDE = 500.0
"""In millimetres."""
SIGNAL = 1000.0


def rolls(position: Float[Array, " 3"], speed: Float[Array, ""]) -> Float[Array, " 3"]:
    """One roll along the diagonal, with small ones and a swirl. Nothing crosses a wall."""
    angles = jnp.pi * position / SIDE

    def roll(a: int, b: int, waves: int) -> Array:
        sines, cosines = jnp.sin(waves * angles), jnp.cos(waves * angles)
        return (
            jnp.zeros_like(angles)
            .at[a]
            .set(sines[a] * cosines[b])
            .at[b]
            .set(-cosines[a] * sines[b])
        )

    main = roll(0, 1, 1) + roll(2, 1, 1)
    return speed * (main + 0.25 * roll(0, 1, 2) + 0.3 * roll(0, 2, 1) * jnp.cos(angles[1])) / 2


class Recording(Sequence):
    """Each frame's images, as (camera, y, x). Time counts in frames."""

    def __init__(
        self,
        pixels: int,
        density: float,
        frames: int,
        speed: float,
        seed: int,
        noise: float = 100.0,
    ) -> None:
        """`density` is in particles per pixel, and `speed` is the greatest in mm a frame."""
        self.flow, self.noise = ODE(rolls, {"speed": speed}, dt=1.0), noise  # pyright: ignore
        self.cameras = camera_rig(SIDE, pixels, CROSS_RIG, centre=(SIDE / 2,) * 3)
        self.key, random = jax.random.key(seed), np.random.default_rng(seed)
        starts = SIDE * random.random((round(density * pixels**2), 3), np.float32)
        self.paths = np.asarray(paths(self.flow, starts, frames))
        self.brightness = SIGNAL * random.uniform(0.7, 1.3, len(starts)).astype(np.float32)

    def __len__(self) -> int:
        return self.paths.shape[1]

    def __getitem__(self, frame: int) -> Float[np.ndarray, "camera y x"]:  # pyright: ignore
        points, key = self.paths[:, frame], jax.random.fold_in(self.key, frame)
        return np.asarray(render(self.cameras, points, self.brightness, noise=self.noise, key=key))

    def truth(self) -> Iterator[Points]:
        for frame in range(len(self)):
            yield Points(frame, np.arange(len(self.paths)), self.paths[:, frame])


@eqx.filter_jit
def paths(
    flow: eqx.Module, starts: Float[np.ndarray, "seeds 3"], steps: int, every: int = 1
) -> Float[Array, "seeds records 3"]:
    return jax.vmap(lambda x: simulate(flow, x, steps, every=every, throw=False).ys)(starts)  # pyright: ignore
