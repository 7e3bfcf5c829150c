"""The parts of a binary Hessian that eliminating one factor's levels needs."""

cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from ..._kernels.loss cimport Pass, load_response, open_pass
from ..._kernels.memory cimport (
    Scratch, allocate, allocate_doubles, buffer_of, doubles, open_scratch, release,
)
from ..._kernels.pool cimport account
from ..._kernels.reader cimport (
    FOR_GRAM,
    Reader,
    add_offset,
    allocate_lines,
    flops_per_row,
    pack,
    read_block,
    write_scores,
)
from ..._kernels.rows cimport Rows
from ..._kernels.simd cimport fl_matrix, fl_sparse, fl_sum, matrix_of
from ..._kernels.storage cimport Matrix, Storage, check_range, integer_at, row_start, value_at

cnp.import_array()


def dense_products(
    Rows rows not None, Py_ssize_t start, Py_ssize_t stop, theta not None, curvature not None,
    out not None,
):
    """Fills these rows' `curvature`, and adds the Hessian's first columns to `out`.

    Those are the intercept's and the dense ones. Their own square gets only its upper triangle.
    """
    check_range(rows.design, start, stop)
    cdef const Matrix *X = &rows.design.matrix
    cdef Py_ssize_t dense = 1 + X.dense, i, r
    cdef const double *point = doubles(theta, (1 + X.columns) * rows.response.n_scores)
    cdef double *kept = doubles(curvature, X.rows)
    cdef double *total = doubles(out, (1 + X.columns) * dense)
    cdef const double *h
    cdef double *scaled
    cdef fl_matrix tile
    cdef Scratch scratch
    cdef Pass work
    cdef Reader *reader = &work.reader
    if rows.response.n_scores != 1 or X.columns == X.dense:
        raise ValueError("The rows must have two classes and a sparse part.")
    open_scratch(&scratch)
    try:
        with nogil:
            open_pass(&work, &scratch, X, &rows.response, 1, stop - start, False, FOR_GRAM)
            pack(&work.coef, reader, &scratch, point, 1)
            scaled = <double *>allocate_lines(reader, &scratch, dense)
            h = <double *>work.blocks.curvature
            while start < stop:
                read_block(reader, start, stop)
                write_scores(reader, &work.coef, False, work.blocks.scores)
                add_offset(reader, rows.response.offset, 1, work.blocks.scores)
                load_response(reader, &rows.response, work.blocks)
                reader.ops.link(work.blocks)
                memcpy(kept + start, h, reader.rows * sizeof(double))
                tile = matrix_of(reader.column_tile, dense, reader.rows, reader.ld)
                reader.ops.gram(h, &tile, reader.scratch_lines, fl_sum(total, dense, True))
                for i in range(dense):
                    for r in range(reader.rows):
                        scaled[i * tile.ld + r] = h[r] * (<double *>tile.data)[i * tile.ld + r]
                reader.ops.sparse_sums(&X.sparse, start, reader.rows, False, scaled, dense, tile.ld,
                                       total + dense * dense)
                account(reader.rows * flops_per_row(X, dense))
                start += reader.rows
    finally:
        release(&scratch)


def eliminate_levels(
    Storage rest not None, Py_ssize_t first, Py_ssize_t stop, starts not None, curvature not None,
    inverses not None, cnp.ndarray dense not None, places not None, cnp.ndarray block not None,
    diagonals not None,
):
    """Adds some levels' parts of C - Bᵀ D⁻¹ B, where D is the factor's own diagonal.

    `rest` has the other sparse columns, and `starts` tells where each level's rows begin in it.
    `dense` is B for the dense columns. Sparse ones that have `places` get rows of `block`, in which
    the dense columns come last, and each pair is in either triangle. `diagonals` gets that of C,
    and then that of Bᵀ D⁻¹ B.
    """
    cdef const fl_sparse *x = &rest.matrix.sparse
    cdef Py_ssize_t size = rest.matrix.columns, n_levels = len(dense), n_dense = dense.shape[1]
    cdef Py_ssize_t n_placed = len(block), width = n_placed + n_dense
    cdef const Py_ssize_t *begin = <Py_ssize_t *>buffer_of(starts, cnp.NPY_INTP, n_levels + 1)
    cdef const int32_t *place = <int32_t *>buffer_of(places, cnp.NPY_INT32, size)
    cdef const double *h = doubles(curvature, rest.matrix.rows)
    cdef const double *inverse = doubles(inverses, n_levels)
    cdef const double *crossed = doubles(dense, n_levels * n_dense)
    cdef double *matrix = doubles(block, n_placed * width)
    cdef double *diagonal = doubles(diagonals, 2 * size)
    if rest.matrix.dense or not 0 <= first <= stop <= n_levels or places.max() >= n_placed or (
        starts.min() < 0 or starts.max() > rest.matrix.rows
    ):
        raise ValueError("The levels and the places do not fit the rows.")
    cdef Py_ssize_t level, row, entry, other, column, count, kept, i, j
    cdef double value, factor
    cdef double *line
    cdef double *sums
    cdef double *values
    cdef int32_t *columns
    cdef int32_t *seen_in
    cdef Scratch scratch
    open_scratch(&scratch)
    try:
        with nogil:
            sums = allocate_doubles(&scratch, 2 * size)
            columns = <int32_t *>allocate(&scratch, (2 * size + 1) * sizeof(int32_t))
            values, seen_in = sums + size, columns + size + 1
            for level in range(first, stop):
                count = kept = 0
                for row in range(begin[level], begin[level + 1]):
                    for entry in range(row_start(x, row), row_start(x, row + 1)):
                        column = columns[count] = integer_at(x.indices, x.wide_indices, entry)
                        value = value_at(x, entry)
                        count += seen_in[column] != level + 1
                        seen_in[column], factor = level + 1, h[row] * value
                        sums[column] += factor
                        diagonal[column] += factor * value
                        if place[column] < 0:
                            continue
                        for other in range(row_start(x, row), entry):
                            j = place[integer_at(x.indices, x.wide_indices, other)]
                            if j >= 0:
                                matrix[place[column] * width + j] += factor * value_at(x, other)
                for i in range(count):
                    column = columns[i]
                    columns[kept], values[kept], sums[column] = place[column], sums[column], 0
                    diagonal[size + column] += values[kept] * inverse[level] * values[kept]
                    kept += place[column] >= 0
                for i in range(kept):
                    line, factor = matrix + columns[i] * width, values[i] * inverse[level]
                    for j in range(i):
                        line[columns[j]] -= factor * values[j]
                    for j in range(n_dense):
                        line[n_placed + j] -= factor * crossed[level * n_dense + j]
                account(10.0 * kept * kept + 100)
    finally:
        release(&scratch)
