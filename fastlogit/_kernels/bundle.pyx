"""One read of a sparse X for a bundle of binary models: as many as fill a cache line.

X is held by rows and by columns, so both products gather whole lines and neither scatters.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from .loss cimport Pass, Response, load_response, open_pass
from .memory cimport Buffers, Scratch, doubles, open_scratch, release
from .pool cimport account
from .reader cimport IN_ORDER, add_offset, read_block
from .rows cimport Rows
from .simd cimport (
    FL_BUNDLE_LOOKAHEAD,
    FL_PAD,
    fl_matrix,
    fl_primitives,
    fl_source,
    fl_sparse,
    load_doubles,
    matrix_of,
    primitives,
)
from .storage cimport Matrix, Storage

cnp.import_array()

cdef enum:
    LINE = 64  # Bytes.
    MOST_MODELS = LINE // 4
    BLOCK = 256  # Features or rows that are turned at a time.


def bundle_size(bint use_float32):
    return LINE // (4 if use_float32 else 8)


def bundle_storage(csr):
    """A CSR matrix as the products read it: wide starts, and narrow indices with room after."""
    indices = np.zeros(csr.nnz + FL_BUNDLE_LOOKAHEAD, np.int32)
    indices[:csr.nnz] = csr.indices[:csr.nnz]
    parts = csr.indptr.astype(np.int64), indices, csr.data, csr.shape[1]
    return Storage(csr.shape[0], (), parts)


cdef void turn(
    const fl_primitives *ops, const void *data, Py_ssize_t lines, Py_ssize_t length, Py_ssize_t ld,
    void *out, Py_ssize_t ldo,
) noexcept nogil:
    cdef fl_matrix matrix = matrix_of(data, lines, length, ld)
    ops.transpose(&matrix, out, ldo)


cdef class Bundle(Buffers):
    """For one thread. X, whose first column is the intercept's, comes from `bundle_storage`."""

    cdef Storage by_rows, by_columns
    cdef char *coefficients  # A line for each feature,
    cdef char *residuals  # for each row,
    cdef char *curvature
    cdef char *block  # and for each of a block.
    cdef char *tile  # The same with a run for each model.

    def __init__(self, Storage by_rows not None, Storage by_columns not None):
        for own, other in ((by_rows, by_columns), (by_columns, by_rows)):
            starts, indices, _, columns = own.sparse
            has_types = starts.itemsize == 8 and indices.itemsize == 4
            has_room = columns == other.n_rows and (
                len(indices) >= starts[own.n_rows] + FL_BUNDLE_LOOKAHEAD
            )
            if not (has_types and has_room):
                raise ValueError("X must come from bundle_storage, by rows and by columns.")
        self.by_rows, self.by_columns = by_rows, by_columns
        self.coefficients = self.lines(by_columns.n_rows)
        self.residuals, self.curvature = self.lines(by_rows.n_rows), self.lines(by_rows.n_rows)
        self.block, self.tile = self.lines(BLOCK), self.lines(BLOCK)

    cdef char *lines(self, Py_ssize_t count) except NULL:
        return <char *>((<uintptr_t>self.reserve(LINE * (count + 1 + FL_PAD)) // LINE + 1) * LINE)

    def read(self, list models, list thetas, list sums, bint use_float32):
        """Returns the losses. Each model's `sums` are its gradient, and perhaps Σ curvature · x
        and Σ curvature · x², which are filled in.
        """
        cdef Py_ssize_t count = len(models), size = self.by_columns.matrix.rows, i, k
        cdef Response y[MOST_MODELS]
        cdef const double *theta[MOST_MODELS]
        cdef double *out[3][MOST_MODELS]
        cdef double losses[MOST_MODELS]
        cdef bint wants_curvature = False
        cdef Rows rows
        if not 0 < count <= bundle_size(use_float32):
            raise ValueError("A bundle cannot hold so many models.")
        for i, rows in enumerate(models):
            if rows is None or (rows.design.n_rows, rows.n_scores) != (self.by_rows.n_rows, 1):
                raise ValueError("The models must be binary, and have the rows of X.")
            y[i], theta[i], losses[i] = rows.response, doubles(<cnp.ndarray?>thetas[i], size), 0
            for k in range(3):
                out[k][i] = doubles(sums[i][k], size) if k < len(sums[i]) else NULL
            wants_curvature |= len(sums[i]) > 1
        cdef const fl_primitives *ops = primitives(use_float32)
        with nogil:
            self.interleave(ops, theta, count)
            self.link(ops, y, count, wants_curvature, losses)
            self.total(ops, self.residuals, False, out[0], count)
            if wants_curvature:
                self.total(ops, self.curvature, False, out[1], count)
                self.total(ops, self.curvature, True, out[2], count)
        return [losses[i] for i in range(count)]

    cdef void interleave(
        self, const fl_primitives *ops, const double **theta, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t size = self.by_columns.matrix.rows, width = LINE // ops.item_size
        cdef Py_ssize_t first = 0, length, i
        memset(self.tile, 0, LINE * BLOCK)
        while first < size:
            length = min(BLOCK, size - first)
            for i in range(count):
                load_doubles(ops, theta[i] + first, 1, length, 0, 1,
                             self.tile + i * BLOCK * ops.item_size, 0)
            turn(ops, self.tile, width, length, BLOCK, self.coefficients + first * LINE, width)
            first += length

    cdef int link(
        self, const fl_primitives *ops, const Response *y, Py_ssize_t count, bint wants_curvature,
        double *losses,
    ) except -1 nogil:
        cdef Py_ssize_t n = self.by_rows.matrix.rows, width = LINE // ops.item_size
        cdef Py_ssize_t first = 0, rows, ld, i
        cdef Response responses[MOST_MODELS]
        cdef Matrix nothing
        cdef Scratch scratch
        cdef Pass work
        memset(&nothing, 0, sizeof(Matrix))
        for i in range(width):
            responses[i] = y[min(i, count - 1)]
        open_scratch(&scratch)
        try:
            open_pass(&work, &scratch, &nothing, responses, width, min(n, BLOCK),
                      ops.item_size == 4, IN_ORDER)
            while first < n:
                read_block(&work.reader, first, n)
                rows, ld = work.reader.rows, work.reader.ld
                ops.bundle_product(&self.by_rows.matrix.sparse, first, rows, False,
                                   self.coefficients, self.block)
                turn(ops, self.block, rows, width, width, work.blocks.scores, ld)
                for i in range(count):
                    add_offset(&work.reader, y[i].offset, 1, work.blocks[i].scores)
                    load_response(&work.reader, &y[i], &work.blocks[i])
                    losses[i] += ops.link(&work.blocks[i])
                turn(ops, work.blocks.residuals, width, rows, ld, self.residuals + first * LINE,
                     width)
                if wants_curvature:
                    turn(ops, work.blocks.curvature, width, rows, ld,
                         self.curvature + first * LINE, width)
                account(100 * rows * self.by_rows.matrix.entries_per_row)
                first += rows
        finally:
            release(&scratch)
        return 0

    cdef void total(
        self, const fl_primitives *ops, const char *factors, bint squared, double **out,
        Py_ssize_t count,
    ) noexcept nogil:
        cdef const fl_sparse *columns = &self.by_columns.matrix.sparse
        cdef Py_ssize_t size = self.by_columns.matrix.rows, item = ops.item_size
        cdef Py_ssize_t first = 0, length, i
        cdef fl_source run
        while first < size:
            length = min(BLOCK, size - first)
            ops.bundle_product(columns, first, length, squared, factors, self.block)
            turn(ops, self.block, length, LINE // item, LINE // item, self.tile, BLOCK)
            for i in range(count):
                if out[i]:
                    run = fl_source(self.tile + i * BLOCK * item, ops.type, 0, 1, length, 0, item)
                    primitives(False).convert(&run, NULL, NULL, False, out[i] + first, 0)
            first += length
