"""Any stepper in a model folder: its parts described in JSON, and its arrays by name.

Reading one calls no constructor, and makes only dynax's own records and what the caller hands in.
"""

import dataclasses
import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from dynax._errors import InputError
from dynax.training import load_model, save_model

KIND = "stepper"
PACKAGES = ("systems", "nn", "forecast", "discover")
"""Those that steppers are made from."""


def save(folder: str | Path, stepper: PyTree, *, force: bool = False) -> None:
    """Write any stepper, or tuples, lists and dictionaries of steppers and states.

    Code is not stored: your own functions and classes, and Diffrax's solvers, go by their names.
    """
    save_model(folder, stepper, {"kind": KIND, "parts": _describe(stepper, {})}, force=force)


def load(folder: str | Path, own: Iterable[Any] = ()) -> Any:
    """Read what `save` wrote.

    Args:
        folder: The model folder.
        own: Your functions and classes that the stepper had, and any `solver` and `controller`.
    """
    given = {_name(part): part for part in own}

    def build(description: dict[str, Any]) -> Any:
        if description.get("kind") != KIND:
            raise InputError(
                f"{folder} is not from dynax.save; read it with reconstruct.load, discover.load "
                "or Hybrid.load"
            )
        return _build(description["parts"], given)

    return load_model(folder, build)


def _describe(node: Any, named: dict[str, Any], is_static: bool = False) -> Any:
    if is_static and isinstance(node, np.generic):
        return node.item()
    if eqx.is_array(node) and not is_static:
        return {"array": node.shape}
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if type(node) in (tuple, list):
        return {type(node).__name__: [_describe(part, named, is_static) for part in node]}
    if type(node) is dict:
        return {"dict": [_describe(item, named, is_static) for item in node.items()]}
    kind, package = type(node), _package(type(node))
    holds_leaves = not is_static and (isinstance(node, eqx.Module) or hasattr(node, "_fields"))
    if not (package or holds_leaves):
        return _by_name(node, named)
    parts = {
        name: _describe(getattr(node, name), named, is_static or field.get("static", False))
        for name, field in _fields(kind).items()
    }
    home = {"package": package, "class": kind.__name__} if package else _by_name(kind, named)
    return home | {"fields": parts}


def _build(part: Any, given: Mapping[str, Any]) -> Any:
    match part:
        case {"array": shape}:
            return jnp.zeros(shape)
        case {"tuple": parts}:
            return tuple(_build(one, given) for one in parts)
        case {"list": parts}:
            return [_build(one, given) for one in parts]
        case {"dict": items}:
            return dict(_build(item, given) for item in items)
        case {"fields": fields, **home}:
            values = {name: _build(value, given) for name, value in fields.items()}
            return _record(_build(home, given), values)
        case {"package": package, "class": name}:
            return _find_class(package, name)
        case {"own": name}:
            if name not in given:
                raise InputError(f"a folder holds no code, so give {name} again, in `own=[…]`")
            return given[name]
    return part


def _record(kind: Any, values: dict[str, Any]) -> Any:
    """Filled in as JAX unflattens it, since a constructor takes other arguments than the fields."""
    if issubclass(kind, tuple):
        return kind(**values)
    record = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name not in values and field.default is not dataclasses.MISSING:
            values[field.name] = field.metadata.get("converter", lambda x: x)(field.default)
    if set(values) != set(fields := _fields(kind)):
        raise InputError(
            f"the saved {kind.__name__} has the fields {', '.join(values)}, and this one has "
            f"{', '.join(fields)}; load it with the version that saved it"
        )
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record


def _fields(kind: type) -> dict[str, Mapping[str, Any]]:
    """Of a dataclass or a named tuple, with their metadata."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.metadata for field in dataclasses.fields(kind)}
    return {name: {} for name in getattr(kind, "_fields", ())}


def _package(kind: type) -> str | None:
    """Of one of dynax's records. Its file is left out, so that the class may move."""
    root, package, *_ = [*kind.__module__.split("."), None]
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    return package if root == "dynax" and package in PACKAGES and is_record else None


def _find_class(package: str, name: str) -> type:
    if package in PACKAGES:
        prefix = importlib.import_module(f"dynax.{package}").__name__
        for path, module in list(sys.modules.items()):
            found = vars(module).get(name) if path.startswith(prefix) else None
            if isinstance(found, type) and _package(found) == package:
                return found
    raise InputError(f"this dynax has no {package}.{name}; load it with the version that saved it")


def _name(part: Any) -> str:
    return getattr(part, "__name__", type(part).__name__)


def _by_name(part: Any, named: dict[str, Any]) -> dict[str, str]:
    name = _name(part)
    if (first := named.setdefault(name, part)) is not part and not eqx.tree_equal(first, part):
        raise InputError(f"two different parts are called {name}; rename one, or save them apart")
    return {"own": name}
