cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from .simd cimport fl_source, fl_sparse

cdef struct Matrix:
    # The dense columns come first, in panels side by side, and the sparse ones follow.
    Py_ssize_t rows, columns, dense, n_panels, row_bytes
    fl_source *panels  # Each line is a column.
    const double *centre  # The kernels see (x - centre) * scale. NULL leaves x as it is.
    const double *scale
    fl_sparse sparse
    double entries_per_row  # Sparse entries, on average.


cdef class Storage:
    cdef Matrix matrix
    cdef readonly tuple panels
    cdef readonly object sparse, centre, scale


cdef fl_source columns_of(cnp.ndarray array) except *
cdef bint find_transform(
    const Matrix *X, const double *weights, Py_ssize_t start, Py_ssize_t stop, bint centring,
    double *centre, double *scale, bint *moderate,
) noexcept nogil


cdef inline int64_t integer_at(const void *array, bint wide, Py_ssize_t i) noexcept nogil:
    return (<const int64_t *>array)[i] if wide else (<const int32_t *>array)[i]


cdef inline Py_ssize_t row_start(const fl_sparse *x, Py_ssize_t row) noexcept nogil:
    return integer_at(x.starts, x.wide_starts, row) if x.starts else row * x.per_row


cdef inline double value_at(const fl_sparse *x, Py_ssize_t entry) noexcept nogil:
    if x.values == NULL:
        return 1
    return (<const double *>x.values)[entry] if x.wide_values else (<const float *>x.values)[entry]


cdef inline int check_range(Storage design, Py_ssize_t start, Py_ssize_t stop) except -1:
    if design is None or not 0 <= start <= stop <= design.matrix.rows:
        raise ValueError(f"Rows {start} to {stop} are not all in X.")
    return 0
