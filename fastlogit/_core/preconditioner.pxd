from libc.math cimport fabs
from libc.stdint cimport uint8_t

from .._kernels.memory cimport Buffers
from .evaluator cimport Evaluator, Point
from .penalty cimport Penalty


cdef class Preconditioner(Buffers):
    cdef readonly Penalty penalty
    cdef public double smallest_pivot
    cdef public bint is_exact
    cdef readonly bint follows, is_dense

    cdef int hold(self, const uint8_t *held) except -1 nogil
    cdef int solve(self, const double *vector, double *out) except -1 nogil
    cdef int multiply(
        self, Evaluator evaluator, const double *theta, const double *vector, double *out
    ) except -1 nogil


cdef class Scaled(Preconditioner):
    cdef double *inverses  # Of each coefficient's own curvature.


cdef class Coordinates(Preconditioner):
    cdef double *diagonal
    cdef Py_ssize_t n_free  # Negative while there is no factor.
    cdef Py_ssize_t *free  # The rows of M that are in `factor`.
    cdef double *factor

    cdef int factorise(self, bint is_crawling) except -1 nogil
    cdef int open_step(self, const Point *point) except -1 nogil
    cdef void close_step(self) noexcept nogil
    cdef void move(self, Py_ssize_t i, double change) noexcept nogil
    cdef double response(self, Py_ssize_t i) noexcept nogil


cdef class Dense(Coordinates):
    cdef Py_ssize_t size
    cdef Py_ssize_t *places  # The coefficient behind each row of `matrix`.
    cdef double *matrix
    cdef double *curvatures  # The loss's own diagonal.
    cdef double *packed
    cdef double *responses
    cdef bint dropping

    cdef void assemble(
        self, const double *pairs, const double *gradient, double value
    ) noexcept nogil
    cdef void add_solution(self, const double *vector, double *out) noexcept nogil


cdef void unpack_pairs(
    const double *pairs, Py_ssize_t size, Py_ssize_t n_scores, double *matrix
) noexcept nogil


cdef inline double damped(
    Penalty penalty, Py_ssize_t i, double curvature, double slope, double value
) noexcept nogil:
    """Badly fitted rows have slope and no curvature. No step may promise several times `value`."""
    cdef double excess = fabs(slope)
    excess -= 0 if penalty.is_smooth else min(penalty.terms.l1[i], excess)
    return max(curvature, 0.1 * excess / value * excess) if value else curvature
