ctypedef int (*Task)(void *argument, Py_ssize_t index) except -1 nogil
ctypedef double (*Slice)(void *argument, Py_ssize_t start, Py_ssize_t stop) noexcept nogil

cdef enum:
    MAX_THREADS = 256


cdef int share_out(Task task, void *argument, Py_ssize_t count, int threads) except -1 nogil
cdef double over_slices(
    Slice function, void *argument, Py_ssize_t n, Py_ssize_t unit, int threads
) except? -1 nogil
cdef int account(double flops) except -1 nogil
cpdef Py_ssize_t count_shards(double nanoseconds, double result_size) noexcept nogil
cdef int usable_threads(object threads) except -1
