"""Stochastic dual coordinate ascent under L2 (Shalev-Shwartz and Zhang, 2013), in float32.

Each row keeps probabilities q, and θ = Σ weight · (y - q) x / l2. A step takes one row's q towards
its fitted p, and touches only that row's columns. The intercept is one more column, whose L2 is
centred on its last value before each epoch, as in the method of multipliers.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport expf
from libc.stdint cimport int32_t, uint64_t

from .pool cimport account
from .rows cimport Rows
from .simd cimport FL_FLOAT32_STRIDE, FL_SOFTMAX, fl_primitives, fl_sparse, prefetch, primitives
from .storage cimport row_start

cnp.import_array()

cdef enum:
    LINE = 16  # Numbers in a cache line.
    AHEAD = 2  # Rows between a prefetch and its use.
    MOST_FETCHED = 128  # Entries of a row. The processor's own prefetcher finds the rest.
    FETCH_STRIDE = 8  # Entries in a cache line, if they are of 8 bytes.
    MOST_REVISITS = 30  # Of the busy rows, in one epoch.

cdef float BOLDNESS = 0.7  # Of a row's own curvature. Other rows undo a part of its step.
# The square of the intercept's column is this share of a row's, plus this share of l2 / weight.
cdef double OF_ROW = 0.02, OF_L2 = 0.3
cdef double BUSY = 3, SETTLED = 0.3  # Of the mean move: from which rows are revisited, and until.
cdef uint64_t MULTIPLIER = 6364136223846793005  # Of Knuth's linear congruential generator.
cdef float ONE = 1  # A literal would be a double.


cdef inline float binary_step(float z, float q, float stiffness) noexcept nogil:
    """Newton's step for the row's dual, at the most curvature between q and p."""
    cdef float p = ONE / (ONE + expf(-z)), nearest = min(max(<float>0.5, min(p, q)), max(p, q))
    return (p - q) / (ONE + stiffness * nearest * (ONE - nearest))


cdef inline void softmax_step(
    float *p, const float *q, float stiffness, float *change, Py_ssize_t n
) noexcept nogil:
    """The same at their mean m, where the Hessian is diag(m) - m mᵀ. It overwrites p."""
    cdef float moved = 0, total = 0, damping
    cdef Py_ssize_t k
    for k in range(n):
        damping = ONE / (ONE + stiffness * <float>0.5 * (p[k] + q[k]))
        change[k], p[k] = damping * (p[k] - q[k]), damping * (p[k] + q[k])
    for k in range(n):
        moved, total = moved + change[k], total + p[k]
    moved /= total
    for k in range(n):
        change[k] -= moved * p[k]


cdef class DualAscent:
    """For sparse rows with no offset. `intercepts` are the null model's, or None for none."""

    cdef Rows rows
    cdef const fl_sparse *x
    cdef const fl_primitives *ops
    cdef Py_ssize_t n_scores
    cdef double l2
    cdef float constant  # The square of the intercept's column.
    cdef uint64_t state  # Of the generator that shuffles the rows.
    cdef readonly Py_ssize_t n_steps  # Rows that have been visited.
    cdef readonly object chances  # q, as an array.
    cdef float[:, ::1] q  # (rows, scores)
    cdef float[:, ::1] coef  # (columns, padded scores)
    cdef float[:, ::1] lines  # The intercepts, their centre, a row's scores, and its change.
    cdef float[::1] norms  # ‖x‖² of each row,
    cdef float[::1] moves  # and l2 ‖step‖² / 2 of its last step.
    cdef int32_t[::1] order  # All the rows,
    cdef int32_t[::1] busy  # and those to revisit.

    def __init__(self, Rows rows not None, double l2, intercepts):
        n, columns, k = rows.design.matrix.rows, rows.design.matrix.columns, rows.n_scores
        if rows.design.matrix.dense or rows.offset is not None or not (columns and 0 < n < 2**31):
            raise ValueError("Dual ascent needs sparse rows with no offset.")
        self.rows, self.x, self.ops = rows, &rows.design.matrix.sparse, primitives(True)
        self.n_scores, self.l2 = k, l2
        room = np.zeros(columns * FL_FLOAT32_STRIDE(k) + LINE, np.float32)
        skipped = -room.ctypes.data // 4 % LINE  # So that they start on a cache line.
        self.coef = room[skipped : skipped + len(room) - LINE].reshape(columns, -1)
        self.lines = lines = np.zeros((4, k), np.float32)
        lines[:2] = 0 if intercepts is None else intercepts
        self.q = self.chances = (
            np.eye(max(k, 2), dtype=np.float32)[:, -k:].take(rows.labels, 0)
            if rows.shares is None else rows.shares.astype(np.float32).reshape(n, k)
        )
        self.norms, self.moves = np.zeros((2, n), np.float32)
        self.order, self.busy = np.arange(n, dtype=np.int32), np.empty(n, np.int32)
        cdef float[::1] ones = np.ones(columns, np.float32)
        self.ops.sparse_scores(self.x, 0, n, True, &ones[0], 1, &self.norms[0], 0)
        if intercepts is not None:
            weight = 1 if rows.weights is None else rows.weights.mean()
            self.constant = OF_ROW * np.mean(self.norms) + OF_L2 * l2 / weight

    @property
    def theta(self):
        theta = np.empty((1 + len(self.coef), self.n_scores))
        theta[0], theta[1:] = self.lines[0], self.coef[:, : self.n_scores]
        return theta

    @property
    def penalty(self):
        cdef Py_ssize_t size = self.coef.shape[0] * self.coef.shape[1]
        return self.l2 * self.ops.dot(&self.coef[0, 0], &self.coef[0, 0], size) / 2

    def epoch(self):
        """Every row, and then again the few that moved most, which would set the pace.

        Returns Σ l2 ‖step‖² / 2 over the first round, which falls as the gap does.
        """
        cdef Py_ssize_t n = len(self.order), count, k
        cdef double total
        with nogil:
            for k in range(self.n_scores):
                self.lines[0, k], self.lines[1, k] = (
                    2 * self.lines[0, k] - self.lines[1, k], self.lines[0, k]
                )
            total = self.sweep(&self.order[0], n)
            count = self.keep_busy(&self.order[0], n, BUSY * total / n)
            for _ in range(MOST_REVISITS):
                self.sweep(&self.busy[0], count)
                count = self.keep_busy(&self.busy[0], count, SETTLED * total / n)
        return total

    cdef Py_ssize_t keep_busy(self, int32_t *rows, Py_ssize_t n, double least) noexcept nogil:
        cdef Py_ssize_t count = 0, i
        for i in range(n):
            self.busy[count] = rows[i]
            count += self.moves[rows[i]] > least
        return count

    cdef double sweep(self, int32_t *order, Py_ssize_t count) except? -1 nogil:
        cdef double total = 0
        cdef Py_ssize_t i, j
        for i in range(count - 1, 0, -1):  # In a fixed order, it would need many more epochs.
            self.state = self.state * MULTIPLIER + 1
            j = ((self.state >> 32) * (i + 1)) >> 32
            order[i], order[j] = order[j], order[i]
        for i in range(count):
            self.fetch(order[min(i + AHEAD, count - 1)], order[min(i + 2 * AHEAD, count - 1)])
            total += self.step(order[i])
        self.n_steps += count
        account(8.0 * count * self.rows.design.matrix.entries_per_row * self.n_scores)
        return total

    cdef inline void fetch(self, Py_ssize_t row, Py_ssize_t later) noexcept nogil:
        cdef const fl_sparse *x = self.x
        cdef Py_ssize_t entry = row_start(x, row)
        cdef Py_ssize_t stop = min(row_start(x, row + 1) + FETCH_STRIDE, entry + MOST_FETCHED)
        prefetch(<const char *>x.starts + (later << (2 + x.wide_starts)))
        prefetch(&self.q[row, 0])
        prefetch(&self.q[row, self.n_scores - 1])
        prefetch(&self.norms[row])
        while entry < stop:
            prefetch(<const char *>x.indices + (entry << (2 + x.wide_indices)))
            prefetch(<const char *>x.values + (entry << (2 + x.wide_values)))
            entry += FETCH_STRIDE

    cdef inline float step(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t n = self.n_scores, k
        cdef const double *weights = self.rows.response.weights
        cdef float reach = (weights[row] if weights else 1) / self.l2, size = 0
        cdef float norm = self.norms[row] + self.constant
        cdef float *q = &self.q[row, 0]
        cdef float *intercepts = &self.lines[0, 0]
        cdef float *z = intercepts + 2 * n
        cdef float *change = intercepts + 3 * n
        for k in range(n):
            z[k] = intercepts[k]
        self.ops.sparse_scores(self.x, row, 1, False, &self.coef[0, 0], n, z, 1)
        if n == 1:
            change[0] = binary_step(z[0], q[0], BOLDNESS * reach * norm)
        else:
            self.ops.normalise_along(FL_SOFTMAX, z, n, z)
            softmax_step(z, q, BOLDNESS * reach * norm, change, n)
        for k in range(n):
            q[k] += change[k]
            change[k] *= -reach
            intercepts[k] += self.constant * change[k]
        for k in range(n):
            size += change[k] * change[k]
        self.ops.sparse_sums(self.x, row, 1, False, change, n, 1, &self.coef[0, 0])
        self.moves[row] = self.l2 * size * norm / 2
        return self.moves[row]
