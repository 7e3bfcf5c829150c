"""The fused pass of conditional logit, over runs of whole groups that stay in cache."""

cimport numpy as cnp
from libc.math cimport log1p
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from ..._kernels.by_row cimport copy_rows
from ..._kernels.memory cimport Buffers, Scratch, buffer_of, doubles, release
from ..._kernels.pool cimport account
from ..._kernels.reader cimport (
    FOR_GRAM,
    IN_ORDER,
    Coefficients,
    Reader,
    Totals,
    add_gram,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    open_reader,
    open_totals,
    pack,
    read_block,
    write_scores,
)
from ..._kernels.rows cimport Rows
from ..._kernels.simd cimport FL_EXP, FL_FLOAT64, FL_PAD, fl_source, padded, prefetch
from ..._kernels.storage cimport Matrix
from .choices cimport Group, fewest, group_link, group_product, level_scores, most

cnp.import_array()

cdef enum:
    RUN_BYTES = 1 << 16  # Of X.
    LEAST_RUN = 16  # Rows.
    TERMS = 128  # Of the Hessian, which are added at once.
    CACHE_LINE = 64

cdef double MOST_EXCESS = 1e50  # Beside any one group's odds, it cannot overflow.


cdef inline void scale_by(double *values, Py_ssize_t n, double factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        values[i] *= factor


cdef class GroupPass(Buffers):
    """For one thread, and some consecutive groups. Their rows begin at `starts`.

    The rows of a group share their weight, and their labels are 0 or 1. Work grows with a group's
    successes, so where most rows succeed it is flipped: its failures are chosen, by negated scores.
    """

    cdef Rows rows
    cdef object starts
    cdef const Matrix *X
    cdef const Py_ssize_t *begin
    cdef int32_t *counts  # The rows that are chosen in each group.
    cdef uint8_t *is_flipped
    cdef int32_t *flipped_labels  # For a run's rows.
    cdef Py_ssize_t n_groups, run_rows, width, most_successes, n_terms
    cdef Scratch scratch
    cdef Reader reader, terms_reader
    cdef Group group
    cdef double *odds
    cdef double *changes
    cdef double *residuals
    cdef double *curvature
    cdef double *spare
    cdef double loss, divergence, movement
    # The Hessian is Σ weight · v vᵀ over some terms v, which are rows of a matrix of their own.
    cdef fl_source terms_panel
    cdef Matrix terms_matrix
    cdef double *terms
    cdef double *term_weights
    cdef double *tile
    cdef double *means
    cdef double *gram

    def __init__(self, Rows rows not None, cnp.ndarray starts not None):
        cdef Py_ssize_t n = len(starts) - 1, largest = 0, states = 0, size, g
        self.rows, self.starts, self.X, self.n_groups = rows, starts, &rows.design.matrix, n
        self.begin = <Py_ssize_t *>buffer_of(starts, cnp.NPY_INTP, n + 1)
        self.counts = <int32_t *>self.reserve(n * sizeof(int32_t))
        self.is_flipped = <uint8_t *>self.reserve(n)
        cdef bint is_sound = rows.labels is not None and rows.n_scores == 1
        with nogil:
            for g in range(n):
                is_sound = is_sound and self.count_chosen(g)
                if not is_sound:
                    break
                size = self.begin[g + 1] - self.begin[g]
                largest = max(largest, size)
                self.most_successes = max(self.most_successes, self.counts[g])
                if self.counts[g] > 1:
                    states = max(states, size * (self.counts[g] + 1))
        if not is_sound:
            raise ValueError("The groups must be runs of rows with binary labels.")
        self.width = (self.X.columns + 3) // 4 * 4
        self.run_rows = max(RUN_BYTES // (8 * self.X.columns + CACHE_LINE), LEAST_RUN, largest)
        size = padded(self.run_rows) + FL_PAD
        self.odds = self.vector(4 * size)
        self.changes, self.residuals = self.odds + size, self.odds + 2 * size
        self.curvature, self.spare = self.odds + 3 * size, self.vector(max(states, size))
        self.flipped_labels = <int32_t *>self.reserve(size * sizeof(int32_t))
        self.group.takes, self.group.skips = self.vector(states), self.vector(states)
        self.group.reach, self.group.room = self.vector(states), self.vector(2 * largest + 4)

    cdef inline bint count_chosen(self, Py_ssize_t g) noexcept nogil:
        """Returns whether the group is a run of rows with binary labels."""
        cdef const int32_t *y = self.rows.response.labels
        cdef Py_ssize_t size = self.begin[g + 1] - self.begin[g], successes = 0, i
        cdef int32_t bits = 0
        if not 0 <= self.begin[g] < self.begin[g + 1] <= self.X.rows:
            return False
        for i in range(self.begin[g], self.begin[g + 1]):
            successes += y[i]
            bits |= y[i]
        self.is_flipped[g] = 2 * successes > size
        self.counts[g] = min(successes, size - successes)
        return not bits >> 1

    def __dealloc__(self):
        release(&self.scratch)

    def read(self, theta not None, step, double limit, *, gradient, diagonal, gram, residuals):
        """Adds to the arrays that are given, once, and returns (loss, divergence, movement).

        With a `step`, `gradient` gets the product. `diagonal` ignores the groups, and so is high.
        `residuals` gets each row's p - y.
        """
        cdef Py_ssize_t size = 1 + self.X.columns, first = 0, stop, start, row
        cdef const double *point = doubles(theta, size)
        cdef const double *change = doubles(step, size)
        cdef double *kept = doubles(residuals, self.X.rows)
        cdef Reader *reader = &self.reader
        cdef Coefficients[2] vectors
        cdef Totals[2] totals
        memset(vectors, 0, sizeof(vectors))
        memset(totals, 0, sizeof(totals))
        open_reader(reader, &self.scratch, self.X, self.run_rows, 1, False, IN_ORDER)
        open_totals(totals, reader, &self.scratch, doubles(gradient, size), 1)
        open_totals(totals + 1, reader, &self.scratch, doubles(diagonal, size), 1)
        pack(vectors, reader, &self.scratch, point, 1)
        pack(vectors + 1, reader, &self.scratch, change, 1)
        cdef double *line = <double *>allocate_lines(reader, &self.scratch, 1)
        self.gram = doubles(gram, size * size)
        if self.gram:
            self.open_terms()
        with nogil:
            while first < self.n_groups:
                start, stop = self.begin[first], first + 1
                while stop < self.n_groups and self.begin[stop + 1] - start <= self.run_rows:
                    stop += 1
                row = start
                while row < self.begin[stop]:
                    read_block(reader, row, self.begin[stop])
                    write_scores(reader, vectors, False, line)
                    add_offset(reader, self.rows.response.offset, 1, line)
                    memcpy(self.odds + row - start, line, reader.rows * sizeof(double))
                    if change:
                        write_scores(reader, vectors + 1, False, line)
                        memcpy(self.changes + row - start, line, reader.rows * sizeof(double))
                    row += reader.rows
                if self.gram:
                    copy_rows(reader, start, row - start, self.tile, self.width)
                self.link(first, stop, change != NULL, limit, kept)
                row = start
                while row < self.begin[stop] and totals[0].values:
                    read_block(reader, row, self.begin[stop])
                    add_totals(reader, self.residuals + row - start, False, totals)
                    if totals[1].values:
                        add_totals(reader, self.curvature + row - start, True, totals + 1)
                    row += reader.rows
                account((self.begin[stop] - start) * flops_per_row(self.X, self.most_successes))
                first = stop
            flush(reader, totals)
            flush(reader, totals + 1)
            self.add_terms()
        return self.loss, self.divergence, self.movement

    cdef inline const int32_t *chosen(self, Py_ssize_t g, Py_ssize_t at) noexcept nogil:
        """The labels of a group that begins `at` this row of the run."""
        if self.is_flipped[g]:
            return self.flipped_labels + at
        return self.rows.response.labels + self.begin[g]

    cdef void flip(self, Py_ssize_t g, Py_ssize_t at, bint has_step) noexcept nogil:
        cdef const int32_t *labels = self.rows.response.labels + self.begin[g]
        cdef Py_ssize_t size = self.begin[g + 1] - self.begin[g], i
        for i in range(size):
            self.flipped_labels[at + i] = 1 - labels[i]
        scale_by(self.odds + at, size, -1)
        if has_step:
            scale_by(self.changes + at, size, -1)

    cdef void write_odds(self, Py_ssize_t first, Py_ssize_t stop, bint has_step) noexcept nogil:
        """In place of the scores of these groups."""
        cdef const double *weights = self.rows.response.weights
        cdef Py_ssize_t start = self.begin[first], at, g
        for g in range(first, stop):
            if not self.counts[g]:
                continue
            at = self.begin[g] - start
            if self.is_flipped[g]:
                self.flip(g, at, has_step)
            self.loss += (weights[self.begin[g]] if weights else 1) * level_scores(
                self.odds + at, self.begin[g + 1] - self.begin[g], self.counts[g],
                self.chosen(g, at), self.spare,
            )
        self.reader.ops.map(FL_EXP, self.odds, self.begin[stop] - start, self.odds)

    cdef int link(
        self, Py_ssize_t first, Py_ssize_t stop, bint has_step, double limit, double *kept
    ) except -1 nogil:
        cdef const double *weights = self.rows.response.weights
        cdef Py_ssize_t start = self.begin[first], at, g, i
        cdef Group *group = &self.group
        cdef const fl_source *panel = self.X.panels if self.reader.from_rows else NULL
        cdef const char *ahead
        cdef double weight, sign, found, excess = 0  # Groups share one log: Π (1 + odds) - 1.
        self.write_odds(first, stop, has_step)
        for g in range(first, stop):
            at, weight = self.begin[g] - start, weights[self.begin[g]] if weights else 1
            group.n, group.k = self.begin[g + 1] - self.begin[g], self.counts[g]
            if panel:  # The next run arrives while this one's links keep the processor busy.
                ahead = panel.data + (self.begin[stop] + at) * panel.item_stride
                for i in range((group.n * panel.item_stride + CACHE_LINE - 1) // CACHE_LINE):
                    prefetch(ahead + i * CACHE_LINE)
            if not group.k:
                for i in range(at, at + group.n):
                    self.residuals[i] = self.curvature[i] = 0
                continue
            group.y, group.odds = self.chosen(g, at), self.odds + at
            sign = -1 if self.is_flipped[g] else 1
            found = group_link(group, self.residuals + at, self.curvature + at)
            if excess > MOST_EXCESS:
                self.loss, excess = self.loss + log1p(excess), 0
            if group.k > 1:
                self.loss += weight * found
            elif weights:
                self.loss += weight * log1p(found)
            else:
                excess += found + excess * found
            if kept:
                for i in range(at, at + group.n):
                    kept[start + i] = sign * self.residuals[i]
            if self.gram and weight:
                self.add_hessian(self.tile + at * self.width, weight)
            if has_step:
                self.move(at, weight, limit)
            if weights or self.is_flipped[g]:
                scale_by(self.residuals + at, group.n, sign * weight)
                scale_by(self.curvature + at, group.n, weight)
        self.loss += log1p(excess)
        return 0

    cdef void move(self, Py_ssize_t at, double weight, double limit) noexcept nogil:
        """Each set's chance is multiplied by 1 + δ, where δ is its total change less the mean.

        Then KL ≤ Var(δ) (1 + max |δ|) / 2. The changes are scaled to keep |δ| within the limit.
        """
        cdef Group *group = &self.group
        cdef double *changes = self.changes + at
        cdef double low = changes[0], high = changes[0], variance = 0
        cdef Py_ssize_t i
        for i in range(group.n):
            low, high = min(low, changes[i]), max(high, changes[i])
        cdef double largest = min(group.k, group.n - group.k) * (high - low)
        cdef double scale = limit / largest if largest > limit else 1
        for i in range(group.n):
            changes[i] = (changes[i] - low) * scale
        group_product(group, changes, self.residuals + at, self.spare)
        for i in range(group.n):
            variance += changes[i] * self.residuals[at + i]
        self.divergence += weight * abs(variance) * (1 + min(largest, limit)) / 2
        self.movement = max(self.movement, largest if weight else 0)

    cdef int open_terms(self) except -1:
        cdef Py_ssize_t p = self.X.columns, width = self.width
        self.terms, self.term_weights = self.vector(TERMS * width), self.vector(TERMS + FL_PAD)
        self.tile = self.vector(self.run_rows * width)
        self.means = self.vector((self.most_successes + 2) * width)
        memset(self.tile, 0, self.run_rows * width * sizeof(double))
        self.terms_panel = fl_source(<char *>self.terms, FL_FLOAT64, 0, p, TERMS, 8, 8 * width)
        self.terms_matrix.panels, self.terms_matrix.n_panels = &self.terms_panel, 1
        self.terms_matrix.rows, self.terms_matrix.columns, self.terms_matrix.dense = TERMS, p, p
        return open_reader(&self.terms_reader, &self.scratch, &self.terms_matrix, TERMS, 1, False,
                           FOR_GRAM)

    cdef int add_hessian(self, const double *x, double weight) except -1 nogil:
        """The covariance of the successes' total x, as a sum of one term for each state.

        Each term is the difference that its row's success makes to the expected total. Rows are
        measured from the first, so a column that is constant in the group adds exactly nothing.
        """
        cdef Group *g = &self.group
        cdef Py_ssize_t width = self.width, ld = g.k + 1, i, r
        cdef double later = 0, total = 0, share
        if g.k == 1:
            for i in range(g.n):
                total += g.odds[i]
            weight /= total or 1
        memset(self.means, 0, (g.k + 1) * width * sizeof(double))
        for i in range(g.n - 1, -1, -1):
            for r in range(most(g, i), fewest(g, i) - 1, -1):
                if g.k > 1:
                    share = g.takes[i * ld + r]
                    self.term_weights[self.n_terms] = (
                        weight * g.reach[i * ld + r] * share * g.skips[i * ld + r]
                    )
                else:
                    share = g.odds[i] / (later + g.odds[i])
                    self.term_weights[self.n_terms] = weight * share * later
                    later += g.odds[i]
                self.reader.ops.chain_term(x + i * width, x, share, width, self.means + r * width,
                                           self.terms + self.n_terms * width)
                self.n_terms += self.term_weights[self.n_terms] > 0
                if self.n_terms == TERMS:
                    self.add_terms()
        return 0

    cdef int add_terms(self) except -1 nogil:
        if not self.n_terms:
            return 0
        memset(self.term_weights + self.n_terms, 0, FL_PAD * sizeof(double))
        self.terms_reader.first = -1
        read_block(&self.terms_reader, 0, self.n_terms)
        add_gram(&self.terms_reader, self.term_weights, self.gram)
        self.n_terms = 0
        return account(<double>TERMS * self.width * self.width)
