from .._kernels.memory cimport Buffers
from .evaluator cimport Evaluator, Point
from .metric cimport Metric
from .penalty cimport Penalty

cdef struct Position:
    const Point *point
    const Point *previous  # Or NULL, where no step of this direction led here.
    double length  # The part of the last step that was taken.
    double goal


cdef class Direction(Buffers):
    cdef Penalty penalty
    cdef Py_ssize_t n
    cdef double *step
    cdef double estimate

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil
