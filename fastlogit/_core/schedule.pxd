cimport cython

from .._kernels.memory cimport Buffers
from .evaluator cimport Point
from .penalty cimport Penalty

cdef struct Standing:
    # What the schedule needs to know of the solver, at one iteration.
    const Point *point
    double tol
    double goal  # The gap that would end the fit.
    double estimate  # The direction's guess at the distance to the optimum.
    double rate  # That estimate over the one before.
    double null_loss
    Py_ssize_t n_iter
    bint proves, polishes  # As the solver has them.
    # Whether the preconditioner is the Hessian at every point, by columns.
    bint preconditioner_follows
    bint is_stuck
    bint is_spent  # No iterations are left.


@cython.final
cdef class ProofSchedule(Buffers):
    cdef Penalty penalty
    cdef double lead  # A proof is tried once its forecast is under so many goals.

    # What a proof would come to.
    cdef double forecast  # The lesser of two kinds' gaps, times the doubt.
    cdef double doubt  # At least 1. It grows when a proof comes to more than its forecast.
    cdef double looseness  # The gap of one that corrects every slope, in estimates.
    cdef double *slack  # For one that corrects only some: infinite for those, and else zero.
    cdef double uncorrected_gap  # What the other slopes would add to its gap.
    cdef double gap_per_root  # That over the root of the estimate, when it was last computed.

    # Polishing.
    cdef double polish_mark  # An estimate under this has gained another digit,
    cdef Py_ssize_t polish_limit  # and without one, polishing ends at this iteration.

    cdef void reset(self) noexcept nogil
    cdef int will_correct(self, features) except -1
    cdef void update(self, const Standing *now) noexcept nogil
    cdef void forecast_uncorrected(self, const Standing *now) noexcept nogil
    cdef bint is_due(self, const Standing *now) noexcept nogil
    cdef bint is_polishing(self, const Standing *now) noexcept nogil
    cdef bint has_doubts(self) noexcept nogil
    cdef void note_failure(self, double gap, double goal) noexcept nogil
