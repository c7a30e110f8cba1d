"""The Fenton-Karma model."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray

from dynax.core import Parameter, parameter, require_positive
from dynax.systems._gates import Gate, fastest, sigmoid
from dynax.systems._grid import Bounds, State, random_blocks
from dynax.systems._reaction_diffusion import (
    AbstractReactionDiffusion,
    Diffusion,
    Scalar,
    diffusion_field,
)

GATE_WIDTH = 0.1  # as a fraction of the gate's threshold


class FentonKarma(AbstractReactionDiffusion):
    """The three-variable ionic model: voltage u, and gates v and w on its inward currents.

    The defaults are the modified Luo-Rudy set, in milliseconds and millimetres. The gates are
    smooth, so that gradients mean something; `hard_gates=True` gives Heaviside functions.
    """

    tau_d: Parameter = parameter(0.172)
    tau_r: Parameter = parameter(130.0)
    tau_si: Parameter = parameter(127.0)
    tau_o: Parameter = parameter(12.5)
    tau_v_plus: Parameter = parameter(10.0)
    tau_v1_minus: Parameter = parameter(18.2)
    tau_v2_minus: Parameter = parameter(18.2)
    tau_w_plus: Parameter = parameter(1020.0)
    tau_w_minus: Parameter = parameter(80.0)
    u_c: Parameter = parameter(0.13)
    u_v: Parameter = parameter(0.04)
    u_c_si: Parameter = parameter(0.85)
    k: Parameter = parameter(10.0)
    diffusion: Diffusion = diffusion_field(0.1)
    dx: Parameter = parameter(0.25)
    dt: Parameter = parameter(0.05)
    hard_gates: bool = eqx.field(default=False, static=True, kw_only=True)

    fields: ClassVar[tuple[str, ...]] = ("u", "v", "w")
    default_shape: ClassVar[tuple[int, ...]] = (256, 256)
    free_parameters: ClassVar[tuple[str, ...]] = (
        *("tau_d", "tau_r", "tau_si", "tau_v_plus", "tau_w_plus", "diffusion"),
    )

    def __check_init__(self) -> None:
        taus = {name: value for name, value in vars(self).items() if name.startswith("tau")}
        require_positive(u_c=self.u_c, u_v=self.u_v, **taus)

    def kinetics(self, *fields: Scalar) -> Sequence[Scalar]:
        u, v, w = fields
        excited, recovering = (
            Gate(u, threshold, None if self.hard_gates else GATE_WIDTH * threshold)
            for threshold in (self.u_c, self.u_v)
        )
        fast = v * excited.ramp() * (1 - u) / self.tau_d
        slow = w * sigmoid(u - self.u_c_si, self.k) / self.tau_si
        v_recovery = (1 - v) * recovering(1 / self.tau_v2_minus, 1 / self.tau_v1_minus)
        return (
            fast + slow - excited(u / self.tau_o, 1 / self.tau_r),
            excited(v_recovery, -v / self.tau_v_plus),
            excited((1 - w) / self.tau_w_minus, -w / self.tau_w_plus),
        )

    def decay_rates(self, state: State) -> Sequence[Parameter]:
        return (
            jnp.maximum((1 - self.u_c) / self.tau_d, 1 / self.tau_o),
            fastest(self.tau_v_plus, self.tau_v1_minus, self.tau_v2_minus),
            fastest(self.tau_w_plus, self.tau_w_minus),
        )

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> State:
        return super().rest_state(shape, dtype).at[1:].set(1)

    def bounds(self) -> Bounds:
        return (0.0, 1.1), (0.0, 1.0), (0.0, 1.0)

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        u, v, w = (random_blocks(key, shape, 16) for key in jax.random.split(key, 3))
        return jnp.stack([u > 0.8, v > 0.5, w])
