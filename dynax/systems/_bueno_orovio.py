"""The Bueno-Orovio-Cherry-Fenton model."""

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

# Each smooth gate's width, as a fraction of its threshold's height above rest.
FAST_GATE_WIDTH = 0.1
SLOW_GATE_WIDTH = 0.2


class BuenoOrovio(AbstractReactionDiffusion):
    """The minimal ventricular model: voltage u, and gates v, w and s on three currents.

    The defaults are the TNNP set of Herzog (2021), with time in milliseconds. On 512² cells most
    starts are chaotic after t = 2000. The gates are smooth, so that gradients mean something;
    `hard_gates=True` gives the published Heaviside functions.
    """

    u_o: Parameter = parameter(0.0)
    u_u: Parameter = parameter(1.58)
    theta_v: Parameter = parameter(0.3)
    theta_w: Parameter = parameter(0.015)
    theta_v_minus: Parameter = parameter(0.015)
    theta_o: Parameter = parameter(0.006)
    tau_v1_minus: Parameter = parameter(60.0)
    tau_v2_minus: Parameter = parameter(1150.0)
    tau_v_plus: Parameter = parameter(1.4506)
    tau_w1_minus: Parameter = parameter(70.0)
    tau_w2_minus: Parameter = parameter(20.0)
    k_w_minus: Parameter = parameter(65.0)
    u_w_minus: Parameter = parameter(0.03)
    tau_w_plus: Parameter = parameter(280.0)
    tau_fi: Parameter = parameter(0.11)
    tau_o1: Parameter = parameter(6.0)
    tau_o2: Parameter = parameter(6.0)
    tau_so1: Parameter = parameter(43.0)
    tau_so2: Parameter = parameter(0.2)
    k_so: Parameter = parameter(2.0)
    u_so: Parameter = parameter(0.65)
    tau_s1: Parameter = parameter(2.7342)
    tau_s2: Parameter = parameter(3.0)
    k_s: Parameter = parameter(2.0994)
    u_s: Parameter = parameter(0.9087)
    tau_si: Parameter = parameter(2.8723)
    tau_w_inf: Parameter = parameter(0.07)
    w_inf_star: Parameter = parameter(0.94)
    diffusion: Diffusion = diffusion_field(0.2)
    dx: Parameter = parameter(1.0)
    dt: Parameter = parameter(0.1)
    hard_gates: bool = eqx.field(default=False, static=True, kw_only=True)

    fields: ClassVar[tuple[str, ...]] = ("u", "v", "w", "s")
    default_shape: ClassVar[tuple[int, ...]] = (512, 512)
    free_parameters: ClassVar[tuple[str, ...]] = (
        *("tau_fi", "tau_v_plus", "tau_w_plus", "tau_so1", "tau_si", "diffusion"),
    )

    def __check_init__(self) -> None:
        require_positive(**{k: v for k, v in vars(self).items() if k.startswith(("tau", "theta"))})

    def kinetics(self, *fields: Scalar) -> Sequence[Scalar]:
        u, v, w, s = fields

        def gate(threshold: Parameter, width: float) -> Gate:
            return Gate(u, threshold, None if self.hard_gates else width * threshold)

        fast = gate(self.theta_v, FAST_GATE_WIDTH)
        slow = gate(self.theta_w, SLOW_GATE_WIDTH)
        recovery = gate(self.theta_v_minus, SLOW_GATE_WIDTH)
        rest = gate(self.theta_o, SLOW_GATE_WIDTH)

        def between(low: Parameter, high: Parameter, k: Parameter, middle: Parameter) -> Scalar:
            return low + (high - low) * sigmoid(u - middle, k)

        tau_w_minus = between(self.tau_w1_minus, self.tau_w2_minus, self.k_w_minus, self.u_w_minus)
        tau_so = between(self.tau_so1, self.tau_so2, self.k_so, self.u_so)
        w_inf = rest(1 - u / self.tau_w_inf, self.w_inf_star)

        inward = v * fast.ramp() * (self.u_u - u) / self.tau_fi
        leak = (u - self.u_o) * rest(1 / self.tau_o1, 1 / self.tau_o2)
        v_recovery = recovery((1 - v) / self.tau_v1_minus, -v / self.tau_v2_minus)
        return (
            inward - slow(leak, 1 / tau_so - w * s / self.tau_si),
            fast(v_recovery, -v / self.tau_v_plus),
            slow((w_inf - w) / tau_w_minus, -w / self.tau_w_plus),
            (sigmoid(u - self.u_s, self.k_s) - s) * slow(1 / self.tau_s1, 1 / self.tau_s2),
        )

    def decay_rates(self, state: State) -> Sequence[Parameter]:
        return (
            jnp.maximum((self.u_u - self.theta_v) / self.tau_fi, fastest(self.tau_o1, self.tau_o2)),
            fastest(self.tau_v1_minus, self.tau_v2_minus, self.tau_v_plus),
            fastest(self.tau_w1_minus, self.tau_w2_minus, self.tau_w_plus),
            fastest(self.tau_s1, self.tau_s2),
        )

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> State:
        return super().rest_state(shape, dtype).at[0].set(self.u_o).at[1:3].set(1)

    def bounds(self) -> Bounds:
        return (self.u_o, self.u_u), (0.0, 1.0), (0.0, 1.0), (0.0, 1.0)

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        u, v, w = (random_blocks(key, shape, 16) for key in jax.random.split(key, 3))
        return jnp.stack([u > 0.8, v > 0.5, w, jnp.zeros_like(w)])
