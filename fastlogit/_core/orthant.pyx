"""L1 and bounds without a Hessian: L-BFGS among the coefficients that are free to move.

It is a two-preconditioner projection (Gafni and Bertsekas, 1984) onto the point's orthant.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from .._kernels.linalg cimport add_scaled, dot
from .directions cimport Direction, Position
from .evaluator cimport Evaluator
from .preconditioner cimport Preconditioner, Scaled
from .penalty cimport Penalty, Terms, least_slope

cdef double REACH = 0.15  # The share of its own step within which an edge holds a coefficient.
# Of the preconditioner's step, before any pair has measured the curvature.
cdef double FIRST_SCALE = 0.7

cdef enum:
    PAIRS = 8  # That it remembers. Each costs four sweeps over the coefficients, at every step.


cdef class Orthant(Direction):
    """A coefficient is `held` if, moving `alone` by the diagonal, it would reach an edge.

    Pairs are zero wherever a coefficient has been held since they were made.
    """

    cdef uint8_t *held
    cdef double *slope  # The subgradient nearest to zero.
    cdef double *low  # The least step that stays in the orthant and the bounds,
    cdef double *high  # and the greatest.
    cdef double *alone
    cdef double *spare
    cdef double *moves  # (PAIRS, n), a ring of the steps s that were taken,
    cdef double *changes  # and one of their changes of gradient y.
    cdef double curvatures[PAIRS]  # s·y
    cdef Py_ssize_t count  # The pairs that have been made, of which the ring has the last.

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        cdef Py_ssize_t n = self.n
        cdef double *room = self.vector((5 + 2 * PAIRS) * n)
        self.held = <uint8_t *>self.reserve(n)
        self.slope = room
        self.low = room + n
        self.high = room + 2 * n
        self.alone = room + 3 * n
        self.spare = room + 4 * n
        self.moves = room + 5 * n
        self.changes = self.moves + PAIRS * n

    cdef bint suits(self, Preconditioner preconditioner) except -1:
        return self.penalty.suits_coordinate_descent and isinstance(preconditioner, Scaled)

    cdef void find_region(self, Position at, const double *inverses) noexcept nogil:
        """Fills `slope`, `low`, `high`, `alone` and `held`."""
        cdef Terms terms = self.penalty.terms
        cdef double x, slope, side, low, high
        cdef Py_ssize_t i, k, place
        cdef double[2] walls = [-INFINITY, 0]
        cdef bint is_held
        for i in range(self.n):
            x = at.point.theta[i]
            slope = least_slope(&terms, i, x, at.point.gradient[i])
            side = x if x else -slope  # Of zero: where it is, or else where it is heading.
            # L1 puts a wall at zero, on the other side. Signs are too random to branch on.
            low = max(terms.lower[i], walls[(terms.l1[i] != 0) & (side >= 0)]) - x
            high = min(terms.upper[i], -walls[(terms.l1[i] != 0) & (side <= 0)]) - x
            self.slope[i], self.low[i], self.high[i] = slope, low, high
            self.alone[i] = min(max(-REACH * slope * inverses[i], low), high)
            is_held = not (low < self.alone[i] < high and inverses[i] != 0)
            if is_held and not self.held[i]:  # It leaves the pairs.
                for k in range(min(self.count, PAIRS)):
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
        self.curvatures[k] = dot(s, y, self.n)
        self.count += 1

    cdef int two_loops(self, Preconditioner preconditioner) except -1 nogil:
        """step = the inverse Hessian times the slope."""
        cdef Py_ssize_t n = self.n, used = 0, age, k, i
        cdef Py_ssize_t order[PAIRS]
        cdef double alphas[PAIRS]
        cdef double scale = FIRST_SCALE
        memcpy(self.spare, self.slope, n * sizeof(double))
        for age in range(min(self.count, PAIRS)):
            k = (self.count - 1 - age) % PAIRS
            if self.curvatures[k] > 0:
                if used == 0:  # The newest pair scales the preconditioner.
                    preconditioner.solve(self.changes + k * n, self.step)
                    scale = self.curvatures[k] / dot(self.changes + k * n, self.step, n)
                alphas[k] = dot(self.moves + k * n, self.spare, n) / self.curvatures[k]
                add_scaled(self.spare, -alphas[k], self.changes + k * n, n)
                order[used] = k
                used += 1
        preconditioner.solve(self.spare, self.step)
        for i in range(n):
            self.step[i] *= scale
        for age in range(used - 1, -1, -1):
            k = order[age]
            scale = alphas[k] - dot(self.changes + k * n, self.step, n) / self.curvatures[k]
            add_scaled(self.step, scale, self.moves + k * n, n)
        return 0

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        cdef double *step = self.step
        cdef Py_ssize_t n = self.n, i
        if at.previous == NULL:
            self.count = 0
        self.find_region(at, (<Scaled>preconditioner).inverses)
        if at.previous:
            self.remember(at)
        preconditioner.hold(self.held)
        self.two_loops(preconditioner)
        for i in range(n):
            step[i] = min(max(-step[i], self.low[i]), self.high[i])
            step[i] = self.alone[i] if self.held[i] else step[i]
        if not dot(self.slope, step, n) < 0:  # The edges have turned it uphill.
            memcpy(step, self.alone, n * sizeof(double))
        self.estimate = -min(dot(self.slope, step, n), dot(self.slope, self.alone, n)) / 2
        self.penalty.shift_classes(at.point.theta, step)
        return 0
