from .._objective.split cimport SplitEvaluator
from .leverage cimport FirthPenalty


cdef class FirthEvaluator(SplitEvaluator):
    cdef FirthPenalty penalty
    cdef double *far_slopes  # Of the penalty, in the far rows at their anchor.
    cdef double *variances  # Where those of the near rows' scores go, or NULL.
    cdef double largest_variance  # Of the near rows, at the last point.
