"""The Hessian's diagonal after centring each column, without touching X.

Sparse columns cannot be centred in place, and uncentred they all resemble the intercept.
Columns that never share a row, like the levels of a factor, together resemble it too. Their
centred block is a diagonal minus an outer product, so it is inverted exactly.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uint8_t

from .linalg cimport dot
from .penalty cimport PenaltyKernel, centre_classes, coefficients
from .storage cimport buffer_of

cnp.import_array()


def exclusive_runs(cnp.ndarray neighbours not None):
    """The (start, stop) of each run of columns that never share a row.

    `neighbours[j]` is the last column before j that shares a row with it.
    """
    cdef Py_ssize_t n = len(neighbours), start = 0, j
    cdef const cnp.npy_intp *before = <cnp.npy_intp *>buffer_of(neighbours, cnp.NPY_INTP, n)
    runs = []
    for j in range(1, n + 1):
        if j == n or before[j] >= start:
            if j - start > 1:
                runs.append((start, j))
            start = j
    return np.array(runs, np.intp).reshape(-1, 2)


cdef class CentredDiagonal:
    """From `first` = Σ h x and `second` = Σ h x². Coefficients marked in `held` do not move.

    No variance is taken to be under `least` times its uncentred size.
    """

    cdef PenaltyKernel penalty
    cdef readonly cnp.ndarray means, inverses
    cdef const cnp.npy_intp[:, ::1] runs
    cdef double[:, ::1] boosts  # The weight of each run's rank-one term, by class.

    def __init__(
        self, PenaltyKernel penalty not None, first not None, second not None, runs not None, held,
        double least,
    ):
        cdef Py_ssize_t size = penalty.terms.size, width = penalty.terms.width, i, j, k, run = 0
        cdef const double *sums = coefficients(penalty, first)
        cdef const double *squares = coefficients(penalty, second)
        cdef const uint8_t *fixed = <const uint8_t *>buffer_of(held, cnp.NPY_BOOL, size * width)
        self.penalty, self.runs, self.boosts = penalty, runs.copy(), np.zeros((len(runs), width))
        cdef Py_ssize_t end = 1
        for i in range(self.runs.shape[0]):
            if self.runs.shape[1] != 2 or not end <= self.runs[i, 0] <= self.runs[i, 1] <= size:
                raise ValueError("The runs must be in order, and among the features.")
            end = self.runs[i, 1]
        self.means, self.inverses = np.empty(penalty.shape), np.empty(penalty.shape)
        cdef double *mean = coefficients(penalty, self.means)
        cdef double *inverse = coefficients(penalty, self.inverses)
        cdef double variance
        cdef bint in_run
        for j in range(size):
            while run < self.runs.shape[0] and j >= self.runs[run, 1]:
                run += 1
            in_run = run < self.runs.shape[0] and j >= self.runs[run, 0]
            for k in range(width):
                i = j * width + k
                mean[i] = sums[i] / squares[k] if j and inverse[k] else 0
                variance = squares[i] if in_run else squares[i] - mean[i] * sums[i]
                variance = max(variance, least * squares[i]) + penalty.terms.l2[j]
                inverse[i] = 1 / variance if variance > 1e-290 and not (fixed and fixed[i]) else 0
                if in_run:
                    self.boosts[run, k] += mean[i] * mean[i] * inverse[i]
        for run in range(self.runs.shape[0]):
            for k in range(width):
                variance = max(inverse[k] - self.boosts[run, k], least * inverse[k])
                self.boosts[run, k] = 1 / variance if variance else 0

    def solve(self, vector not None):
        cdef PenaltyKernel penalty = self.penalty
        cdef Py_ssize_t width = penalty.terms.width, n = penalty.terms.size * width, i, k, run
        cdef const double *mean = coefficients(penalty, self.means)
        cdef const double *inverse = coefficients(penalty, self.inverses)
        cdef const double *g = coefficients(penalty, vector)
        result = np.empty(penalty.shape)
        cdef double *out = coefficients(penalty, result)
        cdef double total
        with nogil:
            for k in range(width):
                out[k] = g[k] * inverse[k]
            if width == 1:
                out[0] -= solve_one_class(out, g, mean, inverse, n)
            else:
                solve_classes(out, g, mean, inverse, n, width)
            for run in range(self.runs.shape[0]):
                for k in range(width):
                    total = 0
                    for i in range(self.runs[run, 0], self.runs[run, 1]):
                        total += mean[i * width + k] * out[i * width + k]
                    total *= self.boosts[run, k]
                    for i in range(self.runs[run, 0], self.runs[run, 1]):
                        out[i * width + k] += total * mean[i * width + k] * inverse[i * width + k]
                        out[k] -= total * mean[i * width + k] ** 2 * inverse[i * width + k]
            centre_classes(&penalty.terms, out)
        return result

    def ridge_bound(self, vector not None):
        """The gap that this gradient would mean if only L2 gave curvature. The true one is less."""
        cdef PenaltyKernel penalty = self.penalty
        cdef Py_ssize_t width = penalty.terms.width, i, j, k
        cdef const double *mean = coefficients(penalty, self.means)
        cdef const double *inverse = coefficients(penalty, self.inverses)
        cdef const double *g = coefficients(penalty, vector)
        cdef double total = 0, squares
        for k in range(width):
            total += 2 * g[k] * g[k] * inverse[k]  # Doubled, because this curvature is not fixed.
        for j in range(1, penalty.terms.size):
            squares = 0
            for k in range(width):
                i = j * width + k
                squares += (g[i] - mean[i] * g[k]) ** 2 if inverse[i] else g[i] * g[i]
            if squares:
                total += squares / penalty.terms.l2[j]
        return total / 2


cdef double solve_one_class(
    double *out, const double *g, const double *mean, const double *inverse, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(1, n):
        out[j] = (g[j] - mean[j] * g[0]) * inverse[j]
    return dot(mean + 1, out + 1, n - 1)


cdef void solve_classes(
    double *out, const double *g, const double *mean, const double *inverse, Py_ssize_t n,
    Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t j, k
    for j from width <= j < n by width:
        for k in range(width):
            out[j + k] = (g[j + k] - mean[j + k] * g[k]) * inverse[j + k]
            out[k] -= mean[j + k] * out[j + k]
