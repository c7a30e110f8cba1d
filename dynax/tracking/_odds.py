"""How likely a track is to be found at a given offset from its prediction."""

import numpy as np
from jaxtyping import Float, Int

SHARES = (0.96, 0.035, 0.005)
"""Of steps as predicted, of those that stray `WIDER` times as far, and of jumps across the gate."""
WIDER = 2.5


def log_density(
    offset: Float[np.ndarray, "pairs axes"],
    track: Int[np.ndarray, " pairs"],
    covariance: Float[np.ndarray, "tracks axes axes"],
    gate: Float[np.ndarray, " tracks"],
) -> Float[np.ndarray, " pairs"]:
    """A normal density with heavy tails, so that one sudden turn does not end a track."""
    axes = offset.shape[1]
    rest, parts = np.moveaxis(covariance, 0, -1), offset.T
    squared, log_volume = np.zeros(len(offset)), np.zeros(len(gate))
    # Elimination along whole columns: LAPACK would spend its time entering each tiny matrix.
    for _ in range(axes):
        variance = np.maximum(rest[0, 0], 1e-12 * gate**2)
        slopes = rest[0, 1:] / variance
        squared += parts[0] ** 2 / variance[track]
        log_volume += np.log(variance) / 2
        parts = parts[1:] - slopes[:, track] * parts[0]
        rest = rest[1:, 1:] - slopes[:, None] * rest[0, 1:]
    jump = gate[track] / 2
    density = np.exp(-log_volume)[track] * (
        SHARES[0] * np.exp(-squared / 2) + SHARES[1] / WIDER**axes * np.exp(-squared / 2 / WIDER**2)
    )
    density += SHARES[2] / jump**axes * np.exp(-np.einsum("na,na->n", offset, offset) / 2 / jump**2)
    return np.log(density + 1e-300) - axes / 2 * np.log(2 * np.pi)
