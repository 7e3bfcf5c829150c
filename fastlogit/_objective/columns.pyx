"""The exact Hessian, never formed: a copy of X by columns, and each row's probabilities.

A coefficient's move touches only its column's rows, as in newGLMNET (Yuan, Ho and Lin, 2012).
"""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from .._core.evaluator cimport Evaluator, Point
from .._core.preconditioner cimport Coordinates, damped
from .._core.penalty cimport Penalty, is_pinned
from .._kernels cimport linalg
from .._kernels.linalg cimport add_scaled, dot
from .._kernels.memory cimport Scratch, allocate_doubles, buffer_of, doubles, release
from .._kernels.pool cimport account
from .._kernels.rows cimport Rows
from .._kernels.simd cimport FL_PAD, fl_block, load_doubles, padded, primitives

from .._kernels.columns import by_columns

cnp.import_array()

cdef double NEAR = 0.7  # The share of its L1 that a slope must reach for its coefficient to move.
cdef double FLAT = 1e-12  # The relative curvature that a flat direction gets.
cdef double LEAST_CURVATURE = 1e-290  # Dividing by a smaller one could overflow.

# When to factorise. Work is counted in entries of X that are visited.
cdef Py_ssize_t MOST_FACTORISED = 8000  # Coefficients, whose factor takes half a gigabyte.
cdef double RANK_MARGIN = 1.5  # Those under L1 alone are limited to so many times the rank,
cdef double SPARE_COEFFICIENTS = 50  # and so many more.
cdef Py_ssize_t COLUMN_WORK = 10  # Of starting on a column.
cdef double GRAM_SAVING = 3  # The matrix takes each coefficient times the entries, over this,
cdef double CUBE_SAVING = 100  # and its factor the cube of their number, over this.
cdef double BUDGET = 0.1  # A factor may cost this share of the work since the last,
cdef double CRAWLING_BUDGET = 8  # or this multiple of it once the steps crawl.


cdef class ColumnHessian(Coordinates):
    """Per-row arrays are (scores, ld). A step's state is the change t of each score, and with
    several classes one more line, its mean p·t.
    """

    cdef Rows rows
    cdef object arrays  # X by columns, which owns the next three.
    cdef const int64_t *starts
    cdef const int32_t *indices
    cdef const double *values
    cdef fl_block block  # All the rows, for the link, which turns their scores into p.
    cdef double *factors  # weight · p with several classes, and else the curvature.
    cdef double *step  # The one that is being built,
    cdef double *state  # and its state.
    cdef double *trial  # The state of any other vector.
    cdef double *extra  # What the diagonal has beside the loss's curvature.
    cdef uint8_t *held
    cdef Scratch scratch  # Owns the factor.
    cdef double work  # The entries that have been visited since the last factor.

    def __init__(self, Penalty penalty not None, Rows rows not None):
        super().__init__(penalty)
        fits_rows = penalty.shape == (1 + rows.design.n_columns, rows.n_scores)
        if not (fits_rows and penalty.suits_coordinate_descent):
            raise ValueError("The rows do not fit the penalty.")
        self.arrays = starts, indices, values = by_columns(rows.design.canonical())
        self.starts = <int64_t *>buffer_of(starts, cnp.NPY_INT64, 1 + penalty.n_features)
        self.indices = <int32_t *>buffer_of(indices, cnp.NPY_INT32, len(values))
        self.values = doubles(values, len(values))
        self.rows = rows
        self.follows = True
        cdef Py_ssize_t n = rows.design.matrix.rows, ld = padded(n) + FL_PAD
        cdef Py_ssize_t size = rows.n_scores * ld
        cdef double one = 1
        cdef double *room = self.vector(5 * size + 3 * ld)
        memset(room, 0, (5 * size + 3 * ld) * sizeof(double))
        self.block = fl_block(
            rows=n, classes=rows.n_scores, ld=ld, scores=room, targets=room + size, has_shares=True,
            weights=room + 2 * size, residuals=room + 2 * size + ld, curvature=room + 3 * size + ld,
        )
        self.trial = room + 4 * size + ld
        self.factors = self.vector(size)
        self.state = self.vector(size + ld)
        self.held = <uint8_t *>self.reserve(penalty.n_params)
        self.diagonal = self.vector(3 * penalty.n_params)
        self.step = self.diagonal + penalty.n_params
        self.extra = self.step + penalty.n_params
        cdef const double *weights = rows.response.weights
        load_doubles(primitives(False), weights if weights else &one, 1, n, 0, weights != NULL,
                     room + 2 * size, 0)
        self.free = <Py_ssize_t *>self.reserve(penalty.n_params * sizeof(Py_ssize_t))
        self.hold(NULL)

    def __dealloc__(self):
        release(&self.scratch)

    cdef inline void add_column(self, double *state, Py_ssize_t i, double change) noexcept nogil:
        """Adds to a state the effect of moving coefficient i."""
        cdef Py_ssize_t n_scores = self.block.classes, j = i if n_scores == 1 else i // n_scores
        cdef Py_ssize_t line = (i - j * n_scores) * self.block.ld, first = self.starts[j], entry
        cdef Py_ssize_t count = self.starts[j + 1] - first
        cdef const double *x = self.values + first
        cdef const int32_t *rows = self.indices + first
        cdef const double *p = <double *>self.block.scores + line
        cdef double *means = state + n_scores * self.block.ld
        if count == self.block.rows:
            add_scaled(state + line, change, x, count)
            if n_scores > 1:
                for entry in range(count):
                    means[entry] += change * x[entry] * p[entry]
            return
        for entry in range(count):
            state[line + rows[entry]] += change * x[entry]
        if n_scores > 1:
            for entry in range(count):
                means[rows[entry]] += change * x[entry] * p[rows[entry]]

    cdef inline double column_product(self, const double *state, Py_ssize_t i) noexcept nogil:
        """Item i of the loss's Hessian times the vector that has this state."""
        cdef Py_ssize_t n_scores = self.block.classes, j = i if n_scores == 1 else i // n_scores
        cdef Py_ssize_t line = (i - j * n_scores) * self.block.ld, first = self.starts[j]
        cdef Py_ssize_t count = self.starts[j + 1] - first, entry, row
        cdef const double *x = self.values + first
        cdef const double *factors = self.factors + line
        cdef const double *means = state + n_scores * self.block.ld  # Zero with two classes.
        cdef double *spare = <double *>self.block.residuals
        cdef double total = 0
        self.work += count + COLUMN_WORK
        if count == self.block.rows:
            for row in range(count):
                spare[row] = factors[row] * (state[line + row] - means[row])
            return dot(x, spare, count)
        for entry in range(count):
            row = self.indices[first + entry]
            total += x[entry] * factors[row] * (state[line + row] - means[row])
        return total

    cdef void apply(self, const double *vector, double *state) noexcept nogil:
        """Writes a vector's state."""
        cdef Py_ssize_t i
        memset(state, 0, (self.block.classes + 1) * self.block.ld * sizeof(double))
        for i in range(self.penalty.n_params):
            if vector[i]:
                self.add_column(state, i, vector[i])

    cdef int open_step(self, const Point *point) except -1 nogil:
        cdef Py_ssize_t n_scores = self.block.classes, ld = self.block.ld, i, k, row, entry, line
        cdef double *scores = <double *>self.block.scores
        cdef const double *curvature = <double *>self.block.curvature
        cdef const double *weights = <double *>self.block.weights
        cdef const double *offset = self.rows.response.offset
        cdef double total, x
        self.apply(point.theta, self.state)
        memcpy(scores, self.state, n_scores * ld * sizeof(double))
        if offset != NULL:
            for row in range(self.block.rows):
                for k in range(n_scores):
                    scores[k * ld + row] += offset[row * n_scores + k]
        primitives(False).link(&self.block)
        if n_scores == 1:
            memcpy(self.factors, curvature, self.block.rows * sizeof(double))
        else:
            for k in range(n_scores):
                for row in range(self.block.rows):
                    self.factors[k * ld + row] = weights[row] * scores[k * ld + row]
        for i in range(self.penalty.n_params):
            if point.theta[i] == 0 and fabs(point.gradient[i]) < NEAR * self.penalty.terms.l1[i]:
                self.diagonal[i] = -1  # It stays at zero.
                self.extra[i] = 0
                continue
            total = 0
            line = i % n_scores * ld
            for entry in range(self.starts[i // n_scores], self.starts[i // n_scores + 1]):
                x = self.values[entry]
                total += x * x * curvature[line + self.indices[entry]]
            self.diagonal[i] = damped(
                self.penalty, i, total * (1 + FLAT) + self.penalty.terms.l2[i], point.gradient[i],
                point.value,
            )
            self.extra[i] = self.diagonal[i] - total
        self.close_step()
        return account(50.0 * self.starts[self.penalty.n_features] * n_scores)

    cdef void close_step(self) noexcept nogil:
        memset(self.step, 0, self.penalty.n_params * sizeof(double))
        self.apply(self.step, self.state)

    cdef void move(self, Py_ssize_t i, double change) noexcept nogil:
        self.step[i] += change
        self.add_column(self.state, i, change)

    cdef double response(self, Py_ssize_t i) noexcept nogil:
        return self.column_product(self.state, i) + self.extra[i] * self.step[i]

    cdef int hold(self, const uint8_t *held) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.penalty.n_params):
            self.held[i] = is_pinned(&self.penalty.terms, i) or (held != NULL and held[i])
        return 0

    cdef inline bint is_linear(self, Py_ssize_t i) noexcept nogil:
        return self.penalty.terms.l1[i] > 0 and self.penalty.terms.l2[i] == 0

    cdef double share_to_factorise(self) noexcept nogil:
        """Under L1 alone, those beyond the rank must reach zero, and small factors are quicker."""
        cdef double count = 0
        cdef Py_ssize_t i
        for i in range(self.penalty.n_params):
            count += not self.held[i] and self.is_linear(i)
        cdef Py_ssize_t rank = self.block.rows * max(self.block.classes - 1, 1)
        return min((RANK_MARGIN * rank + SPARE_COEFFICIENTS) / count, 1)

    cdef int factorise(self, bint is_crawling) except -1 nogil:
        """Only once products have cost as much, since along flat directions they would crawl."""
        cdef Py_ssize_t n_scores = self.block.classes, count = 0, a, b, i
        cdef double entries = 0, share = self.share_to_factorise(), due = 0
        for i in range(self.penalty.n_params):
            if self.held[i]:
                continue
            if self.is_linear(i):  # It takes that share of these, evenly spread.
                due += share
                if due < 1:
                    continue
                due -= 1
            self.free[count] = i
            count += 1
            entries += self.starts[i // n_scores + 1] - self.starts[i // n_scores]
        cdef double price = count * (entries / GRAM_SAVING + count * count / CUBE_SAVING)
        cdef double budget = (CRAWLING_BUDGET if is_crawling else BUDGET) * self.work
        if count > MOST_FACTORISED or budget < price:
            return False
        release(&self.scratch)
        self.factor = allocate_doubles(&self.scratch, count * count)
        self.n_free = count
        for a in range(count):
            memset(self.trial, 0, (n_scores + 1) * self.block.ld * sizeof(double))
            self.add_column(self.trial, self.free[a], 1)
            self.factor[a * count + a] = self.diagonal[self.free[a]]
            for b in range(a + 1, count):
                self.factor[a * count + b] = self.column_product(self.trial, self.free[b])
            account(10 * entries)
        self.work = 0
        linalg.factorise(self.factor, count, False, NULL)
        return True

    cdef int solve(self, const double *vector, double *out) except -1 nogil:
        """By the diagonal alone, as conjugate gradients need."""
        cdef Py_ssize_t i
        for i in range(self.penalty.n_params):
            out[i] = 0
            if not self.held[i] and self.diagonal[i] > LEAST_CURVATURE:
                out[i] = vector[i] / self.diagonal[i]
        return 0

    cdef int multiply(
        self, Evaluator evaluator, const double *theta, const double *vector, double *out
    ) except -1 nogil:
        cdef Py_ssize_t i
        self.apply(vector, self.trial)
        for i in range(self.penalty.n_params):
            out[i] = 0
            if not self.held[i]:
                out[i] = self.column_product(self.trial, i) + self.extra[i] * vector[i]
        return account(20.0 * self.starts[self.penalty.n_features] * self.block.classes)
