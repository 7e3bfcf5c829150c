"""Everything that is asked of the coefficients beside fitting the rows."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY

from .._kernels.linalg cimport add_scaled, dot
from .._kernels.memory cimport buffer_of, doubles
from .._kernels.pool cimport over_slices

cnp.import_array()

cdef enum:
    BLOCK = 256

cdef struct Work:
    Terms terms
    const double *theta
    const double *step
    double length
    double *out


cdef class Penalty:
    """Σ l2 θ² / 2 + l1 |θ|, within bounds. Arrays are (features, scores), the intercept first.

    `limits` is (l1, lower, upper), or None for a smooth problem. Coefficients that are `pinned`
    stay at zero, whatever the bounds. A feature's strengths are the same in every class.
    """

    def __init__(self, l2 not None, limits=None, pinned=None):
        self.l2, self.pinned, self.shape, self.is_smooth = l2, pinned, l2.shape, limits is None
        self.n_features, self.n_scores = self.shape
        cdef Py_ssize_t n = self.n_features * self.n_scores
        if limits is not None:
            self.l1, self.lower, self.upper = limits
            if pinned is not None:
                self.lower, self.upper = [np.where(pinned, 0.0, side) for side in limits[1:]]
        if self.n_scores > 1:
            # Softmax ignores a shift that all classes share, and L2 is least without one.
            self.shiftable = np.ones(self.n_features, bool) if pinned is None else ~pinned.any(1)
            if limits is not None:
                self.shiftable &= (self.is_unbounded() & (self.l1 == 0)).all(axis=1)
        self.n_params, self.terms = n, Terms(
            doubles(l2, n), doubles(self.l1, n), doubles(self.lower, n), doubles(self.upper, n),
            <const uint8_t *>buffer_of(pinned, cnp.NPY_BOOL, n),
            <const uint8_t *>buffer_of(self.shiftable, cnp.NPY_BOOL, self.n_features),
        )

    cdef double add(self, const double *theta, double *gradient, int threads) except? -1 nogil:
        """Adds the gradient of the L2 part, and returns the value of the whole penalty."""
        cdef Work work = Work(self.terms, theta, NULL, 0, gradient)
        return over_slices(add_slice, &work, self.n_params, 1, threads)

    cdef double l1_change(
        self, const double *theta, const double *step, double length
    ) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(0 if self.is_smooth else self.n_params):
            total += self.terms.l1[i] * growth(theta[i], length * step[i])
        return total

    cdef int advance(
        self, const double *theta, const double *step, double length, double *out, int threads
    ) except -1 nogil:
        """out = theta + length * step. A step to a bound lands on it exactly."""
        cdef Work work = Work(self.terms, theta, step, length, out)
        return <int>over_slices(advance_slice, &work, self.n_params, 1, threads)

    cdef double group_gap(
        self, const double *theta, const double *slopes, const double *slack, double loss
    ) noexcept nogil:
        return INFINITY

    cdef void centre_classes(self, double *step) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_features if self.terms.shiftable else 0):
            if self.terms.shiftable[j]:
                centre_feature(step + j * self.n_scores, self.n_scores)

    cdef void shift_classes(self, const double *theta, double *step) noexcept nogil:
        """Adds to each feature's step the shift, free to softmax, that lowers its L1 the most."""
        cdef Py_ssize_t n_scores = self.n_scores, first, i, nearest
        cdef double side, balance, after, shift
        self.centre_classes(step)
        for first from 0 <= first < (self.n_params if n_scores > 1 else 0) by n_scores:
            for _ in range(n_scores if self.terms.l1[first] else 0):
                balance, nearest = 0, -1
                for i in range(first, first + n_scores):
                    after = theta[i] + step[i]
                    balance += self.terms.l2[i] * after
                    balance += self.terms.l1[i] * ((after > 0) - (after < 0))
                side, shift, balance = 1 if balance > 0 else -1, INFINITY, fabs(balance)
                for i in range(first, first + n_scores):
                    after = side * (theta[i] + step[i])
                    balance -= self.terms.l1[i] * (after == 0)
                    if 0 < after < shift:
                        shift, nearest = after, i
                    if (self.terms.lower[i] if side > 0 else -self.terms.upper[i]) > -INFINITY:
                        balance = 0
                if not balance > self.terms.l1[first] / 2 + shift * n_scores * self.terms.l2[first]:
                    break
                for i in range(first, first + n_scores):
                    step[i] = -theta[i] if i == nearest else step[i] - side * shift

    cdef void make_feasible(self, double *theta) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_params if self.terms.pinned else 0):
            theta[i] = 0 if self.terms.pinned[i] else theta[i]
        for i in range(0 if self.is_smooth else self.n_params):
            theta[i] = min(max(theta[i], self.terms.lower[i]), self.terms.upper[i])
        self.centre_classes(theta)

    def project(self, theta):
        """A nearby point that meets the constraints."""
        theta = np.array(theta, np.float64, order="C")
        self.make_feasible(doubles(theta, self.n_params))
        return theta

    def value(self, theta not None):
        unused = np.zeros(self.n_params)
        return self.add(doubles(theta, self.n_params), doubles(unused, self.n_params), 1)

    def kkt_ratio(self, theta not None, gradient not None):
        """Each feature's slope as a multiple of its L1; infinite if it is nonzero or has none."""
        if self.is_smooth:
            raise ValueError("A smooth penalty has no L1.")
        result = np.zeros(self.n_features)
        cdef const double *x = doubles(theta, self.n_params)
        cdef const double *g = doubles(gradient, self.n_params)
        cdef double *out = doubles(result, self.n_features)
        cdef Terms terms = self.terms
        cdef Py_ssize_t i, j
        cdef double slope
        for j in range(self.n_features):
            for i in range(j * self.n_scores, (j + 1) * self.n_scores):
                slope = max(-g[i] * (terms.upper[i] > 0), g[i] * (terms.lower[i] < 0))
                if x[i] != 0 or terms.l1[i] == 0:
                    out[j] = out[j] if is_pinned(&terms, i) else INFINITY
                else:
                    out[j] = max(out[j], slope / terms.l1[i])
        return result

    @property
    def limits(self):
        return None if self.is_smooth else (self.l1, self.lower, self.upper)

    @property
    def is_plain(self):
        """Whether the fit is plain maximum likelihood."""
        cdef Py_ssize_t i
        for i in range(self.n_params):
            if self.terms.l2[i]:
                return False
        return self.is_smooth

    @property
    def is_ridge(self):
        """Whether it is L2 alone, at one strength for all columns."""
        l2 = self.l2[1:, 0]
        return bool(self.is_smooth and len(l2) and l2.min() == l2.max() > 0)

    def like(self, l2, limits, pinned, features=slice(None)):
        """Another of its kind, for these of its features."""
        return Penalty(l2, limits, pinned)

    def group_norms(self, values):
        """For each feature, the largest of its `values` over its L1."""
        sizes = abs(values)  # NumPy is slow to reduce rows of one item.
        return (sizes.max(axis=1) if sizes.shape[1] > 1 else sizes[:, 0]) / self.l1[:, 0]

    def pin(self, where):
        pinned = np.zeros(self.shape, bool) if self.pinned is None else self.pinned.copy()
        pinned[where] = True
        return self.like(self.l2, self.limits, pinned)

    def unbound(self, where):
        """Without the bounds of some coefficients."""
        if self.is_smooth:
            return self
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[where], upper[where] = -INFINITY, INFINITY
        return self.like(self.l2, (self.l1, lower, upper), self.pinned).simplified()

    def scaled(self, strength):
        limits = None if self.is_smooth else (self.l1 * strength, self.lower, self.upper)
        scaled = self.like(self.l2 * strength, limits, self.pinned)
        return scaled if strength else scaled.simplified()

    def simplified(self):
        """As a smooth penalty, if it is one."""
        if self.is_smooth or self.l1.any() or not self.is_unbounded()[self.is_movable()].all():
            return self
        return Penalty(self.l2, None, self.pinned)

    def select(self, features):
        limits = self.limits and [array.take(features, 0) for array in self.limits]
        pinned = None if self.pinned is None else self.pinned.take(features, 0)
        return self.like(self.l2.take(features, 0), limits, pinned, features)

    def is_movable(self):
        return np.ones(self.shape, bool) if self.pinned is None else ~self.pinned

    def is_unbounded(self):
        if self.is_smooth:
            return np.ones(self.shape, bool)
        return (self.lower == -INFINITY) & (self.upper == INFINITY)

    def is_unpenalised(self):
        free = self.l2 == 0 if self.is_smooth else (self.l2 == 0) & (self.l1 == 0)
        return free if self.pinned is None else free & ~self.pinned

    def may_diverge(self):
        """The coefficients that neither a penalty nor two bounds keep finite."""
        free = self.is_unpenalised()
        return free if self.is_smooth else free & (self.upper - self.lower == INFINITY)


cdef double add_slice(void *argument, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Work work = (<Work *>argument)[0]
    cdef double slopes[BLOCK]
    cdef double total = 0
    cdef Py_ssize_t first, count, i
    for first from start <= first < stop by BLOCK:
        count = min(BLOCK, stop - first)
        for i in range(count):
            slopes[i] = work.terms.l2[first + i] * work.theta[first + i]
        add_scaled(work.out + first, 1, slopes, count)
        total += dot(slopes, work.theta + first, count) / 2
        if work.terms.l1:
            for i in range(count):
                slopes[i] = fabs(work.theta[first + i])
            total += dot(slopes, work.terms.l1 + first, count)
    for i in range(start, stop if work.terms.pinned else start):
        work.out[i] *= not work.terms.pinned[i]  # Not assigned, so that a NaN in X still shows.
    return total


cdef double advance_slice(void *argument, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Work work = (<Work *>argument)[0]
    cdef double theta, move, lower, upper
    cdef Py_ssize_t i
    for i in range(start, start if work.terms.l1 else stop):
        work.out[i] = work.theta[i] + work.length * work.step[i]
    for i in range(start, stop if work.terms.l1 else start):
        theta, move = work.theta[i], work.length * work.step[i]
        lower, upper = work.terms.lower[i], work.terms.upper[i]
        work.out[i] = (
            lower if move <= lower - theta else upper if move >= upper - theta else theta + move
        )
    return 0
