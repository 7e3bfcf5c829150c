cimport cython

cdef struct HistoryEntry:
    double objective  # At the start of the iteration.
    double gap  # An estimate, unless a proof has replaced it.
    long long n_passes  # So far.


@cython.final
cdef class History:
    cdef HistoryEntry *entries  # One for each iteration. The solver knows how many there are.
    cdef Py_ssize_t capacity

    cdef int write(self, Py_ssize_t iteration, HistoryEntry entry) except -1 nogil
    cdef list between(self, Py_ssize_t first, Py_ssize_t stop)
