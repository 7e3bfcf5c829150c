from .._kernels.memory cimport Buffers
from .._kernels.rows cimport Reading
from .._kernels.sums cimport Query, Sums
from .compiled cimport RowEvaluator

cdef double SOUND  # A smaller relative pivot needs a diagnosis.

cdef struct Expansion:
    # The sums of some rows at `anchor`, over the first `size` features. Zero stands for no rows.
    Py_ssize_t size
    double loss
    double *anchor
    double *gradient
    double *hessian  # The upper triangle.


cdef class SplitEvaluator(RowEvaluator):
    cdef Buffers buffers
    cdef Expansion near, far
    cdef bint is_anchored  # Whether `near` holds the sums of `reading`'s rows.
    cdef double still  # While no score moves further, the near rows are not read again either.
    cdef double *theta  # The last point, with its sums.
    cdef double *gradient
    cdef double *hessian
    cdef double *factor
    cdef double *work

    cdef void open_expansion(self, Expansion *part, Py_ssize_t size)
    cdef double move_to(self, const double *theta, double reuse) except? -1 nogil
    cdef double factorise(self) except -1 nogil
    cdef int read_point(self, const double *theta, double reuse, Sums *sums) except -1 nogil
    cdef double add_part(self, const Expansion *part) noexcept nogil
    cdef void multiply(self, Query query, Sums *sums) noexcept nogil


cdef int anchor(Expansion *part, Reading *rows, const double *theta) except -1 nogil
cdef double movement(const Expansion *part, const double *theta) noexcept nogil
cdef double squared_norm(const Expansion *part, const double *vector) noexcept nogil
