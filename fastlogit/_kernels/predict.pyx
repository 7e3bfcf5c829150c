"""Scores, probabilities and classes, block by block, in float64."""

cimport numpy as cnp
from libc.math cimport isfinite
from libc.string cimport memset

from .memory cimport Scratch, buffer_of, doubles, open_scratch, release
from .pool cimport account
from .reader cimport (
    IN_ORDER,
    Coefficients,
    Reader,
    add_offset,
    allocate_lines,
    flops_per_row,
    open_reader,
    pack,
    prefetch_rest,
    read_block,
    write_scores,
)
from .simd cimport (
    FL_LOG_SIGMOID,
    FL_LOG_SOFTMAX,
    FL_SIGMOID,
    FL_SOFTMAX,
    fl_matrix,
    fl_primitives,
    fl_sum,
    load_doubles,
    matrix_of,
    padded,
    primitives,
)
from .storage cimport Matrix, Storage

cnp.import_array()

cdef enum:
    FEW = 8192  # Scores that fit on the stack.
    FEW_PRODUCTS = 25 * FEW  # More take long enough to repay the usual setup.


cpdef enum Output:
    SCORES, PROBABILITIES, LOG_PROBABILITIES, CLASSES, SQUARED_SCORES


cdef void write_classes(
    const double *z, Py_ssize_t n_scores, Py_ssize_t rows, Py_ssize_t ld, cnp.npy_intp *out
) noexcept nogil:
    cdef Py_ssize_t r, k, best
    cdef double top
    for r in range(rows):
        best, top = n_scores == 1 and z[r] > 0, z[r]
        for k in range(1, n_scores):
            best = k if z[k * ld + r] > top else best
            top = max(top, z[k * ld + r])
        out[r] = best


cdef void write_block(
    Reader *reader, double *z, Py_ssize_t n_scores, Output kind, void *out
) noexcept nogil:
    cdef const fl_primitives *ops = reader.ops
    cdef Py_ssize_t rows = reader.rows, ld = reader.ld, r, k
    cdef fl_matrix scores = matrix_of(z, n_scores, rows, ld)
    cdef bint linked = kind == PROBABILITIES or kind == LOG_PROBABILITIES
    cdef double *to = <double *>out + reader.first * (2 if linked and n_scores == 1 else n_scores)
    if kind == CLASSES:
        write_classes(z, n_scores, rows, ld, <cnp.npy_intp *>out + reader.first)
    elif linked and n_scores == 1:
        for r in range(rows):
            z[rows + r] = -z[r]
        ops.map(FL_SIGMOID if kind == PROBABILITIES else FL_LOG_SIGMOID, z, 2 * rows, z)
        for r in range(rows):
            to[2 * r], to[2 * r + 1] = z[rows + r], z[r]
    elif n_scores == 1:
        load_doubles(ops, z, 1, rows, 0, 1, to, 0)
    else:
        if linked:
            ops.normalise_across(
                FL_SOFTMAX if kind == PROBABILITIES else FL_LOG_SOFTMAX, &scores, z, ld
            )
        for r in range(rows):
            for k in range(n_scores):
                to[r * n_scores + k] = z[k * ld + r]


cdef bint all_finite(const double *z, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint finite = True
    for i in range(n):
        finite &= isfinite(z[i]) != 0
    return finite


cdef inline bint is_plain(object array, int ndim) noexcept:
    return (
        cnp.PyArray_CheckExact(array) and cnp.PyArray_NDIM(array) == ndim
        and cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY_RO(array)
    )


def predict_few(X, coef, intercept, int kind):
    """`predict` for a few plain float64 rows, with no setup. None for anything else."""
    if not (is_plain(X, 2) and is_plain(coef, 2) and is_plain(intercept, 1)):
        return None
    cdef Py_ssize_t rows = cnp.PyArray_DIM(X, 0), columns = cnp.PyArray_DIM(X, 1)
    cdef Py_ssize_t n_scores = cnp.PyArray_DIM(coef, 0), ld = padded(rows)
    if cnp.PyArray_DIM(coef, 1) != columns or cnp.PyArray_DIM(intercept, 0) != n_scores:
        return None
    cdef bint fits_stack = 0 < ld * n_scores and ld * max(n_scores, 2) <= FEW
    if not fits_stack or rows * columns * n_scores > FEW_PRODUCTS:
        return None
    cdef double z[FEW]
    cdef Reader reader
    cdef fl_matrix lines = matrix_of(cnp.PyArray_DATA(X), rows, columns, columns)
    reader.ops, reader.first, reader.rows, reader.ld = primitives(False), 0, rows, ld
    reader.run = 0
    load_doubles(reader.ops, <double *>cnp.PyArray_DATA(intercept), n_scores, ld, 1, 0, z, ld)
    reader.ops.dots(n_scores, cnp.PyArray_DATA(coef), columns, &lines, fl_sum(&z[0], ld, True))
    if not all_finite(z, ld * n_scores):
        return None
    cdef cnp.npy_intp[2] shape = [rows, n_scores if kind == SCORES else max(n_scores, 2)]
    if kind == CLASSES:
        out = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INTP, False)
    else:
        out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    write_block(&reader, z, n_scores, <Output>kind, cnp.PyArray_DATA(out))
    return out


def predict(
    Storage design not None, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray theta not None, offset,
    Output kind, out not None,
):
    """Writes rows [start, stop) of `out`. Returns whether their scores are all finite."""
    cdef const Matrix *X = &design.matrix
    if theta.ndim != 2 or theta.shape[1] < 1 or not 0 <= start <= stop <= X.rows:
        raise ValueError("The coefficients or the rows do not fit X.")
    cdef Py_ssize_t n_scores = theta.shape[1]
    cdef const double *values = doubles(theta, (1 + X.columns) * n_scores)
    cdef const double *offsets = doubles(offset, X.rows * n_scores)
    cdef void *result
    if kind == CLASSES:
        result = buffer_of(out, cnp.NPY_INTP, X.rows)
    else:
        linked = kind == PROBABILITIES or kind == LOG_PROBABILITIES
        result = doubles(out, X.rows * max(n_scores, 1 + linked))
    cdef Scratch scratch
    cdef Reader reader
    cdef Coefficients coef
    cdef double *z
    cdef bint finite = True
    memset(&coef, 0, sizeof(coef))
    open_scratch(&scratch)
    try:
        with nogil:
            open_reader(&reader, &scratch, X, stop - start, n_scores, False, IN_ORDER)
            pack(&coef, &reader, &scratch, values, n_scores)
            coef.is_zero = False
            z = <double *>allocate_lines(&reader, &scratch, max(n_scores, 2))
            while start < stop:
                read_block(&reader, start, stop)
                write_scores(&reader, &coef, kind == SQUARED_SCORES, z)
                prefetch_rest(&reader)
                add_offset(&reader, offsets, n_scores, z)
                finite &= all_finite(z, reader.rows)  # A bad cell spoils every class's score.
                write_block(&reader, z, n_scores, kind, result)
                account(reader.rows * flops_per_row(X, n_scores))
                start += reader.rows
    finally:
        release(&scratch)
    return finite
