# fastlogit's compiled interface. Put fastlogit.get_include() on the include path, and call
# import_fastlogit() at the top of the module: it checks the interface's version.
#
# Each function returns FASTLOGIT_OK or an error code, runs on the calling thread and needs no GIL.

from libc.stdint cimport int32_t


cdef extern from "fastlogit.h":
    enum:
        FASTLOGIT_API_VERSION
        FASTLOGIT_OK
        FASTLOGIT_BAD_ARGUMENT
        FASTLOGIT_BAD_LABEL
        FASTLOGIT_NOT_FINITE
        FASTLOGIT_NO_MEMORY

    int import_fastlogit() except -1

# Element by element. `out` may be `x`.
cdef int sigmoid_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil
cdef int sigmoid_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil
cdef int log_sigmoid_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil
cdef int log_sigmoid_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil
cdef int softplus_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil
cdef int softplus_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil
cdef int logit_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil
cdef int logit_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil

# Over each row of a row-major (rows, classes) array. Log-sum-exp writes one item for each row.
cdef int softmax_f32(
    const float *z, Py_ssize_t rows, Py_ssize_t classes, float *out
) noexcept nogil
cdef int softmax_f64(
    const double *z, Py_ssize_t rows, Py_ssize_t classes, double *out
) noexcept nogil
cdef int log_softmax_f32(
    const float *z, Py_ssize_t rows, Py_ssize_t classes, float *out
) noexcept nogil
cdef int log_softmax_f64(
    const double *z, Py_ssize_t rows, Py_ssize_t classes, double *out
) noexcept nogil
cdef int logsumexp_f32(
    const float *z, Py_ssize_t rows, Py_ssize_t classes, float *out
) noexcept nogil
cdef int logsumexp_f64(
    const double *z, Py_ssize_t rows, Py_ssize_t classes, double *out
) noexcept nogil

# The negative log-likelihood and its gradient, in one read of X.
#   X         Item (i, j) is X[i * row_step + j * column_step].
#   y         (rows,) class indices
#   weights   (rows,), or NULL
#   offset    (rows, width), or NULL
#   coef      (width, 1 + columns), each row with its intercept first
#   width     1 for the binary model, else the number of classes
#   gradient  Like coef, or NULL. It is overwritten.
cdef int nll_and_gradient_f32(
    const float *X, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_step,
    Py_ssize_t column_step, const int32_t *y, const double *weights, const double *offset,
    const double *coef, Py_ssize_t width, double *nll, double *gradient,
) noexcept nogil
cdef int nll_and_gradient_f64(
    const double *X, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_step,
    Py_ssize_t column_step, const int32_t *y, const double *weights, const double *offset,
    const double *coef, Py_ssize_t width, double *nll, double *gradient,
) noexcept nogil
