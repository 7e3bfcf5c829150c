from .._kernels.sums cimport Query, Sums

cdef struct Point:
    double *theta
    double *gradient  # Of the loss and L2, and zero for pinned coefficients.
    double loss, value
    bint is_float32


cdef class Evaluator:
    cdef readonly Py_ssize_t n_features, n_scores
    cdef public long long n_passes
    cdef readonly int threads  # For the solver's own vectors.
    cdef public bint use_float32

    cdef int evaluate(self, Query query, Sums *sums) except -1 nogil
    cdef int read(self, Query query, Sums *sums) except -1 nogil
