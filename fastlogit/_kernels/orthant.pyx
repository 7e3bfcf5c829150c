"""L1 and bounds without a Hessian: which coefficients can move, and L-BFGS among those."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabs

from .linalg cimport add_scaled, dot
from .penalty cimport PenaltyKernel, Terms, centre_classes, coefficients
from .storage cimport doubles

cnp.import_array()


cdef inline double slope_of(
    const Terms *terms, Py_ssize_t j, double theta, double gradient
) noexcept nogil:
    cdef double l1 = terms.l1[j]
    cdef double rising = gradient + (-l1 if theta < 0 else l1) if theta < terms.upper[j] else 0
    cdef double falling = gradient + (l1 if theta > 0 else -l1) if theta > terms.lower[j] else 0
    return min(rising, 0) + max(falling, 0)


cdef const Terms *with_corners(PenaltyKernel penalty) except NULL:
    if penalty is None or penalty.terms.l1 == NULL:
        raise ValueError("A smooth penalty has no corners.")
    return &penalty.terms


def least_slope(PenaltyKernel penalty, theta not None, gradient not None):
    """The subgradient nearest to zero, which vanishes only at the optimum."""
    cdef const Terms *terms = with_corners(penalty)
    result = np.empty(penalty.shape)
    cdef const double *x = coefficients(penalty, theta)
    cdef const double *g = coefficients(penalty, gradient)
    cdef double *out = coefficients(penalty, result)
    cdef Py_ssize_t i, j
    for j in range(terms.size):
        for i in range(j * terms.width, (j + 1) * terms.width):
            out[i] = slope_of(terms, j, x[i], g[i])
    return result


def pull(PenaltyKernel penalty, theta not None, gradient not None):
    """Each feature's slope as a multiple of its L1; infinite if it is nonzero or has none."""
    cdef const Terms *terms = with_corners(penalty)
    result = np.zeros(terms.size)
    cdef const double *x = coefficients(penalty, theta)
    cdef const double *g = coefficients(penalty, gradient)
    cdef double *out = doubles(result, terms.size)
    cdef Py_ssize_t i, j
    cdef bint has_room
    for j in range(terms.size):
        for i in range(j * terms.width, (j + 1) * terms.width):
            if terms.pinned and terms.pinned[i]:
                continue
            has_room = (g[i] < 0) & (terms.upper[j] > 0) | (g[i] > 0) & (terms.lower[j] < 0)
            if x[i] != 0 or terms.l1[j] == 0:
                out[j] = INFINITY
            else:
                out[j] = max(out[j], has_room * fabs(g[i]) / terms.l1[j])
    return result


def carry_on(PenaltyKernel penalty, theta not None, before not None, after not None):
    """theta + after - before, within bounds. Under L1 nothing leaves zero or passes through it."""
    cdef const Terms *terms = with_corners(penalty)
    result = np.empty(penalty.shape)
    cdef const double *x = coefficients(penalty, theta)
    cdef const double *old = coefficients(penalty, before)
    cdef const double *new = coefficients(penalty, after)
    cdef double *out = coefficients(penalty, result)
    cdef double moved
    cdef Py_ssize_t i, j
    for j in range(terms.size):
        for i in range(j * terms.width, (j + 1) * terms.width):
            moved = 0 if terms.l1[j] and not x[i] else x[i] + new[i] - old[i]
            moved = 0 if terms.l1[j] and moved * x[i] < 0 else moved
            out[i] = min(max(moved, terms.lower[j]), terms.upper[j])
    return result


cdef class Orthant:
    """The region about `theta` in which no coefficient passes through zero or a bound.

    A coefficient is `held` if, moving alone by `inverses` times its slope, it would reach the edge.
    """

    cdef PenaltyKernel penalty
    cdef readonly cnp.ndarray held
    cdef cnp.ndarray arrays
    cdef Py_ssize_t n
    cdef double *slope
    cdef double *low
    cdef double *high
    cdef double *alone
    cdef double *free

    def __init__(self, PenaltyKernel penalty, theta not None, gradient not None, inverses not None):
        cdef const Terms *terms = with_corners(penalty)
        cdef const double *x = coefficients(penalty, theta)
        cdef const double *g = coefficients(penalty, gradient)
        cdef const double *inverse = coefficients(penalty, inverses)
        cdef Py_ssize_t n = terms.size * terms.width, i, j
        self.penalty, self.n = penalty, n
        self.arrays, self.held = np.empty(5 * n), np.empty(penalty.shape, bool)
        self.slope = doubles(self.arrays, 5 * n)
        self.low, self.high = self.slope + n, self.slope + 2 * n
        self.alone, self.free = self.slope + 3 * n, self.slope + 4 * n
        cdef cnp.npy_bool *held = <cnp.npy_bool *>cnp.PyArray_DATA(self.held)
        cdef double side, low, high
        for j in range(terms.size):
            for i in range(j * terms.width, (j + 1) * terms.width):
                self.slope[i] = slope_of(terms, j, x[i], g[i])
                side, low, high = x[i] if x[i] else -self.slope[i], terms.lower[j], terms.upper[j]
                self.low[i] = (max(low, 0) if terms.l1[j] and side >= 0 else low) - x[i]
                self.high[i] = (min(high, 0) if terms.l1[j] and side <= 0 else high) - x[i]
                self.alone[i] = min(max(-self.slope[i] * inverse[i], self.low[i]), self.high[i])
                held[i] = not (self.low[i] < self.alone[i] < self.high[i] and inverse[i])
                self.free[i] = not held[i]

    def direction(self, pairs, solve):
        """(a step, its likely gain), from (step, change of gradient) pairs, the oldest first.

        `solve` applies the preconditioner, and ignores what is held.
        """
        cdef Py_ssize_t n = self.n, count = 0, i, k
        masked, loop = np.empty((1 + 2 * len(pairs), n)), np.empty(2 * len(pairs))
        cdef double *q = doubles(masked, masked.size)
        cdef double *curvatures = doubles(loop, loop.size)
        cdef double *alphas = curvatures + len(pairs)
        cdef double *s
        cdef double *y
        cdef double scale = 1
        self.mask(self.slope, q)
        for moved, change in reversed(pairs):
            s, y = q + (1 + 2 * count) * n, q + (2 + 2 * count) * n
            self.mask(doubles(<cnp.ndarray?>moved, n), s)
            self.mask(doubles(<cnp.ndarray?>change, n), y)
            curvatures[count] = dot(s, y, n)
            if curvatures[count] > 0:
                if count == 0:
                    solved = solve(masked[2])
                    scale = curvatures[0] / dot(y, doubles(<cnp.ndarray?>solved, n), n)
                alphas[count] = dot(s, q, n) / curvatures[count]
                add_scaled(q, -alphas[count], y, n)
                count += 1
        step = solve(masked[0]) * -scale
        cdef double *d = doubles(step, n)
        for k in range(count - 1, -1, -1):
            s, y = q + (1 + 2 * k) * n, q + (2 + 2 * k) * n
            add_scaled(d, -alphas[k] - dot(y, d, n) / curvatures[k], s, n)
        for i in range(n):
            d[i] = min(max(d[i], self.low[i]), self.high[i]) if self.free[i] else self.alone[i]
        if not dot(self.slope, d, n) < 0:
            for i in range(n):
                d[i] = self.alone[i]
        centre_classes(&self.penalty.terms, d)
        return step, -min(dot(self.slope, d, n), dot(self.slope, self.alone, n) / 4) / 2

    cdef void mask(self, const double *vector, double *out) noexcept:
        cdef Py_ssize_t i
        for i in range(self.n):
            out[i] = vector[i] * self.free[i]
