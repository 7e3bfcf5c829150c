"""Describes arrays to the kernels. Every pointer is checked here, once, and trusted below."""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport fabs, frexp, isfinite, ldexp
from libc.stdint cimport INT32_MAX, uint32_t, uint64_t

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
    PROBED_COLUMNS = 64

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


cdef void *buffer_of(object array, int type_number, Py_ssize_t size) except? NULL:
    """The memory of a contiguous array of exactly this type and size; NULL for None."""
    if array is None:
        return NULL
    if not (
        cnp.PyArray_Check(array)
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == size
    ):
        raise ValueError(f"A kernel expected a contiguous array of {size} items.")
    return cnp.PyArray_DATA(array)


cdef bint find_frame(
    const Matrix *X, Py_ssize_t start, Py_ssize_t stop, bint centring, double *centre,
    double *scale, bint *moderate,
) noexcept nogil:
    """Finds the columns that would lose digits or overflow as they are, from a few rows.

    Returns whether there are any. `moderate` tells whether float32 has the range for the rest.
    """
    cdef double values[PROBED_COLUMNS]
    cdef double low[PROBED_COLUMNS]
    cdef double high[PROBED_COLUMNS]
    cdef Py_ssize_t probes = min(PROBES, stop - start), column = 0, panel, first, n, i, j, row
    cdef const fl_source *source
    cdef fl_source run
    cdef double size
    cdef int exponent
    cdef bint needed = False
    moderate[0] = True
    for panel in range(X.n_panels if probes else 0):
        source = &X.panels[panel]
        for first from 0 <= first < source.lines by PROBED_COLUMNS:
            n = min(PROBED_COLUMNS, source.lines - first)
            for i in range(probes):
                row = start + (stop - start - 1) * i // max(1, probes - 1)
                run = fl_source(
                    source.data + first * source.line_stride + row * source.item_stride,
                    source.type, source.swapped_size, 1, n, 0, source.line_stride,
                )
                primitives(False).convert(&run, NULL, NULL, False, values, 0)
                for j in range(n):
                    low[j] = values[j] if i == 0 else min(low[j], values[j])
                    high[j] = values[j] if i == 0 else max(high[j], values[j])
            for j in range(n):
                centre[column], scale[column] = 0, 1
                size = max(fabs(low[j]), fabs(high[j]))
                if centring and 5 * (high[j] - low[j]) < size and isfinite(size):
                    centre[column] = low[j] + (high[j] - low[j]) / 2
                    needed = True
                if 1e60 < size < 1e308 or 1e-300 < size < 1e-60:
                    frexp(size, &exponent)
                    scale[column] = ldexp(1, -exponent)
                    needed = True
                elif size > 1e10 or 0 < size < 1e-8:
                    moderate[0] = False
                column += 1
    return needed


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

    def find_frame(self, bint centring):
        """(centre, scale) for `set_frame`, and whether float32 has the range for the columns."""
        cdef Py_ssize_t n = self.matrix.dense
        cdef bint moderate
        centre, scale = np.empty(n), np.empty(n)
        if find_frame(&self.matrix, 0, self.matrix.rows, centring, doubles(centre, n),
                      doubles(scale, n), &moderate):
            return centre, scale, moderate
        return None, None, moderate

    def suits_float32(self):
        """Whether the dense columns keep their digits and their range in float32 as they are."""
        centre, _, is_moderate = self.find_frame(True)
        return is_moderate and centre is None

    def set_frame(self, centre, scale):
        """From now on the kernels see (x - centre) * scale in the dense columns."""
        cdef double *centres = doubles(centre, self.matrix.dense)
        cdef double *scales = doubles(scale, self.matrix.dense)
        if (centre is None) != (scale is None):
            raise ValueError("A frame has both a centre and a scale.")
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
