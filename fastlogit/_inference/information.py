"""The Fisher information of the coefficients that were estimated."""

from __future__ import annotations

import numpy as np

from .._kernels.linalg import cholesky, cholesky_solve, unfold_pairs
from .._objective.conditioning import WEAK

# How many times the other coefficients may raise a variance. Its rounding rises as many times.
GREATEST_INFLATION = 1e8


def submatrix(pairs: np.ndarray | None, free: np.ndarray) -> np.ndarray:
    """The symmetric matrix of the coefficients that a (classes, features) mask marks."""
    assert pairs is not None
    matrix = unfold_pairs(pairs, len(free))
    return matrix if free.all() else matrix[np.ix_(free.ravel(), free.ravel())]


class Information:
    """Factorises `matrix` in place."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.diagonal = matrix.diagonal().copy()
        self.factor = matrix
        self.least_pivot = cholesky(matrix, dropping=True)
        self.is_singular = not self.least_pivot > 0

    def keeps_digits(self) -> bool:
        """Whether its inverse has about half of them, or more."""
        if self.is_singular:
            return False
        if self.least_pivot >= WEAK:
            return True
        inflations = self.inverse().diagonal() * self.diagonal
        return bool(inflations.max() <= GREATEST_INFLATION)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiplies each row by the inverse."""
        vectors = np.array(vectors, order="C")
        cholesky_solve(self.factor, vectors)
        return vectors

    def inverse(self) -> np.ndarray:
        return self.solve(np.eye(len(self.factor)))

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return self.solve(self.solve(meat).T)
