"""Work on the structure of a design's sparse part."""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy, memmove

from .memory cimport buffer_of
from .pool cimport count_shards, share_out, usable_threads
from .simd cimport fl_sparse
from .storage cimport Storage, integer_at, row_start, value_at

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t

ctypedef fused real:
    float
    double

cdef struct Selection:
    const fl_sparse *x
    const int32_t *places
    int64_t *lengths
    int32_t *indices
    char *values
    Py_ssize_t rows, shards


cdef inline const fl_sparse *sparse_rows(
    Storage design, Py_ssize_t start, Py_ssize_t stop
) except NULL:
    if design is None or design.sparse is None or not 0 <= start <= stop <= design.matrix.rows:
        raise ValueError("These are not rows of a sparse design.")
    return &design.matrix.sparse


def find_neighbours(Storage design, Py_ssize_t start, Py_ssize_t stop):
    """For each sparse column, the last earlier one that shares one of these rows with it, or -1."""
    cdef const fl_sparse *x = sparse_rows(design, start, stop)
    neighbours = np.full(design.matrix.columns - design.matrix.dense, -1, np.intp)
    cdef cnp.npy_intp *before = <cnp.npy_intp *>cnp.PyArray_DATA(neighbours)
    cdef Py_ssize_t row, entry, column, previous
    if not rows_rise(x, start, stop):
        find_neighbours_by_columns(x, start, stop, before, len(neighbours))
        return neighbours
    with nogil:
        for row in range(start, stop):
            previous = -1
            for entry in range(row_start(x, row), row_start(x, row + 1)):
                column = integer_at(x.indices, x.wide_indices, entry)
                if previous > before[column]:
                    before[column] = previous
                previous = column
    return neighbours


cdef int find_neighbours_by_columns(
    const fl_sparse *x, Py_ssize_t start, Py_ssize_t stop, cnp.npy_intp *before, Py_ssize_t columns
) except -1:
    """For rows that are not in order. Dealing their entries out is quicker than sorting them."""
    cdef Py_ssize_t first = row_start(x, start), end = row_start(x, stop), row, entry, column
    cdef cnp.npy_intp[::1] free = np.zeros(columns + 1, np.intp)
    cdef cnp.npy_intp[::1] rows = np.empty(end - first, np.intp)
    cdef cnp.npy_intp[::1] previous = np.full(stop - start, -1, np.intp)
    with nogil:
        for entry in range(first, end):
            free[1 + integer_at(x.indices, x.wide_indices, entry)] += 1
        for column in range(columns):
            free[column + 1] += free[column]
        for row in range(start, stop):
            for entry in range(row_start(x, row), row_start(x, row + 1)):
                column = integer_at(x.indices, x.wide_indices, entry)
                rows[free[column]] = row - start
                free[column] += 1
        first = 0
        for column in range(columns):
            for entry in range(first, free[column]):
                before[column] = max(before[column], previous[rows[entry]])
                previous[rows[entry]] = column
            first = free[column]
    return 0


def survey_columns(Storage design):
    """For each sparse column: how many entries it has, and the largest magnitude among them."""
    cdef const fl_sparse *x = sparse_rows(design, 0, 0)
    cdef Py_ssize_t n = design.matrix.columns - design.matrix.dense, entry, column
    counts, extents = np.zeros(n, np.intp), np.zeros(n)
    cdef cnp.npy_intp *count = <cnp.npy_intp *>cnp.PyArray_DATA(counts)
    cdef double *extent = <double *>cnp.PyArray_DATA(extents)
    with nogil:
        for entry in range(row_start(x, design.matrix.rows)):
            column = integer_at(x.indices, x.wide_indices, entry)
            count[column] += 1
            extent[column] = max(extent[column], fabs(value_at(x, entry)))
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


cdef int keep_shard(void *argument, Py_ssize_t shard) except -1 nogil:
    """Into the places that the shard's own entries have, so that no shard waits for another."""
    cdef Selection *s = <Selection *>argument
    cdef const fl_sparse *x = s.x
    cdef Py_ssize_t start = s.rows * shard // s.shards, stop = s.rows * (shard + 1) // s.shards
    cdef Py_ssize_t first = row_start(x, start)
    cdef int64_t *lengths = s.lengths + start
    cdef int32_t *kept = s.indices + first
    if x.wide_indices and x.wide_values:
        keep_entries(x, <int64_t *>x.indices, <double *>x.values, start, stop, s.places,
                     lengths, kept, <double *>s.values + first)
    elif x.wide_values:
        keep_entries(x, <int32_t *>x.indices, <double *>x.values, start, stop, s.places,
                     lengths, kept, <double *>s.values + first)
    elif x.wide_indices:
        keep_entries(x, <int64_t *>x.indices, <float *>x.values, start, stop, s.places,
                     lengths, kept, <float *>s.values + first)
    else:
        keep_entries(x, <int32_t *>x.indices, <float *>x.values, start, stop, s.places,
                     lengths, kept, <float *>s.values + first)
    return 0


def keep_columns(Storage design, places not None, threads):
    """(starts, indices, values) of the sparse part, where column j moves to `places[j]` if ≥ 0."""
    cdef const fl_sparse *x = sparse_rows(design, 0, 0)
    cdef Py_ssize_t rows = design.matrix.rows, count = row_start(x, rows), shard, first, to, n
    cdef Py_ssize_t size = 8 if x.wide_values else 4
    # Pages that are never written take no memory.
    starts, indices = np.zeros(rows + 1, np.int64), np.empty(count, np.int32)
    values, n_columns = np.empty(count, f"f{size}"), design.matrix.columns - design.matrix.dense
    cdef Selection s = Selection(
        x, <const int32_t *>buffer_of(places, cnp.NPY_INT32, n_columns),
        <int64_t *>cnp.PyArray_DATA(starts) + 1, <int32_t *>cnp.PyArray_DATA(indices),
        <char *>cnp.PyArray_DATA(values), rows, 1,
    )
    s.shards = min(count_shards(count, 0), usable_threads(threads)) if count > 20_000 else 1
    with nogil:
        share_out(keep_shard, &s, s.shards, s.shards)
        for n in range(1, rows):
            s.lengths[n] += s.lengths[n - 1]
        for shard in range(1, s.shards):
            first = row_start(x, rows * shard // s.shards)
            to = s.lengths[rows * shard // s.shards - 1]
            n = s.lengths[rows * (shard + 1) // s.shards - 1] - to
            memmove(s.indices + to, s.indices + first, 4 * n)
            memmove(s.values + to * size, s.values + first * size, size * n)
    return starts, indices[: starts[rows]], values[: starts[rows]]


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


cdef Py_ssize_t count_falls(
    const fl_sparse *x, const index *indices, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """How many entries are not beyond the one before them in their row.

    One loop over all the entries vectorises well. The falls between rows are then taken back.
    """
    cdef Py_ssize_t first = row_start(x, start), end = row_start(x, stop), falls = 0, row, entry
    for entry in range(first + 1, end):
        falls += indices[entry] <= indices[entry - 1]
    for row in range(start + 1, stop):
        entry = row_start(x, row)
        if first < entry < row_start(x, row + 1):
            falls -= indices[entry] <= indices[entry - 1]
    return falls


cdef bint rows_rise(const fl_sparse *x, Py_ssize_t start, Py_ssize_t stop) noexcept:
    """Whether each of these rows has its columns in order, and none of them twice."""
    with nogil:
        if x.wide_indices:
            return count_falls(x, <int64_t *>x.indices, start, stop) == 0
        return count_falls(x, <int32_t *>x.indices, start, stop) == 0


def has_repeats(Storage design):
    """Whether some row has two entries in one column."""
    cdef const fl_sparse *x = sparse_rows(design, 0, 0)
    if rows_rise(x, 0, design.matrix.rows):
        return False
    last_rows = np.zeros(design.matrix.columns - design.matrix.dense, np.intp)
    cdef cnp.npy_intp *last = <cnp.npy_intp *>cnp.PyArray_DATA(last_rows)
    cdef Py_ssize_t row, entry, column
    cdef bint repeats = False
    with nogil:
        for row in range(design.matrix.rows):
            for entry in range(row_start(x, row), row_start(x, row + 1)):
                column = integer_at(x.indices, x.wide_indices, entry)
                repeats |= last[column] == row + 1
                last[column] = row + 1
            if repeats:
                break
    return repeats


cdef void sum_entries(
    const fl_sparse *x, Py_ssize_t rows, int64_t *ends, int64_t *starts, index *indices,
    real *values,
) noexcept nogil:
    """`ends[j]` is one past the place of column j's latest entry. All the outputs start at zero."""
    cdef Py_ssize_t row, entry, place, count = 0
    cdef index column
    cdef bint is_new
    for row in range(rows):
        for entry in range(row_start(x, row), row_start(x, row + 1)):
            column = (<const index *>x.indices)[entry]
            is_new = ends[column] <= starts[row]
            place = count if is_new else ends[column] - 1
            indices[place] = column
            values[place] += (<const real *>x.values)[entry]
            ends[column] = place + 1
            count += is_new
        starts[row + 1] = count


def sum_repeats(Storage design):
    """(starts, indices, values) of a CSR part, with one entry for each cell. It sorts nothing."""
    cdef const fl_sparse *x = sparse_rows(design, 0, 0)
    if x.values == NULL:
        raise ValueError("Codes have no values to sum.")
    cdef Py_ssize_t rows = design.matrix.rows, count = row_start(x, rows)
    cdef cnp.ndarray ends = np.zeros(design.matrix.columns - design.matrix.dense, np.int64)
    cdef cnp.ndarray starts = np.zeros(rows + 1, np.int64)
    # Pages that are never written take no memory.
    cdef cnp.ndarray indices = np.zeros(count, np.int64 if x.wide_indices else np.int32)
    cdef cnp.ndarray values = np.zeros(count, np.float64 if x.wide_values else np.float32)
    cdef int64_t *end = <int64_t *>cnp.PyArray_DATA(ends)
    cdef int64_t *start = <int64_t *>cnp.PyArray_DATA(starts)
    cdef void *columns = cnp.PyArray_DATA(indices)
    cdef void *sums = cnp.PyArray_DATA(values)
    with nogil:
        if x.wide_indices and x.wide_values:
            sum_entries(x, rows, end, start, <int64_t *>columns, <double *>sums)
        elif x.wide_values:
            sum_entries(x, rows, end, start, <int32_t *>columns, <double *>sums)
        elif x.wide_indices:
            sum_entries(x, rows, end, start, <int64_t *>columns, <float *>sums)
        else:
            sum_entries(x, rows, end, start, <int32_t *>columns, <float *>sums)
    count = start[rows]
    return starts if x.wide_starts else starts.astype(np.int32), indices[:count], values[:count]


def by_columns(Storage design not None):
    """(starts, rows, values) of every feature, the intercept first, as the kernels see them."""
    cdef const double[:, :] dense = design.dense_columns()
    cdef const fl_sparse *x = &design.matrix.sparse
    cdef Py_ssize_t n = design.matrix.rows, first = 1 + design.matrix.dense, row, entry, j
    if n > INT32_MAX or (dense.shape[0], dense.shape[1]) != (n, first):
        raise ValueError("X has too many rows to be held by columns.")
    counts = np.zeros(2 + design.matrix.columns, np.int64)
    counts[1 : 1 + first] = np.count_nonzero(dense, axis=0)
    if design.sparse is not None:
        counts[1 + first :] = survey_columns(design)[0]
    starts = counts.cumsum()
    rows, values = np.empty(starts.max(), np.int32), np.empty(starts.max())
    cdef int64_t[::1] free = starts.copy()
    cdef int32_t[::1] to_row = rows
    cdef double[::1] to_value = values
    with nogil:
        for row in range(n):
            for j in range(first):
                if dense[row, j] != 0:
                    to_row[free[j]], to_value[free[j]] = row, dense[row, j]
                    free[j] += 1
            for entry in range(row_start(x, row), row_start(x, row + 1)):
                j = first + integer_at(x.indices, x.wide_indices, entry)
                to_row[free[j]], to_value[free[j]] = row, value_at(x, entry)
                free[j] += 1
    return starts, rows, values
