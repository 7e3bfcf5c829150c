from libc.stdint cimport int32_t

from .memory cimport Scratch
from .reader cimport Coefficients, Purpose, Reader, Totals
from .simd cimport fl_block
from .storage cimport Matrix
from .sums cimport Query, Sums

cdef struct Response:
    Py_ssize_t n_scores  # 1 for the binary model, else the number of classes.
    const int32_t *labels  # Class indices, or NULL where there are shares.
    const double *shares  # (rows, n_scores)
    const double *weights
    const double *offset  # (rows, n_scores)

cdef struct Survey:
    # Each row's share of the Hessian: its curvature times its squared norm.
    const double *scale  # (1 + columns,), the norm's weights.
    double *norms  # (rows,)
    float *importance  # (n_scores, rows) if `by_class`, else summed over classes.
    bint by_class

cpdef enum Meat:
    # In place of the Hessian, Σ score scoreᵀ: over the cases that the weights count, or the rows.
    NO_MEAT, BY_CASE, BY_ROW

cdef struct Pass:
    Scratch *scratch
    Reader reader
    Py_ssize_t models
    fl_block *blocks  # One for each model. The first one's lines run on into the others'.
    Coefficients coef, step, scale
    Totals gradient, product, first, diagonal
    char *spare  # Like the scores: for their changes, and then for whatever needs room.
    bint is_interruptible
    Meat meat


cdef int open_pass(
    Pass *work, Scratch *scratch, const Matrix *X, const Response *y, Py_ssize_t models,
    Py_ssize_t rows, bint use_float32, Purpose purpose,
) except -1 nogil
cdef void load_response(Reader *reader, const Response *y, fl_block *block) noexcept nogil
cdef int accumulate(
    Pass *work, const Response *y, Py_ssize_t start, Py_ssize_t stop, Query query, Sums *sums,
    const Survey *survey,
) except -1 nogil
