"""Parameters are array leaves, so a new value never recompiles and each has a gradient."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from dynax._errors import InputError
from dynax.core._precision import is_traced

Parameter = Float[Array, "..."] | float


def as_parameter(value: Any) -> Any:
    """Hold a number as a float64 NumPy array, so that it is exact until a state's type is known."""
    if isinstance(value, jax.Array) or is_traced(value):
        value = jnp.asarray(value)
        return value if eqx.is_inexact_array(value) else value.astype(float)
    return np.asarray(value, np.float64)


def as_parameters(values: Mapping[str, Any]) -> dict[str, Parameter]:
    return {name: as_parameter(value) for name, value in values.items()}


def optional_parameter(value: Any) -> Any:
    return None if value is None else as_parameter(value)


def parameter(default: float) -> Any:
    """Declare a keyword-only parameter of a system."""
    return eqx.field(default=default, converter=as_parameter, kw_only=True)


def require_positive(*, allow_zero: bool = False, **values: Any) -> None:
    """Refuse values that are not finite and positive. Traced ones cannot be known, and pass."""
    for name, value in values.items():
        if is_traced(value):
            continue
        value = np.asarray(value)
        good = np.isfinite(value) & (value >= 0 if allow_zero else value > 0)
        if not good.all():
            wanted = "zero or positive" if allow_zero else "positive"
            raise InputError(f"{name} must be finite and {wanted}, not {value[~good].flat[0]:g}")


def _leaf_positions(system: PyTree, names: Iterable[str] | None) -> dict[str, int]:
    """Where each named parameter is among the leaves; of every parameter, without names."""
    paths = {
        jax.tree_util.keystr(path, simple=True, separator="."): position
        for position, (path, leaf) in enumerate(jax.tree.leaves_with_path(system))
        if eqx.is_inexact_array(leaf)
    }
    endings = [path.rpartition(".")[2] for path in paths]
    short = {
        ending if endings.count(ending) == 1 and ending.isidentifier() else path: position
        for ending, (path, position) in zip(endings, paths.items(), strict=True)
    }
    known = paths | short
    names = list(short if names is None else names)
    for name in names:
        if name not in known:
            raise InputError(
                f"{type(system).__name__} has no parameter {name!r}; choose from {', '.join(short)}"
            )
    return {name: known[name] for name in names}


def get_parameters(system: PyTree, names: Iterable[str] | None = None) -> dict[str, Array]:
    """Parameters by name. A nested one goes by its last name where that is unique."""
    leaves = jax.tree.leaves(system)
    return {name: leaves[position] for name, position in _leaf_positions(system, names).items()}


def replace_parameters[Tree](system: Tree, values: Mapping[str, Any]) -> Tree:
    """A copy of the system with new values for the named parameters."""
    leaves, structure = jax.tree.flatten(system)
    for name, position in _leaf_positions(system, values).items():
        leaves[position] = as_parameter(values[name])
    return jax.tree.unflatten(structure, leaves)
