"""The Hessian's diagonal after centring each column, without touching X.

Sparse columns cannot be centred in place, and uncentred they all resemble the intercept.
"""

import numpy as np

from .penalty cimport PenaltyKernel, Terms, centre_classes, coefficients


def centre_moments(PenaltyKernel penalty not None, first not None, second not None):
    """(means, 1 / variances) from Σ h x and Σ h x². The intercept's row keeps 1 / Σ h."""
    cdef const Terms *terms = &penalty.terms
    cdef Py_ssize_t width = terms.width, i, j, k
    cdef const double *sums = coefficients(penalty, first)
    cdef const double *squares = coefficients(penalty, second)
    means, inverses = np.empty(penalty.shape), np.empty(penalty.shape)
    cdef double *mean = coefficients(penalty, means)
    cdef double *inverse = coefficients(penalty, inverses)
    cdef double variance
    with nogil:
        for j in range(terms.size):
            for k in range(width):
                i = j * width + k
                mean[i] = sums[i] / squares[k] if j and inverse[k] else 0
                variance = max(squares[i] - mean[i] * sums[i], 1e-13 * squares[i]) + terms.l2[j]
                inverse[i] = 1 / variance if variance > 1e-290 else 0
                if terms.pinned and terms.pinned[i]:
                    inverse[i] = 0
    return means, inverses


def solve_centred(
    PenaltyKernel penalty not None, means not None, inverses not None, vector not None
):
    cdef const Terms *terms = &penalty.terms
    cdef Py_ssize_t width = terms.width, j, k
    cdef const double *mean = coefficients(penalty, means)
    cdef const double *inverse = coefficients(penalty, inverses)
    cdef const double *g = coefficients(penalty, vector)
    result = np.empty(penalty.shape)
    cdef double *out = coefficients(penalty, result)
    cdef double total, value
    with nogil:
        if width == 1:
            total = g[0] * inverse[0]
            for j in range(1, terms.size):
                out[j] = (g[j] - mean[j] * g[0]) * inverse[j]
                total -= mean[j] * out[j]
            out[0] = total
        else:
            for k in range(width):
                out[k] = g[k] * inverse[k]
            for j from width <= j < terms.size * width by width:
                for k in range(width):
                    value = (g[j + k] - mean[j + k] * g[k]) * inverse[j + k]
                    out[j + k] = value
                    out[k] -= mean[j + k] * value
            centre_classes(terms, out)
    return result
