from libc.stdint cimport int32_t

from .reader cimport Reader


cdef void copy_rows(
    const Reader *reader, Py_ssize_t start, Py_ssize_t rows, double *tile, Py_ssize_t width
) noexcept nogil
cdef void add_sparse_by_code(
    const Reader *reader, const double *factors, const int32_t *codes, Py_ssize_t stride,
    double *sums,
) noexcept nogil
