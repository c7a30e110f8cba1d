"""Choose the few columns that a least-squares problem needs."""

import numpy as np
import scipy
from jaxtyping import Float

Matrix = Float[np.ndarray, "rows columns"]
Vector = Float[np.ndarray, " rows"]

INDEPENDENT = 1e-9
"""The least that a column of length 1 must add to those before it."""


def unit_columns(matrix: Matrix) -> tuple[Matrix, Float[np.ndarray, " columns"]]:
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    return matrix / lengths, lengths


def grow(matrix: Matrix, target: Vector, most: int, floor: float) -> list[int]:
    """Add the column that explains most, until the sum of squares is below `floor`."""
    rest, left, chosen = unit_columns(matrix)[0], target.copy(), []
    while len(chosen) < most and left @ left > floor:
        squares = np.einsum("ij,ij->j", rest, rest)
        usable = squares > INDEPENDENT**2
        if not usable.any():
            break
        gains = np.where(usable, (left @ rest) ** 2 / np.where(usable, squares, 1), -1)
        chosen.append(int(gains.argmax()))
        direction = rest[:, chosen[-1]] / np.sqrt(squares[chosen[-1]])
        left -= direction * (direction @ left)
        rest -= np.outer(direction, direction @ rest)
    return chosen


def shrink(matrix: Matrix, target: Vector, share: float, floor: float) -> list[int]:
    """Drop columns while that adds less than `floor`, or this share, to the sum of squares."""
    columns = matrix.shape[1]
    square = triangle(np.column_stack([unit_columns(matrix)[0], target]))
    kept = list(range(columns))
    while kept:
        r, along, cost = square[:-1, :-1], square[:-1, -1], square[-1, -1] ** 2
        if (diagonal := np.abs(np.diag(r))).min() < INDEPENDENT:
            weakest = int(np.argmax(diagonal < INDEPENDENT))
        else:
            inverse = scipy.linalg.solve_triangular(r, np.eye(len(r)))
            losses = (inverse @ along) ** 2 / np.einsum("ij,ij->i", inverse, inverse)
            if losses[weakest := int(losses.argmin())] > max(share * cost, floor):
                break
        del kept[weakest]
        square = scipy.linalg.qr_delete(np.eye(len(square)), square, weakest, which="col")[1][:-1]
    return kept


def triangle(matrix: Matrix) -> Float[np.ndarray, "columns columns"]:
    """A square matrix whose columns have the same lengths and angles."""
    r = np.asarray(np.linalg.qr(matrix, mode="r"))
    return np.pad(r, ((0, r.shape[1] - len(r)), (0, 0)))
