"""Proximal Newton steps for the group lasso, which solve

    min  g·d + d·B d / 2 + Σ ‖l1 (θ + d)‖

B is the metric, with L-BFGS updates unless it is exact. A proximal gradient step finds which groups
are zero. On the others the penalty is smooth, and conjugate gradients take Newton's step.
"""

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from .._kernels.linalg cimport add_scaled, dot
from .._kernels.pool cimport account
from .diagonal cimport Diagonal
from .directions cimport Direction, Position
from .evaluator cimport Evaluator
from .groups cimport GroupPenalty
from .metric cimport Dense, Metric
from .penalty cimport is_pinned

cdef enum:
    PAIRS = 10
    MAX_CUTS = 50
    EXACT_ROUNDS = 100
    ROUGH_ROUNDS = 6
    ROUGH_PRODUCTS = 30

cdef double EXACT = 1e-10  # The share of the gain that a step may leave, under the Hessian itself
cdef double ROUGH = 1e-2  # and under an approximation.


cdef class Grouped(Direction):
    cdef GroupPenalty groups
    cdef Py_ssize_t n_groups
    cdef const Py_ssize_t *starts
    cdef const Py_ssize_t *members
    cdef const double *l1
    cdef double *point  # θ + d
    cdef double *slope  # g + B d
    cdef double *diagonal  # Of the metric.
    cdef double *variances  # Its centred part.
    cdef double *trial  # A change of d,
    cdef double *response  # and B times it.
    cdef double *room
    cdef double *norms  # Of the groups, at `point`.
    cdef double *pairs  # (PAIRS, 3, n): each step s, its change of gradient y, and the earlier B s.
    cdef double observed[PAIRS]  # s·y
    cdef double expected[PAIRS]  # s·B s
    cdef Py_ssize_t count
    cdef double scale, gain, stiffness

    def __init__(self, GroupPenalty penalty not None):
        super().__init__(penalty)
        cdef Py_ssize_t n = self.n
        self.groups, self.point, self.scale = penalty, self.vector(11 * n), 1
        self.n_groups, self.l1 = penalty.n_groups, penalty.terms.l1
        self.starts, self.members = penalty.starts, penalty.members
        self.slope, self.diagonal = self.point + n, self.point + 2 * n
        self.trial, self.response = self.point + 3 * n, self.point + 4 * n
        self.norms, self.room = self.point + 5 * n, self.point + 6 * n
        self.pairs, self.variances = self.vector(3 * PAIRS * n), self.vector(n)

    cdef inline double *line(self, Py_ssize_t pair, int kind) noexcept nogil:
        return self.pairs + (3 * pair + kind) * self.n

    cdef void multiply(
        self, Metric metric, bint is_dense, Py_ssize_t pairs, const double *x, double *out
    ) noexcept nogil:
        cdef Py_ssize_t n = self.n, n_scores = self.penalty.n_scores, i, k
        cdef double total
        cdef const double *means
        memset(out, 0, n * sizeof(double))
        if is_dense:
            for i in range(n):
                if x[i]:
                    add_scaled(out, x[i], (<Dense>metric).matrix + i * n, n)
        else:  # The centred diagonal: the intercept's curvature acts on the mean score.
            means = (<Diagonal>metric).means
            for k in range(n_scores):
                total = x[k]
                for i from n_scores + k <= i < n by n_scores:
                    total += means[i] * x[i]
                out[k] = total = total * self.diagonal[k]
                for i from n_scores + k <= i < n by n_scores:
                    out[i] = total * means[i] + self.variances[i] * x[i]
        for k in range(pairs):
            add_scaled(out, dot(self.line(k, 1), x, n) / self.observed[k], self.line(k, 1), n)
            add_scaled(out, -dot(self.line(k, 2), x, n) / self.expected[k], self.line(k, 2), n)

    cdef int update(self, Position at, Metric metric, bint is_dense) except -1 nogil:
        """The pairs, the scale and the diagonal."""
        cdef Py_ssize_t n = self.n, n_scores = self.penalty.n_scores, kept = 0, i, k
        cdef double *change = self.trial
        cdef double curvature
        self.count = self.count if at.previous and not metric.is_exact else 0
        if at.previous and not metric.is_exact:
            for i in range(n):
                self.step[i] *= at.length
                change[i] = at.point.gradient[i] - at.previous.gradient[i]
            curvature = dot(self.step, change, n)
            if curvature > 0:
                for k in range(1, self.count if self.count == PAIRS else 0):
                    memcpy(self.line(k - 1, 0), self.line(k, 0), 2 * n * sizeof(double))
                    self.observed[k - 1] = self.observed[k]
                k = min(self.count, PAIRS - 1)
                memcpy(self.line(k, 0), self.step, n * sizeof(double))
                memcpy(self.line(k, 1), change, n * sizeof(double))
                self.observed[k], self.count = curvature, k + 1
                if not is_dense:  # Among the coefficients that moved.
                    for i in range(n):
                        change[i] *= self.step[i] != 0
                    metric.solve(change, self.response)
                    self.scale = dot(change, self.response, n) / curvature
        for i in range(n):
            if is_dense:
                self.diagonal[i] = (<Dense>metric).matrix[i * n + i]
            else:
                curvature = (<Diagonal>metric).inverses[i]
                self.diagonal[i] = self.variances[i] = self.scale / curvature if curvature else 0
                curvature = self.diagonal[i % n_scores]
                self.diagonal[i] += (<Diagonal>metric).means[i] ** 2 * curvature
        for k in range(self.count):
            self.multiply(metric, is_dense, k, self.line(k, 0), self.line(k, 2))
            self.expected[k] = dot(self.line(k, 0), self.line(k, 2), n)
            if not self.expected[k] > 0:
                break
            kept += 1
        self.count = kept
        return 0

    cdef bint accept(self, Metric metric, bint is_dense, const double *theta) noexcept nogil:
        """Takes `trial` if it gains a fair part of what its slope promises."""
        cdef Py_ssize_t n = self.n, i
        cdef double promised = -dot(self.slope, self.trial, n)
        promised -= self.groups.l1_change(self.point, self.trial, 1)
        if not promised > 0:
            return False
        self.multiply(metric, is_dense, self.count, self.trial, self.response)
        cdef double gain = promised - dot(self.trial, self.response, n) / 2
        if not gain > 0.1 * promised:
            return False
        add_scaled(self.slope, 1, self.response, n)
        for i in range(n):
            self.point[i] += self.trial[i]
            self.step[i] = self.step[i] + self.trial[i] if self.point[i] else -theta[i]
        self.gain += gain
        return True

    cdef void shrink(self, double stiffness) noexcept nogil:
        """`trial` becomes the proximal step under so many times the diagonal.

        A group goes to aᵢ r / (dᵢ r + l1ᵢ²), with a = d x - slope, where r is its norm there. The
        inverse norm of that is concave in r, so Newton's method finds r from below.
        """
        cdef const double *l1 = self.l1
        cdef double r, size, rate, d, part, change
        cdef Py_ssize_t group, a, i
        for a in range(self.starts[self.n_groups], self.n):
            i = self.members[a]
            self.trial[i] = 0
            if self.diagonal[i] > 0 and not is_pinned(&self.groups.terms, i):
                self.trial[i] = -self.slope[i] / (stiffness * self.diagonal[i])
        for group in range(self.n_groups):
            r = 0
            for _ in range(MAX_CUTS):
                size = rate = 0
                for a in range(self.starts[group], self.starts[group + 1]):
                    i = self.members[a]
                    d = stiffness * self.diagonal[i]
                    change = 1 / (d * r + l1[i] * l1[i])
                    part = (l1[i] * (d * self.point[i] - self.slope[i]) * change) ** 2
                    size, rate = size + part, rate + part * d * change
                change = size * (sqrt(size) - 1) / rate
                if not (change > 1e-15 * r and rate > 0):
                    break
                r += change
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                d = stiffness * self.diagonal[i] * r + l1[i] * l1[i]
                self.trial[i] = -self.point[i]
                if r:
                    self.trial[i] = -(self.slope[i] * r + l1[i] * l1[i] * self.point[i]) / d

    cdef void add_bending(self, const double *x, double *out) noexcept nogil:
        """Adds the norms' Hessian times x: l1 (I - u uᵀ) l1 / norm, with u their unit vectors."""
        cdef const double *pulls = self.room + 4 * self.n
        cdef double along
        cdef Py_ssize_t group, a, i
        for group in range(self.n_groups):
            along = 0
            for a in range(self.starts[group], self.starts[group + 1] * (self.norms[group] > 0)):
                along += pulls[self.members[a]] * x[self.members[a]]
            for a in range(self.starts[group], self.starts[group + 1] * (self.norms[group] > 0)):
                i = self.members[a]
                out[i] += (self.l1[i] ** 2 * x[i] - pulls[i] * along) / self.norms[group]

    cdef void precondition(self, const double *x, double *out) noexcept nogil:
        """By the diagonal with the bending, after Sherman and Morrison. Zero groups stay so."""
        cdef const double *pulls = self.room + 4 * self.n
        cdef const double *l1 = self.l1
        cdef double along, rest, norm, inverse
        cdef Py_ssize_t group, a, i
        memset(out, 0, self.n * sizeof(double))
        for a in range(self.starts[self.n_groups], self.n):
            i = self.members[a]
            if self.diagonal[i] > 0 and not is_pinned(&self.groups.terms, i):
                out[i] = x[i] / self.diagonal[i]
        for group in range(self.n_groups):
            along, rest, norm = 0, 0, self.norms[group]
            for a in range(self.starts[group], self.starts[group + 1] * (norm > 0)):
                i = self.members[a]
                self.trial[i] = inverse = 1 / (self.diagonal[i] * norm + l1[i] * l1[i])
                along += pulls[i] * inverse * x[i]
                rest += (pulls[i] / l1[i]) ** 2 * self.diagonal[i] * inverse
            for a in range(self.starts[group], self.starts[group + 1] * (rest > 0)):
                i = self.members[a]
                out[i] = self.trial[i] * (norm * x[i] + pulls[i] * along / rest)

    cdef int newton(self, Metric metric, bint is_dense, const double *theta) except -1 nogil:
        cdef Py_ssize_t n = self.n, group, a, i
        cdef double *direction = self.room
        cdef double *residual = self.room + n
        cdef double *search = self.room + 2 * n
        cdef double *solved = self.room + 3 * n
        cdef double *pulls = self.room + 4 * n
        cdef double curvature, before, radial, length = 1, first = 1
        memset(pulls, 0, n * sizeof(double))
        for group in range(self.n_groups):
            self.norms[group] = radial = self.groups.norm(group, self.point)
            for a in range(self.starts[group], self.starts[group + 1] * (radial > 0)):
                i = self.members[a]
                pulls[i] = self.l1[i] * (self.l1[i] * self.point[i] / radial)
        for i in range(n):
            direction[i], residual[i] = 0, -self.slope[i] - pulls[i]
        self.precondition(residual, search)
        cdef double size = dot(residual, search, n)
        cdef double enough = size * (EXACT if metric.is_exact else ROUGH / 10)
        for _ in range(3 * n + 10 if metric.is_exact else ROUGH_PRODUCTS):
            self.multiply(metric, is_dense, self.count, search, self.response)
            self.add_bending(search, self.response)
            curvature = dot(search, self.response, n)
            if not (size > enough and curvature > 1e-15 * size):
                break
            add_scaled(direction, size / curvature, search, n)
            add_scaled(residual, -size / curvature, self.response, n)
            self.precondition(residual, solved)
            size, before = dot(residual, solved, n), size
            for i in range(n):
                search[i] = solved[i] + size / before * search[i]
            account(2.0 * n * (n if is_dense else 50))

        # A group that would pass through zero stops there. The first to do so sets a length to try.
        for _ in range(MAX_CUTS):
            for i in range(n):
                self.trial[i] = length * direction[i]
            for group in range(self.n_groups):
                radial = 0
                for a in range(self.starts[group], self.starts[group + 1]):
                    radial -= pulls[self.members[a]] * direction[self.members[a]]
                if radial > 0 and length >= self.norms[group] / radial:
                    first = min(first, self.norms[group] / radial)
                    for a in range(self.starts[group], self.starts[group + 1]):
                        self.trial[self.members[a]] = -self.point[self.members[a]]
            if self.accept(metric, is_dense, theta) or length < 1e-6 * first:
                break
            length = first if length / 4 < first < length else length / 4
        return 0

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil:
        cdef bint is_dense = metric.is_dense
        cdef double before
        cdef Py_ssize_t cuts
        self.update(at, metric, is_dense)
        memcpy(self.point, at.point.theta, self.n * sizeof(double))
        memcpy(self.slope, at.point.gradient, self.n * sizeof(double))
        memset(self.step, 0, self.n * sizeof(double))
        self.gain, self.stiffness = 0, 1
        for _ in range(EXACT_ROUNDS if metric.is_exact else ROUGH_ROUNDS):
            before = self.gain
            for cuts in range(MAX_CUTS // 4):
                self.shrink(self.stiffness * 4 ** cuts)
                if self.accept(metric, is_dense, at.point.theta):
                    self.stiffness = max(self.stiffness * 4 ** cuts / 2, 1)
                    break
            self.newton(metric, is_dense, at.point.theta)
            if self.gain - before <= (EXACT if metric.is_exact else 10 * ROUGH) * self.gain:
                break
        self.penalty.centre_classes(self.step)
        self.estimate = fabs(self.gain)
        return 0
