from libc.stdint cimport uint8_t

from .storage cimport doubles

cdef struct Terms:
    # Coefficients are (size, width). Arrays have one entry for each of the `size` features.
    Py_ssize_t size, width
    const double *l2
    const double *l1  # NULL where the problem is smooth; otherwise the bounds are there too.
    const double *lower
    const double *upper
    const uint8_t *pinned  # (size, width), or NULL: coefficients that stay at zero.
    const uint8_t *shiftable  # Or NULL: features whose coefficients sum to zero over classes.


cdef class PenaltyKernel:
    cdef Terms terms
    cdef readonly object l2, l1, lower, upper, pinned, shiftable


cdef double penalise(const Terms *terms, const double *theta, double *gradient) noexcept nogil
cdef double l1_change(const Terms *terms, const double *theta, const double *step) noexcept nogil
cdef void advance(
    const Terms *terms, const double *theta, const double *step, double *out
) noexcept nogil
cdef void centre_classes(const Terms *terms, double *step) noexcept nogil
cdef void assemble(
    const Terms *terms, const double *pairs, const double *gradient, double value, double *hessian
) noexcept nogil


cdef inline double *coefficients(PenaltyKernel penalty, object array) except? NULL:
    return doubles(array, penalty.terms.size * penalty.terms.width)
