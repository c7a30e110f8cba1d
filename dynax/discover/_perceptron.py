"""A free-form field and its derivatives in NumPy: a whole fit takes less than compiling them."""

import jax
import numpy as np
from jaxtyping import Float

from dynax.discover._structures import FreeForm, Units

States = Float[np.ndarray, "samples state"]


class Perceptron:
    def __init__(self, structure: FreeForm, units: Units) -> None:
        network, units = jax.tree.map(np.asarray, (structure.network, units))
        self.hidden = [(layer.weight, layer.bias) for layer in network.hidden]
        self.size = units.rate[-len(network.output.bias) :]
        self.weight, self.bias = network.output.weight * self.size, network.output.bias * self.size
        self.centre, self.scale = units.centre, units.scale

    def rates(self, states: States, times: np.ndarray) -> States:
        learned = self._layers(states)[1]
        return np.concatenate([states[:, len(self.bias) :], learned], axis=1)

    def slopes(self, states: States, with_weights: bool) -> tuple[np.ndarray, ...]:
        """The learned rates, and their derivatives by the state and by the weights.

        The rates of all samples lie along the last axis, where NumPy's products are fastest.
        """
        (*inputs, last), found = self._layers(states)
        (count, learned), size = found.shape, len(self.scale)
        inputs = [np.repeat(x.T, learned, axis=1) for x in (*inputs, last)]
        by_features = np.tile(self.weight, count)
        changes, change = [np.tile(np.diag(self.size), count)], by_features[:-size]
        outputs = [*inputs[1:-1], inputs[-1][:-size]]
        for (weight, _), output in zip(self.hidden[::-1], outputs[::-1], strict=True):
            changes.insert(0, change * (1 - output**2))
            change = weight @ changes[0]
        by_state = (change + by_features[-size:]).T / self.scale
        pairs = list(zip(inputs, changes, strict=True)) * with_weights
        ends = np.cumsum([0, *((len(x) + 1) * len(change) for x, change in pairs)])
        by_weights = np.empty((ends[-1], count * learned), found.dtype)
        for block, (x, change) in zip(np.split(by_weights, ends[1:]), pairs, strict=False):
            block = block.reshape(-1, *change.shape)
            np.multiply(x[:, None], change, out=block[:-1])
            block[-1] = change
        return found, *(x.reshape(count, learned, x.shape[1]) for x in (by_state, by_weights.T))

    def _layers(self, states: States) -> tuple[list[np.ndarray], np.ndarray]:
        """What each layer is given, and the learned rates."""
        inputs = [(states - self.centre) / self.scale]
        for weight, bias in self.hidden:
            inputs.append(np.tanh(inputs[-1] @ weight + bias))
        inputs[-1] = np.concatenate([inputs[-1], inputs[0]], axis=1)
        return inputs, inputs[-1] @ self.weight + self.bias
