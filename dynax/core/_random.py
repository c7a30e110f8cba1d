"""Random numbers on the host, from a JAX key."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray


def random_generator(key: PRNGKeyArray) -> np.random.Generator:
    """For draws that JAX would take longer to compile than NumPy does to make."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
