from .._core.solver cimport Solver
from .._kernels.loss cimport Meat, Response
from .._kernels.memory cimport Buffers
from .._kernels.rows cimport Reading
from .._kernels.storage cimport Matrix
from .compiled cimport RowEvaluator

cdef struct Figures:
    # All doubles, so that they are the rows of an array.
    double objective, gap, n_iter, n_passes, weight, loglik, loglik_null, loglik_saturated, n_rows


cdef class RangeFits(Buffers):
    cdef Solver solver
    cdef RowEvaluator evaluator
    cdef object given_start
    cdef double tol  # NaN for the default.
    cdef Py_ssize_t polish_rows
    cdef bint has_errors, has_intercept
    cdef Meat meat
    cdef Matrix X
    cdef Response y
    cdef const double *start
    cdef double *centre
    cdef double *scale
    cdef double *pairs
    cdef double *room

    cdef int solve(self, Reading *reading) except -1 nogil
    cdef int estimate(self, Reading *reading, double *covariance) except -1 nogil
    cdef int record(self, Reading *reading, double *theta, Figures *figures) except -1 nogil
    cdef int read_pairs(self, Reading *reading, Meat meat) except -1 nogil
    cdef void shift_intercepts(self, double *theta, Py_ssize_t step, double sign) noexcept nogil
    cdef void sandwich(self, double *bread) noexcept nogil
