from .._kernels.memory cimport Buffers
from .evaluator cimport Evaluator
from .preconditioner cimport Preconditioner


cdef class ConjugateGradients(Buffers):
    cdef Py_ssize_t n
    cdef double *work

    cdef double solve(
        self,
        Evaluator evaluator,
        Preconditioner preconditioner,
        const double *theta,
        const double *vector,
        double forcing, Py_ssize_t max_products, double *out,
    ) except? -1 nogil
