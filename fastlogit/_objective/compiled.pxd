from .._core.evaluator cimport Evaluator
from .._kernels.rows cimport Reading, Rows


cdef class RowEvaluator(Evaluator):
    cdef Reading reading
    cdef Rows rows
    cdef public bint is_compiled
