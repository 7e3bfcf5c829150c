"""The state of a fit at each iteration, kept without the GIL."""

cimport cython
from libc.stdlib cimport free, realloc

cdef enum:
    FIRST_CAPACITY = 32  # Most fits need no more.


@cython.final
cdef class History:
    def __dealloc__(self):
        free(self.entries)

    cdef int write(self, Py_ssize_t iteration, HistoryEntry entry) except -1 nogil:
        """For the iteration after the last, or in place of an earlier one."""
        cdef Py_ssize_t capacity = 2 * self.capacity + FIRST_CAPACITY
        cdef HistoryEntry *entries
        if iteration == self.capacity:
            entries = <HistoryEntry *>realloc(self.entries, capacity * sizeof(HistoryEntry))
            if entries == NULL:
                with gil:
                    raise MemoryError
            self.entries = entries
            self.capacity = capacity
        self.entries[iteration] = entry
        return 0

    cdef list between(self, Py_ssize_t first, Py_ssize_t stop):
        cdef Py_ssize_t i
        return [
            (self.entries[i].objective, self.entries[i].gap, self.entries[i].n_passes)
            for i in range(first, stop)
        ]
