"""What a GIL-free loop needs from its surroundings: memory, and a way to be stopped."""

import threading

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uintptr_t
from libc.stdlib cimport malloc
from libc.string cimport memset

# Only the main thread sees signals. A worker is stopped through `current.job.cancelled`.
current = threading.local()


cdef void *allocate(Scratch *scratch, Py_ssize_t size) except NULL nogil:
    """Zeroed memory that starts on a cache line."""
    cdef void *memory = NULL
    if size >= 0 and scratch.count < MAX_ALLOCATIONS:
        memory = malloc(size + 64)
    if memory == NULL:
        with gil:
            raise MemoryError(f"Could not allocate {size / 1e9:.1f} GB of working memory.")
    scratch.allocations[scratch.count] = memory
    scratch.count += 1
    # Adding to calloc's untouched pages would fault twice: to read them, and to write.
    return memset(<void *>((<uintptr_t>memory + 63) // 64 * 64), 0, size)


cdef int check_interrupt() except -1 nogil:
    with gil:
        PyErr_CheckSignals()
        job = getattr(current, "job", None)
        if job is not None and job.cancelled:
            raise KeyboardInterrupt
    return 0
