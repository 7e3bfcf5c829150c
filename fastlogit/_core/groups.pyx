"""The group lasso (Yuan and Lin, 2006): Σ l2 θ² / 2 + Σ ‖l1 θ‖, with one norm for each group."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite, sqrt

from .._kernels.memory cimport buffer_of
from .penalty cimport Terms, is_pinned

cnp.import_array()


cdef inline double towards(double slope, double target, double slack) noexcept nogil:
    return slope - min(max(slope - target, -slack), slack)


cdef class GroupPenalty(Penalty):
    """`labels` has each feature's group, which takes in all its classes. There are no bounds."""

    def __init__(self, l2, limits not None, pinned, labels not None):
        super().__init__(l2, limits, pinned)
        self.labels = labels
        is_member = ((self.l1 > 0) & self.is_movable()).ravel()
        owners = np.where(is_member, labels.repeat(self.n_scores), labels.max() + 1)
        members = owners.argsort(kind="stable")
        count = np.count_nonzero(is_member)
        starts = np.append(np.flatnonzero(np.diff(owners[members[:count]], prepend=-1)), count)
        self.arrays, self.n_groups = (starts, members), len(starts) - 1
        self.starts = <Py_ssize_t *>buffer_of(starts, cnp.NPY_INTP, len(starts))
        self.members = <Py_ssize_t *>buffer_of(members, cnp.NPY_INTP, self.n_params)
        self.is_grouped = True

    def like(self, l2, limits, pinned, features=slice(None)):
        if limits is None:
            return Penalty(l2, None, pinned)
        return GroupPenalty(l2, limits, pinned, self.labels[features])

    cdef double norm(self, Py_ssize_t group, const double *theta) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t a
        for a in range(self.starts[group], self.starts[group + 1]):
            total += (self.terms.l1[self.members[a]] * theta[self.members[a]]) ** 2
        return sqrt(total)

    cdef double growth(
        self, Py_ssize_t group, const double *theta, const double *step, double length
    ) noexcept nogil:
        """Of its norm along a step, with the digits of a small one."""
        cdef double before = 0, after = 0, change = 0, x, d
        cdef Py_ssize_t a, i
        for a in range(self.starts[group], self.starts[group + 1]):
            i = self.members[a]
            x, d = self.terms.l1[i] * theta[i], self.terms.l1[i] * (length * step[i])
            before, after, change = before + x * x, after + (x + d) ** 2, change + d * (2 * x + d)
        return change / (sqrt(before) + sqrt(after)) if change else 0

    cdef double add(self, const double *theta, double *gradient, int threads) except? -1 nogil:
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.n_params):
            total += self.terms.l2[i] * theta[i] * theta[i] / 2
            gradient[i] += self.terms.l2[i] * theta[i]
            gradient[i] *= not is_pinned(&self.terms, i)
        for i in range(self.n_groups):
            total += self.norm(i, theta)
        return total

    cdef double l1_change(
        self, const double *theta, const double *step, double length
    ) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t group
        for group in range(self.n_groups):
            total += self.growth(group, theta, step, length)
        return total

    cdef double group_gap(
        self, const double *theta, const double *slopes, const double *slack, double loss
    ) noexcept nogil:
        """The penalty's part of `duality_gap`. For any u within the unit ball, a group's is at most

            ‖l1 θ‖ - u · l1 θ + Σ (slope + l1 u)² / (2 l2)

        It takes the better of the u that θ gives and the one that the slopes give. Without L2 only
        the latter will do, so q is drawn towards y until that one is within the ball.
        """
        cdef const Terms *terms = &self.terms
        cdef double excess = 0, total = 0, size, inverse, length, inner, aligned, left, slope, pull
        cdef Py_ssize_t sweep, group, a, i
        cdef bint lacks_l2
        for sweep in range(2):
            for group in range(self.n_groups):
                size = self.norm(group, theta)
                inverse, length, inner, aligned, left = 1 / size if size else 0, 0, 0, 0, 0
                lacks_l2 = False
                for a in range(self.starts[group], self.starts[group + 1]):
                    i = self.members[a]
                    pull = terms.l1[i] * (terms.l1[i] * theta[i] * inverse)
                    slope = towards(slopes[i], -pull, slack[i])
                    slope += sweep * excess * (terms.l2[i] * theta[i] - slope)
                    length, inner = length + (slope / terms.l1[i]) ** 2, inner + slope * theta[i]
                    aligned += (slope + pull) ** 2 / (2 * terms.l2[i]) if slope + pull else 0
                    left += slope * slope / (2 * terms.l2[i]) if slope else 0
                    lacks_l2 |= terms.l2[i] == 0
                length = sqrt(length)
                if not isfinite(length):
                    return INFINITY
                if sweep:
                    left = left * (1 - 1 / length) ** 2 if length > 1 else 0
                    total += min(aligned, max(size + inner / max(length, 1), 0) + left)
                elif lacks_l2 and length > 1 - 4 * DBL_EPSILON:
                    a = self.starts[group + 1] - self.starts[group]
                    excess = max(excess, 1 - 1 / length + (4 + a) * DBL_EPSILON)
        for a in range(self.starts[self.n_groups], self.n_params):
            i = self.members[a]
            slope = towards(slopes[i], 0, slack[i])
            slope += excess * (terms.l2[i] * theta[i] - slope)
            total += slope * slope / (2 * terms.l2[i]) if slope and not is_pinned(terms, i) else 0
        return excess * loss + total

    def group_norms(self, values):
        """For each feature, the norm of its group's `values` over their L1, or else zero."""
        starts, members = self.arrays
        own, found = members[:starts[self.n_groups]], np.zeros(self.n_features)
        if self.n_groups:
            ratios = np.broadcast_to(values, self.shape).ravel()[own] / self.l1.ravel()[own]
            norms = np.sqrt(np.add.reduceat(ratios * ratios, starts[:self.n_groups]))
            found[own // self.n_scores] = norms.repeat(np.diff(starts))
        return found

    def kkt_ratio(self, theta not None, gradient not None):
        is_active = self.group_norms(theta != 0) > 0
        is_active |= ((self.l1 == 0) & self.is_movable()).any(axis=1)
        return np.where(is_active, np.inf, self.group_norms(gradient))
