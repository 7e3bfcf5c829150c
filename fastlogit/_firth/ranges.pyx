"""Many small models by Firth's method. It keeps only those that are at their global minimum."""

from libc.math cimport NAN

from .._core.preconditioner cimport Dense
from .._kernels.rows cimport Reading
from .._objective.ranges cimport Figures, RangeFits
from .._objective.split cimport SOUND
from .evaluator cimport FirthEvaluator
from .leverage cimport SAFE_BEND

cdef double LAST_STEP = 1e-4  # The loss's expansion is exact to rounding over so short a move.


cdef class FirthRangeFits(RangeFits):
    """Its solver is a `FirthEvaluator`'s, and keeps its own tolerance."""

    cdef FirthEvaluator firth

    def __init__(self, solver, **options):
        super().__init__(solver, tol=solver.tol, **options)
        self.firth = solver.evaluator

    cdef int solve(self, Reading *reading) except -1 nogil:
        self.firth.is_anchored = False
        self.firth.penalty.ceiling = NAN
        if not RangeFits.solve(self, reading):
            return False
        if not self.firth.penalty.least_pivot > SOUND:
            return False
        return self.firth.largest_bend <= SAFE_BEND

    cdef int estimate(self, Reading *reading, double *covariance) except -1 nogil:
        """From the plain information, which is not the solver's preconditioner."""
        self.firth.move_to(self.solver.point.theta, 0)
        (<Dense>self.solver.preconditioner).assemble(self.firth.hessian, NULL, 0)
        return RangeFits.estimate(self, reading, covariance)

    cdef int record(self, Reading *reading, double *theta, Figures *figures) except -1 nogil:
        RangeFits.record(self, reading, theta, figures)
        figures.objective -= self.firth.penalty.ceiling / 2
        figures.loglik = -self.firth.move_to(self.solver.point.theta, LAST_STEP)
        return 0
