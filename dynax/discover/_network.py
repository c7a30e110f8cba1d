"""The small smooth networks from which vector fields are built."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax.nn import Dense


class Network(eqx.Module):
    """Layers of tanh, beside a polynomial of low degree that makes linear laws exact.

    With a degree of 0 it is a plain perceptron. Otherwise its output starts at zero.
    """

    hidden: tuple[Dense, ...]
    output: Dense
    degree: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        depth: int,
        degree: int,
        random: np.random.Generator,
    ) -> None:
        sizes = [inputs, *[width] * depth]
        direct = (0, inputs, inputs * (inputs + 3) // 2)[degree]
        # Without biases every feature would be odd, and no potential well is.
        self.hidden = tuple(
            _layer(size, np.linspace(-1, 1, width), 1, random) for size in sizes[:-1]
        )
        self.output = _layer(width * (depth > 0) + direct, np.zeros(outputs), degree == 0, random)
        self.degree = degree

    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        features = x
        for layer in self.hidden:
            features = jnp.tanh(layer(features))
        parts = [features] * bool(self.hidden) + [x] * (self.degree > 0)
        if self.degree > 1:
            parts += [0.5 * x[n] * x[n:] for n in range(len(x))]
        return self.output(jnp.concatenate(parts))


def _layer(inputs: int, bias: np.ndarray, gain: float, random: np.random.Generator) -> Dense:
    weight = gain * np.sqrt(3 / inputs) * random.uniform(-1, 1, (inputs, len(bias)))
    blank = eqx.filter_eval_shape(Dense, 1, 1, gain=0, key=None)
    return jax.tree.unflatten(jax.tree.structure(blank), map(np.float32, (weight, bias)))


def triangular(
    entries: Float[Array, " axes*axes"], axes: int, *, positive: bool = False
) -> Float[Array, "axes axes"]:
    """A Cholesky factor. A `positive` one is the identity where the entries are zero."""
    matrix = entries.reshape(axes, axes)
    if not positive:
        return jnp.tril(matrix)
    return jnp.tril(matrix, -1) + jnp.diag(jnp.exp(jnp.diag(matrix)))
