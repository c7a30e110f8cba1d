"""A fixed, random, recurrent layer of leaky tanh units (Jaeger 2001)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import is_traced, require_count, require_positive

State = Float[Array, "units *copies"]
Input = Float[Array, "inputs *copies"]


class Reservoir(eqx.Module):
    """`s ← (1 − leak)·s + leak·tanh(spectral_radius·W s + input_scale·V u + bias·b)`.

    Each unit reads the share `density` of all units, and W has spectral radius 1. Groups of
    units read the same ones, so that the sparse product is a batch of small dense products. V is
    uniform with variance 1/inputs, and b is uniform on [−0.5, 0.5]. The four scalars are array
    leaves, so they can be replaced or mapped over without drawing the matrices again.

    Trailing axes of the state and the input hold independent copies of the reservoir.
    """

    sources: Int[Array, "groups links"]
    weights: Float[Array, "groups members links"]
    input_weights: Float[Array, "units inputs"]
    bias_weights: Float[Array, " units"]
    leak: Float[Array, ""]
    spectral_radius: Float[Array, ""]
    input_scale: Float[Array, ""]
    bias: Float[Array, ""]

    def __init__(
        self,
        inputs: int,
        units: int,
        *,
        leak: float = 0.5,
        spectral_radius: float = 0.9,
        density: float = 0.05,
        input_scale: float = 1.0,
        bias: float = 1.0,
        key: PRNGKeyArray,
    ) -> None:
        require_share(leak=leak, density=density)
        scales = {"spectral_radius": spectral_radius, "input_scale": input_scale, "bias": bias}
        require_positive(allow_zero=True, **scales)
        inputs, units = require_count("inputs", inputs), require_count("units", units)
        drawn = _draw(key, inputs, units, max(1, round(density * units)))
        self.sources, self.weights, self.input_weights, self.bias_weights = drawn
        self.leak, self.spectral_radius, self.input_scale, self.bias = (
            jnp.asarray(value, self.weights.dtype) for value in (leak, *scales.values())
        )

    @property
    def units(self) -> int:
        return self.input_weights.shape[-2]

    @property
    def matrix(self) -> Float[Array, "units units"]:
        """The recurrent weights in full, with their spectral radius."""
        return self.spectral_radius * _full(self.sources, self.weights, self.units)

    def __call__(self, state: State, input: Input) -> State:
        old = state.reshape(self.units, -1)
        read = old.at[self.sources].get(mode="promise_in_bounds")
        with jax.default_matmul_precision("highest"):
            echo = (self.weights @ read).reshape(-1, old.shape[1])[: self.units]
            drive = self.input_weights @ input.reshape(len(input), -1)
        bias = self.bias * self.bias_weights[:, None]
        excited = jnp.tanh(self.spectral_radius * echo + self.input_scale * drive + bias)
        return (old + self.leak * (excited - old)).reshape(state.shape)


def require_share(**values: float) -> None:
    for name, value in values.items():
        if not is_traced(value) and not 0 < value <= 1:
            raise InputError(f"{name} must be above 0 and at most 1, not {value!r}")


def _full(sources: Array, weights: Array, units: int) -> Float[Array, "units units"]:
    selection = jax.nn.one_hot(sources, units, dtype=weights.dtype)
    return jnp.matmul(weights, selection, precision="highest").reshape(-1, units)[:units]


@eqx.filter_jit
def _draw(key: PRNGKeyArray, inputs: int, units: int, links: int) -> tuple[Array, ...]:
    groups = -(-units // links)
    # One draw for everything, because each call of the generator is slow to compile.
    values = jax.random.uniform(key, (groups * links, 2 + inputs + links), minval=-0.5, maxval=0.5)
    lots, bias, input_weights = values[:units, 0], values[:units, 1], values[:units, 2:-links]
    # int32 in either mode, so that a reservoir drawn in float64 also runs outside it.
    sources = jnp.resize(jnp.argsort(lots), (groups, links)).astype(jnp.int32)
    weights = values[:, -links:].reshape(groups, links, links)
    # Every unit reads some unit, so the graph has a cycle and the radius is not zero.
    radius = jnp.abs(jnp.linalg.eigvals(_full(sources, weights, units))).max()
    return sources, weights / radius, input_weights * (12 / inputs) ** 0.5, bias
