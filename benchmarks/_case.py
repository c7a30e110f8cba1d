"""What a benchmark consists of. Each public module of this package lists its own in `CASES`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Job = Callable[[], Any]
"""Does the work once, waits for it to finish, and returns an array that all contenders share."""

Contender = Callable[[], Job | Sequence[Job]]
"""Prepares a job, or one per setting worth trying; the fastest counts. It may raise
`ImportError`, and is then reported as not measured."""


@dataclasses.dataclass(frozen=True)
class Case:
    """One piece of work. The contender "dynax" is compared with the fastest of `peers`."""

    name: str
    work: str
    updates: int
    """Cells (or agents) times steps, in one job."""
    dynax: Contender
    peers: Mapping[str, Contender]
    bytes_per_update: int | None = None
    """The traffic of one step per pass over memory, which sets the bandwidth limit."""
    tolerance: float = 1e-3
    """How far a peer's result may be from ours, relative to its root mean square."""
    is_training: bool = False
    """Timed once, with compilation. Each result is a test error, and ours must be the lowest."""


def on_gpu() -> bool:
    import jax

    return jax.default_backend() == "gpu"


def jax_job(function: Callable[..., Any], *arguments: Any) -> Job:
    """A compiled function, with its arguments already on the device."""
    import jax

    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))
