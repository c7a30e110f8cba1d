"""The state sets a computation's precision, and float64 data is never narrowed."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import PyTree

from dynax._errors import InputError


def is_traced(tree: PyTree) -> bool:
    """Whether any value is known only inside a JAX transformation."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def float_dtype(state: PyTree) -> np.dtype:
    """The widest floating-point type in a state."""
    floats = [leaf for leaf in jax.tree.leaves(state) if eqx.is_inexact_array(leaf)]
    if not floats:
        raise InputError("the state holds no floating-point array; convert it to float32")
    return np.dtype(jnp.finfo(jnp.result_type(*floats)).dtype)


def cast_floats[Tree](tree: Tree, dtype: np.dtype) -> Tree:
    """Give every real floating-point array this type."""

    def cast(leaf: Any) -> Any:
        is_real = eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.asarray(leaf, dtype) if is_real else leaf

    return jax.tree.map(cast, tree)


def on_host[Tree](model: Tree) -> Tree:
    """As in a loaded model, float64 stays NumPy's until it meets data."""
    return jax.tree.map(lambda x: np.asarray(x) if x.dtype == np.float64 else x, model)


def precision_of(data: PyTree, *others: PyTree) -> contextlib.AbstractContextManager:
    """A context in which JAX keeps the precision of `data`, which is used with `others`."""
    is_double = any(getattr(leaf, "dtype", None) == np.float64 for leaf in jax.tree.leaves(data))
    if not is_double or jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return contextlib.nullcontext()
    if is_traced((data, others)):
        raise InputError(
            "the data is float64, but the JAX transformation around this call runs in float32; "
            "convert the data to float32, or call jax.config.update('jax_enable_x64', True)"
        )
    return jax.enable_x64(True)


def keeps_precision[**Arguments, Tree](
    function: Callable[Arguments, Tree],
) -> Callable[Arguments, Tree]:
    """Run a function in float64 if it is given float64 data."""

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Tree:
        with precision_of((arguments, options)):
            return function(*arguments, **options)

    return wrapped
