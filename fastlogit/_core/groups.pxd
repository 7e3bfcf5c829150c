from .penalty cimport Penalty


cdef class GroupPenalty(Penalty):
    cdef readonly object labels
    cdef object arrays
    cdef Py_ssize_t n_groups
    cdef const Py_ssize_t *starts  # Of each group among the `members`,
    cdef const Py_ssize_t *members  # which are coefficients. Those with no L1 come after the last.

    cdef double norm(self, Py_ssize_t group, const double *theta) noexcept nogil
    cdef double growth(
        self, Py_ssize_t group, const double *theta, const double *step, double length
    ) noexcept nogil
