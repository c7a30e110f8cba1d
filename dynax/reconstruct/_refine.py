"""Improve a network's estimate by asking that it obey the equations."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from dynax._errors import InputError
from dynax.assimilation import Fit, assimilate
from dynax.observe import Field
from dynax.reconstruct._model import Reconstructor
from dynax.systems import AbstractGridSystem


def refine(
    model: Reconstructor,
    system: AbstractGridSystem,
    recording: Float[ArrayLike, "time *measured"],
    *,
    observe: Callable[[PyTree], Array] | None = None,
    iterations: int = 200,
    progress: bool = False,
) -> Fit:
    """The run of the system that best explains a recording, sought from the model's estimate.

    Args:
        model: It must estimate all of the system's fields.
        recording: In the model's units, at its frame spacing, with NaN for what is missing.
        observe: What the instrument sees of a state; by default the model's one input field.
    """
    task = model.task
    if task.outputs != system.fields or task.layers or task.interval is None:
        raise InputError(
            f"refining needs a model of all of {', '.join(system.fields)}, and this one gives "
            f"{', '.join(task.outputs)}; train it with those outputs"
        )
    frames = np.asarray(recording)
    start = model(frames[: max(task.offsets) + 1])[0]
    return assimilate(
        system,
        np.where(np.isin(frames, model.encoding.instrument.stuck), np.nan, frames),
        every=round(task.interval / float(system.dt)),
        observe=observe or Field(system.fields.index(task.inputs[0])),
        parameters=(),
        state=start,
        iterations=iterations,
        uncertainty=False,
        progress=progress,
    )
