"""Turns labels into indices in one pass, with no sort, and rows into hashes."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from .memory cimport buffer_of

cnp.import_array()

cdef enum:
    LARGEST_SMALL = 65535  # Labels up to this are counted in a table, with no hashing.
    FIRST_BITS = 12  # A hash table has 2 ** bits slots: so many at first,
    MORE_BITS = 4  # and so many more each time that it is half full.

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴ / φ, whose products mix every bit into the top.

ctypedef fused label:
    cnp.int8_t
    cnp.uint8_t
    int32_t
    int64_t
    float
    double


cdef int32_t copy_small(const label *y, Py_ssize_t n, int32_t *out, int64_t *total) noexcept nogil:
    """Copies y, and returns the union of its bits, or -1 unless all are small and whole."""
    cdef Py_ssize_t i
    cdef int64_t seen = 0, whole, running = 0
    for i in range(n):
        if label is float or label is double:
            whole = <int32_t>y[i] if 0 <= y[i] <= LARGEST_SMALL else -1
            whole = whole if whole == y[i] else -1
        else:
            whole = y[i]
        seen |= whole
        running += whole
        out[i] = <int32_t>whole
    total[0] = running
    return seen if 0 <= seen <= LARGEST_SMALL else -1


def copy_indices(cnp.ndarray y not None):
    """(y as int32, the union of its bits, its sum), if it holds whole numbers from 0 to 65,535.

    Otherwise, and for uncommon dtypes, the union is -1.
    """
    cdef Py_ssize_t n = cnp.PyArray_SIZE(y), size = y.descr.itemsize
    cdef char kind = y.descr.kind if cnp.PyArray_ISCARRAY_RO(y) else 0
    labels = np.empty(n, np.int32)
    cdef int32_t *out = <int32_t *>cnp.PyArray_DATA(labels)
    cdef void *data = cnp.PyArray_DATA(y)
    cdef int64_t total = 0
    cdef int32_t seen = -1
    if kind == c"i" and size == 8:
        seen = copy_small(<int64_t *>data, n, out, &total)
    elif kind == c"i" and size == 4:
        seen = copy_small(<int32_t *>data, n, out, &total)
    elif kind == c"i" and size == 1:
        seen = copy_small(<cnp.int8_t *>data, n, out, &total)
    elif (kind == c"u" or kind == c"b") and size == 1:
        seen = copy_small(<cnp.uint8_t *>data, n, out, &total)
    elif kind == c"f" and size == 8:
        seen = copy_small(<double *>data, n, out, &total)
    elif kind == c"f" and size == 4:
        seen = copy_small(<float *>data, n, out, &total)
    if kind == c"b" and seen > 1:  # Any nonzero byte is True, so these are not indices.
        seen = -1
    return labels, seen, total


def encode_small_integers(cnp.ndarray y not None):
    """(values, int32 indices into them, counts), or None where `copy_indices` does not apply."""
    labels, seen, total = copy_indices(y)
    cdef Py_ssize_t n = len(labels), i
    cdef const int32_t *out = <int32_t *>cnp.PyArray_DATA(labels)
    if seen < 0:
        return None
    if seen == 1 and total < n:
        return np.array((0, 1), y.descr), labels, np.array((n - total, total), np.float64)

    counts = np.zeros(seen + 1, np.int64)
    cdef int64_t *tally = <int64_t *>cnp.PyArray_DATA(counts)
    for i in range(n):
        tally[out[i]] += 1
    values = counts.nonzero()[0]
    if len(values) and values[len(values) - 1] >= len(values):
        labels = (np.cumsum(counts > 0, dtype=np.int32) - 1).take(labels)
    return values.astype(y.descr), labels, counts[values].astype(np.float64)


cdef inline uint64_t hash_of(const char *item, Py_ssize_t size) noexcept nogil:
    cdef uint64_t value = 0, word
    cdef Py_ssize_t i = 0
    while i + 8 <= size:
        memcpy(&word, item + i, 8)
        value = (value ^ value >> 32 ^ word) * GOLDEN
        i += 8
    word = 0
    while i < size:
        word = word << 8 | <unsigned char>item[i]
        i += 1
    return (value ^ value >> 32 ^ word) * GOLDEN


def group_equal(cnp.ndarray y not None):
    """(the first row of each group, each row's int32 group), for a contiguous array.

    Objects are grouped by equality, and anything else by its bytes.
    """
    y = np.ascontiguousarray(y).ravel()
    cdef Py_ssize_t n = len(y), size = y.descr.itemsize, count = 0, i = 0, slot
    cdef Py_ssize_t bits = FIRST_BITS
    groups, firsts = np.empty(n, np.int32), np.empty(n, np.intp)
    cdef int32_t *group = <int32_t *>cnp.PyArray_DATA(groups)
    cdef cnp.npy_intp *first = <cnp.npy_intp *>cnp.PyArray_DATA(firsts)
    cdef const char *data = <const char *>cnp.PyArray_DATA(y)
    cdef int32_t *slots
    cdef dict known = {}
    if y.dtype.hasobject:
        for item in y.tolist():
            group[i] = known.setdefault(item, count)
            if group[i] == count:
                first[count] = i
                count += 1
            i += 1
    while i < n:  # Open addressing. A table that fills up is replaced by a much larger one.
        count = i = 0
        table = np.full(<Py_ssize_t>1 << bits, -1, np.int32)
        slots = <int32_t *>cnp.PyArray_DATA(table)
        while i < n and count >> (bits - 1) == 0:
            slot = hash_of(data + i * size, size) >> (64 - bits)
            while slots[slot] >= 0 and memcmp(
                data + i * size, data + first[slots[slot]] * size, size
            ):
                slot = (slot + 1) & ((<Py_ssize_t>1 << bits) - 1)
            if slots[slot] < 0:
                slots[slot], first[count] = count, i
                count += 1
            group[i] = slots[slot]
            i += 1
        bits += MORE_BITS
    return firsts[:count].copy(), groups


ctypedef fused cell:
    cnp.uint8_t
    cnp.uint16_t
    cnp.uint32_t
    uint64_t


cdef inline uint64_t hash_cell(const char *at, uint64_t key, cell zero) noexcept nogil:
    """A float's top bits are folded down, or two changes of sign would cancel."""
    cdef cell bits = zero
    memcpy(&bits, at, sizeof(cell))
    return (<uint64_t>bits ^ <uint64_t>bits >> 32) * key


cdef void hash_table(
    const char *data, const cnp.npy_intp *shape, const cnp.npy_intp *strides,
    const uint64_t *keys, uint64_t *hashes, cell zero,
) noexcept nogil:
    cdef Py_ssize_t rows = shape[0], columns = shape[1], down = strides[0], across = strides[1]
    cdef Py_ssize_t i, j
    cdef uint64_t total
    if columns > 1 and max(across, -across) < max(down, -down):
        for i in range(rows):
            total = 0
            for j in range(columns):
                total += hash_cell(data + i * down + j * across, keys[j], zero)
            hashes[i] += total
        return
    for j in range(columns):
        for i in range(rows):
            hashes[i] += hash_cell(data + i * down + j * across, keys[j], zero)


def hash_rows(cnp.ndarray table not None, keys not None, hashes not None):
    """Adds Σ key · cell over each row of unsigned integers to its uint64 hash."""
    if table.ndim != 2 or table.descr.kind != c"u":
        raise ValueError("Only a table of unsigned integers can be hashed.")
    cdef const uint64_t *by = <uint64_t *>buffer_of(keys, cnp.NPY_UINT64, table.shape[1])
    cdef uint64_t *out = <uint64_t *>buffer_of(hashes, cnp.NPY_UINT64, table.shape[0])
    cdef const char *data = <const char *>cnp.PyArray_DATA(table)
    cdef const cnp.npy_intp *shape = cnp.PyArray_DIMS(table)
    cdef const cnp.npy_intp *strides = cnp.PyArray_STRIDES(table)
    cdef Py_ssize_t size = table.descr.itemsize
    with nogil:
        if size == 8:
            hash_table(data, shape, strides, by, out, <uint64_t>0)
        elif size == 4:
            hash_table(data, shape, strides, by, out, <cnp.uint32_t>0)
        elif size == 2:
            hash_table(data, shape, strides, by, out, <cnp.uint16_t>0)
        else:
            hash_table(data, shape, strides, by, out, <cnp.uint8_t>0)
