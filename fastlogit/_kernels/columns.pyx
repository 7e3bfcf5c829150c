"""Work on the structure of a design's sparse part."""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from .simd cimport fl_sparse
from .storage cimport Storage, buffer_of, integer_at

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t

ctypedef fused real:
    float
    double


cdef inline Py_ssize_t row_start(const fl_sparse *x, Py_ssize_t row) noexcept nogil:
    return integer_at(x.starts, x.wide_starts, row) if x.starts else row * x.per_row


cdef inline const fl_sparse *sparse_rows(
    Storage design, Py_ssize_t start, Py_ssize_t stop
) except NULL:
    if design is None or design.sparse is None or not 0 <= start <= stop <= design.matrix.rows:
        raise ValueError("These are not rows of a sparse design.")
    return &design.matrix.sparse


def find_neighbours(Storage design, Py_ssize_t start, Py_ssize_t stop):
    """For each sparse column, the last earlier one that shares one of these rows with it, or -1.

    A row whose columns are out of order gives a later one.
    """
    cdef const fl_sparse *x = sparse_rows(design, start, stop)
    neighbours = np.full(design.matrix.columns - design.matrix.dense, -1, np.intp)
    cdef cnp.npy_intp *before = <cnp.npy_intp *>cnp.PyArray_DATA(neighbours)
    cdef Py_ssize_t row, entry, column, previous
    with nogil:
        for row in range(start, stop):
            previous = -1
            for entry in range(row_start(x, row), row_start(x, row + 1)):
                column = integer_at(x.indices, x.wide_indices, entry)
                if previous > before[column]:
                    before[column] = previous
                previous = column
    return neighbours


def survey_columns(Storage design):
    """For each sparse column: how many entries it has, and the largest magnitude among them."""
    cdef const fl_sparse *x = sparse_rows(design, 0, 0)
    cdef Py_ssize_t n = design.matrix.columns - design.matrix.dense, entry, column
    counts, extents = np.zeros(n, np.intp), np.zeros(n)
    cdef cnp.npy_intp *count = <cnp.npy_intp *>cnp.PyArray_DATA(counts)
    cdef double *extent = <double *>cnp.PyArray_DATA(extents)
    cdef double value = 1
    with nogil:
        for entry in range(row_start(x, design.matrix.rows)):
            column = integer_at(x.indices, x.wide_indices, entry)
            if x.values:
                value = (<double *>x.values)[entry] if x.wide_values else (<float *>x.values)[entry]
            count[column] += 1
            extent[column] = max(extent[column], fabs(value))
    return counts, extents


cdef Py_ssize_t keep_entries(
    const fl_sparse *x, const index *indices, const real *values, Py_ssize_t start,
    Py_ssize_t stop, const int32_t *places, int64_t *lengths, int32_t *new_indices,
    real *new_values,
) noexcept nogil:
    cdef Py_ssize_t row, entry, count = 0, before
    cdef int32_t place
    for row in range(start, stop):
        before = count
        for entry in range(row_start(x, row), row_start(x, row + 1)):
            place = places[indices[entry]]
            new_indices[count] = place  # Written either way, since a branch would mispredict.
            new_values[count] = values[entry] if values else 1
            count += place >= 0
        lengths[row - start] = count - before
    return count


def keep_columns(Storage design, Py_ssize_t start, Py_ssize_t stop, places not None):
    """(row lengths, indices, values) of some rows, where column j moves to `places[j]` if ≥ 0."""
    cdef const fl_sparse *x = sparse_rows(design, start, stop)
    cdef const int32_t *place = <const int32_t *>buffer_of(
        places, cnp.NPY_INT32, design.matrix.columns - design.matrix.dense
    )
    cdef Py_ssize_t count = row_start(x, stop) - row_start(x, start)
    lengths, indices = np.empty(stop - start, np.int64), np.empty(count, np.int32)
    values = np.empty(count, np.float64 if x.wide_values else np.float32)
    cdef int64_t *length = <int64_t *>cnp.PyArray_DATA(lengths)
    cdef int32_t *kept = <int32_t *>cnp.PyArray_DATA(indices)
    cdef void *out = cnp.PyArray_DATA(values)
    with nogil:
        if x.wide_indices and x.wide_values:
            count = keep_entries(x, <int64_t *>x.indices, <double *>x.values, start, stop, place,
                                 length, kept, <double *>out)
        elif x.wide_values:
            count = keep_entries(x, <int32_t *>x.indices, <double *>x.values, start, stop, place,
                                 length, kept, <double *>out)
        elif x.wide_indices:
            count = keep_entries(x, <int64_t *>x.indices, <float *>x.values, start, stop, place,
                                 length, kept, <float *>out)
        else:
            count = keep_entries(x, <int32_t *>x.indices, <float *>x.values, start, stop, place,
                                 length, kept, <float *>out)
    return lengths, indices[:count], values[:count]


def keep_rows(Storage design, cnp.ndarray rows not None):
    """(starts, indices, values) of these rows of a CSR part."""
    cdef const fl_sparse *x = sparse_rows(design, 0, 0)
    cdef Py_ssize_t n = len(rows), i, first, length
    cdef const cnp.npy_intp *row = <cnp.npy_intp *>buffer_of(rows, cnp.NPY_INTP, n)
    starts = np.zeros(n + 1, np.int64)
    cdef int64_t *start = <int64_t *>cnp.PyArray_DATA(starts)
    for i in range(n):
        if not (x.values and 0 <= row[i] < design.matrix.rows):
            raise IndexError(f"X has no row {row[i]} of stored values.")
        start[i + 1] = start[i] + row_start(x, row[i] + 1) - row_start(x, row[i])
    cdef Py_ssize_t index_size = 8 if x.wide_indices else 4, size = 8 if x.wide_values else 4
    indices, values = np.empty(start[n], f"i{index_size}"), np.empty(start[n], f"f{size}")
    cdef char *new_indices = <char *>cnp.PyArray_DATA(indices)
    cdef char *new_values = <char *>cnp.PyArray_DATA(values)
    with nogil:
        for i in range(n):
            first, length = row_start(x, row[i]), start[i + 1] - start[i]
            memcpy(new_indices + start[i] * index_size, <char *>x.indices + first * index_size,
                   length * index_size)
            memcpy(new_values + start[i] * size, <char *>x.values + first * size, length * size)
    return starts, indices, values
