"""Describes arrays to the kernels. Every pointer is checked here, once, and trusted below."""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY, fabs, frexp, ldexp
from libc.stdint cimport INT32_MAX, uint32_t, uint64_t

from .memory cimport buffer_of, doubles
from .simd cimport (
    FL_BOOL,
    FL_FLOAT16,
    FL_INT8,
    FL_LONG_DOUBLE,
    FL_UINT8,
    fl_type,
    primitives,
)

cnp.import_array()

cdef enum:
    PROBES = 16  # Rows that decide a column's centre and scale.
    PROBED_COLUMNS = 64  # That are looked at together, on the stack.

cdef double FAR = 5  # A column is centred if it is so many times its range from zero,
cdef double FAR_BUT_STRAYS = 1000  # or so many times the range of all but its two extremes.

cdef struct Range:
    double low, next_low, high, next_high

ctypedef fused index:
    uint32_t
    uint64_t


cdef fl_type type_of(cnp.dtype dtype) except *:
    cdef Py_ssize_t size = dtype.itemsize
    cdef int doublings = (size > 1) + (size > 2) + (size > 4)
    if dtype.kind == c"b":
        return FL_BOOL
    if dtype.kind == c"i" or dtype.kind == c"u":
        return <fl_type>((FL_INT8 if dtype.kind == c"i" else FL_UINT8) + doublings)
    if dtype.kind == c"f":
        return FL_LONG_DOUBLE if size > 8 else <fl_type>(FL_FLOAT16 + doublings - 1)
    raise TypeError(f"X must hold real numbers, not {dtype}.")


cdef fl_source columns_of(cnp.ndarray array) except *:
    if array.ndim != 1 and array.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, not {array.ndim}.")
    cdef cnp.dtype dtype = array.descr
    cdef Py_ssize_t columns = array.shape[1] if array.ndim == 2 else 1
    return fl_source(
        <const char *>cnp.PyArray_DATA(array),
        type_of(dtype),
        dtype.itemsize if cnp.PyArray_ISBYTESWAPPED(array) else 0,
        columns,
        array.shape[0],
        array.strides[1] if columns > 1 else 0,
        array.strides[0],
    )


cdef Py_ssize_t probe_rows(
    const double *weights, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t *rows
) noexcept nogil:
    """Up to PROBES rows that have weight, spread evenly."""
    cdef Py_ssize_t weighted = stop - start, seen = 0, count = 0, row, i
    if weights == NULL:
        for i in range(min(PROBES, weighted)):
            rows[i] = start + (weighted - 1) * i // max(1, min(PROBES, weighted) - 1)
        return min(PROBES, weighted)
    for row in range(start, stop):
        weighted -= not weights[row] > 0
    for row in range(start, stop):
        if weights[row] > 0:
            if seen * PROBES >= count * weighted:
                rows[count], count = row, count + 1
            seen += 1
    return count


cdef inline void observe(Range *seen, double value) noexcept nogil:
    seen.next_low, seen.low = min(seen.next_low, max(seen.low, value)), min(seen.low, value)
    seen.next_high, seen.high = max(seen.next_high, min(seen.high, value)), max(seen.high, value)


cdef inline bint is_very_far(const Range *seen) noexcept nogil:
    return 0 < FAR_BUT_STRAYS * (seen.next_high - seen.next_low) < fabs(seen.next_low)


cdef inline double centre_of(const Range *seen) noexcept nogil:
    """Zero unless the values are far from it beside their spread, one stray value aside."""
    if FAR * (seen.high - seen.low) < max(fabs(seen.low), fabs(seen.high)) < INFINITY:
        return seen.low + (seen.high - seen.low) / 2
    if is_very_far(seen):
        return seen.next_low + (seen.next_high - seen.next_low) / 2
    return 0


cdef inline bint needs_scaling(double size) noexcept nogil:
    """Whether products of such numbers could leave float64's range, and a scale would be in it."""
    cdef double huge = 1e60, tiny = 1e-60, largest = 1e308, smallest = 1e-300
    return huge < size < largest or smallest < size < tiny


cdef inline bint suits_float32(double size) noexcept nogil:
    """Whether sums of the squares of such numbers stay well within float32's range."""
    cdef double huge = 1e10, tiny = 1e-8
    return not (size > huge or 0 < size < tiny)


cdef bint find_transform(
    const Matrix *X, const double *weights, Py_ssize_t start, Py_ssize_t stop, bint centring,
    double *centre, double *scale, bint *moderate,
) noexcept nogil:
    """Finds the dense columns that would lose digits or overflow as they are, from a few rows.

    Returns whether there are any. `moderate` tells whether float32 can then hold them all.
    """
    cdef double values[PROBED_COLUMNS]
    cdef Range seen[PROBED_COLUMNS]
    cdef Py_ssize_t rows[PROBES]
    cdef Py_ssize_t probes = probe_rows(weights, start, stop, rows)
    cdef Py_ssize_t column = 0, panel, first, n, i, j
    cdef const fl_source *source
    cdef fl_source run
    cdef double size
    cdef int exponent
    cdef bint needed = False
    moderate[0] = True
    if probes == 0:
        return False
    for panel in range(X.n_panels):
        source = &X.panels[panel]
        first = 0
        while first < source.lines:
            n = min(PROBED_COLUMNS, source.lines - first)
            for j in range(n):
                seen[j] = Range(INFINITY, INFINITY, -INFINITY, -INFINITY)
            for i in range(probes):
                run = fl_source(
                    source.data + first * source.line_stride + rows[i] * source.item_stride,
                    source.type, source.swapped_size, 1, n, 0, source.line_stride,
                )
                primitives(False).convert(&run, NULL, NULL, False, values, 0)
                for j in range(n):
                    observe(&seen[j], values[j])
            for j in range(n):
                centre[column], scale[column] = centre_of(&seen[j]) if centring else 0, 1
                size = max(fabs(seen[j].low), fabs(seen[j].high))
                if needs_scaling(size):
                    frexp(size, &exponent)
                    scale[column] = ldexp(1, -exponent)
                elif not suits_float32(size):
                    moderate[0] = False
                if not centring and is_very_far(&seen[j]):  # Its mean takes float32's digits.
                    moderate[0] = False
                needed |= centre[column] != 0 or scale[column] != 1
                column += 1
            first += n
    if X.sparse.values != NULL:
        size = 0
        for i in range(probes):
            for j in range(row_start(&X.sparse, rows[i]), row_start(&X.sparse, rows[i] + 1)):
                size = max(size, fabs(value_at(&X.sparse, j)))
        moderate[0] &= suits_float32(size)
    return needed


cdef dict find_sparse_centres(const Matrix *X, const double *weights):
    """{column: centre} for the sparse columns that are as good as full, and far from zero."""
    cdef Py_ssize_t rows[PROBES]
    cdef Py_ssize_t probes = probe_rows(weights, 0, X.rows, rows), i, entry
    cdef const fl_sparse *x = &X.sparse
    cdef Range seen
    cdef double centre
    if x.values == NULL:  # Codes, whose columns are indicators.
        return {}
    found = {}
    for i in range(probes):
        for entry in range(row_start(x, rows[i]), row_start(x, rows[i] + 1)):
            column = integer_at(x.indices, x.wide_indices, entry)
            if i < 2 or column in found:
                found.setdefault(column, []).append(value_at(x, entry))
        if i:
            found = {column: values for column, values in found.items() if len(values) >= i}
        if i and not found:
            break
    centres = {}
    for column, values in found.items():
        seen = Range(INFINITY, INFINITY, -INFINITY, -INFINITY)
        for value in values + [0] * (len(values) < probes):
            observe(&seen, value)
        centre = centre_of(&seen)
        if centre and not seen.low == seen.high == 1:  # An indicator loses no digits.
            centres[column] = centre
    return centres


cdef bint all_below(const index *values, Py_ssize_t n, Py_ssize_t limit) noexcept nogil:
    """Signs are gathered, because that vectorises on any processor and comparing does not."""
    cdef index top = min(limit - 1, INT32_MAX if index is uint32_t else limit), signs = 0
    cdef Py_ssize_t i
    for i in range(n):
        signs |= values[i] | (top - values[i])
    return not signs >> (8 * sizeof(index) - 1)


cdef bint all_rising(const index *values, Py_ssize_t n) noexcept nogil:
    cdef index signs = 0
    cdef Py_ssize_t i
    for i in range(1, n):
        signs |= values[i] | (values[i] - values[i - 1])
    return not signs >> (8 * sizeof(index) - 1)


cdef const void *integers(cnp.ndarray array, int *wide) except? NULL:
    wide[0] = array.descr.itemsize == 8
    return buffer_of(array, cnp.NPY_INT64 if wide[0] else cnp.NPY_INT32, cnp.PyArray_SIZE(array))


cdef class Storage:
    """X as the kernels read it: dense panels, then one sparse part.

    `sparse` is (starts, indices, values, columns). For categorical codes `indices` is
    (rows, factors), and `starts` and `values` are None.
    """

    def __init__(self, Py_ssize_t rows, tuple panels, sparse=None):
        cdef Matrix *X = &self.matrix
        cdef Py_ssize_t i
        if X.panels != NULL or rows < 0:
            raise ValueError("A storage is described once, with a number of rows.")
        self.panels, self.sparse = panels, sparse
        X.panels = <fl_source *>PyMem_Malloc(max(1, len(panels)) * sizeof(fl_source))
        if X.panels == NULL:
            raise MemoryError
        for i in range(len(panels)):
            X.panels[i] = columns_of(<cnp.ndarray?>panels[i])
            if X.panels[i].length != rows:
                raise ValueError(f"X has columns of {rows} and of {X.panels[i].length} rows.")
            X.n_panels += 1
            X.dense += X.panels[i].lines
            X.row_bytes += X.panels[i].lines * cnp.PyArray_ITEMSIZE(panels[i])
        X.columns = X.dense
        if sparse is not None:
            describe_sparse(X, rows, sparse[0], sparse[1], sparse[2], sparse[3])
        X.rows = rows

    def __dealloc__(self):
        PyMem_Free(self.matrix.panels)

    @property
    def n_rows(self):
        return self.matrix.rows

    @property
    def n_columns(self):
        return self.matrix.columns

    @property
    def n_dense(self):
        return self.matrix.dense

    @property
    def entries_per_row(self):
        """The average number of stored entries in a row of the sparse part."""
        return self.matrix.entries_per_row

    @property
    def row_bytes(self):
        """The size of a row's dense part."""
        return self.matrix.row_bytes

    def find_transform(self, bint centring, weights=None):
        """(centre, scale) of the dense columns, and whether float32 has the range for them."""
        cdef Py_ssize_t n = self.matrix.dense, rows = self.matrix.rows
        cdef bint moderate
        centre, scale = np.empty(n), np.empty(n)
        if find_transform(&self.matrix, doubles(weights, rows), 0, rows, centring,
                          doubles(centre, n), doubles(scale, n), &moderate):
            return centre, scale, moderate
        return None, None, moderate

    def find_sparse_centres(self, weights=None):
        return find_sparse_centres(&self.matrix, doubles(weights, self.matrix.rows))

    def suits_float32(self):
        """Whether the dense columns keep their digits and their range in float32 as they are."""
        centre, _, is_moderate = self.find_transform(True)
        return is_moderate and centre is None

    def set_transform(self, centre, scale):
        """From now on the kernels see (x - centre) * scale in the dense columns."""
        cdef double *centres = doubles(centre, self.matrix.dense)
        cdef double *scales = doubles(scale, self.matrix.dense)
        if (centre is None) != (scale is None):
            raise ValueError("A transform has both a centre and a scale.")
        self.centre, self.scale = centre, scale
        self.matrix.centre, self.matrix.scale = centres, scales


cdef int describe_sparse(
    Matrix *X, Py_ssize_t rows, cnp.ndarray starts, cnp.ndarray indices, cnp.ndarray values,
    Py_ssize_t columns,
) except -1:
    cdef fl_sparse *sparse = &X.sparse
    cdef Py_ssize_t stored = indices.size, used = stored
    cdef bint sound = columns >= 0
    sparse.indices = integers(indices, &sparse.wide_indices)
    if values is None:
        sound &= not sparse.wide_indices
    else:
        sparse.wide_values = values.descr.itemsize == 8
        stored = min(stored, values.size)
        sparse.values = buffer_of(
            values, cnp.NPY_FLOAT64 if sparse.wide_values else cnp.NPY_FLOAT32, values.size
        )
    if starts is None:
        sparse.per_row = indices.shape[indices.ndim - 1] if indices.ndim else 0
        sound &= stored == rows * sparse.per_row
    elif starts.size == rows + 1:
        sparse.starts = integers(starts, &sparse.wide_starts)
        used = integer_at(sparse.starts, sparse.wide_starts, rows)
        sound &= integer_at(sparse.starts, sparse.wide_starts, 0) == 0 and used <= stored
        sound &= (all_rising(<uint64_t *>sparse.starts, 1 + rows) if sparse.wide_starts
                  else all_rising(<uint32_t *>sparse.starts, 1 + rows))
    else:
        sound = False
    if not sound:
        raise ValueError("X is corrupt: indptr must rise from 0 to the number of stored entries.")
    with nogil:
        sound = (all_below(<uint64_t *>sparse.indices, used, columns) if sparse.wide_indices
                 else all_below(<uint32_t *>sparse.indices, used, columns))
    if not sound:
        raise ValueError(f"X is corrupt: its indices must lie between 0 and {columns - 1}.")
    X.columns += columns
    X.entries_per_row = <double>used / max(rows, 1)
    return 0
