"""Train a model on any examples."""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from dynax import nn
from dynax.reconstruct import _echoes
from dynax.reconstruct._inspect import fit_encoding
from dynax.reconstruct._intensity import ranges_of
from dynax.reconstruct._losses import Loss
from dynax.reconstruct._methods import choose_method
from dynax.reconstruct._model import Reconstructor
from dynax.reconstruct._networks import build_network, describe_network
from dynax.reconstruct._plan import Plan, piece_of
from dynax.reconstruct._pools import Crop, Example, crops, encode
from dynax.reconstruct._task import Examples, Split, Targets, Task, Windows
from dynax.training import Checkpoints, History, Stream, count_examples, train

VALIDATION_BATCHES = 12
LEAST_STEPS_PER_POOL = 20
CALIBRATION_EXAMPLES = 24
HIDDEN_EMPHASIS = 0.3
"""Of the fields beneath a surface that are not the one seen on it."""


class Outcome(NamedTuple):
    model: Reconstructor
    history: History | None
    """None for the echo state network, which is fitted in one solve."""


def learn(
    examples: Examples,
    plan: Plan,
    *,
    method: str = "unet",
    key: PRNGKeyArray,
    checkpoints: Checkpoints | None = None,
    progress: bool = False,
) -> Outcome:
    """Train "unet", or a paper's method. A key gives one result, even if interrupted."""
    chosen = choose_method(method, examples.task)
    if chosen is None:
        examples = Examples(
            dataclasses.replace(examples.task, offsets=_echoes.OFFSETS), examples.load
        )
    task, (data_key, start_key, train_key) = examples.task, jax.random.split(key, 3)

    def load(split: Split, number: int) -> tuple[Windows, Targets]:
        return examples.pool(plan, split, number, data_key)

    settings = plan.settings
    if checkpoints is not None:
        checkpoints, settings = checkpoints.as_begun(settings)
    # The weights in a checkpoint of format 1 correct the plain guess, and were scored anywhere.
    is_plain = checkpoints is not None and checkpoints.format == 1
    sample = load("training", 0)
    is_raw = chosen is None or chosen.is_raw
    encoding = fit_encoding(task, *sample, is_raw=is_raw, whitening_floor=plan.whitening_floor)
    if is_plain:
        instrument = dataclasses.replace(encoding.instrument, relaxations=0)
        encoding = dataclasses.replace(encoding, instrument=instrument)
    ranges, first = ranges_of(sample[0], is_surface=bool(task.layers)), [encode(encoding, *sample)]
    del sample
    validation = encode(encoding, *load("validation", 0))
    if chosen is None:
        network, options = _echoes.fit_echoes(encoding, first[0], validation, plan, start_key)
        return Outcome(
            Reconstructor(encoding, network, describe_network("esn", **options), ranges), None
        )

    def pool(number: int) -> Example:
        ready = first.pop() if first else None
        return ready if ready and number == 0 else encode(encoding, *load("training", number))

    space = first[0].residual.shape[1:-1]
    coarser = space[0] // first[0].features.shape[1]
    piece = piece_of(space, max(plan.crop, 3 * coarser), coarser)
    seeks_errors = encoding.corrects and encoding.instrument.is_exact and not (is_raw or is_plain)
    crop = Crop(piece, coarser, seeks_errors)
    batches = count_examples(first[0]) * math.prod(space) / (settings.batch * math.prod(crop.shape))
    validation = crops(
        crop, validation, jax.random.split(start_key, VALIDATION_BATCHES * settings.batch)
    )
    architecture = chosen.describe(encoding, plan)
    trained = train(
        build_network(architecture, start_key),
        Loss(2 if task.is_blind else chosen.power, _emphasis(task, plan)),
        Stream(pool, crop, max(LEAST_STEPS_PER_POOL, math.ceil(plan.reuse * batches))),
        validation,
        settings,
        key=train_key,
        checkpoints=checkpoints,
        progress=progress,
    )
    network = trained.model
    if isinstance(network, nn.Diffusion):
        features, residuals = (x[:CALIBRATION_EXAMPLES] for x in validation[:2])
        network = network.calibrated(features, residuals, train_key)
    return Outcome(Reconstructor(encoding, network, architecture, ranges), trained.history)


def _emphasis(task: Task, plan: Plan) -> tuple[float, ...] | float:
    if task.layers is None:
        return 1.0
    by_depth = 0.5 ** (np.arange(task.layers) / plan.half_depth)
    weights = np.outer([1] + [HIDDEN_EMPHASIS] * (len(task.outputs) - 1), by_depth).ravel()
    return tuple((weights / weights.mean()).tolist())
