"""Memory for GIL-free loops: their own, and that of arrays, checked once and then trusted."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport malloc
from libc.string cimport memset

cnp.import_array()

cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #define advise_huge_pages(start, size) madvise((void *)(start), size, MADV_HUGEPAGE)
    #else
    #define advise_huge_pages(start, size)
    #endif
    """
    void advise_huge_pages(uintptr_t, size_t)

cdef enum:
    CACHE_LINE = 64  # Bytes.
    PAGE = 4096
    HUGE = 4 << 20  # Bytes from which huge pages save more faults than they waste memory.


cdef void *allocate(Scratch *scratch, Py_ssize_t size) except NULL nogil:
    """Zeroed. Adding to calloc's untouched pages would fault twice: to read them, and to write."""
    return memset(reserve(scratch, size), 0, size)


cdef void *reserve(Scratch *scratch, Py_ssize_t size) except NULL nogil:
    """Uninitialised memory that starts on a cache line."""
    cdef void *memory = NULL
    if size >= 0 and scratch.count < MAX_ALLOCATIONS:
        memory = malloc(size + CACHE_LINE)
    if memory == NULL:
        with gil:
            raise MemoryError(f"Could not allocate {size / 1e9:.1f} GB of working memory.")
    scratch.allocations[scratch.count] = memory
    scratch.count += 1
    if size >= HUGE:
        advise_huge_pages((<uintptr_t>memory // PAGE + 1) * PAGE, size - PAGE)
    return <void *>((<uintptr_t>memory + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)


cdef void *buffer_of(object array, int type_number, Py_ssize_t size) except? NULL:
    """The memory of a contiguous array of exactly this type and size; NULL for None."""
    if array is None:
        return NULL
    if not (
        cnp.PyArray_Check(array)
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == size
    ):
        raise ValueError(f"A kernel expected a contiguous array of {size} items.")
    return cnp.PyArray_DATA(array)


cdef class Buffers:
    """Owns the arrays that an object's GIL-free methods work in."""

    cdef void *reserve(self, Py_ssize_t n_bytes) except NULL:
        """Uninitialised, so that pages which are never used cost nothing."""
        cdef cnp.npy_intp length = n_bytes // 8 + 1
        array = cnp.PyArray_EMPTY(1, &length, cnp.NPY_FLOAT64, False)
        self.owned = array, self.owned
        return cnp.PyArray_DATA(array)

    cdef double *vector(self, Py_ssize_t n) except NULL:
        return <double *>self.reserve(n * sizeof(double))


cdef object view(const double *values, Py_ssize_t rows, Py_ssize_t columns):
    """An array that borrows this memory; None for NULL."""
    cdef cnp.npy_intp[2] shape = [rows, columns]
    if values == NULL:
        return None
    return cnp.PyArray_SimpleNewFromData(2, shape, cnp.NPY_FLOAT64, <void *>values)
