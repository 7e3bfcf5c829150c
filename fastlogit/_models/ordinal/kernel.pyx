"""The fused pass of proportional odds. Each row meets the binary link twice.

With u and l the distances from its score up to its level's two thresholds,

    -log(σ(u) - σ(l))  =  softplus(-u)  +  softplus(l)  -  log(1 - exp(l - u))

No probabilities are subtracted. The last term does not depend on the row, and is left out here.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t

from ..._kernels.by_row cimport add_sparse_by_code
from ..._kernels.loss cimport Pass, Response, open_pass
from ..._kernels.memory cimport Scratch, buffer_of, doubles, release
from ..._kernels.pool cimport account
from ..._kernels.reader cimport (
    FOR_GRAM,
    IN_ORDER,
    Reader,
    add_gram,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    load_weights,
    open_totals,
    pack,
    read_block,
    write_scores,
)
from ..._kernels.rows cimport Rows
from ..._kernels.simd cimport fl_block, fl_shift, fl_sparse, load_doubles
from ..._kernels.storage cimport Matrix, check_range

cnp.import_array()

cdef enum:
    UPPER, LOWER, SIDES
    PAIRS = 3  # The columns of `ruled_out`: the two sides, and the width between them.

cdef double OUT_OF_REACH = 1e300  # A distance to a threshold that leaves no loss.
FAR = OUT_OF_REACH


cdef inline void subtract_thresholds(
    double *upper, double *lower, const double *thresholds, const int32_t *levels, Py_ssize_t rows
) noexcept nogil:
    """From the scores in `upper`."""
    cdef Py_ssize_t r
    for r in range(rows):
        lower[r] = upper[r] - thresholds[levels[r]]
        upper[r] -= thresholds[levels[r] + 1]


cdef inline void rule_out(
    double *upper, double *lower, const uint8_t *ruled_out, Py_ssize_t rows
) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(rows):
        if ruled_out[PAIRS * r + UPPER]:
            upper[r] = -OUT_OF_REACH
        if ruled_out[PAIRS * r + LOWER]:
            lower[r] = OUT_OF_REACH


cdef inline void add_by_level(
    double *upper, const double *lower, const int32_t *levels, Py_ssize_t rows, double *sums
) noexcept nogil:
    """Adds each row's pair to its level's, and leaves their total in `upper`."""
    cdef Py_ssize_t r
    for r in range(rows):
        sums[SIDES * levels[r] + UPPER] += upper[r]
        sums[SIDES * levels[r] + LOWER] += lower[r]
        upper[r] += lower[r]


cdef class LevelPass:
    """One read of some rows, on one thread.

    `thresholds` has one more at each end, which is far out. `ruled_out` is None, or (rows, 3).
    """

    cdef Rows rows
    cdef object arrays  # What the pointers borrow from.
    cdef Py_ssize_t n_levels
    cdef const double *thresholds
    cdef const double *moves
    cdef const uint8_t *ruled_out
    cdef Scratch scratch
    cdef Pass work
    cdef double *scaled  # Room for the block's dense columns, times each side's curvature.
    cdef double *by_level
    cdef double *gram
    cdef double *dense_crossed
    cdef double *sparse_crossed
    cdef double limit, loss, divergence, movement

    def __init__(self, Rows rows not None, thresholds not None, ruled_out):
        self.rows, self.arrays = rows, (thresholds, ruled_out)
        self.n_levels = len(thresholds) - 1
        self.thresholds = doubles(thresholds, self.n_levels + 1)
        self.ruled_out = <const uint8_t *>buffer_of(
            ruled_out, cnp.NPY_BOOL, PAIRS * rows.design.matrix.rows
        )
        if rows.labels is None or rows.n_scores != 1:
            raise ValueError("The rows must have labels, and one score.")

    def __dealloc__(self):
        release(&self.scratch)

    def read(
        self, Py_ssize_t start, Py_ssize_t stop, theta not None, sums not None, *, step, moves,
        double limit,
    ):
        """Adds to a `LevelSums`. With a `step` and the thresholds' `moves`, slopes are products."""
        check_range(self.rows.design, start, stop)
        if stop > start and self.rows.labels[start:stop].view("u4").max() >= self.n_levels:
            raise ValueError("The labels must be among the levels.")
        if (step is None) != (moves is None) or self.scratch.count:
            raise ValueError("A pass reads once, and a step needs the thresholds' moves.")
        self.moves, self.limit = doubles(moves, self.n_levels + 1), limit
        self.open(stop - start, theta, step, sums)
        cdef Reader *reader = &self.work.reader
        cdef Py_ssize_t lines = SIDES + (reader.X.dense if self.gram else 0)
        with nogil:
            while start < stop:
                read_block(reader, start, stop)
                self.add_block(self.rows.response.labels + start)
                account(reader.rows * flops_per_row(reader.X, lines))
                start += reader.rows
            flush(reader, &self.work.gradient)
            flush(reader, &self.work.first)
            flush(reader, &self.work.diagonal)
        sums.design.loss += self.loss
        sums.design.divergence += self.divergence
        sums.design.movement = max(sums.design.movement, self.movement)

    cdef int open(self, Py_ssize_t n_rows, theta, step, sums) except -1:
        cdef const Matrix *X = &self.rows.design.matrix
        cdef Py_ssize_t size = 1 + X.columns, lines = SIDES * self.n_levels, side
        cdef Response[2] both = [self.rows.response, self.rows.response]
        cdef Pass *work = &self.work
        cdef Reader *reader = &work.reader
        cdef double target
        self.by_level = doubles(<cnp.ndarray?>sums.by_level, 2 * lines)
        self.gram = doubles(sums.design.hessian, size * size)
        open_pass(work, &self.scratch, X, both, SIDES, n_rows, False,
                  FOR_GRAM if self.gram else IN_ORDER)
        if self.gram:
            self.dense_crossed = doubles(<cnp.ndarray?>sums.dense_crossed, lines * (1 + X.dense))
            self.sparse_crossed = doubles(
                <cnp.ndarray?>sums.sparse_crossed, lines * (X.columns - X.dense)
            )
            self.scaled = <double *>allocate_lines(reader, &self.scratch, SIDES * (1 + X.dense))
        for side in range(SIDES):
            target = side == LOWER  # A row is above its lower threshold, and not its upper one.
            work.blocks[side].weights = work.blocks.weights
            work.blocks[side].targets = allocate_lines(reader, &self.scratch, 1)
            load_doubles(reader.ops, &target, 1, reader.ld, 0, 0,
                         <void *>work.blocks[side].targets, 0)
        pack(&work.coef, reader, &self.scratch, doubles(theta, size), 1)
        pack(&work.step, reader, &self.scratch, doubles(step, size), 1)
        open_totals(&work.gradient, reader, &self.scratch,
                    doubles(<cnp.ndarray?>sums.design.gradient, size), 1)
        open_totals(&work.first, reader, &self.scratch, doubles(sums.design.first, size), 1)
        open_totals(&work.diagonal, reader, &self.scratch, doubles(sums.design.diagonal, size), 1)
        return 0

    cdef void add_block(self, const int32_t *levels) noexcept nogil:
        cdef Pass *work = &self.work
        cdef Reader *reader = &work.reader
        cdef fl_block *blocks = work.blocks
        cdef double *upper = <double *>blocks[UPPER].scores
        cdef double *lower = <double *>blocks[LOWER].scores
        cdef double *slopes = <double *>blocks.residuals
        write_scores(reader, &work.coef, False, upper)
        add_offset(reader, self.rows.response.offset, 1, upper)
        if self.rows.response.weights or blocks.rows != reader.rows:
            load_weights(reader, self.rows.response.weights, <void *>blocks.weights)
        blocks[UPPER].rows = blocks[LOWER].rows = reader.rows
        subtract_thresholds(upper, lower, self.thresholds, levels, reader.rows)
        if self.ruled_out:
            rule_out(upper, lower, self.ruled_out + PAIRS * reader.first, reader.rows)
        self.loss += reader.ops.link(blocks + UPPER) + reader.ops.link(blocks + LOWER)
        if self.moves:
            slopes = self.write_products(levels)
        add_by_level(slopes, slopes + reader.ld, levels, reader.rows, self.by_level)
        add_totals(reader, slopes, False, &work.gradient)
        if self.gram or work.diagonal.values:
            self.add_curvature(levels)

    cdef double *write_products(self, const int32_t *levels) noexcept nogil:
        """How each side's residuals change along the step."""
        cdef Reader *reader = &self.work.reader
        cdef double *lines = <double *>self.work.spare
        cdef fl_shift shift
        cdef Py_ssize_t side
        write_scores(reader, &self.work.step, False, lines)
        subtract_thresholds(lines, lines + reader.ld, self.moves, levels, reader.rows)
        for side in range(SIDES):
            shift = reader.ops.apply_score_hessian(
                self.work.blocks + side, self.limit, lines + side * reader.ld
            )
            self.divergence += shift.divergence
            self.movement = max(self.movement, shift.movement)
        return lines

    cdef void add_curvature(self, const int32_t *levels) noexcept nogil:
        cdef Pass *work = &self.work
        cdef Reader *reader = &work.reader
        cdef double *curvature = <double *>work.blocks[UPPER].curvature
        if self.gram:
            self.add_crossed(levels)
        add_by_level(curvature, <double *>work.blocks[LOWER].curvature, levels, reader.rows,
                     self.by_level + SIDES * self.n_levels)
        if work.first.values:
            add_totals(reader, curvature, False, &work.first)
        if work.diagonal.values:
            add_totals(reader, curvature, True, &work.diagonal)
        if self.gram:
            add_gram(reader, curvature, self.gram)

    cdef void add_crossed(self, const int32_t *levels) noexcept nogil:
        """Σ curvature · x, for each level and each of its thresholds."""
        cdef Reader *reader = &self.work.reader
        cdef Py_ssize_t dense = 1 + reader.X.dense, sparse = reader.X.columns - reader.X.dense
        cdef Py_ssize_t ld = reader.ld, side, j, r
        cdef const double *tile = <double *>reader.column_tile
        cdef const double *curvature
        cdef double *line
        for side in range(SIDES):
            curvature = <double *>self.work.blocks[side].curvature
            for j in range(dense):
                line = self.scaled + (side * dense + j) * ld
                for r in range(reader.rows):
                    line[r] = curvature[r] * tile[j * ld + r]
            add_sparse_by_code(reader, curvature, levels, SIDES,
                               self.sparse_crossed + side * sparse)
        # The levels are the codes of a factor, whose sums the sparse kernel gives.
        cdef fl_sparse codes = fl_sparse(NULL, levels, NULL, 0, 0, 0, 1)
        reader.ops.sparse_sums(&codes, 0, reader.rows, False, self.scaled, SIDES * dense, ld,
                               self.dense_crossed)
