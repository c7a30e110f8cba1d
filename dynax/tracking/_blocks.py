"""Sets of any size, as the fixed-capacity arrays that compiled code takes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from dynax.stencil import on_cpu


def capacity_for(count: int) -> int:
    """A power of four. Each capacity is compiled once, so there are few of them."""
    return 4 ** max(6, ((count - 1).bit_length() + 1) // 2)


def padded(values: np.ndarray, capacity: int, fill: float = 0) -> np.ndarray:
    """With rows of `fill` added, in single precision."""
    dtype = {"f": np.float32, "i": np.int32}.get(values.dtype.kind, values.dtype)
    result = np.full((capacity, *values.shape[1:]), fill, dtype)
    result[: len(values)] = values
    return result


def in_blocks(function: Callable[..., PyTree], *arrays: np.ndarray, size: int = 1024) -> Any:
    """Apply a compiled function of rows to any number of them, with one compilation."""
    count, size = len(arrays[0]), size if on_cpu() else 16 * size
    results = [
        function(*(padded(values[start : start + size], size) for values in arrays))
        for start in range(0, max(count, 1), size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
