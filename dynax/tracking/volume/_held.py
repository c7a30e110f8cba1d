"""A fence against fusion on the CPU."""

import jax
import jax.numpy as jnp

from dynax.stencil import on_cpu

NEVER_MET = -1.2345678e38


def held[Tree](tree: Tree) -> Tree:
    """The same arrays, written to memory here.

    XLA would compute a particle's numbers again for each of its pixels, in loops too tangled to
    vectorise. It fuses through `optimization_barrier`, but not through a loop, even one that never
    runs.
    """
    if not on_cpu():
        return tree
    return jax.lax.while_loop(
        lambda arrays: jax.tree.leaves(arrays)[0].ravel()[0] == NEVER_MET,
        lambda arrays: jax.tree.map(jnp.negative, arrays),
        tree,
    )
