"""A finished model on disk: its description in JSON, and its arrays by name. Nothing is pickled."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from dynax._errors import InputError
from dynax._version import __version__
from dynax.io import naming_damage, new_files
from dynax.training._leaves import named_arrays, with_arrays

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS, CHECKPOINTS = "model.json", "weights.npz", "checkpoints"


def save_model(
    folder: str | Path, model: PyTree, description: Mapping[str, Any], *, force: bool = False
) -> None:
    """Write a model's arrays, with the JSON values from which `load_model` rebuilds the rest."""
    if jax.process_index() > 0:
        return
    folder = Path(folder)
    with new_files(folder / WEIGHTS, folder / DESCRIPTION, force=force) as (weights, text):
        np.savez(weights, allow_pickle=False, **jax.device_get(named_arrays(model)))
        header = {"format": FORMAT_VERSION, "dynax_version": __version__}
        whole = {**header, "weights_sha256": _digest(weights), **description}
        text.write_text(json.dumps(whole, indent=1), "utf-8")


def load_model[Model](folder: str | Path, build: Callable[[dict[str, Any]], Model]) -> Model:
    """Read a model. `build(description)` makes one of its structure; its arrays are not used."""
    folder = Path(folder)
    if not (folder / DESCRIPTION).is_file():
        if (folder / CHECKPOINTS).is_dir():
            raise InputError(f"{folder} is not fully trained; repeat its `dynax train` to resume")
        raise InputError(f"{folder} is not a model: it has no {DESCRIPTION}; check the path")
    with naming_damage(folder, "a dynax model", "copy or train it again"):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format {description['format']}, from a newer dynax, and this one "
                f"reads up to {FORMAT_VERSION}; upgrade dynax"
            )
        if _digest(folder / WEIGHTS) != description["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} has changed since it was saved")
        skeleton = eqx.filter_eval_shape(lambda: build(description))
        with np.load(folder / WEIGHTS) as file:
            arrays = dict(file)
        if _shapes(arrays) != _shapes(named_arrays(skeleton)):
            raise ValueError(f"{DESCRIPTION} does not describe these weights")
    # JAX would narrow float64, so those stay NumPy's until they meet data.
    narrow = {name: array for name, array in arrays.items() if array.dtype != np.float64}
    return with_arrays(skeleton, arrays | jax.device_put(narrow))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _shapes(arrays: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
