cimport cython
from libc.math cimport INFINITY, NAN

from .evaluator cimport Evaluator, Point
from .loss cimport Loss
from .penalty cimport Penalty

cdef struct Bound:
    # How far a point can be from the optimum. It is a `Proof` in all but the object.
    double value  # The objective at the point.
    double gap  # At least `value` minus the optimum.
    double divergence  # At least Σ weight · KL(q ‖ p), before q is drawn towards y.
    double goal  # The largest gap that counts as converged.

cdef struct Certificate:
    # What `certify` finds for one choice of q. Its arrays have an entry for each coefficient.
    Bound bound
    bint is_interior  # Whether no probability was held back by the limit.
    double *product  # How the gradient changes from p to q.
    double *diagonal  # Of the Hessian of the rows that move.
    double *slopes  # The gradient of the loss and L2, at q.
    double *slack  # How much of each slope may be rounding.


@cython.final
cdef class Proof:
    cdef readonly double value, gap, divergence


cdef double goal_for(double tol, double value) noexcept nogil
cdef Proof proof_of(Bound bound)
cdef Bound bound_by_relaxed(Proof relaxed, double value, double tol) noexcept
cdef double floor_under(double value, double gap) noexcept nogil
cdef int certify(
    const Point *point, double goal, Loss loss, Penalty penalty, Evaluator rows,
    const double *shift, Certificate *out,
) except -1 nogil


cdef inline bint meets_goal(Bound bound) noexcept nogil:
    return bound.gap <= bound.goal


cdef inline Bound no_bound() noexcept nogil:
    return Bound(value=NAN, gap=INFINITY, divergence=0, goal=0)


cdef inline Bound bound_by_zero(double value) noexcept nogil:
    """No objective is negative, so one that is zero is at its optimum."""
    if value != 0:
        return no_bound()
    return Bound(value=0, gap=0, divergence=0, goal=0)
