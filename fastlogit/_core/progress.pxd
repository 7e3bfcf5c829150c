cimport cython

from .evaluator cimport Point


@cython.final
cdef class ProgressWatch:
    # Whether the present point is stuck.
    cdef bint is_stuck
    cdef bint search_has_failed  # The last line search found nothing lower, in float64.
    cdef double least_estimate  # So far, under this kind of preconditioner.
    cdef double least_value  # Of the objective, so far.
    cdef Py_ssize_t fruitless  # Iterations in a row that have lowered neither.
    cdef double patience  # More of those are stuck.

    # Whether to give up.
    cdef int stalls  # The times that it was stuck, with no real gain in between.
    cdef double stalled_value  # The objective at the last of those.

    # Whether to suspect separation.
    cdef double slow_below  # Of the null loss: the estimates that should fall quickly.
    cdef Py_ssize_t slow  # Iterations with such an estimate.
    cdef Py_ssize_t slow_limit  # So many raise the next suspicion,
    cdef Py_ssize_t first_slow_limit  # and so many the first.

    cdef void reset(self) noexcept nogil
    cdef void forget_estimates(self) noexcept nogil
    cdef void observe(self, const Point *point, double estimate) noexcept nogil
    cdef bint gives_up_after_stall(self, double value, double tol) noexcept nogil
    cdef bint suspects_separation(self, double estimate, double null_loss) noexcept nogil


cdef double noise_of(const Point *point) noexcept nogil
