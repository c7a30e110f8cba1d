"""Examples in pieces of one size, so that data of any length share compiled code."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from dynax.training import count_examples


class Chunks(NamedTuple):
    pieces: list[PyTree]
    """The last is filled up with repeats."""
    examples: int


def chunks(examples: PyTree, size: int) -> Chunks:
    count = count_examples(examples)
    places = np.resize(np.arange(count), (math.ceil(count / size), size))
    pieces = [jax.tree.map(lambda x, own=own: x[own], examples) for own in places]
    return Chunks(jax.device_put(pieces), count)


def in_chunks(function: Callable[[Any], ArrayLike], chunks: Chunks) -> np.ndarray:
    """The function's result for each example."""
    found = [function(piece) for piece in chunks.pieces]
    return np.concatenate([np.asarray(own) for own in found])[: chunks.examples]
