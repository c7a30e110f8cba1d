"""The device that code is being tuned for while it is traced."""

from typing import Any

import jax


def default_device() -> Any:
    chosen = jax.config.values["jax_default_device"]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def on_cpu() -> bool:
    return default_device().platform == "cpu"
