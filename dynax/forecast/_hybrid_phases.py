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
from dynax.forecast._hybrid import Hybrid, HybridState, Latents
from dynax.forecast._windows import Augment, Split, Windows
from dynax.nn import ECRF, FittedECRF, fit_ecrf, fit_noise
from dynax.training import Settings, train

Scalar = Float[Array, ""]

EXAMPLE_SITES = 200_000
"""The sites in all examples of the closed-form fit."""
MOST_EXAMPLES = 30_000
JUDGED_STARTS, JUDGED_STEPS, JUDGED_SITES = 16, 200, 200_000
VALIDATION_BATCHES = 8
CHECKS = 8
DRAFT_GAIN = 0.2
"""A draft doubles the work of a step, so it must lower the log of the error by this much."""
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
        blocks = self.data.training.some(0, model.block, _examples(model))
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

        return self._trained(rebuilt, _halves(model), loss, (0, model.block), steps)

    def closed_form(self, model: Hybrid, products: int, degree: int, drafts: int) -> Hybrid:
        """With the autoencoder frozen: induce features, and solve for their weights.

        The result is then the draft of a new model, for as long as that forecasts much better.
        """
        examples = self._encoded(model)

        def holding(ecrf: ECRF) -> Hybrid:
            layout = dataclasses.replace(model.layout, products=_product_shapes(ecrf))
            return dataclasses.replace(model, layout=layout, ecrf=ecrf)

        def fitted(draft: ECRF | None) -> FittedECRF:
            return fit_ecrf(
                dataclasses.replace(model.ecrf, draft=draft),
                *examples,
                model.context,
                products=products,
                degree=degree,
                judge=lambda ecrf: self.cost(holding(ecrf)),
                seed=int(jax.random.bits(self._next_key())),
            )

        best = fitted(None)
        for _ in range(0 if best.ecrf.products is None else drafts):
            new = fitted(best.ecrf)
            if self.cost(holding(new.ecrf)) > self.cost(holding(best.ecrf)) - DRAFT_GAIN:
                break
            best = new
        self.whitener, self.error = best.whitener, best.error
        return holding(best.ecrf)

    def features(self, model: Hybrid, steps: int) -> Hybrid:
        """With the autoencoder frozen: add a network's features, and train for one step ahead."""
        if not steps:
            return model
        wider = self._grown(model, learned=True)

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            latents = model.encode(frames)
            return _distance(model.ecrf.mean(latents[:-1], model.context), latents[-1]) / self.error

        return self._mean_trained(wider, lambda m: (m.ecrf.network,), loss, 1, steps, 1.0)

    def end_to_end(self, model: Hybrid, steps: int, rollout: int) -> Hybrid:
        """Train all of it in a closed loop, on the error of the decoded frames."""
        rollout = min(rollout, *(part.reach(model.history) // model.block for part in self.data))

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            latents, memory = model.encode(frames), model.layout.memory
            truth = jax.vmap(model.patches)(frames.reshape(len(latents), -1, *frames.shape[1:]))
            decode = jax.vmap(lambda latent: model.autoencoder.decode(latent, model.context))
            forecast = _roll_out(model, HybridState(latents[:memory], None), rollout, unroll=True)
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
        ecrf = fit_noise(model.ecrf, *self._encoded(model), model.context)
        model = dataclasses.replace(model, ecrf=ecrf)
        if not steps:
            return model
        model = self._grown(model, states=states)
        weights, factor = model.ecrf.observation.weights, model.ecrf.observation.factor
        # Hidden states must differ from the start, or they would stay alike.
        nudge = jax.random.normal(self._next_key(), weights.shape, weights.dtype)
        nudge = nudge / math.sqrt(10 * weights.shape[1]) if states > 1 else None
        examples = len(self.data.training.firsts(model.history, model.block))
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

        start, window = (constants(model), of_cues(model), nudge), (model.history, model.block)
        options = {"optimiser": "adam", "learning_rate": 2e-2}
        return self._trained(rebuilt, start, loss, window, steps, **options)

    def tempered(self, model: Hybrid) -> Hybrid:
        """Scale the members' noise, so they stray from the forecast as far as the truth does."""
        windows = self._judged(model)
        keys = jax.random.split(self._next_key(), len(windows))
        truth, forecast = _forecasts(model, windows, None)
        errors, strays = (
            np.sqrt(np.mean(np.square(other - forecast), tuple(range(2, forecast.ndim))))
            for other in (truth, _forecasts(model, windows, keys)[1])
        )
        # Once either has saturated, their ratio says nothing.
        is_telling = (errors < 0.3) & (strays < 0.3) & (errors > 0) & (strays > 0)
        if not is_telling.any():
            return model
        ratio = np.median(errors[is_telling] / strays[is_telling])
        return model.with_noise_times(float(ratio))

    def reader(self, model: Hybrid, observed: tuple[int, ...], glimpse: int, steps: int) -> Hybrid:
        """Train a network to estimate the other fields from the last frames of some."""
        layout = dataclasses.replace(model.layout, observed=observed, glimpse=glimpse)
        reader = cast_floats(layout.reader(self._next_key()), model.centre.dtype)

        def loss(model: Hybrid, frames: Frames) -> Scalar:
            whole = model.completed(model.recent(frames))
            return _distance(model.patches(whole), model.patches(frames[-len(whole) :]))

        def rebuilt(reader: PyTree) -> Hybrid:
            return dataclasses.replace(model, layout=layout, reader=reader)

        return self._trained(rebuilt, reader, loss, (glimpse - 1, 1), steps)

    def cost(self, model: Hybrid) -> float:
        """The mean logarithm of the error along closed-loop forecasts of held-out frames."""
        truth, forecast = map(np.asarray, _forecasts(model, self._judged(model), None))
        gaps = np.nan_to_num(forecast, nan=1e3).clip(-1e3, 1e3) - truth
        squares = np.mean(gaps**2, tuple(range(2, gaps.ndim)))
        return float(np.log(squares + np.finfo(squares.dtype).tiny).mean() / 2)

    def _judged(self, model: Hybrid) -> Windows:
        affordable = max(JUDGED_SITES // (JUDGED_STARTS * math.prod(model.layout.sites)), 8)
        reach = self.data.held_out.reach(model.history) // model.block
        steps = min(JUDGED_STEPS, affordable, max(1, 2 * reach // 3))
        return self.data.held_out.some(model.history, steps * model.block, JUDGED_STARTS)

    def _encoded(self, model: Hybrid) -> tuple[Array, Array]:
        return _encode(model, self.data.training.some(model.history, model.block, _examples(model)))

    def _next_key(self) -> PRNGKeyArray:
        self.key, key = jax.random.split(self.key)
        return key

    def _grown(self, model: Hybrid, **sizes: Any) -> Hybrid:
        """With a network, whose weights θ are zero; or with copies of its hidden state."""
        layout = dataclasses.replace(model.layout, **sizes)
        blank = cast_floats(layout.ecrf(self._next_key()), model.centre.dtype)

        def filled(new: Array, old: Array) -> Array:
            widths = [(0, 0)] + [
                (0, n - m) for n, m in zip(new.shape[1:], old.shape[1:], strict=True)
            ]
            return jnp.asarray(np.broadcast_to(np.pad(old, widths), new.shape))

        def terms(ecrf: ECRF) -> PyTree:
            return ecrf.observation, ecrf.pairwise, ecrf.hidden

        ecrf = eqx.tree_at(terms, blank, jax.tree.map(filled, terms(blank), terms(model.ecrf)))
        network = blank.network if model.ecrf.network is None else model.ecrf.network
        kept = {"products": model.ecrf.products, "draft": model.ecrf.draft, "network": network}
        ecrf = dataclasses.replace(ecrf, **kept)
        return dataclasses.replace(model, layout=layout, ecrf=ecrf)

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
        window, rate = (model.history, ahead * model.block), pace * self.learning_rate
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
        window: tuple[int, int],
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
            self.data.training.stream(*window, self.augment),
            self.data.held_out.some(*window, VALIDATION_BATCHES * self.batch),
            settings,
            key=self._next_key(),
            progress=self.progress,
        )
        return rebuilt(trained.model)


def _examples(model: Hybrid) -> int:
    return min(MOST_EXAMPLES, max(16, EXAMPLE_SITES // math.prod(model.layout.sites)))


def _product_shapes(ecrf: ECRF | None) -> tuple[tuple[int, ...], ...]:
    if ecrf is None or ecrf.products is None:
        return ()
    return *_product_shapes(ecrf.draft), (*ecrf.products.factors.shape, len(ecrf.products.limit))


def _halves(model: Hybrid) -> PyTree:
    return model.autoencoder.encoder, model.autoencoder.decoder


def _distance(a: Array, b: Array) -> Scalar:
    """The root mean square, by which an example with a large error cannot drown the others."""
    return jnp.sqrt(jnp.mean((a - b) ** 2) + jnp.finfo(a.dtype).eps ** 2)


def _roll_out(model: Hybrid, state: HybridState, steps: int, unroll: bool = False) -> Latents:
    """Unlike `simulate` it can be unrolled, which makes a CPU's gradient several times faster."""

    def advance(state: HybridState, _: None) -> tuple[HybridState, Array]:
        state = model.step(state)
        return state, state.latents[-1]

    return jax.lax.scan(advance, state, length=steps, unroll=unroll)[1]


@eqx.filter_jit
def _encode(model: Hybrid, windows: Array) -> tuple[Array, Array]:
    latents = jax.vmap(model.encode)(windows)
    return latents[:, :-1], latents[:, -1]


@eqx.filter_jit
def _forecasts(model: Hybrid, windows: Array, keys: PRNGKeyArray | None) -> tuple[Array, Array]:
    """The truth and the forecast of each window, as standardised patches."""

    def of_one(frames: Frames, key: PRNGKeyArray | None) -> tuple[Array, Array]:
        blocks = frames[model.history :].reshape(-1, model.block, *frames.shape[1:])
        latents = _roll_out(model, model.start(frames[: model.history], key), len(blocks))
        forecast = jax.vmap(lambda y: model.autoencoder.decode(y, model.context))(latents)
        return jax.vmap(model.patches)(blocks), forecast

    return jax.vmap(of_one)(windows, keys)
