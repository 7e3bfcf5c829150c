"""Sums over rows with given factors, where x starts with a 1."""

from .memory cimport Scratch, doubles, open_scratch, release
from .pool cimport account
from .reader cimport (
    FOR_GRAM,
    IN_ORDER,
    Reader,
    Totals,
    add_gram,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    load_weights,
    open_reader,
    open_totals,
    read_block,
)
from .simd cimport load_doubles
from .storage cimport Matrix, Storage, check_range


def gram(
    Storage design, Py_ssize_t start, Py_ssize_t stop, bint use_float32, weights, out not None
):
    """Adds Σ weight · x xᵀ to the upper triangle of `out`."""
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
            open_reader(&reader, &scratch, X, stop - start, 1, use_float32, FOR_GRAM)
            line = allocate_lines(&reader, &scratch, 1)
            while start < stop:
                read_block(&reader, start, stop)
                load_weights(&reader, all_weights, line)
                add_gram(&reader, line, total)
                account(reader.rows * flops_per_row(X, X.dense + <int>X.entries_per_row))
                start += reader.rows
    finally:
        release(&scratch)


def transposed_product(
    Storage design, Py_ssize_t start, Py_ssize_t stop, factors not None, out not None
):
    """Adds Σ x factorsᵀ to the (1 + columns, count) `out`, from (rows, count) `factors`."""
    check_range(design, start, stop)
    cdef const Matrix *X = &design.matrix
    cdef Py_ssize_t count = max(factors.shape[1], 1)
    cdef const double *given = doubles(factors, X.rows * count)
    cdef double *total = doubles(out, (1 + X.columns) * count)
    cdef Scratch scratch
    cdef Reader reader
    cdef Totals totals
    cdef void *lines
    totals.pending = NULL
    open_scratch(&scratch)
    try:
        with nogil:
            open_reader(&reader, &scratch, X, stop - start, count, False, IN_ORDER)
            open_totals(&totals, &reader, &scratch, total, count)
            lines = allocate_lines(&reader, &scratch, count)
            while start < stop:
                read_block(&reader, start, stop)
                load_doubles(reader.ops, given + start * count, count, reader.rows, 1, count, lines,
                             reader.ld)
                add_totals(&reader, lines, False, &totals)
                account(reader.rows * flops_per_row(X, count))
                start += reader.rows
            flush(&reader, &totals)
    finally:
        release(&scratch)
