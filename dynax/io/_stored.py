"""An array that stays in its file, with what the file calls its axes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]
    """Gives something to index. It is called once, when values are first wanted."""
    dims: tuple[str, ...] = ()
    attrs: Any = dataclasses.field(default_factory=dict)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def _values(self) -> Any:
        return self.load()

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._values[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[...], dtype, copy=copy)
