from libc.stdint cimport uint8_t

from .._kernels.memory cimport Buffers
from .certificate cimport Certificate
from .evaluator cimport Evaluator, Point
from .krylov cimport ConjugateGradients
from .loss cimport Loss
from .metric cimport Coordinates, Dense, Metric
from .penalty cimport Penalty


cdef class Prover(Buffers):
    cdef Loss loss
    cdef Penalty penalty
    cdef ConjugateGradients krylov
    cdef Certificate certificate
    cdef bint excludes_separation
    cdef uint8_t *held
    cdef double *shift
    cdef double *targets  # What L1 adds to the slope of each free coefficient.
    cdef double *residual
    cdef double *correction

    cdef int prove(
        self, const Point *point, double goal, Evaluator rows, Metric metric,
        Py_ssize_t max_products, Metric guide,
    ) except -1 nogil
    cdef const double *relax(
        self, const Point *point, double goal, Coordinates metric
    ) noexcept nogil
    cdef bint release(self, const Point *point, const double *slopes) noexcept nogil
    cdef bint is_determined(self, const Point *point, Dense metric) noexcept nogil
