"""The one training loop."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree
from tqdm import tqdm

from dynax._errors import InputError, SimulationError
from dynax.core import DEVICE_AXIS, cast_floats, device_mesh
from dynax.nn import BATCH_AXIS
from dynax.training._checkpoints import Checkpoints
from dynax.training._leaves import named_arrays, with_arrays
from dynax.training._settings import Amounts, Settings, build_optimiser
from dynax.training._stream import Stream, count_examples

Loss = Callable[[Any, PyTree[Array], PRNGKeyArray | None], Float[Array, ""]]
Weights = dict[str, Array]

CHECKS = 20
PLATEAU_FACTOR = 0.2


class History(NamedTuple):
    """One entry per check."""

    step: Int[np.ndarray, " checks"]
    training: Float[np.ndarray, " checks"]
    """The mean loss since the last check."""
    validation: Float[np.ndarray, " checks"]
    seconds: Float[np.ndarray, " checks"]
    """Since training began, compilation and data included."""


@dataclasses.dataclass(frozen=True)
class Trained[Model]:
    model: Model
    """With the weights that did best on the validation data."""
    history: History


class _State(NamedTuple):
    weights: Weights
    averaged: Weights
    optimiser: optax.OptState


def train[Model](
    model: Model,
    loss: Loss,
    data: Stream | PyTree[Array],
    validation: PyTree[Array],
    settings: Settings | None = None,
    *,
    key: PRNGKeyArray,
    checkpoints: Checkpoints | None = None,
    devices: int | None = None,
    progress: bool = False,
    until: Callable[[Model], bool] | None = None,
) -> Trained[Model]:
    """Fit every floating-point array of a model, with each batch shared among the devices.

    Args:
        model: Any pytree.
        loss: `loss(model, example, key)` for one example. The key is None in validation.
        data: A `Stream`, or arrays with one entry per example along their first axis.
        validation: Such arrays, from other runs than the data.
        settings: The steps, the optimiser and when to stop.
        key: Draws the batches, and whatever the loss draws.
        checkpoints: Where to save the state at each check, and to resume from.
        devices: How many to use. By default all, on every host, among which the batch divides.
        progress: Show a progress bar on standard error.
        until: Is given the model whenever a check finds it the best so far. True ends training.
    """
    settings = settings or Settings()
    stream = data if isinstance(data, Stream) else Stream(lambda _: data)
    count_examples(validation)
    batches = _shared_by(devices, settings.batch)
    problem = _Problem(
        loss, stream.draw, settings.optimiser, settings.batch, settings.bfloat16, batches
    )
    weights = {k: v for k, v in named_arrays(model).items() if eqx.is_inexact_array(v)}
    rest = with_arrays(model, dict.fromkeys(weights, False))
    every = settings.check_every or math.ceil(settings.steps / CHECKS)

    state, best = problem.spread((_start(problem, Amounts.of(settings), weights), weights))
    curve: list[list[float]] = []
    if checkpoints is not None:
        (state, best), curve = checkpoints.resume((state, best), settings)
    rest, validation, bits = problem.spread((rest, validation, jax.random.key_data(key)))
    key = jax.random.wrap_key_data(bits, impl=jax.random.key_impl(key))
    step, _, _, seconds = curve[-1] if curve else (0, 0, 0, 0)
    step, began = int(step), time.perf_counter() - seconds
    steps_per_pool = stream.steps_per_pool or settings.steps
    pool, loaded = None, None

    hidden = None if progress else True
    with tqdm(desc="training", total=settings.steps, initial=step, disable=hidden) as bar:
        while step < settings.steps and _stale(curve)[-1] < (settings.patience or math.inf):
            first, total = step, problem.spread(np.zeros((), np.float32))
            amounts = problem.spread(Amounts.of(settings, _pace(curve, settings)))
            while step < min(first + every, settings.steps):
                if loaded != step // steps_per_pool:
                    pool, loaded = None, step // steps_per_pool  # frees the old one first
                    pool = problem.spread(stream.load(loaded))
                before = total
                state, total = _step(
                    problem, rest, state, total, pool, key, np.array(step, np.int32), amounts
                )
                # One step stays in flight: the device never waits, and the bar tells the truth.
                before.block_until_ready()
                bar.update()
                step += 1
            score = float(_validate(problem, rest, state.averaged, validation))
            if not math.isfinite(float(total) + score):
                raise SimulationError(
                    f"the loss stopped being finite by step {step}; lower the learning rate, "
                    "and check the data for NaN"
                )
            curve.append([step, float(total) / (step - first), score, time.perf_counter() - began])
            best = state.averaged if _stale(curve)[-1] == 0 else best
            bar.set_postfix(validation=f"{score:.4g}")
            if checkpoints is not None:
                checkpoints.save((state, best), curve, settings)
            if until and _stale(curve)[-1] == 0 and until(with_arrays(model, best)):
                break
    steps, *columns = np.array(curve).T
    best = jax.tree.map(jnp.asarray, jax.device_get(best))
    return Trained(with_arrays(model, best), History(steps.astype(int), *columns))


def _stale(curve: list[list[float]]) -> list[int]:
    """At the start and after each check, how many checks have passed since the best."""
    counts, best = [0], math.inf
    for _, _, score, _ in curve:
        counts.append(0 if score < best else counts[-1] + 1)
        best = min(best, score)
    return counts


def _pace(curve: list[list[float]], settings: Settings) -> float:
    plateaus = sum(count > 0 and count % settings.plateau == 0 for count in _stale(curve))
    return PLATEAU_FACTOR ** (plateaus * (settings.schedule == "plateau"))


def _shared_by(devices: int | None, batch: int) -> NamedSharding:
    mesh = device_mesh(devices)
    if batch % mesh.size == 0:
        return NamedSharding(mesh, PartitionSpec(DEVICE_AXIS))
    if devices is not None or jax.process_count() > 1:
        raise InputError(f"{mesh.size} devices cannot share a batch of {batch}; use a multiple")
    return _shared_by(max(n for n in range(1, mesh.size) if batch % n == 0), batch)


@dataclasses.dataclass(frozen=True)
class _Problem:
    """What the compiled step depends on. Equal problems share its code."""

    loss: Loss
    draw: Callable[[PyTree[Array], PRNGKeyArray], PyTree[Array]]
    optimiser: str
    batch: int
    bfloat16: bool | None
    batches: NamedSharding

    def spread(self, tree: PyTree) -> PyTree:
        """A copy of each array on every device."""
        arrays, others = eqx.partition(tree, eqx.is_array)
        if jax.process_count() > 1:
            arrays = jax.device_get(arrays)
        everywhere = NamedSharding(self.batches.mesh, PartitionSpec())
        return eqx.combine(jax.device_put(arrays, everywhere), others)

    def model(self, rest: PyTree, weights: Weights) -> PyTree:
        if jax.default_backend() == "gpu" if self.bfloat16 is None else self.bfloat16:
            # A model in float64 was made so for its precision.
            narrow = {name: leaf for name, leaf in weights.items() if leaf.dtype == jnp.float32}
            weights = weights | cast_floats(narrow, jnp.dtype(jnp.bfloat16))
        return with_arrays(rest, weights)


@eqx.filter_jit
def _start(problem: _Problem, amounts: Amounts, weights: Weights) -> _State:
    return _State(weights, weights, build_optimiser(problem.optimiser, amounts).init(weights))


@eqx.filter_jit
def _step(
    problem: _Problem,
    rest: PyTree,
    state: _State,
    total: Float[Array, ""],
    pool: PyTree[Array],
    key: PRNGKeyArray,
    number: Int[ArrayLike, ""],
    amounts: Amounts,
) -> tuple[_State, Float[Array, ""]]:
    """Not a compiled loop, inside which a CPU takes a convolution's gradient 20 times slower."""
    optimiser = build_optimiser(problem.optimiser, amounts)

    def mean_loss(weights: Weights, keys: PRNGKeyArray) -> Float[Array, ""]:
        model = problem.model(rest, weights)

        def of_one(keys: PRNGKeyArray) -> Float[Array, ""]:
            return problem.loss(model, problem.draw(pool, keys[0]), keys[1])

        return jax.vmap(of_one, axis_name=BATCH_AXIS)(keys).mean()

    keys = jax.random.split(jax.random.fold_in(key, number), (problem.batch, 2))
    keys = jax.lax.with_sharding_constraint(keys, problem.batches)
    value, gradient = jax.value_and_grad(mean_loss)(state.weights, keys)
    updates, moments = optimiser.update(gradient, state.optimiser, state.weights)
    weights: Any = optax.apply_updates(state.weights, updates)
    # A short memory at first, or the random start would linger in the mean.
    decay = jnp.minimum(amounts.averaging, number / (number + 9))
    averaged = jax.tree.map(
        lambda new, old: new + decay.astype(new.dtype) * (old - new), weights, state.averaged
    )
    return _State(weights, averaged, moments), total + value.astype(total.dtype)


@eqx.filter_jit
def _validate(
    problem: _Problem, rest: PyTree, weights: Weights, examples: PyTree[Array]
) -> Float[Array, ""]:
    model = problem.model(rest, weights)
    count = count_examples(examples)
    # A size that divides the count, since a remainder would be compiled separately.
    size = max(n for n in range(1, problem.batch + 1) if count % n == 0)
    losses = jax.lax.map(lambda one: problem.loss(model, one, None), examples, batch_size=size)
    return losses.mean()
