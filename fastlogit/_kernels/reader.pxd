from libc.stdint cimport int32_t

from .memory cimport Scratch
from .simd cimport FL_FLOAT32_STRIDE, FL_STREAMS, fl_lines, fl_matrix, fl_primitives, padded
from .storage cimport Matrix

cdef enum Purpose:
    IN_ORDER, FOR_GRAM
    ANY_ORDER  # A block's rows may be far apart, and `row_at` finds them.

cdef struct Reader:
    const Matrix *X
    const fl_primitives *ops
    Py_ssize_t capacity, ld  # The most rows in a block, and the stride of its per-row arrays.
    Py_ssize_t first, rows  # The current block.
    fl_matrix dense  # Its dense columns, in X itself or in a tile.
    fl_lines streams  # They stand in for `dense`, unless their `starts` are NULL.
    Py_ssize_t origin, run  # A block takes rows from each of FL_STREAMS runs, while `run` is not 0.
    int products, unfetched  # For each block, and those that have yet to prefetch their share.
    bint is_rounded  # Whether it has sparse columns, and multiplies in float32.
    bint by_column  # Whether the lines of `dense` are columns.
    bint from_rows, in_place  # How X is laid out, and whether it needs no conversion.
    char *row_tile
    char *column_tile  # Its first line is all ones: the intercept's column.
    char *scratch_lines

cdef struct Coefficients:
    # A (1 + columns, n_scores) array, and its dense part packed class by class for the products.
    const double *values
    char *packed
    bint is_zero  # Beside the intercepts. X is then not read, so a NaN in it does not show.
    Py_ssize_t n_scores

cdef struct Totals:
    # A (1 + columns, n_scores) sum. Its dense part gathers class by class until `flush`.
    double *values
    double *pending
    Py_ssize_t n_scores


cdef int open_reader(
    Reader *reader, Scratch *scratch, const Matrix *X, Py_ssize_t rows, Py_ssize_t n_scores,
    bint use_float32, Purpose purpose,
) except -1 nogil
cdef void *allocate_lines(Reader *reader, Scratch *scratch, Py_ssize_t lines) except NULL nogil
cdef void read_block(Reader *reader, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
cdef void prefetch_rest(Reader *reader) noexcept nogil
cdef void interleave(Reader *reader, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
cdef void load_rows(Reader *reader, const double *values, Py_ssize_t step, void *out) noexcept nogil
cdef void load_labels(Reader *reader, const int32_t *labels, void *out) noexcept nogil
cdef void load_weights(Reader *reader, const double *weights, void *out) noexcept nogil

cdef int pack(
    Coefficients *coef, Reader *reader, Scratch *scratch, const double *values, Py_ssize_t n_scores
) except -1 nogil
cdef void write_scores(
    Reader *reader, const Coefficients *coef, bint squared, void *scores
) noexcept nogil
cdef void add_offset(
    Reader *reader, const double *offset, Py_ssize_t n_scores, void *scores
) noexcept nogil

cdef int open_totals(
    Totals *totals, Reader *reader, Scratch *scratch, double *values, Py_ssize_t n_scores
) except -1 nogil
cdef void add_totals(
    Reader *reader, const void *factors, bint squared, Totals *totals
) noexcept nogil
cdef void flush(Reader *reader, Totals *totals) noexcept nogil

cdef void add_gram(Reader *reader, const void *weights, double *gram) noexcept nogil


cdef inline double flops_per_row(const Matrix *X, Py_ssize_t n_scores) noexcept nogil:
    """A rough measure for `account`, in which a sparse entry counts as many dense ones."""
    return (4.0 * X.dense + 20 * X.entries_per_row + 100) * n_scores


cdef inline Py_ssize_t row_at(const Reader *reader, size_t r) noexcept nogil:
    """Of X, for a row of the block."""
    return reader.first + (r % FL_STREAMS * reader.run + r // FL_STREAMS if reader.run else r)


cdef inline char *line_at(Reader *reader, const void *lines, Py_ssize_t k) noexcept nogil:
    return <char *>lines + k * reader.ld * reader.ops.item_size


# For float32 products, the sparse columns' part of an array is rounded too. It then starts on a
# cache line after the others. These count in doubles.
cdef inline Py_ssize_t sparse_start(
    const Matrix *X, Py_ssize_t n_scores, bint is_rounded
) noexcept nogil:
    return padded((1 + X.dense) * n_scores) if is_rounded else (1 + X.dense) * n_scores


cdef inline Py_ssize_t stored_size(
    const Matrix *X, Py_ssize_t n_scores, bint is_rounded
) noexcept nogil:
    if not is_rounded:
        return (1 + X.columns) * n_scores
    cdef Py_ssize_t floats = (X.columns - X.dense) * FL_FLOAT32_STRIDE(n_scores)
    return sparse_start(X, n_scores, True) + (floats + 1) // 2
