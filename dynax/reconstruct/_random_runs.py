"""What sources of random runs have in common: varied parameters, symmetries and failures."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import random_generator, replace_parameters, require_stable
from dynax.reconstruct._task import Symmetry
from dynax.systems import AbstractReactionDiffusion, AbstractSystem, ElectroMechanics

Ranges = Mapping[str, tuple[float, float]]

MOST_ATTEMPTS = 8
LEAST_ACTIVITY = 0.05
"""A run has died when its first field varies less than this share of what it did at the start."""


def varied[System: AbstractSystem](
    system: System, ranges: Ranges, shape: tuple[int, ...], key: PRNGKeyArray
) -> System:
    """With each of these parameters drawn uniformly from its range."""
    rng = random_generator(key)
    system = replace_parameters(system, {name: rng.uniform(*ranges[name]) for name in ranges})
    require_stable(system, system.rest_state(shape))
    return system


def is_active(system: AbstractSystem, start: PyTree, end: PyTree) -> Bool[Array, ""]:
    first, last = (next(iter(system.outputs(state).values())) for state in (start, end))
    return last.std() > LEAST_ACTIVITY * first.std()


def no_survivors(system: AbstractSystem, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"nearly every run of {type(system).__name__} on {shape} cells died, blew up or settled; "
        "use a larger --shape, or other parameters"
    )


def symmetry_of(system: AbstractSystem) -> Symmetry:
    """What is safe to assume: nothing, if any parameter differs between cells or directions."""
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves(system)):
        return "none"
    if isinstance(system, ElectroMechanics):
        return "mirror"
    return "square" if isinstance(system, AbstractReactionDiffusion) else "none"
