from libc.stdlib cimport free

cdef enum:
    MAX_ALLOCATIONS = 32

cdef struct Scratch:
    # Working memory that is released together, and the work done since the last look for Ctrl-C.
    int count
    void *allocations[MAX_ALLOCATIONS]
    double unchecked_work


cdef void *allocate(Scratch *scratch, Py_ssize_t size) except NULL nogil
cdef int check_interrupt() except -1 nogil


cdef inline void open_scratch(Scratch *scratch) noexcept nogil:
    scratch.count = 0
    scratch.unchecked_work = 0


cdef inline void release(Scratch *scratch) noexcept nogil:
    while scratch.count:
        scratch.count -= 1
        free(scratch.allocations[scratch.count])


cdef inline double *allocate_doubles(Scratch *scratch, Py_ssize_t n) except NULL nogil:
    return <double *>allocate(scratch, n * sizeof(double))


cdef inline int account(Scratch *scratch, double flops) except -1 nogil:
    """Long loops report their work here, and are interrupted within a fraction of a second."""
    scratch.unchecked_work += flops
    if scratch.unchecked_work > 1e9:
        scratch.unchecked_work = 0
        check_interrupt()
    return 0
