from libc.stdint cimport uint8_t

from .._kernels.loss cimport Response
from .._kernels.memory cimport Buffers
from .._kernels.storage cimport Matrix

cdef double SAFE_BEND

cdef struct RowRange:
    const Matrix *X
    const Response *y
    Py_ssize_t start, stop
    bint use_float32

cdef struct Derivatives:
    # What the rows add to. All but the gradient may be NULL.
    double *gradient
    double *curvature  # An upper triangle.
    double *variances  # Of each row's score, by its place in X.
    double largest_bend  # Among the rows that have weight.


cdef class FirthPenalty(Buffers):
    cdef Py_ssize_t size
    cdef object given_pins
    cdef const uint8_t *pinned
    cdef public double ceiling
    cdef readonly double least_pivot
    cdef double *factor
    cdef double *root

    cdef double take_information(self, const double *triangle) except? -1 nogil
    cdef int add_derivatives(
        self, RowRange rows, const double *theta, Derivatives *out
    ) except -1 nogil
