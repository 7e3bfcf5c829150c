from .._kernels.loss cimport Response
from .._kernels.memory cimport Buffers

cdef enum Pattern:
    # What a candidate's values in each class show.
    OVERLAPPING, SEPARATING, LEVEL, LACKING_A_CLASS, UNBOUNDED


cdef class Carriers(Buffers):
    cdef Py_ssize_t n
    cdef Response y
    cdef Py_ssize_t class_rows[2]  # Those that have weight.

    cdef double *values  # Of the candidate, in all the rows.
    cdef Py_ssize_t *rows  # Its carriers, and then the rows where it is missing.
    cdef Py_ssize_t count, n_missing
    cdef double base  # Its commonest value,
    cdef double scale  # and the furthest that any other is from that.
    cdef double direction  # The sign of a separating candidate's coefficient,
    cdef bint is_tied_at_base  # and whether just its carriers are then predicted perfectly.

    cdef void open(self, Response y, Py_ssize_t n)
    cdef double elect_base(self, double missing) noexcept nogil
    cdef void find(self, double missing) noexcept nogil
    cdef Pattern compare_classes(self) noexcept nogil
