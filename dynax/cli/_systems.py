"""Build the system that a command names."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax

from dynax import systems
from dynax._errors import InputError
from dynax.cli._anatomy import FIBRE_SETTINGS, medium_of
from dynax.cli._options import SYSTEMS
from dynax.core import get_parameters, replace_parameters


def build_system(name: str, settings: Mapping[str, bool | float]) -> systems.AbstractSystem:
    """With its numbers and switches. Fibres depend on the grid, and are left to `with_anatomy`."""
    kind = getattr(systems, SYSTEMS[name])
    switches = {
        field.name: field.default
        for field in dataclasses.fields(kind)
        if field.metadata.get("static") and isinstance(field.default, int | None)
    }
    numbers = [key for key, value in get_parameters(kind()).items() if not value.ndim]
    chosen: dict[str, Any] = {}
    numbers += FIBRE_SETTINGS if medium_of(kind()) else ()
    for key, value in settings.items():
        if key not in switches and key not in numbers:
            raise InputError(f"{name} has no {key!r}; it has {', '.join([*numbers, *switches])}")
        is_flag = isinstance(switches.get(key), bool)
        if is_flag != isinstance(value, bool) or (key in switches and value != int(value)):
            wanted = "true or false" if is_flag else f"a {'whole ' * (key in switches)}number"
            raise InputError(f"{key} must be {wanted}, not {value}")
        if key in switches:
            chosen[key] = value if is_flag else int(value)
    values = {k: v for k, v in settings.items() if k not in chosen and k not in FIBRE_SETTINGS}
    return _checked(replace_parameters(kind(**chosen), values))


def _checked(module: Any) -> Any:
    """Build a module again from its parts, since replacing a leaf skips its checks."""
    parts = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}

    def is_module(part: Any) -> bool:
        return isinstance(part, eqx.Module)

    parts = jax.tree.map(lambda p: _checked(p) if is_module(p) else p, parts, is_leaf=is_module)
    return type(module)(**parts)
