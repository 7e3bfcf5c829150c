from .loss cimport Response
from .storage cimport Matrix


cdef int add_firth_slopes(
    const Matrix *X, const Response *y, Py_ssize_t start, Py_ssize_t stop, const double *theta,
    const double *root, Py_ssize_t rank, bint use_float32, double *gradient,
) except -1 nogil
