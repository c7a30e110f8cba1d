"""Several results from one loop, where XLA's CPU compiler would run a loop for each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from dynax.stencil import on_cpu


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def in_one_pass(function: Callable[..., PyTree[Array]], *arguments: PyTree[Array]) -> PyTree[Array]:
    """`function(*arguments)`, for an elementwise function of scalars and arrays of one shape.

    A reduction is the only CPU kernel with several results. So the function is applied to two
    copies of its input, a reduction keeps the last, and LLVM then drops the work on the first.
    """
    if not on_cpu():
        return function(*arguments)
    shape = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(arguments)))
    # XLA would move the function ahead of a plain broadcast, and so out of the reduction.
    always = jax.lax.broadcasted_iota(jnp.int32, (*shape, 2), len(shape)) < 2
    copies = jax.tree.map(lambda x: jnp.where(always, x[..., None], 0) if x.ndim else x, arguments)
    results = function(*copies)
    # Were a compiler ever to keep the initial value instead, the run would stop, not go wrong.
    initial = jax.tree.map(lambda result: jnp.asarray(jnp.nan, result.dtype), results)
    return jax.lax.reduce(results, initial, lambda _, last: last, (len(shape),))


@in_one_pass.defjvp
def _differentiate_plainly(function: Callable, primals: tuple, tangents: tuple) -> tuple:
    return jax.jvp(function, primals, tangents)
