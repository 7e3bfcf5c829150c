"""Reuses the memory of large arrays within a fit.

Each iteration frees and allocates the same few sizes. The system would take those pages back and
fault them in again, which on wide data costs a fifth of the time. The GIL guards all that is here.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.string cimport memmove, memset, strcpy

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *, size_t) noexcept
        void *(*calloc)(void *, size_t, size_t) noexcept
        void (*free)(void *, void *, size_t) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        PyDataMemAllocator allocator

    PyObject *PyDataMem_DefaultHandler
    object PyDataMem_SetHandler(object)

cnp.import_array()

cdef enum:
    LARGE = 1 << 17  # Bytes.
    VAST = 1 << 28  # Zeros that a callback or a stream asks for may never be touched.
    MAX_SPARE = 16

cdef struct Block:
    void *memory
    size_t size

cdef Block spare[MAX_SPARE]  # The oldest first.
cdef int n_spare = 0, n_users = 0
cdef PyDataMem_Handler usual = (
    <PyDataMem_Handler *>PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
)[0]


cdef Block remove(int index) noexcept:
    global n_spare
    cdef Block block = spare[index]
    n_spare -= 1
    memmove(spare + index, spare + index + 1, (n_spare - index) * sizeof(Block))
    return block


cdef void give_back(size_t size) noexcept:
    """At least this many bytes, if there are as many."""
    cdef Block block
    while n_spare and size:
        block = remove(0)
        usual.allocator.free(usual.allocator.ctx, block.memory, block.size)
        size -= min(size, block.size)


cdef void *take(void *context, size_t size) noexcept:
    cdef int index
    if size >= LARGE:
        for index in range(n_spare - 1, -1, -1):
            if spare[index].size == size:
                return remove(index).memory
        give_back(size)  # So the spares never raise the peak.
    return usual.allocator.malloc(context, size)


cdef void *take_zeroed(void *context, size_t count, size_t size) noexcept:
    if not LARGE <= count * size < VAST:
        give_back(count * size if count * size >= VAST else 0)
        return usual.allocator.calloc(context, count, size)
    cdef void *memory = take(context, count * size)
    if memory:
        with nogil:  # Adding to untouched pages would fault twice: to read them, and to write.
            memset(memory, 0, count * size)
    return memory


cdef void keep(void *context, void *memory, size_t size) noexcept:
    global n_spare
    if size < LARGE or not (n_users and memory):
        usual.allocator.free(context, memory, size)
        return
    give_back(n_spare == MAX_SPARE)
    spare[n_spare] = Block(memory, size)
    n_spare += 1


cdef PyDataMem_Handler handler = usual
strcpy(handler.name, "fastlogit")
handler.allocator.malloc, handler.allocator.calloc, handler.allocator.free = take, take_zeroed, keep
cdef object capsule = PyCapsule_New(&handler, "mem_handler", NULL)


cdef class Recycling:
    """A context for NumPy's arrays. No memory is held back once the last one has ended."""

    cdef object previous

    def __enter__(self):
        global n_users
        self.previous = PyDataMem_SetHandler(capsule)
        n_users += 1

    def __exit__(self, *error):
        global n_users
        n_users -= 1
        give_back(0 if n_users else <size_t>-1)
        PyDataMem_SetHandler(self.previous)
