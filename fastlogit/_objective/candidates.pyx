"""One binary model for each candidate column, beside covariates whose own model is known.

A candidate's carriers are the rows where it differs from its commonest value. Only they are read
at each step. The others are expanded about the null model, and read again when that lacks digits.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, copysign, isfinite, isnan, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from .._core.solver cimport CONVERGED, DONE, Solver
from .._kernels cimport linalg
from .._kernels.leverage cimport add_firth_slopes
from .._kernels.loss cimport Response
from .._kernels.memory cimport Buffers, buffer_of, doubles
from .._kernels.rows cimport Reading, close_reading, open_reading
from .._kernels.simd cimport FL_FLOAT64, fl_source, padded, primitives
from .._kernels.storage cimport Matrix, columns_of
from .split cimport SOUND, Expansion, SplitEvaluator, anchor, movement, squared_norm

from .._core.loss import make_loss
from .._core.penalty import Penalty
from .split import FIRTH_TOL

cnp.import_array()

cpdef enum Verdict:
    UNSETTLED, FITTED, SEPARATED, CONSTANT, ALIASED, ONE_CLASS, INVALID, UNCONVERGED

cpdef enum Test:
    WALD, LIKELIHOOD_RATIO, SCORE

cpdef enum Firth:
    NEVER, FALLBACK, ALWAYS

cdef struct Finding:
    # All doubles, so that findings are the rows of an array. `statistic` is χ² on one degree.
    double verdict, coef, std_error, statistic, gap, n, has_firth

FIGURES = ("verdict", "coef", "std_error", "statistic", "gap", "n", "has_firth")

cdef enum:
    PROBES = 31  # Rows that elect the commonest value.
    MAX_ROUNDS = 60  # Of reading the other rows.
    MAX_ITER = 200

cdef double CANCELLED = 1e-3  # A sum that missing rows leave less of is taken again without them.


cdef Matrix matrix_of_panels(fl_source *panels, Py_ssize_t count) noexcept nogil:
    cdef Matrix X
    cdef Py_ssize_t i
    memset(&X, 0, sizeof(Matrix))
    X.panels, X.n_panels, X.rows = panels, count, panels.length
    for i in range(count):
        X.dense += panels[i].lines
    X.columns, X.row_bytes = X.dense, X.dense * sizeof(double)
    return X


cdef inline fl_source columns_at(
    const double *data, Py_ssize_t columns, Py_ssize_t rows, Py_ssize_t ld
) noexcept nogil:
    return fl_source(<const char *>data, FL_FLOAT64, 0, columns, rows, 8 * ld, 8)


cdef class CandidateFits(Buffers):
    """For one outcome and one thread.

    `covariates` is (p, n), within [-1, 1]. `null` is their model with its intercept first, which
    need only be rough under `Firth.ALWAYS`. A row of zero weight is in no model.

    `error` bounds what the expansion does to a coefficient in its standard errors, to that error
    in proportion, and to the statistic. It takes every score to move as far as any could, and so
    is about ten times too high.
    """

    cdef SplitEvaluator evaluator
    cdef Solver free, held, firth_free, firth_held  # The last of each pair keeps its slope at zero.
    cdef object inputs
    cdef Test test
    cdef Firth firth
    cdef Py_ssize_t n, p
    cdef int threads
    cdef double error
    cdef double totals[2]
    cdef Py_ssize_t class_rows[2]
    cdef const double *covariates
    cdef const double *given_weights
    cdef double *theta
    cdef Expansion null

    # All the rows, with the weights that the present candidate leaves them.
    cdef fl_source panels[2]
    cdef Matrix X
    cdef Response y
    cdef Reading far_rows
    cdef double *weights
    cdef double *values  # Of the candidate.

    # Its carriers, and then the rows where it is missing.
    cdef Py_ssize_t *rows
    cdef Py_ssize_t n_carriers, n_missing
    cdef double base, scale
    cdef fl_source gathered
    cdef Matrix near_X
    cdef Response near_y
    cdef double *room

    def __init__(
        self, cnp.ndarray covariates not None, labels not None, weights not None, offset,
        null not None, Test test, Firth firth, double tol, double error, int threads,
    ):
        cdef Py_ssize_t p = len(covariates), n = len(labels), i
        self.inputs, self.n, self.p = (covariates, labels, weights, offset), n, p
        self.test, self.firth, self.error, self.threads = test, firth, error, threads
        self.covariates, self.given_weights = doubles(covariates, p * n), doubles(weights, n)
        self.weights, self.values = self.vector(n), self.vector(padded(n))
        self.rows = <Py_ssize_t *>self.reserve((n + 1) * sizeof(Py_ssize_t))
        self.room, self.theta = self.vector((p + 4) * (padded(n // 2) + 8)), self.vector(p + 2)
        memcpy(self.weights, self.given_weights, n * sizeof(double))
        self.y = Response(
            1, <const int32_t *>buffer_of(labels, cnp.NPY_INT32, n), NULL, self.weights,
            doubles(offset, n),
        )
        for i in range(n):
            self.totals[self.y.labels[i] != 0] += self.weights[i]
            self.class_rows[self.y.labels[i] != 0] += self.weights[i] > 0
        self.panels[0] = columns_at(self.covariates, p, n, n)
        self.panels[1] = columns_at(self.values, 1, n, n)
        self.X = matrix_of_panels(self.panels, 1)
        open_reading(&self.far_rows, &self.X, &self.y)
        self.far_rows.threads = threads

        self.evaluator = SplitEvaluator(p + 2)
        self.evaluator.still = error / 10
        self.evaluator.open_expansion(&self.null, p + 1)
        cdef const double *start = doubles(null, p + 1)
        with nogil:
            anchor(&self.null, &self.far_rows, start)
        loss = make_loss(1, np.array([self.totals[0], self.totals[1]]), offset is not None)
        penalties = Penalty(np.zeros((p + 2, 1))), Penalty(np.zeros((p + 2, 1))).pin([p + 1])
        if firth != ALWAYS:
            self.free, self.held = [self.solver(loss, each, tol, False) for each in penalties]
        if firth != NEVER:
            self.firth_free, self.firth_held = [
                self.solver(loss, each, FIRTH_TOL, True) for each in penalties
            ]

    def __dealloc__(self):
        close_reading(&self.far_rows)

    cdef Solver solver(self, loss, penalty, double tol, bint has_firth):
        cdef Solver solver = Solver(loss, penalty, self.evaluator, tol, MAX_ITER)
        if has_firth:
            solver.use_scoring()
        else:
            solver.use_newton()
            solver.proves_itself = solver.polishes = solver.keeps_start = True
        return solver

    def fit(self, cnp.ndarray candidates not None, double missing=NAN):
        """The `FIGURES` of each of (n, m) columns. NaN and `missing` are missing values."""
        cdef fl_source block = columns_of(candidates), column = block
        cdef Py_ssize_t j
        if block.length != self.n:
            raise ValueError("The candidates do not have the covariates' rows.")
        findings = np.full((block.lines, len(FIGURES)), NAN)
        cdef Finding *found = <Finding *>doubles(findings, findings.size)
        with nogil:
            for j in range(block.lines):
                column.data, column.lines = block.data + j * block.line_stride, 1
                primitives(False).convert(&column, NULL, NULL, False, self.values, 0)
                found[j].has_firth = False
                found[j].verdict = self.fit_values(&found[j], missing)
                self.set_weights(0, self.n_carriers + self.n_missing, True)
        return findings

    cdef int fit_values(self, Finding *found, double missing) except -1 nogil:
        self.find_carriers(missing)
        found.n = self.class_rows[0] + self.class_rows[1] - self.n_missing
        cdef double direction = 0
        cdef bint is_tied_at_base = False
        cdef Verdict verdict = self.survey(&direction, &is_tied_at_base)
        if verdict not in (FITTED, SEPARATED):
            return verdict
        found.has_firth = self.firth == ALWAYS or self.firth == FALLBACK and verdict == SEPARATED
        if verdict == SEPARATED and not found.has_firth:
            found.coef = copysign(INFINITY, direction)
            if self.test == WALD:
                return SEPARATED

        self.split_rows()
        self.evaluator.has_firth, self.evaluator.ceiling = False, NAN
        cdef double smaller = self.evaluator.move_to(self.theta, 0)
        if not self.evaluator.factorise() > SOUND:
            return UNSETTLED
        if self.test == SCORE or self.test == LIKELIHOOD_RATIO and not found.has_firth:
            if self.n_missing:  # The null model must be of the same rows.
                if not self.settle(self.held, self.test == SCORE):
                    return UNSETTLED
                smaller = self.held.point.value
            if self.test == SCORE:
                found.statistic = self.score_statistic()
        if verdict == SEPARATED and not found.has_firth:
            if self.test == LIKELIHOOD_RATIO:
                if not (is_tied_at_base and self.settle_without_carriers()):
                    return UNSETTLED
                found.statistic = 2 * (smaller - self.held.point.value)
            return SEPARATED
        return FITTED if self.fit_both(found, smaller) else UNSETTLED

    cdef int fit_both(self, Finding *found, double smaller) except -1 nogil:
        """The model with the candidate, and for Firth's test the same with its slope at zero."""
        cdef Py_ssize_t last = self.p + 1
        cdef bint has_firth = found.has_firth != 0
        self.evaluator.has_firth = has_firth
        if not (self.settle(self.firth_free, True) if has_firth else self.settle(self.free, True)):
            return False
        cdef double larger = self.firth_free.point.value if has_firth else self.free.point.value
        self.evaluator.move_to(self.theta, self.evaluator.still)
        self.evaluator.factorise()
        found.coef = self.theta[last] / self.scale
        found.std_error = self.evaluator.factor[last * (last + 2)] / self.scale
        found.gap = NAN if has_firth else self.free.gap
        if self.test == WALD:
            found.statistic = (found.coef / found.std_error) ** 2
        elif self.test == LIKELIHOOD_RATIO:
            if has_firth:
                self.hold_slope()
                if not self.settle(self.firth_held, False):
                    return False
                smaller = self.firth_held.point.value
            found.statistic = max(2 * (smaller - larger), 0)
        return True

    cdef void hold_slope(self) noexcept nogil:
        """Takes it to zero, with the others where the Hessian says that they would follow."""
        cdef Py_ssize_t last = self.p + 1, i
        cdef const double *line = self.slope_column()
        for i in range(last):
            self.theta[i] -= line[i] / line[last] * self.theta[last]
        self.theta[last] = 0

    cdef void find_carriers(self, double missing) noexcept nogil:
        cdef const double *values = self.values
        cdef Py_ssize_t *rows = self.rows
        cdef Py_ssize_t count = 0, votes = 0, carriers = 0, row, i
        cdef double base = missing == 0, value
        for i in range(PROBES):  # Boyer and Moore's majority vote.
            value = values[(self.n - 1) * i // (PROBES - 1)]
            if isfinite(value) and value != missing:
                base = base if votes else value
                votes += 1 if value == base else -1
        for i in range(self.n):
            rows[count] = i
            count += values[i] != base
        self.base, self.n_missing = base, 0
        for i in range(count):  # The carriers go to the front in order, and the missing follow.
            row = rows[i]
            value = values[row]
            if self.weights[row] == 0 or isnan(value) or value == missing:
                self.values[row] = base
                if self.weights[row] != 0:
                    rows[carriers + self.n_missing] = row
                    self.n_missing += 1
            else:
                rows[carriers + self.n_missing] = rows[carriers]
                rows[carriers], carriers = row, carriers + 1
        self.n_carriers = carriers

    cdef Verdict survey(self, double *direction, bint *is_tied_at_base) noexcept nogil:
        """What the candidate's values in each class show. It separates them if they barely meet."""
        cdef double[2] low = [INFINITY, INFINITY], high = [-INFINITY, -INFINITY]
        cdef Py_ssize_t[2] others = [self.class_rows[0], self.class_rows[1]]
        cdef Py_ssize_t i, row, k
        cdef double value
        for i in range(self.n_carriers + self.n_missing):
            row = self.rows[i]
            k, value = self.y.labels[row] != 0, self.values[row] - self.base
            others[k] -= 1
            if i < self.n_carriers:
                low[k], high[k] = min(low[k], value), max(high[k], value)
        for k in range(2):
            if others[k]:
                low[k], high[k] = min(low[k], 0), max(high[k], 0)
            if low[k] > high[k]:
                return ONE_CLASS
        self.scale = max(max(high[0], high[1]), -min(low[0], low[1]))
        if not isfinite(self.scale):
            return INVALID
        if min(low[0], low[1]) == max(high[0], high[1]):
            return CONSTANT
        for k in range(2):
            if high[1 - k] <= low[k]:
                direction[0], is_tied_at_base[0] = 2 * k - 1, high[1 - k] == 0 == low[k]
                return SEPARATED
        return FITTED

    cdef void set_weights(self, Py_ssize_t first, Py_ssize_t stop, bint is_given) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.weights[self.rows[i]] = self.given_weights[self.rows[i]] if is_given else 0

    cdef void read_near(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Reading *reading = &self.evaluator.reading
        close_reading(reading)
        open_reading(reading, &self.near_X, &self.near_y)
        reading.start, reading.stop, reading.threads = first, stop, self.threads
        self.evaluator.is_anchored = False

    cdef int split_rows(self) except -1 nogil:
        """Sets the evaluator up, and `theta` to the null model."""
        cdef Expansion *far = &self.evaluator.far
        cdef Py_ssize_t count = self.n_carriers + self.n_missing, size = self.p + 1, i
        memcpy(self.theta, self.null.anchor, size * sizeof(double))
        memset(self.evaluator.far_slopes, 0, size * sizeof(double))
        self.theta[size] = 0
        if 2 * count > self.n:  # All the rows are near, where they are.
            for i in range(self.n):
                self.values[i] = (self.values[i] - self.base) / self.scale
            self.set_weights(self.n_carriers, count, False)
            self.near_X, self.near_y, far.size = matrix_of_panels(self.panels, 2), self.y, 0
            self.read_near(0, self.n)
            return 0

        self.gather(count)
        self.set_weights(0, count, False)
        far.size, far.loss = size, self.null.loss
        memcpy(far.anchor, self.null.anchor, size * sizeof(double))
        memcpy(far.gradient, self.null.gradient, size * sizeof(double))
        memcpy(far.hessian, self.null.hessian, size * size * sizeof(double))
        cdef bint has_cancelled = False
        if self.n_missing:
            self.take_from_far(self.n_carriers, count)
            for i in range(size):
                has_cancelled |= far.hessian[i * (size + 1)] < (
                    CANCELLED * self.null.hessian[i * (size + 1)]
                )
        self.take_from_far(0, self.n_carriers)
        return anchor(far, &self.far_rows, self.theta) if has_cancelled else 0

    cdef void gather(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t ld = padded(count) + 8, i, j
        cdef const Py_ssize_t *rows = self.rows
        cdef double *line = self.room
        cdef const double *column
        for j in range(self.p):
            column = self.covariates + j * self.n
            for i in range(count):
                line[i] = column[rows[i]]
            line += ld
        cdef int32_t *labels = <int32_t *>(line + 3 * ld)
        for i in range(count):
            line[i] = (self.values[rows[i]] - self.base) / self.scale
            line[ld + i], labels[i] = self.given_weights[rows[i]], self.y.labels[rows[i]]
        for i in range(count if self.y.offset else 0):
            line[2 * ld + i] = self.y.offset[rows[i]]
        self.gathered = columns_at(self.room, self.p + 1, count, ld)
        self.near_X = matrix_of_panels(&self.gathered, 1)
        self.near_y = Response(1, labels, NULL, line + ld, NULL)
        if self.y.offset:
            self.near_y.offset = line + 2 * ld

    cdef int take_from_far(self, Py_ssize_t first, Py_ssize_t stop) except -1 nogil:
        """These of the gathered rows, which become the near ones."""
        cdef Expansion *near = &self.evaluator.near
        cdef Expansion *far = &self.evaluator.far
        cdef Py_ssize_t i, j
        self.read_near(first, stop)
        anchor(near, &self.evaluator.reading, self.theta)
        self.evaluator.is_anchored, far.loss = True, far.loss - near.loss
        for i in range(far.size):
            far.gradient[i] -= near.gradient[i]
            for j in range(i, far.size):
                far.hessian[i * far.size + j] -= near.hessian[i * near.size + j]
        return 0

    cdef int settle_without_carriers(self) except -1 nogil:
        """In the limit of a separation they are fitted perfectly, and add nothing."""
        if self.evaluator.far.size:
            self.read_near(0, 0)
        else:
            self.set_weights(0, self.n_carriers, False)
            self.evaluator.is_anchored = False
        return self.settle(self.held, False)

    cdef int settle(self, Solver solver, bint needs_slope) except -1 nogil:
        """Solves from `theta`, until the expansion has the digits. Returns whether it did."""
        cdef Py_ssize_t size = self.p + 2, rounds, i
        cdef double last_step = INFINITY, step, rate, error
        cdef bint is_solved
        for rounds in range(MAX_ROUNDS):
            solver.begin(self.theta)
            is_solved = solver.drive(True) == DONE and solver.status == CONVERGED
            if is_solved and solver.may_separate and not solver.excludes_separation:
                return False
            if not is_solved and not (self.evaluator.far.size and isfinite(solver.point.value)):
                return False
            for i in range(size):
                self.evaluator.work[i] = solver.point.theta[i] - self.theta[i]
            step = sqrt(
                squared_norm(&self.evaluator.near, self.evaluator.work)
                + squared_norm(&self.evaluator.far, self.evaluator.work)
            )
            memcpy(self.theta, solver.point.theta, size * sizeof(double))
            if not self.evaluator.far.size:
                return True
            error = self.expansion_error(needs_slope)
            if self.evaluator.has_firth:  # The far rows' leverages lag behind by a round.
                rate = max(step / last_step, size / (10 * min(self.totals[0], self.totals[1])))
                error += step * rate * (1 if needs_slope else step) if rounds else INFINITY
                last_step = step if rounds else INFINITY
            if is_solved and error <= self.error:
                return True
            if not is_solved and not movement(&self.evaluator.far, self.theta) > self.error:
                return False
            self.read_far()
        return False

    cdef int read_far(self) except -1 nogil:
        anchor(&self.evaluator.far, &self.far_rows, self.theta)
        if not self.evaluator.has_firth:
            return 0
        self.evaluator.move_to(self.theta, self.error)
        self.evaluator.factorise()
        self.evaluator.invert()
        memset(self.evaluator.far_slopes, 0, (self.p + 1) * sizeof(double))
        return add_firth_slopes(
            &self.X, &self.y, 0, self.n, self.theta, self.evaluator.root, self.p + 2, True,
            self.evaluator.far_slopes,
        )

    cdef const double *slope_column(self) noexcept nogil:
        """The candidate's column of the inverse of the Hessian that was last factorised."""
        cdef double *line = self.evaluator.work
        memset(line, 0, (self.p + 1) * sizeof(double))
        line[self.p + 1] = 1
        linalg.solve(self.evaluator.factor, self.p + 2, line)
        return line

    cdef double expansion_error(self, bint needs_slope) except -1 nogil:
        """Each far row's curvature is out by at most the share m by which its score has moved."""
        cdef const Expansion *far = &self.evaluator.far
        cdef const double *line
        cdef double share = 0, distance
        cdef Py_ssize_t i
        if needs_slope:  # The far rows' share in the candidate's variance.
            self.evaluator.factorise()
            line = self.slope_column()
            share = squared_norm(far, line) / line[self.p + 1] if line[self.p + 1] > 0 else 1
        for i in range(far.size):
            self.evaluator.work[i] = self.theta[i] - far.anchor[i]
        distance = sqrt(squared_norm(far, self.evaluator.work))
        return movement(far, self.theta) * max(share, max(sqrt(share), distance) * distance) / 2

    cdef double score_statistic(self) except -1 nogil:
        """gᵀ H⁻¹ g at the null model."""
        cdef double *solved = self.evaluator.work
        self.evaluator.move_to(self.theta, self.evaluator.still)
        self.evaluator.factorise()
        memcpy(solved, self.evaluator.gradient, (self.p + 2) * sizeof(double))
        linalg.solve(self.evaluator.factor, self.p + 2, solved)
        return max(linalg.dot(solved, self.evaluator.gradient, self.p + 2), 0)
