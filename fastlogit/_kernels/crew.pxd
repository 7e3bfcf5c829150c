ctypedef void (*Task)(void *argument, Py_ssize_t index) noexcept nogil


cdef void share_out(Task task, void *argument, Py_ssize_t count, int threads) noexcept nogil
