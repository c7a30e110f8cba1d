"""The Aliev-Panfilov model."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from dynax.core import Parameter, parameter, require_positive
from dynax.stencil import Stencil, choose_stencil
from dynax.systems._grid import Bounds, State, random_blocks
from dynax.systems._reaction_diffusion import (
    AbstractReactionDiffusion,
    Diffusion,
    Scalar,
    diffusion_field,
)


class AlievPanfilov(AbstractReactionDiffusion):
    """`u_t = D∇²u − k·u(u − a)(u − 1) − u·v`, and
    `v_t = (eps0 + mu1·v/(mu2 + u))(−v − k·u(u − b − 1))`.

    The defaults are those of Herzog (2021), with the nine-point stencil in 2D. On 100² cells
    they are chaotic after t = 500. The thesis omits the spacing: at 1.0 every run dies out.
    """

    k: Parameter = parameter(8.0)
    a: Parameter = parameter(0.05)
    b: Parameter = parameter(0.05)
    eps0: Parameter = parameter(0.002)
    mu1: Parameter = parameter(0.2)
    mu2: Parameter = parameter(0.3)
    diffusion: Diffusion = diffusion_field(0.22)
    dx: Parameter = parameter(1.25)
    dt: Parameter = parameter(0.08)

    fields: ClassVar[tuple[str, ...]] = ("u", "v")
    default_shape: ClassVar[tuple[int, ...]] = (100, 100)
    free_parameters: ClassVar[tuple[str, ...]] = ("k", "a", "eps0", "mu1", "mu2", "diffusion")

    def __check_init__(self) -> None:
        require_positive(k=self.k, mu2=self.mu2)

    def kinetics(self, *fields: Scalar) -> Sequence[Scalar]:
        u, v = fields
        recovery = self.eps0 + self.mu1 * v / (self.mu2 + u)
        return (
            -self.k * u * (u - self.a) * (u - 1) - u * v,
            recovery * (-v - self.k * u * (u - (self.b + 1))),
        )

    def laplacian_stencil(self, ndim: int) -> Stencil:
        return choose_stencil(ndim, self.stencil or (9 if ndim == 2 else None))

    def decay_rates(self, state: State) -> Sequence[Parameter]:
        highest_v = self.k * (1 + self.b) ** 2 / 4
        return (
            self.k * jnp.maximum(1 - self.a, self.a) + highest_v,
            self.eps0 + 2 * self.mu1 * highest_v / self.mu2,
        )

    def bounds(self) -> Bounds:
        return (0.0, 1.0), (0.0, self.k * (1 + self.b) ** 2 / 3.5)

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        u, v = (random_blocks(key, shape, 10) for key in jax.random.split(key))
        return jnp.stack([u > 0.7, 2.5 * v])
