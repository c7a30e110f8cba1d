"""Where examples come from."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from dynax._errors import InputError


def count_examples(examples: PyTree[Array]) -> int:
    counts = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(examples)}
    if len(counts) != 1 or counts & {(), (0,)}:
        raise InputError("the data's arrays need one entry per example along their first axis")
    return counts.pop()[0]


def draw_row(pool: PyTree[Array], key: PRNGKeyArray) -> PyTree[Array]:
    """One entry along the first axis of every array."""
    row = jax.random.randint(key, (), 0, count_examples(pool))
    return jax.tree.map(lambda leaf: leaf[row], pool)


@dataclasses.dataclass(frozen=True)
class Stream:
    """Pools of data on the device, one after another, from which batches are drawn at random.

    Only one pool is held at a time, so a simulator or a file can supply any amount.
    """

    load: Callable[[int], PyTree[Array]]
    """The pool with this number. It must depend on nothing else, for training to resume exactly."""
    draw: Callable[[PyTree[Array], PRNGKeyArray], PyTree[Array]] = draw_row
    """One example from a pool. It is compiled into the training step."""
    steps_per_pool: int | None = None
    """By default the first pool serves throughout."""
