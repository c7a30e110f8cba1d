"""Refuse a job that cannot fit in memory, before it starts."""

import functools
import math

import jax
import psutil
from jaxtyping import PyTree

from dynax._errors import InputError

UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB", "EB")


def bytes_of(tree: PyTree) -> int:
    """Of arrays, or of their shapes from `jax.eval_shape`."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def require_memory(needed: int, job: str, remedy: str, *, platform: str | None = None) -> None:
    """`needed` is a lower bound in bytes, so that no job that fits is refused.

    It is compared with all the memory of a JAX `platform`: "cpu" for the host, and by default the
    one that computes.
    """
    platform = platform or jax.default_backend()
    limit, owner = _host_memory(), "this computer has"
    if platform != "cpu" and (stats := jax.local_devices(backend=platform)[0].memory_stats()):
        limit = stats.get("bytes_limit", 0) * jax.device_count(platform) or math.inf
        owner = f"JAX may use on the {platform.upper()}"
    if needed > limit:
        raise InputError(
            f"{job} needs at least {_size(needed)} of memory, more than the {_size(limit)} that "
            f"{owner}; {remedy}"
        )


@functools.cache
def _host_memory() -> int:
    return psutil.virtual_memory().total + psutil.swap_memory().total


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1) * 1.0005)) // 3, len(UNITS) - 1)
    return f"{count / 1000**power:.3g} {UNITS[power]}"
