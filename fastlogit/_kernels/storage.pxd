cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from .simd cimport fl_source, fl_sparse

cdef struct Matrix:
    # The dense columns come first, in panels side by side, and the sparse ones follow.
    Py_ssize_t rows, columns, dense, n_panels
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
cdef void *buffer_of(object array, int type_number, Py_ssize_t size) except? NULL
cdef bint find_frame(
    const Matrix *X, Py_ssize_t start, Py_ssize_t stop, bint centring, double *centre,
    double *scale, bint *moderate,
) noexcept nogil


cdef inline double *doubles(object array, Py_ssize_t size) except? NULL:
    return <double *>buffer_of(array, cnp.NPY_FLOAT64, size)


cdef inline int64_t integer_at(const void *array, bint wide, Py_ssize_t i) noexcept nogil:
    return (<const int64_t *>array)[i] if wide else (<const int32_t *>array)[i]


cdef inline int check_range(Storage design, Py_ssize_t start, Py_ssize_t stop) except -1:
    if design is None or not 0 <= start <= stop <= design.matrix.rows:
        raise ValueError(f"Rows {start} to {stop} are not all in X.")
    return 0
