"""A conditional score-based diffusion model (Stenger et al., 2023), for all channels at once."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dynax.core import require_count
from dynax.nn._layers import Dense, Features, Key, Layer, smelu
from dynax.nn._unet import UNet

LEAST_NOISE, MOST_NOISE = 0.3, 80.0
"""In sampling, for values of order one. Fields are smooth, so their shapes settle at high noise."""
TYPICAL_LOG_NOISE, LOG_NOISE_SPREAD = 1.8, 1.5
FREQUENCIES, CONDITIONS = 16, 32
COVERAGE = 0.9


class Summary(NamedTuple):
    """Of an ensemble. From `low` to `high` is its 90% interval."""

    median: Features
    spread: Features
    low: Features
    high: Features


class Diffusion(Layer):
    """Draws outputs that suit its input. Calling it gives the median of an ensemble.

    The U-Net estimates the clean output, from which the score is `(clean − noisy) / noise²`.
    """

    unet: UNet
    frequencies: Float[Array, " frequencies"]
    embedding: Dense
    margins: Float[Array, " outputs"]
    """What `calibrated` adds to both ends of the interval."""
    steps: int = eqx.field(static=True)
    members: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        dimensions: int = 2,
        widths: Sequence[int] = (48, 64, 96),
        blocks: int = 1,
        patch: int = 2,
        rim: int = 3,
        steps: int = 20,
        members: int = 16,
        key: PRNGKeyArray,
    ) -> None:
        keys = jax.random.split(key, 3)
        self.unet = UNet(
            inputs + outputs,
            outputs,
            dimensions=dimensions,
            widths=widths,
            blocks=blocks,
            patch=patch,
            rim=rim,
            conditions=CONDITIONS,
            key=keys[0],
        )
        self.frequencies = jax.random.normal(keys[1], (FREQUENCIES,), jnp.float32) / 8
        self.embedding = Dense(2 * FREQUENCIES, CONDITIONS, key=keys[2])
        self.margins = jnp.zeros(outputs, jnp.float32)
        self.steps, self.members = require_count("steps", steps), require_count("members", members)

    def denoise(self, x: Features, noisy: Features, noise: Float[Array, ""]) -> Features:
        """The expected output, given itself plus Gaussian noise of this standard deviation."""
        angles = 2 * jnp.pi * jax.lax.stop_gradient(self.frequencies) * jnp.log(noise)
        condition = smelu(self.embedding(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)])))
        both = jnp.concatenate([x, noisy * jax.lax.rsqrt(1 + noise**2)], -1)
        return self.unet(both, condition=condition).astype(noisy.dtype)

    def recover(self, x: Features, clean: Features, key: PRNGKeyArray) -> Features:
        """Denoise after adding noise of a random level. Training lowers its squared error."""
        level, values = jax.random.split(key)
        draw = jax.random.normal(level, (), clean.dtype)
        noise = jnp.exp(TYPICAL_LOG_NOISE + LOG_NOISE_SPREAD * draw)
        noisy = clean + noise * jax.random.normal(values, clean.shape, clean.dtype)
        return self.denoise(x, noisy, noise)

    def sample(self, x: Features, key: PRNGKeyArray) -> Features:
        """One output, by Euler steps of the probability flow."""

        def step(noisy: Features, levels: Array) -> tuple[Features, None]:
            clean = self.denoise(x, noisy, levels[0])
            return clean + levels[1] / levels[0] * (noisy - clean), None

        levels = np.append(np.geomspace(MOST_NOISE, LEAST_NOISE, self.steps), 0).astype(np.float32)
        start = MOST_NOISE * jax.random.normal(key, (*x.shape[:-1], len(self.margins)), jnp.float32)
        return jax.lax.scan(step, start, jnp.stack([levels[:-1], levels[1:]], 1))[0]

    def summary(self, x: Features, key: Key = None) -> Summary:
        """Without a key, the ensemble is that of key 0."""
        keys = jax.random.split(jax.random.key(0) if key is None else key, self.members)
        together = None if jax.default_backend() == "cpu" else self.members
        members = jax.lax.map(lambda key: self.sample(x, key), keys, batch_size=together)
        ranked = _sorted(list(members))
        # On average, k + 1 gaps of the members' + 1 lie beyond the k-th from an end.
        outer = max(0, round((1 - COVERAGE) / 2 * (self.members + 1)) - 1)
        median = (ranked[self.members // 2] + ranked[(self.members - 1) // 2]) / 2
        low, high = ranked[outer] - self.margins, ranked[-1 - outer] + self.margins
        return Summary(median, members.std(0), low, high)

    def __call__(self, x: Features, key: Key = None) -> Features:
        return self.summary(x, key).median

    def calibrated(
        self,
        inputs: Float[Array, "examples *space inputs"],
        targets: Float[Array, "examples *space outputs"],
        key: PRNGKeyArray,
    ) -> "Diffusion":
        """With intervals widened, if need be, to hold 90% of each channel of unseen examples."""
        summaries = _summaries(self, inputs, jax.random.split(key, len(inputs)))
        low, high, truth = (np.asarray(x) for x in (summaries.low, summaries.high, targets))
        beyond = np.maximum(low - truth, truth - high).reshape(-1, len(self.margins))
        needed = [
            np.quantile(known, COVERAGE) if (known := one[~np.isnan(one)]).size else 0
            for one in beyond.T
        ]
        margins = np.maximum(self.margins + np.array(needed, np.float32), 0)
        return eqx.tree_at(lambda model: model.margins, self, jnp.asarray(margins))


@eqx.filter_jit
def _summaries(model: Diffusion, inputs: Array, keys: PRNGKeyArray) -> Summary:
    return jax.lax.map(lambda pair: model.summary(*pair), (inputs, keys))


def _sorted(members: list[Features]) -> list[Features]:
    """Each cell's values in order. A sorting network is elementwise, unlike XLA's slow sort."""
    for sweep in range(len(members)):
        for i in range(sweep % 2, len(members) - 1, 2):
            pair = members[i : i + 2]
            members[i : i + 2] = jnp.minimum(*pair), jnp.maximum(*pair)
    return members
