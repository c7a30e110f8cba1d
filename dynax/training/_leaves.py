"""A model's arrays by name: the form in which they are optimised and stored."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree


def leaf_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_arrays(tree: PyTree) -> dict[str, Any]:
    """Every array, or shape that stands for one."""
    return {
        leaf_name(path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
        if eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)
    }


def with_arrays[Tree](tree: Tree, arrays: Mapping[str, Any]) -> Tree:
    """A copy of the tree with these of its arrays replaced."""
    return jax.tree.map_with_path(lambda path, leaf: arrays.get(leaf_name(path), leaf), tree)
