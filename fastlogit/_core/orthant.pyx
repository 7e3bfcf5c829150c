"""L1 and bounds without a Hessian: L-BFGS among the coefficients that are free to move.

It is a two-metric projection (Gafni and Bertsekas, 1984) onto the point's orthant.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from .._kernels.linalg cimport add_scaled, dot
from .directions cimport Direction, Position
from .evaluator cimport Evaluator
from .metric cimport Metric, Scaled
from .penalty cimport Penalty, Terms, least_slope

cdef double REACH = 0.15  # The share of its own step within which an edge holds a coefficient.

cdef enum:
    PAIRS = 8


cdef class Orthant(Direction):
    """A coefficient is `held` if, moving `alone` by the diagonal, it would reach an edge.

    Pairs are zero wherever a coefficient has been held since they were made.
    """

    cdef uint8_t *held
    cdef double *slope
    cdef double *low
    cdef double *high
    cdef double *alone
    cdef double *spare
    cdef double *moves  # (PAIRS, n), a ring.
    cdef double *changes
    cdef double curvatures[PAIRS]
    cdef Py_ssize_t count

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        cdef Py_ssize_t n = self.n
        self.held, self.slope = <uint8_t *>self.reserve(n), self.vector((5 + 2 * PAIRS) * n)
        self.low, self.high, self.alone = self.slope + n, self.slope + 2 * n, self.slope + 3 * n
        self.spare, self.moves = self.slope + 4 * n, self.slope + 5 * n
        self.changes = self.moves + PAIRS * n

    cdef void find_region(self, Position at, const double *inverses) noexcept nogil:
        cdef Terms terms = self.penalty.terms
        cdef double x, slope, side, low, high
        cdef Py_ssize_t i, k, place
        cdef double[2] walls = [-INFINITY, 0]
        cdef bint is_held
        for i in range(self.n):
            x = at.point.theta[i]
            slope = least_slope(&terms, i, x, at.point.gradient[i])
            side = x if x else -slope
            # L1 puts a wall at zero, on the other side. Signs are too random to branch on.
            low = max(terms.lower[i], walls[(terms.l1[i] != 0) & (side >= 0)]) - x
            high = min(terms.upper[i], -walls[(terms.l1[i] != 0) & (side <= 0)]) - x
            self.slope[i], self.low[i], self.high[i] = slope, low, high
            self.alone[i] = min(max(-REACH * slope * inverses[i], low), high)
            is_held = not (low < self.alone[i] < high and inverses[i])
            for k in range(min(self.count, PAIRS) if is_held and not self.held[i] else 0):
                place = k * self.n + i
                self.curvatures[k] -= self.moves[place] * self.changes[place]
                self.moves[place] = self.changes[place] = 0
            self.held[i] = is_held

    cdef void remember(self, Position at) noexcept nogil:
        cdef Py_ssize_t k = self.count % PAIRS, i
        cdef double *s = self.moves + k * self.n
        cdef double *y = self.changes + k * self.n
        for i in range(self.n):
            s[i] = (at.point.theta[i] - at.previous.theta[i]) * (1 - self.held[i])
            y[i] = (at.point.gradient[i] - at.previous.gradient[i]) * (1 - self.held[i])
        self.curvatures[k], self.count = dot(s, y, self.n), self.count + 1

    cdef int two_loops(self, Metric metric) except -1 nogil:
        """step = the inverse Hessian times the slope."""
        cdef Py_ssize_t n = self.n, used = 0, age, k, i
        cdef Py_ssize_t order[PAIRS]
        cdef double alphas[PAIRS]
        cdef double scale = 0.7
        memcpy(self.spare, self.slope, n * sizeof(double))
        for age in range(min(self.count, PAIRS)):
            k = (self.count - 1 - age) % PAIRS
            if self.curvatures[k] > 0:
                if not used:
                    metric.solve(self.changes + k * n, self.step)
                    scale = self.curvatures[k] / dot(self.changes + k * n, self.step, n)
                alphas[k] = dot(self.moves + k * n, self.spare, n) / self.curvatures[k]
                add_scaled(self.spare, -alphas[k], self.changes + k * n, n)
                order[used], used = k, used + 1
        metric.solve(self.spare, self.step)
        for i in range(n):
            self.step[i] *= scale
        for age in range(used - 1, -1, -1):
            k = order[age]
            scale = alphas[k] - dot(self.changes + k * n, self.step, n) / self.curvatures[k]
            add_scaled(self.step, scale, self.moves + k * n, n)
        return 0

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil:
        cdef double *step = self.step
        cdef Py_ssize_t n = self.n, i
        self.count = self.count if at.previous else 0
        self.find_region(at, (<Scaled>metric).inverses)
        if at.previous:
            self.remember(at)
        metric.hold(self.held)
        self.two_loops(metric)
        for i in range(n):
            step[i] = min(max(-step[i], self.low[i]), self.high[i])
            step[i] = self.alone[i] if self.held[i] else step[i]
        if not dot(self.slope, step, n) < 0:
            memcpy(step, self.alone, n * sizeof(double))
        self.estimate = -min(dot(self.slope, step, n), dot(self.slope, self.alone, n)) / 2
        self.penalty.shift_classes(at.point.theta, step)
        return 0
