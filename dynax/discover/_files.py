"""A learned field in a model folder."""

import dataclasses
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from dynax._errors import InputError
from dynax.discover._build import blank_diffusion, blank_structure
from dynax.discover._model import Layout, NeuralODE
from dynax.discover._structures import Equations, Units
from dynax.training import load_model, save_model

KIND = "neural-ode"


def save(folder: str | Path, model: NeuralODE, *, force: bool = False) -> None:
    """Write a model, without any `solver` or `controller` that it was given."""
    if isinstance(model.structure, Equations):
        raise InputError("a file cannot hold your own function; keep `model.structure.parameters`")
    description = {"kind": KIND, "layout": dataclasses.asdict(model.layout)}
    description |= {"symplectic": model.symplectic, "diffusion": model.diffusion is not None}
    save_model(folder, model, description, force=force)


def load(folder: str | Path) -> NeuralODE:
    """Read what `save` or `dynax discover` wrote."""

    def build(description: dict[str, Any]) -> NeuralODE:
        if description.get("kind") != KIND:
            raise InputError(f"{folder} is not a vector field; name one that `discover` made")
        stored, random = description["layout"], np.random.default_rng(0)
        terms = tuple((kind, tuple(entries)) for kind, entries in stored["terms"])
        layout = Layout(**stored | {"names": tuple(stored["names"]), "terms": terms})
        units, dt = Units(*[jnp.ones(len(layout.names))] * 3), jnp.ones(())
        diffusion = blank_diffusion(layout.axes, random) if description["diffusion"] else None
        structure = blank_structure(layout, random)
        return NeuralODE(
            structure=structure,
            units=units,
            layout=layout,
            dt=dt,
            longest_dt=dt,
            diffusion=diffusion,
            symplectic=description["symplectic"],
        )

    return load_model(folder, build)
