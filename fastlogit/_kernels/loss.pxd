from libc.stdint cimport int32_t

from .reader cimport Coefficients, Reader, Totals
from .runtime cimport Scratch
from .simd cimport fl_block
from .storage cimport Matrix, Storage

cdef struct Response:
    Py_ssize_t width  # 1 for the binary model, else the number of classes.
    const int32_t *labels  # Class indices, or NULL where there are shares.
    const double *shares  # (rows, width)
    const double *weights
    const double *offset  # (rows, width)

cdef struct Sums:
    # What one read adds up. Arrays are (1 + columns, width), and NULL where they are not wanted.
    double loss
    double movement  # The most that `step` moves a score that has curvature.
    double *gradient
    double *product  # Hessian · step
    double *first  # Σ curvature · x
    double *second  # Σ curvature · x², the Hessian's diagonal
    double *hessian  # One upper triangle for each pair of classes k ≤ l.

cdef struct Survey:
    # Each row's share of the Hessian: its curvature times its squared norm.
    const double *scale  # (1 + columns,), the norm's weights.
    double *norms  # (rows,)
    float *importance  # (width, rows) if `by_class`, else summed over classes.
    bint by_class

cdef struct Pass:
    Scratch *scratch
    Reader reader
    Py_ssize_t models
    fl_block *blocks  # One for each model. The first one's lines run on into the others'.
    double *losses
    double *movements
    Coefficients coef, step, scale
    Totals gradient, product, first, second
    char *spare  # Like the scores: for their changes, and then for whatever needs room.


cdef class Rows:
    cdef Response response
    cdef readonly Storage design
    cdef readonly object labels, shares, weights, offset


cdef int open_pass(
    Pass *work, Scratch *scratch, const Matrix *X, const Response *y, Py_ssize_t rows, bint single,
    bint for_hessian,
) except -1 nogil
cdef int accumulate(
    Pass *work, const Response *y, Py_ssize_t start, Py_ssize_t stop, const double *theta,
    const double *step, Sums *sums, const Survey *survey,
) except -1 nogil


cdef inline Py_ssize_t class_pairs(Py_ssize_t width) noexcept nogil:
    return width * (width + 1) // 2
