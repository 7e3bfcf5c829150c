from .._objective.split cimport SplitEvaluator
from .leverage cimport FirthPenalty


cdef class FirthEvaluator(SplitEvaluator):
    cdef readonly FirthPenalty penalty
    cdef double *far_slopes  # Of the penalty, in the far rows at their anchor.
    cdef double *variances  # Where those of the near rows' scores go, or NULL.
    cdef readonly double largest_bend  # Of the near rows, at the last point.
