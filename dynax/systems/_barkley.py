"""The cubic Barkley model."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from dynax.core import Parameter, parameter, require_positive
from dynax.systems._grid import Bounds, State, random_blocks
from dynax.systems._reaction_diffusion import (
    AbstractReactionDiffusion,
    Diffusion,
    Scalar,
    diffusion_field,
)


class Barkley(AbstractReactionDiffusion):
    """`u_t = D∇²u + u(1 − u)(u − (v + b)/a)/eps`, `v_t = u³ − v`.

    The defaults are those of Stenger et al. (2023). On 120³ cells they give chaotic scroll
    waves, with a period of 585 steps, after a transient of 3000.
    """

    a: Parameter = parameter(0.75)
    b: Parameter = parameter(0.06)
    eps: Parameter = parameter(0.08)
    diffusion: Diffusion = diffusion_field(0.02)
    dx: Parameter = parameter(0.1)
    dt: Parameter = parameter(0.01)

    fields: ClassVar[tuple[str, ...]] = ("u", "v")
    default_shape: ClassVar[tuple[int, ...]] = (120, 120, 120)
    free_parameters: ClassVar[tuple[str, ...]] = ("a", "b", "eps", "diffusion")

    def __check_init__(self) -> None:
        require_positive(a=self.a, eps=self.eps)

    def kinetics(self, *fields: Scalar) -> Sequence[Scalar]:
        u, v = fields
        return u * (1 - u) * (u - (v + self.b) / self.a) / self.eps, u * u * u - v

    def decay_rates(self, state: State) -> Sequence[Parameter]:
        return jnp.maximum((1 + self.b) / self.a, 1 - self.b / self.a) / self.eps, 1.0

    def bounds(self) -> Bounds:
        return (0.0, 1.0), (0.0, 1.0)

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        u = random_blocks(key, shape, 6)
        return jnp.stack([u, u > 0.4])
