cimport cython
from libc.stdint cimport uint8_t

from .._kernels.memory cimport Buffers
from .certificate cimport Certificate
from .evaluator cimport Evaluator, Point
from .krylov cimport ConjugateGradients
from .loss cimport Loss
from .preconditioner cimport Coordinates, Dense, Preconditioner
from .penalty cimport Penalty


@cython.final
cdef class Prover(Buffers):
    cdef Loss loss
    cdef Penalty penalty
    cdef ConjugateGradients krylov

    # What the last attempt found.
    cdef Certificate certificate
    cdef bint excludes_separation

    # An attempt's working state, with an entry for each coefficient.
    cdef bint has_corners  # Without them, `held` and `targets` are not used.
    cdef uint8_t *held  # Those whose slopes are left as they are.
    cdef double *targets  # What L1 adds to the slope of each of the others.
    cdef double *shift  # Of the coefficients, whose first-order effect on p gives q.
    cdef double *residual  # What the slopes still lack,
    cdef double *correction  # and the change of `shift` that would supply it.

    cdef int prove(
        self, const Point *point, double goal, Evaluator rows, Preconditioner preconditioner,
        Py_ssize_t max_products, Preconditioner guide,
    ) except -1 nogil
    cdef int correct(
        self,
        const Point *point,
        const double *slopes,
        Evaluator rows,
        Preconditioner preconditioner,
        Py_ssize_t max_products, bint is_first,
    ) except -1 nogil
    cdef const double *relax(
        self, const Point *point, double goal, Coordinates preconditioner
    ) noexcept nogil
    cdef bint rules_out_separation(
        self, const Point *point, Preconditioner preconditioner
    ) noexcept nogil
    cdef bint is_determined(self, const Point *point, Dense preconditioner) noexcept nogil
