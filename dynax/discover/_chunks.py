"""Examples in pieces of one size, so that data of any length share compiled code."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def in_chunks(function: Callable[..., Any], size: int, *examples: np.ndarray) -> Any:
    """The function's results for each example. The last piece is filled up with repeats."""
    count = len(examples[0])
    places = np.resize(np.arange(count), (math.ceil(count / size), size))
    found = [function(*(x[own] for x in examples)) for own in places]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)
