"""Choose a hybrid's sizes from a series, and train it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import cast_floats, on_host, precision_of, require_count, require_positive
from dynax.forecast._hybrid import Hybrid
from dynax.forecast._hybrid_judge import Start, best_of, best_start
from dynax.forecast._hybrid_layout import Layout, as_masks, check_grid, sized
from dynax.forecast._hybrid_phases import Trainer
from dynax.forecast._series import Run, Series, as_runs, field_scales
from dynax.forecast._windows import Augment, reach, split_runs
from dynax.nn._ecrf_fit import ROWS

DRAFTS = 2
PRODUCTS, PLANE_PRODUCTS = 700, 32
LINE_ROWS = 200_000
"""On a line the closed form is the whole model, or most of it."""
BATCH_SITES = 2048
GLIMPSE = 10
PRECISE = 1e-4
"""Below this error of one step, in standard deviations, gradient descent has nothing to add."""
NOISY = 0.2
"""Nor has it on a line below this gain, where that error is nearly all the recording's noise."""


class Phases(NamedTuple):
    """The optimiser's steps in each phase. Those that a model does not need are left out."""

    autoencoder: int = 0
    features: int = 0
    end_to_end: int = 0
    likelihood: int = 0
    reader: int = 0


def fit_hybrid(
    series: Series,
    dt: float,
    *,
    key: PRNGKeyArray,
    periodic: bool | Sequence[bool] = False,
    latent: Literal["ecrf", "linear"] = "ecrf",
    steps: int | Phases = 1000,
    mask: Float[ArrayLike, "*masks_and_space"] | None = None,
    observed: Sequence[int] | None = None,
    block: int = 1,
    memory: int | None = None,
    patch: int | None = None,
    channels: int | None = None,
    radius: int | None = None,
    products: int | None = None,
    degree: int = 4,
    drafts: int | None = None,
    rows: int | None = None,
    states: int = 1,
    width: int = 32,
    depth: int = 3,
    rollout: int = 4,
    batch: int | None = None,
    learning_rate: float = 5e-3,
    augment: Augment | None = None,
    progress: bool = False,
) -> Hybrid:
    """Learn to continue a series, in its precision. Its last tenth is held out, to choose by.

    Args:
        series: Runs of (time, fields, *space), with up to two axes of space.
        dt: The time between frames.
        key: Draws the first weights and the batches.
        periodic: Whether the axes of space are rings: all of them, or each.
        latent: "linear" has a linear step between the latents, as a Koopman model does.
        steps: Of the longest phase, or of each. With 0 only what has a closed form is fitted.
        mask: One or more static fields, such as a geometry.
        observed: The fields from which forecasts start, unless those are all.
        block: The frames in one latent, and so in one step.
        memory: The past latents that the eCRF reads.
        patch: The cells a side that make one site of the latent.
        channels: The latent's values at each site. With as many as a patch has, it is exact.
        radius: How many sites to each side the neighbour features reach.
        products: The most features to induce.
        degree: The most base features in an induced one.
        drafts: The most times that a fit's forecast becomes a factor in the next one's products.
        rows: About how many sites of all frames the closed form regresses on.
        states: The eCRF's hidden states.
        width: The channels of the networks.
        depth: Their residual blocks.
        rollout: The steps in the closed loop of end-to-end training.
        batch: The examples in each step of the optimiser.
        learning_rate: Of the optimiser.
        augment: `augment(frames, key)` applies a random symmetry to a window for training.
        progress: Show a progress bar for each phase.
    """
    require_positive(dt=dt, learning_rate=learning_rate)
    counts = {"block": block, "memory": memory, "patch": patch, "channels": channels, "rows": rows}
    counts |= {"states": states, "width": width, "depth": depth, "rollout": rollout, "batch": batch}
    for name, count in counts.items():
        if count is not None:
            require_count(name, count)
    if latent not in ("ecrf", "linear"):
        raise InputError(f"latent must be 'ecrf' or 'linear', not {latent!r}")
    phases = _phases(steps)
    if states > 1 and not phases.likelihood:
        raise InputError("hidden states are trained by gradient descent; raise `steps`")
    runs = as_runs(series, least=((memory or 1) + 1) * block)
    fields, *space = runs[0].shape[1:]
    if len(space) > 2:
        raise InputError(
            f"the hybrid takes up to two axes of space, and this series has {len(space)}"
        )
    masks, is_plane = as_masks(mask, tuple(space)), len(space) == 2

    rings = [periodic] * len(space) if np.ndim(periodic) == 0 else np.ravel(periodic)
    layout = Layout(
        fields=fields,
        space=tuple(space),
        periodic=tuple(map(bool, rings)),
        latent=latent,
        block=block,
        memory=1,
        patch=patch or 1,
        channels=1,
        radius=0,
        width=width,
        depth=depth,
        masks=len(masks),
    )
    check_grid(layout)
    layout = sized(layout, runs, memory, patch, channels, radius)
    history = layout.memory * block
    data = split_runs(runs, history, block)
    seen = _observed(observed, fields, phases.reader)
    if products is None:
        products = PLANE_PRODUCTS if is_plane else PRODUCTS
    drafts = require_count("drafts", DRAFTS * (not is_plane) if drafts is None else drafts, least=0)
    rows = rows or (LINE_ROWS if len(space) == 1 else ROWS)
    batch = batch or int(np.clip(BATCH_SITES // math.prod(layout.sites), 2, 128))

    with precision_of(runs):
        first, second = jax.random.split(key)
        trainer = Trainer(data, batch, learning_rate, second, progress, augment)
        model = _standardised(Hybrid.blank(layout, dt * block, first), data.training, masks)
        model = trainer.autoencoder(model, phases.autoencoder)
        products = products if latent == "ecrf" else 0
        model = trainer.closed_form(model, products, degree, drafts, rows)
        is_rough = trainer.error > PRECISE
        may_follow = is_rough and not seen
        start = best_start(model, data.held_out) if may_follow else Start()
        may_skip = len(space) == 1 and latent == "ecrf" and not isinstance(steps, Phases)
        models, trains = [model], is_rough and not (may_skip and start.gain < NOISY)
        if trains and latent == "ecrf" and phases.features:
            models.append(trainer.features(model, phases.features))
        if trains and phases.end_to_end:
            models.append(trainer.end_to_end(models[-1], phases.end_to_end, rollout))
        model = best_of(models, data.held_out)
        if may_follow and model is not models[0]:
            start = best_start(model, data.held_out)
        model = trainer.bounded(model) if latent == "ecrf" else model
        model = trainer.likelihood(model, phases.likelihood, states)
        if seen:
            glimpse = max(
                history, min(GLIMPSE, reach(data.training, 0) // 2, reach(data.held_out, 0))
            )
            model = trainer.reader(model, seen, glimpse, phases.reader)
        else:
            layout = dataclasses.replace(model.layout, gain=start.gain, lead_in=start.lead_in)
            model = dataclasses.replace(model, layout=layout)
    return on_host(model)


def _phases(steps: int | Phases) -> Phases:
    if isinstance(steps, Phases):
        return Phases(*(require_count("steps", count, least=0) for count in steps))
    steps = require_count("steps", steps, least=0)
    return Phases(*(math.ceil(share * steps) for share in (0.5, 1, 0.25, 0.15, 0.5)))


def _observed(observed: Sequence[int] | None, fields: int, steps: int) -> tuple[int, ...]:
    if observed is None:
        return ()
    seen = tuple(require_count("an observed field", field, least=0) for field in observed)
    if not seen or max(seen) >= fields or list(seen) != sorted(set(seen)):
        raise InputError(f"`observed` must be some of 0 to {fields - 1}, in order, not {observed}")
    if len(seen) < fields and not steps:
        raise InputError("the other fields are estimated by a trained network; raise `steps`")
    return seen if len(seen) < fields else ()


def _standardised(model: Hybrid, runs: list[Run], masks: np.ndarray) -> Hybrid:
    frames = np.concatenate(runs)
    if not np.ptp(frames, axis=0).any():
        raise InputError("the series does not change in time, so there is nothing to learn")
    centre, scale = field_scales([frames])
    model = dataclasses.replace(model, centre=centre, scale=scale, mask=masks)
    return dataclasses.replace(cast_floats(model, frames.dtype), dt=model.dt)
