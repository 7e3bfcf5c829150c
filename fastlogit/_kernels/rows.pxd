from .loss cimport Meat, Pass, Response, Survey
from .memory cimport Scratch
from .storage cimport Matrix, Storage
from .sums cimport Query, Sums

cdef struct Reading:
    # Which rows are read and how, with the memory that one read leaves for the next.
    const Matrix *X
    const Response *y  # One for each model.
    Py_ssize_t models, start, stop
    int threads
    bint use_float32
    const Survey *survey
    Meat meat
    Scratch scratch
    Pass work  # For a read of one shard.
    int work_kind  # What `work` was opened for, or 0.
    Py_ssize_t shards, slices, room  # `room` counts the numbers in `partial`.
    double *partial
    bint is_rounded  # Whether this read has sparse columns in float32. See `stored_size`.
    const double *theta  # As it was given,
    Sums *totals  # and where the shards' sums go.
    Query query
    Sums *sums  # One for each shard.


cdef class Rows:
    cdef Response response
    cdef readonly Storage design
    cdef readonly object labels, shares, weights, offset


cdef void open_reading(Reading *reading, const Matrix *X, const Response *y) noexcept nogil
cdef void close_reading(Reading *reading) noexcept nogil
cdef int read_rows(Reading *reading, Query query, Sums *sums) except -1 nogil
cpdef double pass_time(
    double dense, double row_bytes, double entries, double n_scores, bint use_float32
) noexcept nogil
cpdef double gram_time(
    double dense, double columns, double entries, bint use_float32
) noexcept nogil
