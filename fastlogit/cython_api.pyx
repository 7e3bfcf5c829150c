"""The kernels behind plain signatures and error codes, for other compiled packages."""

import sys

cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from libc.math cimport isfinite
from libc.string cimport memset

from ._kernels.loss cimport Pass, Response, accumulate, open_pass
from ._kernels.memory cimport Scratch, allocate_doubles, open_scratch, release
from ._kernels.reader cimport ANY_ORDER
from ._kernels.simd cimport (
    FL_FLOAT32,
    FL_FLOAT64,
    FL_LOG_SIGMOID,
    FL_LOGIT,
    FL_SIGMOID,
    FL_SOFTPLUS,
    fl_function,
    fl_source,
    primitives,
)
from ._kernels.storage cimport Matrix
from ._kernels.sums cimport Query, Sums

from ._kernels import special

cnp.import_array()
cnp.import_ufunc()

ctypedef fused real:
    float
    double

ctypedef void (*Loop)(char **, const cnp.npy_intp *, const cnp.npy_intp *, void *) noexcept nogil
ctypedef int (*Unchecked)(
    const Matrix *, const Response *, const double *, double *, double *, Scratch *
) noexcept nogil

cdef cnp.ufunc softmax = special.softmax
cdef cnp.ufunc log_softmax = special.log_softmax
cdef cnp.ufunc logsumexp = special.logsumexp

API_VERSION = FASTLOGIT_API_VERSION


def _export(name, version):
    """The capsule of a function, for an extension built against that version of fastlogit.h."""
    functions = sys.modules[__name__].__pyx_capi__
    if version != API_VERSION or name not in functions:
        raise ImportError(
            f"An extension needs {name} from version {version} of fastlogit's compiled interface, "
            f"but the installed version {API_VERSION} does not offer that. Rebuild the extension."
        )
    return functions[name]


cdef int apply(fl_function function, const real *x, Py_ssize_t n, real *out) noexcept nogil:
    if n < 0 or n and not (x and out):
        return FASTLOGIT_BAD_ARGUMENT
    primitives(real is float).map(function, x, n, out)
    return FASTLOGIT_OK


cdef int normalise(
    cnp.ufunc function, const real *z, Py_ssize_t rows, Py_ssize_t classes, real *out
) noexcept nogil:
    """Runs the ufunc's inner loop, which chooses how to vectorise."""
    if rows < 0 or classes < 1 or rows and not (z and out):
        return FASTLOGIT_BAD_ARGUMENT
    cdef Py_ssize_t size = sizeof(real), line = classes * size, loop = size == 8
    cdef (char *)[2] arrays = [<char *>z, <char *>out]
    cdef cnp.npy_intp[2] shape = [rows, classes]
    cdef cnp.npy_intp[4] steps = [line, size if function is logsumexp else line, size, size]
    (<Loop><void *>function.functions[loop])(arrays, shape, steps, function.data[loop])
    return FASTLOGIT_OK


cdef fl_source describe(
    const real *X, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_step, Py_ssize_t column_step
) noexcept nogil:
    cdef Py_ssize_t size = sizeof(real)
    return fl_source(
        <const char *>X, FL_FLOAT32 if real is float else FL_FLOAT64, 0, columns, rows,
        column_step * size, row_step * size,
    )


cdef int run_pass(
    const Matrix *X, const Response *y, const double *coef, double *nll, double *gradient,
    Scratch *scratch,
) except -1 nogil:
    """The kernels keep coefficients feature by feature, and callers class by class."""
    cdef Py_ssize_t size = 1 + X.columns, width = y.n_scores, i
    cdef double *theta = allocate_doubles(scratch, size * width)
    cdef Pass work
    cdef Sums sums
    memset(&sums, 0, sizeof(Sums))
    if gradient:
        sums.gradient = allocate_doubles(scratch, size * width)
    for i in range(size * width):
        theta[i % size * width + i // size] = coef[i]
    open_pass(&work, scratch, X, y, 1, X.rows, X.panels.type == FL_FLOAT32, ANY_ORDER)
    work.is_interruptible = False  # Never take the GIL to look for Ctrl-C.
    accumulate(&work, y, 0, X.rows, Query(theta, NULL, 0), &sums, NULL)
    nll[0] = sums.loss
    cdef bint finite = isfinite(sums.loss)
    for i in range(size * width if gradient else 0):
        gradient[i] = sums.gradient[i % size * width + i // size]
        finite = finite and isfinite(gradient[i])
    return FASTLOGIT_OK if finite else FASTLOGIT_NOT_FINITE


cdef bint all_below(const int32_t *labels, Py_ssize_t n, Py_ssize_t classes) noexcept nogil:
    cdef unsigned int largest = 0
    cdef Py_ssize_t i
    for i in range(n):
        largest = max(largest, <unsigned int>labels[i])
    return largest < classes


cdef int evaluate(
    fl_source panel, Response y, const double *coef, double *nll, double *gradient
) noexcept nogil:
    cdef Py_ssize_t rows = panel.length, columns = panel.lines
    if rows < 0 or columns < 0 or not 0 < y.n_scores < 1 << 24 or not (coef and nll):
        return FASTLOGIT_BAD_ARGUMENT
    if rows and not (panel.data and y.labels):
        return FASTLOGIT_BAD_ARGUMENT
    if not all_below(y.labels, rows, max(2, y.n_scores)):
        return FASTLOGIT_BAD_LABEL
    cdef Matrix X
    memset(&X, 0, sizeof(Matrix))
    X.rows, X.columns, X.dense, X.n_panels, X.panels = rows, columns, columns, columns > 0, &panel
    X.row_bytes = columns * (4 if panel.type == FL_FLOAT32 else 8)
    cdef Scratch scratch
    open_scratch(&scratch)
    # The cast lets us see a MemoryError without `try`, which would need the GIL on every call.
    cdef int status = (<Unchecked><void *>run_pass)(&X, &y, coef, nll, gradient, &scratch)
    release(&scratch)
    if status < 0:
        with gil:
            PyErr_Clear()
        return FASTLOGIT_NO_MEMORY
    return status


cdef int sigmoid_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil:
    return apply(FL_SIGMOID, x, n, out)


cdef int sigmoid_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil:
    return apply(FL_SIGMOID, x, n, out)


cdef int log_sigmoid_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil:
    return apply(FL_LOG_SIGMOID, x, n, out)


cdef int log_sigmoid_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil:
    return apply(FL_LOG_SIGMOID, x, n, out)


cdef int softplus_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil:
    return apply(FL_SOFTPLUS, x, n, out)


cdef int softplus_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil:
    return apply(FL_SOFTPLUS, x, n, out)


cdef int logit_f32(const float *x, Py_ssize_t n, float *out) noexcept nogil:
    return apply(FL_LOGIT, x, n, out)


cdef int logit_f64(const double *x, Py_ssize_t n, double *out) noexcept nogil:
    return apply(FL_LOGIT, x, n, out)


cdef int softmax_f32(
    const float *z, Py_ssize_t rows, Py_ssize_t classes, float *out
) noexcept nogil:
    return normalise(softmax, z, rows, classes, out)


cdef int softmax_f64(
    const double *z, Py_ssize_t rows, Py_ssize_t classes, double *out
) noexcept nogil:
    return normalise(softmax, z, rows, classes, out)


cdef int log_softmax_f32(
    const float *z, Py_ssize_t rows, Py_ssize_t classes, float *out
) noexcept nogil:
    return normalise(log_softmax, z, rows, classes, out)


cdef int log_softmax_f64(
    const double *z, Py_ssize_t rows, Py_ssize_t classes, double *out
) noexcept nogil:
    return normalise(log_softmax, z, rows, classes, out)


cdef int logsumexp_f32(
    const float *z, Py_ssize_t rows, Py_ssize_t classes, float *out
) noexcept nogil:
    return normalise(logsumexp, z, rows, classes, out)


cdef int logsumexp_f64(
    const double *z, Py_ssize_t rows, Py_ssize_t classes, double *out
) noexcept nogil:
    return normalise(logsumexp, z, rows, classes, out)


cdef int nll_and_gradient_f32(
    const float *X, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_step,
    Py_ssize_t column_step, const int32_t *y, const double *weights, const double *offset,
    const double *coef, Py_ssize_t width, double *nll, double *gradient,
) noexcept nogil:
    return evaluate(
        describe(X, rows, columns, row_step, column_step),
        Response(width, y, NULL, weights, offset), coef, nll, gradient,
    )


cdef int nll_and_gradient_f64(
    const double *X, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_step,
    Py_ssize_t column_step, const int32_t *y, const double *weights, const double *offset,
    const double *coef, Py_ssize_t width, double *nll, double *gradient,
) noexcept nogil:
    return evaluate(
        describe(X, rows, columns, row_step, column_step),
        Response(width, y, NULL, weights, offset), coef, nll, gradient,
    )
