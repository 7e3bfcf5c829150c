"""The gradient of Firth's penalty, -½ log det H, which comes from the rows' leverages."""

from libc.string cimport memset

from .memory cimport Scratch, doubles, open_scratch, release
from .pool cimport account
from .reader cimport (
    IN_ORDER,
    Coefficients,
    Reader,
    Totals,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    line_at,
    load_weights,
    open_reader,
    open_totals,
    pack,
    read_block,
    write_scores,
)
from .rows cimport Rows
from .simd cimport FL_SIGMOID
from .storage cimport check_range

ctypedef fused real:
    float
    double


cdef void write_factors(
    const Reader *reader, real *weights, const real *p, real *whitened, Py_ssize_t rank
) noexcept nogil:
    """weight · p (1 - p) · ‖whitened‖² is a row's leverage, and it pulls p towards ½."""
    cdef Py_ssize_t rows = reader.rows, r, k
    cdef const real *line
    for r in range(rows):
        whitened[r] *= whitened[r]
    for k in range(1, rank):
        line = whitened + k * reader.ld
        for r in range(rows):
            whitened[r] += line[r] * line[r]
    for r in range(rows):
        weights[r] *= p[r] * (1 - p[r]) * whitened[r] * (p[r] - <real>0.5)


cdef int add_firth_slopes(
    const Matrix *X, const Response *y, Py_ssize_t start, Py_ssize_t stop, const double *theta,
    const double *root, Py_ssize_t rank, bint use_float32, double *gradient,
) except -1 nogil:
    """Of rows [start, stop). `root` is (features, rank), and root · rootᵀ is H's inverse."""
    cdef Scratch scratch
    cdef Reader reader
    cdef Coefficients coef[2]
    cdef Totals totals
    cdef void *p
    cdef void *factors
    cdef void *whitened
    memset(coef, 0, sizeof(coef))
    memset(&totals, 0, sizeof(totals))
    open_scratch(&scratch)
    try:
        open_reader(&reader, &scratch, X, stop - start, rank, use_float32 and X.dense == X.columns,
                    IN_ORDER)
        pack(&coef[0], &reader, &scratch, theta, 1)
        pack(&coef[1], &reader, &scratch, root, rank)
        open_totals(&totals, &reader, &scratch, gradient, 1)
        p = allocate_lines(&reader, &scratch, 2 + rank)
        factors, whitened = line_at(&reader, p, 1), line_at(&reader, p, 2)
        while start < stop:
            read_block(&reader, start, stop)
            write_scores(&reader, &coef[0], False, p)
            add_offset(&reader, y.offset, 1, p)
            reader.ops.map(FL_SIGMOID, p, reader.rows, p)
            write_scores(&reader, &coef[1], False, whitened)
            load_weights(&reader, y.weights, factors)
            if reader.ops.item_size == 4:
                write_factors(&reader, <float *>factors, <float *>p, <float *>whitened, rank)
            else:
                write_factors(&reader, <double *>factors, <double *>p, <double *>whitened, rank)
            add_totals(&reader, factors, False, &totals)
            account(reader.rows * flops_per_row(X, rank))
            start += reader.rows
        flush(&reader, &totals)
    finally:
        release(&scratch)
    return 0


def firth_slopes(
    Rows rows not None, Py_ssize_t start, Py_ssize_t stop, theta not None, root not None,
    gradient not None,
):
    """Adds those of rows [start, stop) to `gradient`."""
    check_range(rows.design, start, stop)
    cdef const Matrix *X = &rows.design.matrix
    cdef Py_ssize_t size = 1 + X.columns, rank = root.shape[1]
    cdef const double *point = doubles(theta, size)
    cdef const double *lines = doubles(root, size * rank)
    cdef double *out = doubles(gradient, size)
    if rows.response.n_scores != 1 or rank < 1:
        raise ValueError("Firth's penalty is for two classes, and at least one coefficient.")
    with nogil:
        add_firth_slopes(X, &rows.response, start, stop, point, lines, rank, False, out)
