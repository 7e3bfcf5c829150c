"""One binary model for each candidate column, beside covariates whose own model is known.

Only a candidate's carriers are read at each step. The others are expanded about the null model,
and read again when that lacks digits. A model that this cannot prove is `DECLINED`.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, copysign, isfinite, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from .._core.solver cimport CONVERGED, DONE, accuracy_promise
from .._kernels cimport linalg
from .._kernels.memory cimport buffer_of, doubles
from .._kernels.rows cimport close_reading, open_reading
from .._kernels.simd cimport FL_FLOAT64, padded, primitives
from .._kernels.storage cimport columns_of
from .carriers cimport LACKING_A_CLASS, LEVEL, SEPARATING, UNBOUNDED, Pattern
from .split cimport SOUND, anchor, movement, squared_norm

from .._core.loss import make_loss
from .._core.penalty import Penalty

cnp.import_array()

FIGURES = ("status", "coef", "std_error", "statistic", "gap", "n", "has_firth")
MAX_ITER = 200  # A model that needs more is not one for an expansion.

cdef enum:
    MAX_READS = 60  # Of the far rows, for the same reason.
    LINE_GAP = 8  # Numbers between the gathered lines, which spread them over the cache's sets.
    OTHER_LINES = 4  # Beside the covariates: the candidate, weights, offset and labels.

cdef double CANCELLED = 1e-3  # A sum that missing rows leave less of is taken again without them.
cdef double NEAR_SHARE = 0.1  # Of the error that is allowed, what not reading near rows may add.


cdef Matrix matrix_of_panels(fl_source *panels, Py_ssize_t count) noexcept nogil:
    cdef Matrix X
    cdef Py_ssize_t i
    memset(&X, 0, sizeof(Matrix))
    X.panels = panels
    X.n_panels = count
    X.rows = panels.length
    for i in range(count):
        X.dense += panels[i].lines
    X.columns = X.dense
    X.row_bytes = X.dense * sizeof(double)
    return X


cdef inline fl_source columns_at(
    const double *data, Py_ssize_t columns, Py_ssize_t rows, Py_ssize_t ld
) noexcept nogil:
    return fl_source(
        data=<const char *>data,
        type=FL_FLOAT64,
        swapped_size=0,
        lines=columns,
        length=rows,
        line_stride=ld * sizeof(double),
        item_stride=sizeof(double),
    )


cdef class CandidateFits(Buffers):
    """For one outcome and one thread.

    `covariates` is (p, n), within [-1, 1]. `null` is their model, with its intercept first. A row
    of zero weight is in no model.

    `error` bounds what the expansion does to a coefficient in its standard errors, to that error
    in proportion, and to the statistic. It takes every score to move as far as any could, and so
    is about ten times too high.
    """

    def __init__(
        self, *, cnp.ndarray covariates not None, labels not None, weights not None, offset,
        null not None, Test test, double error, int threads,
    ):
        cdef Py_ssize_t p = len(covariates), n = len(labels), i
        self.inputs = covariates, labels, weights, offset
        self.n = n
        self.p = p
        self.test = test
        self.error = error
        self.threads = threads
        self.covariates = doubles(covariates, p * n)
        self.given_weights = doubles(weights, n)
        self.theta = self.vector(p + 2)
        self.room = self.vector((p + OTHER_LINES) * (padded(n // 2) + LINE_GAP))

        self.weights = self.vector(n)
        memcpy(self.weights, self.given_weights, n * sizeof(double))
        self.y = Response(
            n_scores=1,
            labels=<const int32_t *>buffer_of(labels, cnp.NPY_INT32, n),
            shares=NULL,
            weights=self.weights,
            offset=doubles(offset, n),
        )
        for i in range(n):
            self.totals[self.y.labels[i] != 0] += self.weights[i]
        self.carriers = Carriers()
        self.carriers.open(self.y, n)
        self.panels[0] = columns_at(self.covariates, p, n, n)
        self.panels[1] = columns_at(self.carriers.values, 1, n, n)
        self.X = matrix_of_panels(self.panels, 1)
        open_reading(&self.far_rows, &self.X, &self.y)
        self.far_rows.threads = threads

        self.evaluator = self.make_evaluator()
        self.evaluator.still = NEAR_SHARE * error
        self.evaluator.open_expansion(&self.null, p + 1)
        cdef const double *start = doubles(null, p + 1)
        with nogil:
            anchor(&self.null, &self.far_rows, start)
        loss = make_loss(1, np.array([self.totals[0], self.totals[1]]), offset is not None)
        penalty = Penalty(np.zeros((p + 2, 1)))
        self.free = self.make_solver(loss, penalty)
        self.held = self.make_solver(loss, penalty.pin([p + 1]))

    def __dealloc__(self):
        close_reading(&self.far_rows)

    def make_evaluator(self):
        return SplitEvaluator(self.p + 2)

    def make_solver(self, loss, penalty):
        cdef double tol = accuracy_promise(max(self.n, self.totals[0] + self.totals[1]))
        cdef Solver solver = Solver(loss, penalty, self.evaluator, tol, MAX_ITER)
        solver.use_newton()
        solver.proves_itself = solver.polishes = solver.keeps_start = True
        return solver

    def fit(self, cnp.ndarray candidates not None, double missing=NAN):
        """The `FIGURES` of each of (n, m) columns. NaN and `missing` are missing values."""
        cdef fl_source block = columns_of(candidates)
        cdef fl_source column = block
        cdef Py_ssize_t j
        if block.length != self.n:
            raise ValueError("The candidates do not have the covariates' rows.")
        findings = np.full((block.lines, len(FIGURES)), NAN)
        cdef Finding *found = <Finding *>doubles(findings, findings.size)
        column.lines = 1
        with nogil:
            for j in range(block.lines):
                column.data = block.data + j * block.line_stride
                primitives(False).convert(&column, NULL, NULL, False, self.carriers.values, 0)
                found[j].has_firth = False
                found[j].status = self.fit_values(&found[j], missing)
                self.set_weights(0, self.carriers.count + self.carriers.n_missing, True)
        return findings

    cdef int fit_values(self, Finding *found, double missing) except -1 nogil:
        """Returns the candidate's status."""
        self.carriers.find(missing)
        found.n = self.carriers.class_rows[0] + self.carriers.class_rows[1]
        found.n -= self.carriers.n_missing
        cdef Pattern pattern = self.carriers.compare_classes()
        if pattern == LACKING_A_CLASS:
            return ONE_CLASS
        if pattern == UNBOUNDED:
            return INVALID
        if pattern == LEVEL:
            return CONSTANT
        self.split_rows()
        self.evaluator.move_to(self.theta, 0)
        if not self.evaluator.factorise() > SOUND:
            return DECLINED
        return self.fit_split(found, pattern == SEPARATING)

    cdef int fit_split(self, Finding *found, bint is_separating) except -1 nogil:
        """From the null model, once the rows are split."""
        cdef double null_value = NAN
        if self.test == LIKELIHOOD_RATIO:
            null_value = self.evaluator.move_to(self.theta, 0)
        if self.test != WALD and self.carriers.n_missing:  # The null model needs the same rows.
            if not self.settle(self.held, self.test == SCORE):
                return DECLINED
            null_value = self.held.point.value
        if self.test == SCORE:
            found.statistic = self.score_statistic()
        if is_separating:
            return self.fit_limit(found, null_value)

        if not self.settle(self.free, True):
            return DECLINED
        self.report_slope(found)
        found.gap = self.free.gap
        if self.test == LIKELIHOOD_RATIO:
            found.statistic = max(2 * (null_value - self.free.point.value), 0)
        return FITTED

    cdef int fit_limit(self, Finding *found, double null_value) except -1 nogil:
        """In the limit of a separation the carriers are fitted perfectly, and add nothing."""
        found.coef = copysign(INFINITY, self.carriers.direction)
        if self.test != LIKELIHOOD_RATIO:
            return SEPARATED
        if not self.carriers.is_tied_at_base:
            return DECLINED
        if self.evaluator.far.size:
            self.read_near(0, 0)
        else:
            self.set_weights(0, self.carriers.count, False)
            self.evaluator.is_anchored = False
        if not self.settle(self.held, False):
            return DECLINED
        found.statistic = 2 * (null_value - self.held.point.value)
        return SEPARATED

    cdef int report_slope(self, Finding *found) except -1 nogil:
        """At `theta`, with its error and Wald's test."""
        cdef Py_ssize_t size = self.p + 2
        self.evaluator.move_to(self.theta, self.evaluator.still)
        self.evaluator.factorise()
        found.coef = self.theta[size - 1] / self.carriers.scale
        # The factor holds reciprocals, so its last entry is the last coefficient's error.
        found.std_error = self.evaluator.factor[size * size - 1] / self.carriers.scale
        if self.test == WALD:
            found.statistic = (found.coef / found.std_error) ** 2
        return 0

    cdef void set_weights(self, Py_ssize_t first, Py_ssize_t stop, bint is_given) noexcept nogil:
        """Of some of `carriers.rows`, to the given ones or to zero."""
        cdef const Py_ssize_t *rows = self.carriers.rows
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.weights[rows[i]] = self.given_weights[rows[i]] if is_given else 0

    cdef void read_near(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Reading *reading = &self.evaluator.reading
        close_reading(reading)
        open_reading(reading, &self.near_X, &self.near_y)
        reading.start = first
        reading.stop = stop
        reading.threads = self.threads
        self.evaluator.is_anchored = False

    cdef int split_rows(self) except -1 nogil:
        """Sets the evaluator up, and `theta` to the null model."""
        cdef Expansion *far = &self.evaluator.far
        cdef Py_ssize_t n_carriers = self.carriers.count, size = self.p + 1, i
        cdef Py_ssize_t count = n_carriers + self.carriers.n_missing
        cdef double *values = self.carriers.values
        cdef double base = self.carriers.base, scale = self.carriers.scale
        memcpy(self.theta, self.null.anchor, size * sizeof(double))
        self.theta[size] = 0
        if 2 * count > self.n:  # All the rows are near, where they are.
            for i in range(self.n):
                values[i] = (values[i] - base) / scale
            self.set_weights(n_carriers, count, False)
            self.near_X = matrix_of_panels(self.panels, 2)
            self.near_y = self.y
            far.size = 0
            self.read_near(0, self.n)
            return 0

        self.gather(count)
        self.set_weights(0, count, False)
        far.size = size
        far.loss = self.null.loss
        memcpy(far.anchor, self.null.anchor, size * sizeof(double))
        memcpy(far.gradient, self.null.gradient, size * sizeof(double))
        memcpy(far.hessian, self.null.hessian, size * size * sizeof(double))
        cdef bint has_cancelled = False
        if self.carriers.n_missing:
            self.take_from_far(n_carriers, count)
            for i in range(size):
                if far.hessian[i * size + i] < CANCELLED * self.null.hessian[i * size + i]:
                    has_cancelled = True
        self.take_from_far(0, n_carriers)
        if has_cancelled:
            anchor(far, &self.far_rows, self.theta)
        return 0

    cdef void gather(self, Py_ssize_t count) noexcept nogil:
        """Copies so many of `carriers.rows`, which become `near_X` and `near_y`."""
        cdef Py_ssize_t ld = padded(count) + LINE_GAP, i, j
        cdef const Py_ssize_t *rows = self.carriers.rows
        cdef const double *column
        cdef double *line
        for j in range(self.p):
            column = self.covariates + j * self.n
            line = self.room + j * ld
            for i in range(count):
                line[i] = column[rows[i]]
        cdef double *values = self.room + self.p * ld
        cdef double *weights = values + ld
        cdef double *offset = weights + ld
        cdef int32_t *labels = <int32_t *>(offset + ld)
        cdef double base = self.carriers.base, scale = self.carriers.scale
        for i in range(count):
            values[i] = (self.carriers.values[rows[i]] - base) / scale
            weights[i] = self.given_weights[rows[i]]
            labels[i] = self.y.labels[rows[i]]
        self.gathered = columns_at(self.room, self.p + 1, count, ld)
        self.near_X = matrix_of_panels(&self.gathered, 1)
        self.near_y = Response(n_scores=1, labels=labels, shares=NULL, weights=weights, offset=NULL)
        if self.y.offset:
            for i in range(count):
                offset[i] = self.y.offset[rows[i]]
            self.near_y.offset = offset

    cdef int take_from_far(self, Py_ssize_t first, Py_ssize_t stop) except -1 nogil:
        """These of the gathered rows, which become the near ones."""
        cdef Expansion *near = &self.evaluator.near
        cdef Expansion *far = &self.evaluator.far
        cdef Py_ssize_t i, j
        self.read_near(first, stop)
        anchor(near, &self.evaluator.reading, self.theta)
        self.evaluator.is_anchored = True
        far.loss -= near.loss
        for i in range(far.size):
            far.gradient[i] -= near.gradient[i]
            for j in range(i, far.size):
                far.hessian[i * far.size + j] -= near.hessian[i * near.size + j]
        return 0

    cdef int settle(self, Solver solver, bint needs_slope) except -1 nogil:
        """Solves from `theta`, until the expansion has the digits. Returns whether it did."""
        cdef const Expansion *far = &self.evaluator.far
        cdef Py_ssize_t reads
        cdef double step
        cdef bint is_solved
        for reads in range(MAX_READS):
            solver.begin(self.theta)
            is_solved = solver.drive(True) == DONE and solver.status == CONVERGED
            if not isfinite(solver.point.value):
                return False
            if is_solved and solver.may_separate and not solver.excludes_separation:
                return False
            step = self.take_point(solver)
            if far.size == 0:
                return is_solved
            if is_solved:
                if self.expansion_error(reads, step, needs_slope) <= self.error:
                    return True
            elif not movement(far, self.theta) > self.error:  # The expansion is not to blame.
                return False
            self.read_far()
        return False

    cdef double take_point(self, Solver solver) noexcept nogil:
        """Moves `theta` to the solver's. Returns how far that is, in standard errors."""
        cdef double *change = self.evaluator.work
        cdef Py_ssize_t i
        for i in range(self.p + 2):
            change[i] = solver.point.theta[i] - self.theta[i]
            self.theta[i] = solver.point.theta[i]
        cdef double near = squared_norm(&self.evaluator.near, change)
        return sqrt(near + squared_norm(&self.evaluator.far, change))

    cdef int read_far(self) except -1 nogil:
        return anchor(&self.evaluator.far, &self.far_rows, self.theta)

    cdef const double *slope_column(self) noexcept nogil:
        """The candidate's column of the inverse of the Hessian that was last factorised."""
        cdef double *line = self.evaluator.work
        memset(line, 0, (self.p + 1) * sizeof(double))
        line[self.p + 1] = 1
        linalg.solve(self.evaluator.factor, self.p + 2, line)
        return line

    cdef double expansion_error(
        self, Py_ssize_t reads, double step, bint needs_slope
    ) except -1 nogil:
        """Each far row's curvature is out by at most the share m by which its score has moved.

        The far rows have had so many `reads`, and `theta` has come a `step` since the last.
        """
        cdef const Expansion *far = &self.evaluator.far
        cdef const double *line
        cdef double share = 0  # Of the far rows, in the candidate's variance.
        cdef Py_ssize_t i
        if needs_slope:
            self.evaluator.factorise()
            line = self.slope_column()
            share = squared_norm(far, line) / line[self.p + 1] if line[self.p + 1] > 0 else 1
        for i in range(far.size):
            self.evaluator.work[i] = self.theta[i] - far.anchor[i]
        cdef double distance = sqrt(squared_norm(far, self.evaluator.work))
        cdef double in_slope = sqrt(share) * distance
        cdef double in_statistic = distance * distance
        return movement(far, self.theta) * max(share, in_slope, in_statistic) / 2

    cdef double score_statistic(self) except -1 nogil:
        """gᵀ H⁻¹ g at the null model."""
        cdef double *solved = self.evaluator.work
        self.evaluator.move_to(self.theta, self.evaluator.still)
        self.evaluator.factorise()
        memcpy(solved, self.evaluator.gradient, (self.p + 2) * sizeof(double))
        linalg.solve(self.evaluator.factor, self.p + 2, solved)
        return max(linalg.dot(solved, self.evaluator.gradient, self.p + 2), 0)
