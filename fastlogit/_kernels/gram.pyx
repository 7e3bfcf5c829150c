"""Σ weight · x xᵀ over some rows, where x starts with a 1: whole, or times a few vectors."""

from libc.string cimport memset

from .reader cimport (
    Coefficients,
    Reader,
    Totals,
    add_gram,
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
from .runtime cimport Scratch, account, open_scratch, release
from .storage cimport Matrix, Storage, check_range, doubles

ctypedef fused real:
    float
    double


def gram(Storage design, Py_ssize_t start, Py_ssize_t stop, bint single, weights, out not None):
    """Adds to the upper triangle of `out`."""
    check_range(design, start, stop)
    cdef const Matrix *X = &design.matrix
    cdef const double *all_weights = doubles(weights, X.rows)
    cdef double *total = doubles(out, (1 + X.columns) ** 2)
    cdef Scratch scratch
    cdef Reader reader
    cdef void *line
    open_scratch(&scratch)
    try:
        with nogil:
            open_reader(&reader, &scratch, X, stop - start, 1, single, True)
            line = allocate_lines(&reader, &scratch, 1)
            while start < stop:
                read_block(&reader, start, stop)
                load_weights(&reader, all_weights, line)
                add_gram(&reader, line, total)
                account(&scratch, reader.rows * flops_per_row(X, X.dense + <int>X.entries_per_row))
                start += reader.rows
    finally:
        release(&scratch)


cdef void weigh(real *scores, const real *weights, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(n):
        scores[r] *= weights[r]


def gram_product(
    Storage design, Py_ssize_t start, Py_ssize_t stop, bint single, weights, vectors not None,
    out not None, diagonal not None,
):
    """Adds the product with (1 + columns, width) `vectors` to `out`, and the diagonal too."""
    check_range(design, start, stop)
    cdef const Matrix *X = &design.matrix
    cdef Py_ssize_t width = vectors.shape[1], size = 1 + X.columns, k
    cdef const double *all_weights = doubles(weights, X.rows)
    cdef Scratch scratch
    cdef Reader reader
    cdef Coefficients coef
    cdef Totals product, squares
    cdef char *line
    cdef char *scores
    memset(&coef, 0, sizeof(coef))
    product.pending = squares.pending = NULL
    open_scratch(&scratch)
    try:
        open_reader(&reader, &scratch, X, stop - start, max(width, 1), single, False)
        pack(&coef, &reader, &scratch, doubles(vectors, size * width), width)
        open_totals(&product, &reader, &scratch, doubles(out, size * width), width)
        open_totals(&squares, &reader, &scratch, doubles(diagonal, size), 1)
        with nogil:
            scores = <char *>allocate_lines(&reader, &scratch, width + 1)
            line = line_at(&reader, scores, width)
            while start < stop:
                read_block(&reader, start, stop)
                load_weights(&reader, all_weights, line)
                write_scores(&reader, &coef, False, scores)
                for k in range(width):
                    if reader.ops.item_size == 4:
                        weigh(<float *>line_at(&reader, scores, k), <float *>line, reader.rows)
                    else:
                        weigh(<double *>line_at(&reader, scores, k), <double *>line, reader.rows)
                add_totals(&reader, scores, False, &product)
                add_totals(&reader, line, True, &squares)
                account(&scratch, reader.rows * flops_per_row(X, width))
                start += reader.rows
            flush(&reader, &product)
            flush(&reader, &squares)
    finally:
        release(&scratch)
