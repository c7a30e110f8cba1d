"""Ridge regression to the last digit, for features that are nearly dependent."""

import math

import numpy as np
import scipy.linalg
from jaxtyping import Float

Matrix = Float[np.ndarray, "rows columns"]


class RidgePath:
    """Ridge regression for any variance of noise on the features, from one decomposition.

    It is by QR, since the normal equations would lose half of the digits.
    """

    def __init__(self, upper: Matrix, outputs: int, rows: int) -> None:
        """`upper` is the R of the features and then the targets, side by side."""
        upper = upper / math.sqrt(rows)
        self.left, self.sizes, self.axes = scipy.linalg.svd(upper[:, :-outputs], False)
        self.along = self.left.T @ upper[:, -outputs:]
        self.beyond = np.sum((upper[:, -outputs:] - self.left @ self.along) ** 2)

    def damped(self, noise: float) -> Float[np.ndarray, "directions 1"]:
        """The share of each direction that the ridge leaves unexplained."""
        return (noise / (self.sizes**2 + noise))[:, None]

    def weights(self, noise: float) -> Matrix:
        return self.axes.T @ (self.along * (self.sizes / (self.sizes**2 + noise))[:, None])

    def error(self, noise: float, *, noisy: bool = False) -> float:
        """The mean square, on the features as they are or with the noise."""
        missed = self.along**2 * self.damped(noise) ** (1 if noisy else 2)
        return float(self.beyond + missed.sum()) / self.along.shape[1]

    def whitener(self, noise: float) -> Matrix:
        return self.axes.T / np.sqrt(self.sizes**2 + noise + self.error(noise)) @ self.axes
