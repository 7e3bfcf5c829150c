"""X one row at a time, for losses whose Hessian is not a weighted Gram matrix of its rows."""

from libc.string cimport memset

from .simd cimport fl_source, fl_sparse
from .storage cimport Matrix, integer_at, row_start, value_at


cdef void copy_rows(
    const Reader *reader, Py_ssize_t start, Py_ssize_t rows, double *tile, Py_ssize_t width
) noexcept nogil:
    """Makes them dense, without the intercept, each `width` numbers after the last."""
    cdef const Matrix *X = reader.X
    cdef const fl_sparse *x = &X.sparse
    cdef const fl_source *panel
    cdef const double *centre = NULL
    cdef const double *scale = NULL
    cdef Py_ssize_t column = 0, i, entry
    cdef fl_source turned
    cdef double *line
    for i in range(X.n_panels):
        panel = X.panels + i
        turned = panel[0]
        turned.data = panel.data + start * panel.item_stride
        turned.lines, turned.length = rows, panel.lines
        turned.line_stride, turned.item_stride = panel.item_stride, panel.line_stride
        if X.centre:
            centre, scale = X.centre + column, X.scale + column
        reader.ops.convert(&turned, centre, scale, False, tile + column, width)
        column += panel.lines
    if X.columns == X.dense:
        return
    for i in range(rows):
        line = tile + i * width + X.dense
        memset(line, 0, (X.columns - X.dense) * sizeof(double))
        for entry in range(row_start(x, start + i), row_start(x, start + i + 1)):
            line[integer_at(x.indices, x.wide_indices, entry)] += value_at(x, entry)


cdef void add_sparse_by_code(
    const Reader *reader, const double *factors, const int32_t *codes, Py_ssize_t stride,
    double *sums,
) noexcept nogil:
    """Adds factor · x over the block's sparse columns to the line `code * stride` of `sums`."""
    cdef const fl_sparse *x = &reader.X.sparse
    cdef Py_ssize_t columns = reader.X.columns - reader.X.dense, r, row, entry
    cdef double *line
    if not columns:
        return
    for r in range(reader.rows):
        row, line = reader.first + r, sums + codes[r] * stride * columns
        for entry in range(row_start(x, row), row_start(x, row + 1)):
            line[integer_at(x.indices, x.wide_indices, entry)] += factors[r] * value_at(x, entry)
