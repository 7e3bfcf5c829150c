from .loss cimport Response
from .penalty cimport Terms
from .runtime cimport Scratch
from .storage cimport Matrix

cdef enum:
    MAX_ITERATIONS = 40

cdef struct Settings:
    double tol
    int max_iter
    bint rough  # A start for something else: take the gap's estimate at its word.
    bint single
    double null_weight  # The total weight if the start is the null model, and otherwise 0.

cdef struct Outcome:
    bint converged
    int iterations, passes
    double value
    double values[MAX_ITERATIONS + 1]  # Before each iteration, as are the gaps.
    double gaps[MAX_ITERATIONS + 1]


cdef int newton(
    const Matrix *X, const Response *y, Py_ssize_t start, Py_ssize_t stop, const Terms *terms,
    Settings settings, double *theta, Outcome *outcome, Scratch *scratch,
) except -1 nogil
