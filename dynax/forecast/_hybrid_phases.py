"""The phases of a hybrid's training. Each takes a model, and returns a better one."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from dynax._errors import SimulationError
from dynax.core import cast_floats
from dynax.forecast._forecaster import Frames
from dynax.forecast._hybrid import Hybrid, HybridState
from dynax.forecast._hybrid_growth import grown, with_induced
from dynax.forecast._hybrid_judge import cost
from dynax.forecast._series import Run, windows
from dynax.forecast._windows import Augment, Split, count_windows, random_windows, reach
from dynax.nn import ECRF, FittedECRF, fit_ecrf, fit_noise
from dynax.training import Settings, train

Scalar = Float[Array, ""]

EXAMPLE_SITES = 200_000
"""The sites in all examples of the closed-form fit."""
MOST_EXAMPLES = 30_000
VALIDATION_BATCHES = 8
CHECKS = 8
DRAFT_SHARE, DRAFT_LOSS = 0.998, 0.02
"""A draft must leave less than this share of the error of one step, and may add at most this to
the log of the error in a closed loop, where a recording's noise hides most of the difference."""
ROOM = 0.25
"""How far a latent may go beyond either end of its range in the data, as a share of that range."""
CONSISTENCY = 0.3
"""The weight of the latents' error and of the reconstruction's, beside the forecast's."""


@dataclasses.dataclass
class Trainer:
    data: Split
    batch: int
    learning_rate: float
    key: PRNGKeyArray
    progress: bool
    augment: Augment | None
    whitener: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    error: float = 1.0
    """Of one step. Changes to the weights are made in this unit, so they suit any precision."""

    def autoencoder(self, model: Hybrid, steps: int) -> Hybrid:
        """Project on the principal components, and train the networks to reconstruct."""
        layout = model.layout
        if layout.channels >= layout.values:
            return model
        blocks = jnp.asarray(windows(self.data.training, model.block, _examples(model)))
        rows = np.asarray(jax.vmap(model.patches)(blocks), float).reshape(-1, layout.values)
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        projection = jnp.asarray(axes[:, ::-1][:, : layout.channels], model.centre.dtype)
        model = eqx.tree_at(lambda m: m.autoencoder.projection, model, projection)
        lost = math.sqrt(max(variances[: -layout.channels].sum(), 0) / layout.values + 1e-12)

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            again = model.autoencoder.decode(model.encode(frames)[0], model.context)
            return _distance(again, model.patches(frames)) / lost

        def rebuilt(networks: PyTree) -> Hybrid:
            return eqx.tree_at(_halves, model, networks)

        return self._trained(rebuilt, _halves(model), loss, model.block, steps)

    def closed_form(
        self, model: Hybrid, products: int, degree: int, drafts: int, rows: int
    ) -> Hybrid:
        """With the autoencoder frozen: induce features, and solve for their weights.

        The result is then the draft of a new model, for as long as that fits better.
        """
        examples = _encoded(model, self.data.training)

        def judge(ecrf: ECRF) -> float:
            return cost(with_induced(model, ecrf), self.data.held_out)

        def fitted(draft: ECRF | None) -> FittedECRF:
            return fit_ecrf(
                dataclasses.replace(model.ecrf, draft=draft),
                *examples,
                model.context,
                products=products,
                degree=degree,
                rows=rows,
                judge=judge,
                seed=int(jax.random.bits(self._next_key())),
            )

        best = fitted(None)
        for _ in range(0 if best.ecrf.products is None else drafts):
            new = fitted(best.ecrf)
            is_closer = new.error < DRAFT_SHARE * best.error
            if not is_closer or judge(new.ecrf) > judge(best.ecrf) + DRAFT_LOSS:
                break
            best = new
        self.whitener, self.error = best.whitener, best.error
        return with_induced(model, best.ecrf)

    def features(self, model: Hybrid, steps: int) -> Hybrid:
        """With the autoencoder frozen: add a network's features, and train for one step ahead."""
        if not steps:
            return model
        wider = grown(model, self._next_key(), learned=True)

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            latents = model.encode(frames)
            return _distance(model.ecrf.mean(latents[:-1], model.context), latents[-1]) / self.error

        return self._mean_trained(wider, lambda m: (m.ecrf.network,), loss, 1, steps, 1.0)

    def end_to_end(self, model: Hybrid, steps: int, rollout: int) -> Hybrid:
        """Train all of it in a closed loop, on the error of the decoded frames."""
        rollout = min(rollout, *(reach(part, model.history) // model.block for part in self.data))

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            latents, memory = model.encode(frames), model.layout.memory
            truth = jax.vmap(model.patches)(frames.reshape(len(latents), -1, *frames.shape[1:]))
            decode = jax.vmap(lambda latent: model.autoencoder.decode(latent, model.context))
            # Outside a compiled loop, a CPU takes the gradient several times faster.
            states = [HybridState(latents[:memory], None)]
            for _ in range(rollout):
                states.append(model.step(states[-1]))
            forecast = jnp.stack([state.latents[-1] for state in states[1:]])
            errors = jax.vmap(_distance)(decode(forecast), truth[memory:])
            if model.autoencoder.encoder is not None:
                # These keep the latents those of the frames, which the eCRF's noise assumes.
                errors += CONSISTENCY * jax.vmap(_distance)(forecast, latents[memory:])
                errors += CONSISTENCY * _distance(decode(latents[-1:]), truth[-1:])
            return errors.mean() / self.error

        def networks(model: Hybrid) -> PyTree:
            return model.ecrf.network, *_halves(model)

        return self._mean_trained(model, networks, loss, rollout, steps, 0.3)

    def likelihood(self, model: Hybrid, steps: int, states: int) -> Hybrid:
        """Maximise the exact likelihood and the prior over α(x), β and the hidden states."""
        ecrf = fit_noise(model.ecrf, *_encoded(model, self.data.training), model.context)
        model = dataclasses.replace(model, ecrf=ecrf)
        if not steps:
            return model
        model = grown(model, self._next_key(), states=states)
        weights, factor = model.ecrf.observation.weights, model.ecrf.observation.factor
        # Hidden states must differ from the start, or they would stay alike.
        nudge = jax.random.normal(self._next_key(), weights.shape, weights.dtype)
        nudge = nudge / math.sqrt(10 * weights.shape[1]) if states > 1 else None
        examples = count_windows(self.data.training, model.history + model.block)
        values = math.prod(model.layout.sites) * model.layout.channels

        def constants(model: Hybrid) -> PyTree:
            ecrf = model.ecrf
            return ecrf.observation.log_precision, ecrf.pairwise.log_coupling, ecrf.hidden.bias

        def of_cues(model: Hybrid) -> PyTree:
            return model.ecrf.observation.precision_weights, model.ecrf.hidden.weights

        def rebuilt(parameters: PyTree) -> Hybrid:
            own, cued, change = parameters
            shifted = model if change is None else self._shifted(model, change @ factor)
            # Adam moves each weight equally far, so their sum would move with their number.
            cued = tuple(array * array.shape[1] ** -0.75 for array in cued)
            return eqx.tree_at(of_cues, eqx.tree_at(constants, shifted, own), cued)

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            return -(model.log_likelihood(frames) + model.ecrf.log_prior() / examples) / values

        start, window = (constants(model), of_cues(model), nudge), model.history + model.block
        options = {"optimiser": "adam", "learning_rate": 2e-2}
        return self._trained(rebuilt, start, loss, window, steps, **options)

    def bounded(self, model: Hybrid) -> Hybrid:
        """Keep the closed loop near the latents on which the non-linear features were fitted."""
        latents = np.concatenate([_encoded(model, part)[1] for part in self.data])
        latents = latents.reshape(-1, model.layout.channels)
        room = ROOM * np.ptp(latents, axis=0)
        bounds = np.stack([latents.min(0) - room, latents.max(0) + room])
        return dataclasses.replace(model, bounds=jnp.asarray(bounds))

    def reader(self, model: Hybrid, observed: tuple[int, ...], glimpse: int, steps: int) -> Hybrid:
        """Train a network to estimate the other fields from the last frames of some."""
        layout = dataclasses.replace(model.layout, observed=observed, glimpse=glimpse)
        reader = cast_floats(layout.reader(self._next_key()), model.centre.dtype)

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            whole = model.completed(model.recent(frames))
            return _distance(model.patches(whole), model.patches(frames[-len(whole) :]))

        def rebuilt(reader: PyTree) -> Hybrid:
            return dataclasses.replace(model, layout=layout, reader=reader)

        return self._trained(rebuilt, reader, loss, glimpse, steps)

    def _next_key(self) -> PRNGKeyArray:
        self.key, key = jax.random.split(self.key)
        return key

    def _shifted(self, model: Hybrid, change: Float[Array, "states features channels"]) -> Hybrid:
        """Add to θ a change that is given for uncorrelated features."""
        count = len(self.whitener)
        fixed = jnp.matmul(
            self.whitener.astype(change.dtype), change[:, :count], precision="highest"
        )
        weights = model.ecrf.observation.weights + jnp.concatenate([fixed, change[:, count:]], 1)
        return eqx.tree_at(lambda m: m.ecrf.observation.weights, model, weights)

    def _mean_trained(
        self,
        model: Hybrid,
        networks: Callable[[Hybrid], PyTree],
        loss: Callable[[Hybrid, Frames], Scalar],
        ahead: int,
        steps: int,
        pace: float,
    ) -> Hybrid:
        def rebuilt(parameters: PyTree) -> Hybrid:
            own, change = parameters
            shifted = self._shifted(model, self.error * change[None])
            return eqx.tree_at(networks, shifted, own, is_leaf=lambda node: node is None)

        start = (networks(model), jnp.zeros_like(model.ecrf.observation.weights[0]))
        window, rate = model.history + ahead * model.block, pace * self.learning_rate
        try:
            return self._trained(rebuilt, start, loss, window, steps, learning_rate=rate)
        except SimulationError:
            message = "a phase of training blew up, and is left out; try a lower learning rate"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return model

    def _trained(
        self,
        rebuilt: Callable[[PyTree], Hybrid],
        start: PyTree,
        loss: Callable[[Hybrid, Frames], Scalar],
        window: int,
        steps: int,
        **options: Any,
    ) -> Hybrid:
        """Train the parameters from which `rebuilt` makes a model. The rest of it is frozen."""
        if not steps:
            return rebuilt(start)
        options.setdefault("learning_rate", self.learning_rate)
        settings = Settings(
            steps=steps,
            batch=self.batch,
            check_every=math.ceil(steps / CHECKS),
            bfloat16=False,
            **options,
        )
        trained = train(
            start,
            lambda parameters, frames, key: loss(rebuilt(parameters), frames),
            random_windows(self.data.training, window, self.augment),
            jnp.asarray(windows(self.data.held_out, window, VALIDATION_BATCHES * self.batch)),
            settings,
            key=self._next_key(),
            progress=self.progress,
        )
        return rebuilt(trained.model)


def _examples(model: Hybrid) -> int:
    return min(MOST_EXAMPLES, max(16, EXAMPLE_SITES // math.prod(model.layout.sites)))


def _halves(model: Hybrid) -> PyTree:
    return model.autoencoder.encoder, model.autoencoder.decoder


def _distance(a: Array, b: Array) -> Scalar:
    """The root mean square, by which an example with a large error cannot drown the others."""
    return jnp.sqrt(jnp.mean((a - b) ** 2) + jnp.finfo(a.dtype).eps ** 2)


def _encoded(model: Hybrid, runs: list[Run]) -> tuple[Array, Array]:
    """Examples of the past latents, and of the next."""
    return _encode(model, jnp.asarray(windows(runs, model.history + model.block, _examples(model))))


@eqx.filter_jit
def _encode(model: Hybrid, examples: Array) -> tuple[Array, Array]:
    latents = jax.vmap(model.encode)(examples)
    return latents[:, :-1], latents[:, -1]
