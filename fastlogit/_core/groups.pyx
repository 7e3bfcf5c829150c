"""The group lasso (Yuan and Lin, 2006): Σ l2 θ² / 2 + Σ ‖l1 θ‖, with one norm for each group."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite, sqrt
from libc.stdint cimport uint8_t

from .._kernels.memory cimport buffer_of
from .penalty cimport Terms, drawn_towards_labels, is_pinned, l2_slope

cnp.import_array()

cdef enum:
    NORM_ROUNDINGS = 4  # Those in a group's norm, beside one for each member.
    MAX_ROOT_STEPS = 50  # Of Newton's method for a group's norm, which needs only a few.

cdef double ROOT_DIGITS = 1e-15  # A smaller relative step of it is rounding.


cdef inline double towards(double slope, double target, double slack) noexcept nogil:
    """The slope, moved by at most `slack` towards its target."""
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
        self.arrays = starts, members
        self.n_groups = len(starts) - 1
        self.starts = <Py_ssize_t *>buffer_of(starts, cnp.NPY_INTP, len(starts))
        self.members = <Py_ssize_t *>buffer_of(members, cnp.NPY_INTP, self.n_params)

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
            x = self.terms.l1[i] * theta[i]
            d = self.terms.l1[i] * (length * step[i])
            before += x * x
            after += (x + d) ** 2
            change += d * (2 * x + d)
        return change / (sqrt(before) + sqrt(after)) if change else 0

    cdef double add(self, const double *theta, double *gradient, int threads) except? -1 nogil:
        cdef double total = 0, slope
        cdef Py_ssize_t group, i
        for i in range(self.n_params):
            slope = l2_slope(&self.terms, i, theta[i])
            total += slope * theta[i] / 2
            gradient[i] += slope
            gradient[i] *= not is_pinned(&self.terms, i)  # So that a NaN in X still shows.
        for group in range(self.n_groups):
            total += self.norm(group, theta)
        return total

    cdef double l1_change(
        self, const double *theta, const double *step, double length
    ) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t group
        for group in range(self.n_groups):
            total += self.growth(group, theta, step, length)
        return total

    cdef double add_gap_share(
        self, double divergence, const double *theta, const double *slopes, const double *slack,
        double loss,
    ) noexcept nogil:
        """For any u within the unit ball, a group's share is at most

            ‖l1 θ‖ - u · l1 θ + Σ (slope + l1 u)² / (2 l2)

        It takes the better of the u that θ gives and the one that the slopes give. Without L2 only
        the latter will do, so q is drawn towards y until that one is within the ball.
        """
        cdef double share = 0, total = 0, by_slopes, slope
        cdef GroupTerms own
        cdef Py_ssize_t group, roundings, a, i
        for group in range(self.n_groups):
            own = self.gap_terms(group, theta, slopes, slack, 0)
            if not isfinite(own.slope_norm):
                return INFINITY
            if own.lacks_l2 and own.slope_norm > 1 - NORM_ROUNDINGS * DBL_EPSILON:
                roundings = NORM_ROUNDINGS + self.starts[group + 1] - self.starts[group]
                share = max(share, 1 - 1 / own.slope_norm + roundings * DBL_EPSILON)

        for group in range(self.n_groups):
            own = self.gap_terms(group, theta, slopes, slack, share)
            if not isfinite(own.slope_norm):
                return INFINITY
            by_slopes = max(own.norm + own.inner / max(own.slope_norm, 1), 0)
            if own.slope_norm > 1:  # u stops at the ball, and L2 must oppose the rest.
                by_slopes += own.unopposed * (1 - 1 / own.slope_norm) ** 2
            total += min(own.aligned, by_slopes)

        for a in range(self.starts[self.n_groups], self.n_params):  # Those in no group.
            i = self.members[a]
            slope = towards(slopes[i], 0, slack[i])
            slope = drawn_towards_labels(&self.terms, i, theta[i], slope, share)
            if slope != 0 and not is_pinned(&self.terms, i):
                total += slope * slope / (2 * self.terms.l2[i])
        return divergence + (share * loss + total)

    cdef GroupTerms gap_terms(
        self, Py_ssize_t group, const double *theta, const double *slopes, const double *slack,
        double share,
    ) noexcept nogil:
        """With q drawn this share of the way towards y."""
        cdef const Terms *terms = &self.terms
        cdef GroupTerms own = GroupTerms(
            norm=self.norm(group, theta), slope_norm=0, inner=0, aligned=0, unopposed=0,
            lacks_l2=False,
        )
        cdef double inverse = 1 / own.norm if own.norm else 0
        cdef double squares = 0, pull, slope
        cdef Py_ssize_t a, i
        for a in range(self.starts[group], self.starts[group + 1]):
            i = self.members[a]
            pull = terms.l1[i] * (terms.l1[i] * theta[i] * inverse)  # The slope of the norm.
            slope = towards(slopes[i], -pull, slack[i])
            slope = drawn_towards_labels(terms, i, theta[i], slope, share)
            squares += (slope / terms.l1[i]) ** 2
            own.inner += slope * theta[i]
            if slope + pull != 0:
                own.aligned += (slope + pull) ** 2 / (2 * terms.l2[i])
            if slope != 0:
                own.unopposed += slope * slope / (2 * terms.l2[i])
            own.lacks_l2 |= terms.l2[i] == 0
        own.slope_norm = sqrt(squares)
        return own

    cdef bint hold_for_proof(
        self, const double *theta, uint8_t *held, double *targets
    ) noexcept nogil:
        """A norm's slope turns with its group, so a proof corrects no member of one."""
        cdef Py_ssize_t i
        Penalty.hold_for_proof(self, theta, held, targets)
        for i in range(self.n_params):
            if self.terms.l1[i] > 0:
                held[i] = True
        return True

    cdef bint release_for_proof(
        self, const double *theta, const double *slopes, uint8_t *held, double *targets
    ) noexcept nogil:
        return False

    cdef void proximal_step(
        self, const double *theta, const double *slopes, const double *diagonal, double stiffness,
        double *out,
    ) noexcept nogil:
        """The e that minimises slopes · e + stiffness Σ diagonal e² / 2 + Σ ‖l1 (theta + e)‖."""
        cdef const double *l1 = self.terms.l1
        cdef double norm, divisor
        cdef Py_ssize_t group, a, i
        for a in range(self.starts[self.n_groups], self.n_params):  # Those in no group.
            i = self.members[a]
            out[i] = 0
            if diagonal[i] > 0 and not is_pinned(&self.terms, i):
                out[i] = -slopes[i] / (stiffness * diagonal[i])
        for group in range(self.n_groups):
            norm = self.norm_after_step(group, theta, slopes, diagonal, stiffness)
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                if norm == 0:
                    out[i] = -theta[i]
                else:
                    divisor = stiffness * diagonal[i] * norm + l1[i] * l1[i]
                    out[i] = -(slopes[i] * norm + l1[i] * l1[i] * theta[i]) / divisor

    cdef double norm_after_step(
        self, Py_ssize_t group, const double *theta, const double *slopes, const double *diagonal,
        double stiffness,
    ) noexcept nogil:
        """A group's norm r at the end of the proximal step.

        With curvatures d, a member ends at r (d θ - slope) / (d r + l1²). So r is where the vector
        w = l1 (d θ - slope) / (d r + l1²) has length 1, or else zero. 1 / ‖w‖ is concave in r, so
        Newton's method finds r from below.
        """
        cdef const double *l1 = self.terms.l1
        cdef double r = 0, squares, fall, d, inverse, square, change
        cdef Py_ssize_t a, i
        for _ in range(MAX_ROOT_STEPS):
            squares = 0  # ‖w‖²
            fall = 0  # Half the rate at which that falls with r.
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                d = stiffness * diagonal[i]
                inverse = 1 / (d * r + l1[i] * l1[i])
                square = (l1[i] * (d * theta[i] - slopes[i]) * inverse) ** 2
                squares += square
                fall += square * d * inverse
            change = squares * (sqrt(squares) - 1) / fall
            if not (change > ROOT_DIGITS * r and fall > 0):
                break
            r += change
        return r

    def direction_name(self, bint has_only_diagonal):
        return "grouped"

    def features_to_correct(self, theta, gradient, double margin):
        return np.flatnonzero(self.l1[:, 0] == 0)

    def entry_slopes(self, gradient, sizes, double l1_ratio):
        return self.group_norms(gradient) * l1_ratio

    def keep_support(self, moved, theta):
        """A member may change its sign, since only a whole group meets a corner."""
        return moved * ((theta != 0) | (self.l1 == 0))

    @property
    def is_coordinatewise(self):
        return False

    @property
    def lets_proofs_correct_all(self):
        return False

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
