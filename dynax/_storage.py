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
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from dynax._errors import InputError
from dynax.training import load_model, save_model
from dynax.training._leaves import leaf_name

KIND = "stepper"
PACKAGES = ("systems", "nn", "forecast", "discover")
"""Those that steppers are made from."""


def save(folder: str | Path, stepper: PyTree, *, force: bool = False) -> None:
    """Write any stepper, or tuples, lists and dictionaries of steppers and states.

    Code is not stored: your own functions and classes, and Diffrax's solvers, go by their names.
    """
    arrays = {}
    for path, leaf in jax.tree.leaves_with_path(stepper):
        if eqx.is_array(leaf):
            _require_storable(name := leaf_name(path), leaf, arrays)
            arrays[name] = leaf
    keys = {name: jax.random.key_impl(x) for name, x in arrays.items() if _is_key(x)}
    if keys:
        stepper = jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, stepper)
    description = {"kind": KIND, "keys": keys, "parts": _describe(stepper, {})}
    save_model(folder, stepper, description, force=force)


def load(folder: str | Path, own: Iterable[Any] = ()) -> Any:
    """Read what `save` wrote.

    Args:
        folder: The model folder.
        own: Your functions and classes that the stepper had, and any `solver` and `controller`.
    """
    given, keys = {_name(part): part for part in own}, {}

    def build(description: dict[str, Any]) -> Any:
        if description.get("kind") != KIND:
            raise InputError(
                f"{folder} is not from dynax.save; read it with reconstruct.load, discover.load "
                "or Hybrid.load"
            )
        keys.update(description.get("keys", {}))
        return _build(description["parts"], given)

    def with_key(path: Any, leaf: Any) -> Any:
        kind = keys.get(leaf_name(path))
        return jax.random.wrap_key_data(leaf, impl=kind) if kind else leaf

    return jax.tree.map_with_path(with_key, load_model(folder, build))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _require_storable(name: str, array: Any, earlier: Mapping[str, Any]) -> None:
    """A folder holds NumPy's numbers by name, and JAX narrows all but float64 as they load."""
    if name in (*earlier, "file", "allow_pickle") or name.endswith(".npy"):
        raise InputError(f"the name {name} is taken in a model folder; rename that entry")
    if np.ma.is_masked(array):
        raise InputError(f"{name or 'the array'} would lose its mask; save `.filled(np.nan)`")
    if _is_key(array) or array.dtype in (np.float32, np.float64):
        return
    is_number = array.dtype.kind in "biufc" and array.dtype.isbuiltin != 2
    with jax.enable_x64(False):
        is_kept = is_number and np.array_equal(jax.device_put(array), array, equal_nan=True)
    if not is_kept:
        raise InputError(
            f"{name or 'the array'} is {array.dtype}, and would not load as it is; save it as "
            "float32, float64 or int32"
        )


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
