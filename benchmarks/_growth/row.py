"""What a row of the sweep consists of."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    """With n for the size that grows."""
    small: int
    usual: int | None
    """None for a command that takes no input."""
    run: str | Callable[..., Any]
    """A command's arguments, with {n}; or a function of what `prepare` returns."""
    prepare: Callable[[int], Any] = lambda n: n
    """Makes the input of size n, and writes any files into the current folder. It is not timed."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """The largest is odd too."""
        return (self.small, self.usual, 10 * self.usual + 1) if self.usual else (self.small,)
