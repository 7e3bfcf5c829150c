"""Looks for probabilities that make the duality gap small. It can fail, but it cannot mislead.

They are those of a Newton step on the metric's coefficients, taken by the given rows alone.
"""

from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memset

from .._kernels.linalg cimport add_scaled
from .certificate cimport certify
from .penalty cimport Terms, is_at_corner, is_unpenalised, least_slope

cdef enum:
    MAX_ROUNDS = 6
    MAX_SWEEPS = 100

cdef double FULL_DEPTH = 1e-26  # r·M⁻¹r at rounding, beside where it starts.
cdef double SOUND = 1e-9  # A relative pivot or slope that rounding cannot have made.


cdef class Prover(Buffers):
    def __init__(self, Loss loss not None, Penalty penalty not None):
        cdef Py_ssize_t n = penalty.n_params
        cdef double *room = self.vector(8 * n)
        self.loss, self.penalty, self.krylov = loss, penalty, ConjugateGradients(n)
        self.certificate = Certificate(
            INFINITY, 0, False, room, room + n, room + 2 * n, room + 3 * n
        )
        self.shift, self.residual, self.correction = room + 4 * n, room + 5 * n, room + 6 * n
        self.targets, self.held = room + 7 * n, <uint8_t *>self.reserve(n)

    cdef int prove(
        self, const Point *point, double goal, Evaluator rows, Metric metric,
        Py_ssize_t max_products, Metric guide,
    ) except -1 nogil:
        """Leaves its last attempt in `certificate`. Each round corrects what the last one left."""
        cdef const Terms *terms = &self.penalty.terms
        cdef Certificate *found = &self.certificate
        cdef Py_ssize_t n = self.penalty.n_params, attempt, i
        cdef const double *slopes = point.gradient
        cdef double best = INFINITY
        cdef bint has_changed = False
        rows.use_float32 = False
        memset(self.shift, 0, n * sizeof(double))
        if guide.follows and metric is not guide:
            slopes = self.relax(point, goal, <Coordinates>guide)
        if not self.penalty.is_smooth:
            for i in range(n):
                self.held[i] = is_at_corner(terms, i, point.theta[i]) or (
                    self.penalty.is_grouped and terms.l1[i] > 0
                )
                self.targets[i] = terms.l1[i] if point.theta[i] > 0 else -terms.l1[i]
        for attempt in range(MAX_ROUNDS):
            if not self.penalty.is_smooth:
                has_changed = self.release(point, slopes)
                metric.hold(self.held)
            if attempt > 1 and not (has_changed or found.gap < best / 2 or best == INFINITY):
                break
            best = min(best, found.gap) if attempt else best
            for i in range(n):
                self.residual[i] = -slopes[i] - terms.l2[i] * self.shift[i]
            if not self.penalty.is_smooth:
                add_scaled(self.residual, -1, self.targets, n)
            if metric.is_exact and (metric.smallest_pivot > SOUND or not attempt):
                metric.solve(self.residual, self.correction)
            else:
                self.krylov.solve(rows, metric, point.theta, self.residual,
                                  sqrt(FULL_DEPTH) if attempt else FULL_DEPTH, max_products,
                                  self.correction)
            add_scaled(self.shift, 1, self.correction, n)
            certify(point, self.loss, self.penalty, rows, self.shift, found)
            slopes = found.slopes
            if found.gap <= goal or not found.divergence <= goal:
                break
            if attempt and not found.is_interior and found.gap == INFINITY and not metric.is_exact:
                break
        self.excludes_separation = (
            found.gap < INFINITY and found.is_interior and metric.is_exact
            and metric.smallest_pivot > SOUND and self.is_determined(point, <Dense>metric)
        )
        return 0

    cdef const double *relax(
        self, const Point *point, double goal, Coordinates metric
    ) noexcept nogil:
        """Shifts each slope that exceeds its L1 to just inside it, in turn (Agmon, 1954).

        Slopes that fall short cost only their own coefficient's share of the gap, and are left.
        """
        cdef const Terms *terms = &self.penalty.terms
        cdef double inside = goal / point.value / 8, slope, excess, worst
        cdef Py_ssize_t i
        metric.close_step()
        for _ in range(MAX_SWEEPS):
            worst = 0
            for i in range(self.penalty.n_params):
                if not metric.diagonal[i] > 0 or terms.l2[i]:
                    continue
                slope = point.gradient[i] + metric.response(i)
                excess = fabs(slope) - terms.l1[i]
                if excess > 0 and least_slope(terms, i, point.theta[i], slope):
                    worst = max(worst, excess / terms.l1[i]) if terms.l1[i] else worst
                    slope = copysign(excess + inside * terms.l1[i], -slope) / metric.diagonal[i]
                    self.shift[i] += slope
                    metric.move(i, slope)
            if worst <= 2 * inside:
                break
        for i in range(self.penalty.n_params):
            slope = metric.response(i) if metric.diagonal[i] > 0 else 0
            self.certificate.slopes[i] = point.gradient[i] + slope
        return self.certificate.slopes

    cdef bint release(self, const Point *point, const double *slopes) noexcept nogil:
        """Frees the held coefficients whose slopes would take them off their corners."""
        cdef bint has_changed = False
        cdef double slope
        cdef Py_ssize_t i
        for i in range(0 if self.penalty.is_grouped else self.penalty.n_params):
            if self.held[i]:
                slope = least_slope(&self.penalty.terms, i, point.theta[i], slopes[i])
                if slope:
                    self.held[i], self.targets[i], has_changed = False, slope - slopes[i], True
        return has_changed

    cdef bint is_determined(self, const Point *point, Dense metric) noexcept nogil:
        """Whether rows with real curvature, or a firm bound, fix each unpenalised coefficient.

        A separating direction d has v·d = 0 only if it moves no row whose q is inside the simplex.
        """
        cdef const Terms *terms = &self.penalty.terms
        cdef const Certificate *found = &self.certificate
        cdef Py_ssize_t missing = 0, row, i
        for i in range(self.penalty.n_params):
            missing += is_unpenalised(terms, i)
        for row in range(metric.size):
            i = metric.places[row]
            if not is_unpenalised(terms, i):
                continue
            if not self.penalty.is_smooth and self.held[i]:
                missing -= fabs(found.slopes[i]) > SOUND * sqrt(found.diagonal[i] * point.loss)
            else:
                missing -= found.diagonal[i] > 0.9 * metric.curvatures[row]
        return missing == 0
