from .penalty cimport Terms
from .runtime cimport Scratch


cdef double proximal_step(
    const Terms *terms, const double *hessian, const double *gradient, const double *theta,
    double small_gain, double *step, Scratch *outer,
) except -1 nogil
