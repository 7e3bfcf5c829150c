from .._kernels.memory cimport Buffers
from .evaluator cimport Evaluator, Point
from .preconditioner cimport Preconditioner
from .penalty cimport Penalty

cdef struct Position:
    const Point *point
    const Point *previous  # Or NULL, where no step of this direction led here.
    double length  # The part of the last step that was taken.
    double goal  # The gap that would end the fit.


cdef class Direction(Buffers):
    cdef Penalty penalty
    cdef Py_ssize_t n  # The number of coefficients.
    cdef double *step  # From the last point that it was given,
    cdef double estimate  # and how far it takes that point's objective to be above the optimum.

    cdef bint suits(self, Preconditioner preconditioner) except -1
    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil
