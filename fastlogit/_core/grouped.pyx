"""Proximal Newton steps for the group lasso, which solve

    min  g·d + d·B d / 2 + Σ ‖l1 (θ + d)‖

B is the preconditioner, with L-BFGS updates unless it is exact. A proximal gradient step finds
which groups are zero. On the others the penalty is smooth, and Newton's step is taken: by a
Cholesky factor if B is exact, and else by conjugate gradients.
"""

from libc.math cimport fabs
from libc.string cimport memcpy, memset

from .._kernels.linalg cimport add_scaled, dot, factorise, solve
from .._kernels.pool cimport account
from .diagonal cimport Diagonal
from .directions cimport Direction, Position
from .evaluator cimport Evaluator
from .groups cimport GroupPenalty
from .preconditioner cimport Dense, Preconditioner
from .penalty cimport is_pinned

cdef enum:
    PAIRS = 10  # That it remembers. Each adds four sweeps to a product with B.
    EXACT_ROUNDS = 100  # Of the two kinds of step, under the Hessian itself,
    ROUGH_ROUNDS = 6  # and under an approximation, which is not worth solving well.
    ROUGH_PRODUCTS = 30  # Of conjugate gradients, under an approximation.
    MAX_STIFFENINGS = 12  # Of a proximal step that does not gain.
    MAX_CUTS = 50  # Of a Newton step that does not.
    DIAGONAL_WORK = 50  # Of a product with the diagonal and its pairs, for each coefficient.

cdef enum PairPart:
    MOVE  # A step s,
    CHANGE  # its change of gradient y,
    PREDICTION  # and B s, with only the earlier pairs in B.
    PAIR_PARTS

# The share of the gain that a round, or conjugate gradients, may leave.
cdef double EXACT = 1e-10
cdef double ROUGH_ROUND = 0.1
cdef double ROUGH_FORCING = 1e-3
cdef double FAIR_GAIN = 0.1  # The share of what its slope promises that a step must gain.
cdef double CUT = 4  # A step that gains less is made so many times shorter, or stiffer,
cdef double SHORTEST = 1e-6  # down to this share of the way to the first zero.
cdef double FLAT = 1e-13  # A flat direction gets this share of the curvature, and ends at a zero.
cdef double NO_CURVATURE = 1e-15  # A smaller share of the preconditioner's curvature is rounding.


cdef class Grouped(Direction):
    # The penalty, and its arrays.
    cdef GroupPenalty groups
    cdef Py_ssize_t n_groups
    cdef const Py_ssize_t *starts
    cdef const Py_ssize_t *members
    cdef const double *l1

    # B, beside the preconditioner.
    cdef double *diagonal  # Of the preconditioner.
    cdef double *variances  # Its centred part, unless the preconditioner is dense,
    cdef double scale  # and what the last pair says that it must be multiplied by.
    cdef double *pairs  # (PAIRS, PAIR_PARTS, n), the oldest first.
    cdef double observed[PAIRS]  # s·y
    cdef double expected[PAIRS]  # s·B s
    cdef Py_ssize_t count  # The pairs in use.

    # The step d, as it is built.
    cdef double *point  # θ + d
    cdef double *slope  # g + B d
    cdef double gain  # How far d lowers the model.
    cdef double *trial  # A change of d,
    cdef double *response  # and B times it.
    cdef double stiffness  # The multiple of the diagonal that the next proximal step tries first.

    # For Newton's step, at `point`.
    cdef double *norms  # Of the groups.
    cdef double *pulls  # The slopes of those norms, and zero in a group that is zero.
    cdef double *newton_step
    cdef double *room  # Three vectors for conjugate gradients.
    cdef double *factor  # Or the Hessian of the coefficients that are `free`, once that is needed.
    cdef Py_ssize_t *free

    def __init__(self, GroupPenalty penalty not None):
        super().__init__(penalty)
        cdef Py_ssize_t n = self.n
        cdef double *room = self.vector(12 * n)
        self.groups = penalty
        self.n_groups = penalty.n_groups
        self.starts = penalty.starts
        self.members = penalty.members
        self.l1 = penalty.terms.l1
        self.scale = 1
        self.pairs = self.vector(PAIRS * PAIR_PARTS * n)
        self.diagonal = room
        self.variances = room + n
        self.point = room + 2 * n
        self.slope = room + 3 * n
        self.trial = room + 4 * n
        self.response = room + 5 * n
        self.norms = room + 6 * n
        self.pulls = room + 7 * n
        self.newton_step = room + 8 * n
        self.room = room + 9 * n

    cdef bint suits(self, Preconditioner preconditioner) except -1:
        return isinstance(preconditioner, Dense if preconditioner.is_exact else (Dense, Diagonal))

    cdef inline double *line(self, Py_ssize_t pair, PairPart part) noexcept nogil:
        return self.pairs + (PAIR_PARTS * pair + part) * self.n

    cdef void multiply(
        self, Preconditioner preconditioner, Py_ssize_t pairs, const double *x, double *out
    ) noexcept nogil:
        """out = B x, with so many of the pairs in B."""
        cdef Py_ssize_t n = self.n, i, k
        cdef const double *change
        cdef const double *prediction
        if preconditioner.is_dense:
            memset(out, 0, n * sizeof(double))
            for i in range(n):
                if x[i] != 0:
                    add_scaled(out, x[i], (<Dense>preconditioner).matrix + i * n, n)
        else:
            self.multiply_centred((<Diagonal>preconditioner).means, x, out)
        for k in range(pairs):
            change = self.line(k, CHANGE)
            prediction = self.line(k, PREDICTION)
            add_scaled(out, dot(change, x, n) / self.observed[k], change, n)
            add_scaled(out, -dot(prediction, x, n) / self.expected[k], prediction, n)

    cdef void multiply_centred(
        self, const double *means, const double *x, double *out
    ) noexcept nogil:
        """By the centred diagonal, in which the intercept's curvature acts on the mean score."""
        cdef Py_ssize_t n_scores = self.penalty.n_scores, n_features = self.penalty.n_features
        cdef Py_ssize_t i, j, k
        cdef double mean_score, intercept
        for k in range(n_scores):
            mean_score = x[k]
            for j in range(1, n_features):
                i = j * n_scores + k
                mean_score += means[i] * x[i]
            out[k] = intercept = mean_score * self.diagonal[k]
            for j in range(1, n_features):
                i = j * n_scores + k
                out[i] = intercept * means[i] + self.variances[i] * x[i]

    cdef int remember(self, Position at, Preconditioner preconditioner) except -1 nogil:
        """Makes a pair of the last step, if that met curvature, and scales a diagonal by it."""
        cdef Py_ssize_t n = self.n, i, k
        cdef double *change = self.trial
        for i in range(n):
            self.step[i] *= at.length
            change[i] = at.point.gradient[i] - at.previous.gradient[i]
        cdef double curvature = dot(self.step, change, n)
        if not curvature > 0:
            return 0
        if self.count == PAIRS:  # The oldest makes way.
            self.count -= 1
            for k in range(self.count):
                memcpy(self.line(k, MOVE), self.line(k + 1, MOVE), n * sizeof(double))
                memcpy(self.line(k, CHANGE), self.line(k + 1, CHANGE), n * sizeof(double))
                self.observed[k] = self.observed[k + 1]
        memcpy(self.line(self.count, MOVE), self.step, n * sizeof(double))
        memcpy(self.line(self.count, CHANGE), change, n * sizeof(double))
        self.observed[self.count] = curvature
        self.count += 1
        if not preconditioner.is_dense:
            for i in range(n):  # Only the coefficients that moved count.
                change[i] *= self.step[i] != 0
            preconditioner.solve(change, self.response)
            self.scale = dot(change, self.response, n) / curvature
        return 0

    cdef void read_diagonal(self, Preconditioner preconditioner) noexcept nogil:
        cdef Py_ssize_t n = self.n, n_scores = self.penalty.n_scores, i
        cdef double inverse
        if preconditioner.is_dense:
            for i in range(n):
                self.diagonal[i] = (<Dense>preconditioner).matrix[i * n + i]
            return
        for i in range(n):
            inverse = (<Diagonal>preconditioner).inverses[i]
            self.diagonal[i] = self.variances[i] = self.scale / inverse if inverse else 0
            mean = (<Diagonal>preconditioner).means[i]
            self.diagonal[i] += mean**2 * self.diagonal[i % n_scores]

    cdef void predict_pairs(self, Preconditioner preconditioner) noexcept nogil:
        """Fills in each pair's B s. One along which B has no curvature ends the list."""
        cdef Py_ssize_t k
        for k in range(self.count):
            self.multiply(preconditioner, k, self.line(k, MOVE), self.line(k, PREDICTION))
            self.expected[k] = dot(self.line(k, MOVE), self.line(k, PREDICTION), self.n)
            if not self.expected[k] > 0:
                self.count = k
                return

    cdef bint accept(self, Preconditioner preconditioner, const double *theta) noexcept nogil:
        """Takes `trial` if it gains a fair part of what its slope promises."""
        cdef Py_ssize_t n = self.n, i
        cdef double promised = -dot(self.slope, self.trial, n)
        promised -= self.groups.l1_change(self.point, self.trial, 1)
        if not promised > 0:
            return False
        self.multiply(preconditioner, self.count, self.trial, self.response)
        cdef double gain = promised - dot(self.trial, self.response, n) / 2
        if not gain > FAIR_GAIN * promised:
            return False
        add_scaled(self.slope, 1, self.response, n)
        for i in range(n):  # A step to zero must land on it exactly.
            self.point[i] += self.trial[i]
            self.step[i] = self.step[i] + self.trial[i] if self.point[i] else -theta[i]
        self.gain += gain
        return True

    cdef void take_proximal_step(
        self, Preconditioner preconditioner, const double *theta
    ) noexcept nogil:
        """Under the diagonal, which is stiffened until the step gains. The next starts softer."""
        cdef double stiffness = self.stiffness
        for _ in range(MAX_STIFFENINGS):
            self.groups.proximal_step(self.point, self.slope, self.diagonal, stiffness, self.trial)
            if self.accept(preconditioner, theta):
                self.stiffness = max(stiffness / 2, 1)
                return
            stiffness *= CUT

    cdef void find_pulls(self) noexcept nogil:
        """Fills `norms` and `pulls`."""
        cdef Py_ssize_t group, a, i
        cdef double norm
        memset(self.pulls, 0, self.n * sizeof(double))
        for group in range(self.n_groups):
            self.norms[group] = norm = self.groups.norm(group, self.point)
            if not norm > 0:
                continue
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                self.pulls[i] = self.l1[i] * (self.l1[i] * self.point[i] / norm)

    cdef void add_bending(self, const double *x, double *out) noexcept nogil:
        """Adds the norms' Hessian times x: l1 (I - u uᵀ) l1 / norm, with u their unit vectors."""
        cdef const double *pulls = self.pulls
        cdef double along
        cdef Py_ssize_t group, a, i
        for group in range(self.n_groups):
            if not self.norms[group] > 0:
                continue
            along = 0
            for a in range(self.starts[group], self.starts[group + 1]):
                along += pulls[self.members[a]] * x[self.members[a]]
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                out[i] += (self.l1[i] ** 2 * x[i] - pulls[i] * along) / self.norms[group]

    cdef void precondition(self, const double *x, double *out) noexcept nogil:
        """By the diagonal with the bending, after Sherman and Morrison. Zero groups stay so."""
        cdef const double *pulls = self.pulls
        cdef const double *l1 = self.l1
        cdef double *inverses = self.trial  # Which is not in use.
        cdef double along, divisor, norm, inverse
        cdef Py_ssize_t group, a, i
        memset(out, 0, self.n * sizeof(double))
        for a in range(self.starts[self.n_groups], self.n):  # Those in no group.
            i = self.members[a]
            if self.diagonal[i] > 0 and not is_pinned(&self.groups.terms, i):
                out[i] = x[i] / self.diagonal[i]
        for group in range(self.n_groups):
            norm = self.norms[group]
            if not norm > 0:
                continue
            along = divisor = 0
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                inverses[i] = inverse = 1 / (self.diagonal[i] * norm + l1[i] * l1[i])
                along += pulls[i] * inverse * x[i]
                divisor += (pulls[i] / l1[i]) ** 2 * self.diagonal[i] * inverse
            if not divisor > 0:
                continue
            for a in range(self.starts[group], self.starts[group + 1]):
                i = self.members[a]
                out[i] = inverses[i] * (norm * x[i] + pulls[i] * along / divisor)

    cdef Py_ssize_t list_free(self) except -1 nogil:
        """Counts the members of the groups that are not zero, and then those in no group."""
        cdef Py_ssize_t count = 0, group, a, i
        if self.factor == NULL:
            with gil:
                self.factor = self.vector(self.n * self.n)
                self.free = <Py_ssize_t *>self.reserve(self.n * sizeof(Py_ssize_t))
        for group in range(self.n_groups):
            if self.norms[group] > 0:
                for a in range(self.starts[group], self.starts[group + 1]):
                    self.free[count] = self.members[a]
                    count += 1
        for a in range(self.starts[self.n_groups], self.n):
            i = self.members[a]
            if self.diagonal[i] > 0 and not is_pinned(&self.groups.terms, i):
                self.free[count] = i
                count += 1
        return count

    cdef int factorise_newton_step(self, Dense preconditioner) except -1 nogil:
        """Conjugate gradients would lose the digits of nearly equal columns."""
        cdef Py_ssize_t count = self.list_free(), first = 0, stop, group, a, b, i
        cdef const Py_ssize_t *free = self.free
        cdef double *factor = self.factor
        cdef double *packed = self.room
        for a in range(count):
            memset(factor + a * count, 0, a * sizeof(double))
            for b in range(a, count):
                factor[a * count + b] = preconditioner.matrix[free[a] * self.n + free[b]]
            factor[a * count + a] *= 1 + FLAT
            packed[a] = -self.slope[free[a]] - self.pulls[free[a]]
        for group in range(self.n_groups):  # As in `add_bending`.
            if not self.norms[group] > 0:
                continue
            stop = first + self.starts[group + 1] - self.starts[group]
            if stop - first > 1:  # One coefficient's norm is straight.
                for a in range(first, stop):
                    i = free[a]
                    factor[a * count + a] += (1 + FLAT) * self.l1[i] ** 2 / self.norms[group]
                    for b in range(a, stop):
                        factor[a * count + b] -= (
                            self.pulls[i] * self.pulls[free[b]] / self.norms[group]
                        )
            first = stop
        factorise(factor, count, False, NULL)
        solve(factor, count, packed)
        memset(self.newton_step, 0, self.n * sizeof(double))
        for a in range(count):
            self.newton_step[free[a]] = packed[a]
        return 0

    cdef int find_newton_step(self, Preconditioner preconditioner) except -1 nogil:
        """Among the groups that are not zero."""
        if preconditioner.is_exact:
            return self.factorise_newton_step(<Dense>preconditioner)
        cdef Py_ssize_t n = self.n, i
        cdef double *residual = self.room
        cdef double *search = self.room + n
        cdef double *solved = self.room + 2 * n
        cdef double curvature, before
        for i in range(n):
            self.newton_step[i] = 0
            residual[i] = -self.slope[i] - self.pulls[i]
        self.precondition(residual, search)
        cdef double size = dot(residual, search, n)
        cdef double enough = size * ROUGH_FORCING
        for _ in range(ROUGH_PRODUCTS):
            self.multiply(preconditioner, self.count, search, self.response)
            self.add_bending(search, self.response)
            curvature = dot(search, self.response, n)
            if not (size > enough and curvature > NO_CURVATURE * size):
                break
            add_scaled(self.newton_step, size / curvature, search, n)
            add_scaled(residual, -size / curvature, self.response, n)
            self.precondition(residual, solved)
            before = size
            size = dot(residual, solved, n)
            for i in range(n):
                search[i] = solved[i] + size / before * search[i]
            account(2.0 * n * (n if preconditioner.is_dense else DIAGONAL_WORK))
        return 0

    cdef bint take_newton_step(
        self, Preconditioner preconditioner, const double *theta
    ) noexcept nogil:
        """As much of it as gains. A group that would pass through zero stops there.

        Returns whether one did.
        """
        cdef double length = 1
        cdef double first_zero = 1  # The least length at which a group does so.
        cdef double shrinking  # The rate at which a group's norm falls along the step.
        cdef Py_ssize_t group, a, i
        for _ in range(MAX_CUTS):
            for i in range(self.n):
                self.trial[i] = length * self.newton_step[i]
            for group in range(self.n_groups):
                shrinking = 0
                for a in range(self.starts[group], self.starts[group + 1]):
                    shrinking -= self.pulls[self.members[a]] * self.newton_step[self.members[a]]
                if shrinking > 0 and length >= self.norms[group] / shrinking:
                    first_zero = min(first_zero, self.norms[group] / shrinking)
                    for a in range(self.starts[group], self.starts[group + 1]):
                        self.trial[self.members[a]] = -self.point[self.members[a]]
            if self.accept(preconditioner, theta):
                return first_zero < 1 and first_zero <= length
            if length < SHORTEST * first_zero:
                break
            if length / CUT < first_zero < length:
                length = first_zero
            else:
                length /= CUT
        return False

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        cdef Py_ssize_t max_rounds = EXACT_ROUNDS if preconditioner.is_exact else ROUGH_ROUNDS
        cdef double small_share = EXACT if preconditioner.is_exact else ROUGH_ROUND
        cdef double before
        if at.previous == NULL or preconditioner.is_exact:
            self.count = 0
        else:
            self.remember(at, preconditioner)
        self.read_diagonal(preconditioner)
        self.predict_pairs(preconditioner)

        memcpy(self.point, at.point.theta, self.n * sizeof(double))
        memcpy(self.slope, at.point.gradient, self.n * sizeof(double))
        memset(self.step, 0, self.n * sizeof(double))
        self.gain = 0
        self.stiffness = 1
        for _ in range(max_rounds):
            before = self.gain
            self.take_proximal_step(preconditioner, at.point.theta)
            # Newton's steps go on until the groups that are left have their optimum. A proximal
            # step before that would bring the others straight back.
            while True:
                self.find_pulls()
                self.find_newton_step(preconditioner)
                has_moved = self.take_newton_step(preconditioner, at.point.theta)
                if not (has_moved and preconditioner.is_exact):
                    break
            if self.gain - before <= small_share * self.gain:
                break
        self.penalty.centre_classes(self.step)
        self.estimate = fabs(self.gain)
        return 0
