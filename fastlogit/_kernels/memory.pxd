cimport numpy as cnp
from libc.stdlib cimport free

cdef enum:
    MAX_ALLOCATIONS = 32

cdef struct Scratch:
    # Working memory that is released together.
    int count
    void *allocations[MAX_ALLOCATIONS]


cdef class Buffers:
    cdef object owned
    cdef void *reserve(self, Py_ssize_t n_bytes) except NULL
    cdef double *vector(self, Py_ssize_t n) except NULL


cdef void *allocate(Scratch *scratch, Py_ssize_t size) except NULL nogil
cdef void *reserve(Scratch *scratch, Py_ssize_t size) except NULL nogil
cdef void *buffer_of(object array, int type_number, Py_ssize_t size) except? NULL
cdef object view(const double *values, Py_ssize_t rows, Py_ssize_t columns)


cdef inline void open_scratch(Scratch *scratch) noexcept nogil:
    scratch.count = 0


cdef inline void release(Scratch *scratch) noexcept nogil:
    while scratch.count:
        scratch.count -= 1
        free(scratch.allocations[scratch.count])


cdef inline double *allocate_doubles(Scratch *scratch, Py_ssize_t n) except NULL nogil:
    return <double *>allocate(scratch, n * sizeof(double))


cdef inline double *doubles(object array, Py_ssize_t size) except? NULL:
    return <double *>buffer_of(array, cnp.NPY_FLOAT64, size)
