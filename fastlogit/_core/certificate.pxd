from .evaluator cimport Evaluator, Point
from .loss cimport Loss
from .penalty cimport Penalty

cdef struct Certificate:
    double gap  # At least the objective minus its optimum.
    double divergence  # At least Σ weight · KL(q ‖ p), before any scaling.
    bint is_interior  # Whether no probability was held back by the limit.
    double *product  # How the gradient changes from p to q.
    double *diagonal  # Of the Hessian of the rows that move.
    double *slopes
    double *slack


cdef int certify(
    const Point *point, Loss loss, Penalty penalty, Evaluator rows, const double *shift,
    Certificate *out,
) except -1 nogil
cdef double duality_gap(
    const Point *point, Penalty penalty, const double *slopes, const double *slack,
    double divergence,
) noexcept nogil
