"""Firth's penalty, -½ log det H, and its derivatives. Every entry point takes them from here.

H = Σ s w x xᵀ is the information, where s is a row's weight and w = p (1 - p). The variance of a
row's score is v = xᵀ H⁻¹ x, and its leverage is h = s w v. Two tangents of the log-determinant
at a point bound the objective everywhere:

- It is convex in the log w, so the penalty is at most -½ Σ h log w, plus a constant. That is the
  loss of h more cases in each row, half of each class. It has the penalty's gradient,
  Σ h (p - ½) x, and its curvature, Σ h w x xᵀ, is the one that steps are taken with.
- It is concave in H, so the penalty is at least -½ Σ s v w, plus a constant. The loss's second
  derivative in a score is w, and w's own is at most w. So where no v is above 2, the objective
  lies above a convex function that touches it, and a stationary point is the global minimum.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isnan, log
from libc.string cimport memcpy, memset

from .._kernels cimport linalg
from .._kernels.memory cimport Scratch, buffer_of, doubles, open_scratch, release, view
from .._kernels.pool cimport account
from .._kernels.reader cimport (
    FOR_GRAM,
    IN_ORDER,
    Coefficients,
    Reader,
    Totals,
    add_gram,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    line_at,
    load_weights,
    open_reader,
    open_totals,
    pack,
    read_block,
    write_scores,
)
from .._kernels.rows cimport Rows
from .._kernels.simd cimport FL_SIGMOID
from .._kernels.storage cimport check_range

cnp.import_array()

ctypedef fused real:
    float
    double

CONVEX_VARIANCE = 2
PROVING_VARIANCE = CONVEX_VARIANCE  # The same, for Python.

# A row whose curvature the penalty raises by less than this share changes no step to speak of.
# Most blocks of most data have no other, and so need no second Gram matrix.
cdef double FELT_SHARE = 0.05
cdef double HEADROOM = 60  # For each feature, more than the log-determinant can gain.


cdef class FirthPenalty(Buffers):
    """Of `size` features, less any that are `pinned`.

    Relative tolerances need a positive objective, so the log-determinant is measured down from
    `ceiling`. While that is NaN, the next point sets it.
    """

    def __init__(self, Py_ssize_t size, pinned=None):
        self.size = size
        self.given_pins = pinned
        self.pinned = <const uint8_t *>buffer_of(pinned, cnp.NPY_BOOL, size)
        self.ceiling = NAN
        self.factor = self.vector(size * size)
        self.root = self.vector(size * size)

    def value(self, triangle not None):
        """From the information's upper triangle. It is infinite where that is singular."""
        cdef const double *information = doubles(triangle, self.size * self.size)
        cdef double value
        with nogil:
            value = self.take_information(information)
        return value

    def inverse_root(self):
        """R, such that R Rᵀ is the inverse of the last information that was not singular."""
        return view(self.root, self.size, self.size).copy()

    cdef double take_information(self, const double *triangle) except? -1 nogil:
        """Returns the penalty, and keeps what its derivatives need."""
        cdef Py_ssize_t n = self.size, i, j
        cdef double log_determinant = 0
        memcpy(self.factor, triangle, n * n * sizeof(double))
        for i in range(n):
            if self.pinned and self.pinned[i]:
                for j in range(n):
                    self.factor[i * n + j] = self.factor[j * n + i] = 0
                self.factor[i * n + i] = 1
        self.least_pivot = linalg.factorise(self.factor, n, True, NULL)
        if not self.least_pivot > 0:
            return INFINITY
        linalg.invert(self.factor, n, self.root)
        for i in range(n):
            log_determinant -= 2 * log(self.factor[i * n + i])  # It holds reciprocals.
            if self.pinned and self.pinned[i]:
                self.root[i * n + i] = 0
        if isnan(self.ceiling):
            self.ceiling = log_determinant + HEADROOM * n
        return (self.ceiling - log_determinant) / 2

    cdef int add_derivatives(
        self, RowRange rows, const double *theta, Derivatives *out
    ) except -1 nogil:
        """The rows may lack the last features, which are then zero in them."""
        return read_derivatives(rows, theta, self.root, self.size, out)


cdef bint weigh_block(
    const Reader *reader, real *weights, real *p, real *whitened, Py_ssize_t rank, Derivatives *out
) noexcept nogil:
    """Turns `weights` into each row's slope, and `p` into its curvature. Returns if any has one."""
    cdef Py_ssize_t rows = reader.rows, r, k
    cdef real *variances = whitened
    cdef const real *line
    cdef real share, spread
    cdef real largest = 0
    cdef Py_ssize_t n_felt = 0
    for r in range(rows):
        variances[r] *= variances[r]
    for k in range(1, rank):
        line = whitened + k * reader.ld
        for r in range(rows):
            variances[r] += line[r] * line[r]
    for r in range(rows):
        if weights[r] == 0:
            variances[r] = 0
        largest = max(largest, variances[r])
    out.largest_variance = max(out.largest_variance, largest)
    if out.variances:
        for r in range(rows):
            out.variances[reader.first + r] = variances[r]
    for r in range(rows):
        spread = p[r] * (1 - p[r])
        share = spread * variances[r]
        n_felt += share > FELT_SHARE
        variances[r] = weights[r] * share * spread * (share > FELT_SHARE)
        weights[r] *= share * (p[r] - <real>0.5)
    if n_felt:
        memset(p, 0, reader.ld * sizeof(real))
        memcpy(p, variances, rows * sizeof(real))
    return n_felt > 0


cdef int read_derivatives(
    RowRange rows, const double *theta, const double *root, Py_ssize_t rank, Derivatives *out
) except -1 nogil:
    cdef const Matrix *X = rows.X
    cdef Py_ssize_t first = rows.start
    cdef bint use_float32 = rows.use_float32 and X.dense == X.columns
    cdef bint is_felt
    cdef Scratch scratch
    cdef Reader reader
    cdef Coefficients point, whitening
    cdef Totals totals
    cdef void *p
    cdef void *slopes
    cdef void *whitened
    point.packed = whitening.packed = NULL
    totals.pending = NULL
    open_scratch(&scratch)
    try:
        open_reader(&reader, &scratch, X, rows.stop - rows.start, rank, use_float32,
                    FOR_GRAM if out.curvature else IN_ORDER)
        pack(&point, &reader, &scratch, theta, 1)
        pack(&whitening, &reader, &scratch, root, rank)
        open_totals(&totals, &reader, &scratch, out.gradient, 1)
        p = allocate_lines(&reader, &scratch, 2 + rank)
        slopes = line_at(&reader, p, 1)
        whitened = line_at(&reader, p, 2)
        while first < rows.stop:
            read_block(&reader, first, rows.stop)
            write_scores(&reader, &point, False, p)
            add_offset(&reader, rows.y.offset, 1, p)
            reader.ops.map(FL_SIGMOID, p, reader.rows, p)
            write_scores(&reader, &whitening, False, whitened)
            load_weights(&reader, rows.y.weights, slopes)
            if use_float32:
                is_felt = weigh_block(
                    &reader, <float *>slopes, <float *>p, <float *>whitened, rank, out
                )
            else:
                is_felt = weigh_block(
                    &reader, <double *>slopes, <double *>p, <double *>whitened, rank, out
                )
            add_totals(&reader, slopes, False, &totals)
            if is_felt and out.curvature:
                add_gram(&reader, p, out.curvature)
            account(reader.rows * flops_per_row(X, rank))
            first += reader.rows
        flush(&reader, &totals)
    finally:
        release(&scratch)
    return 0


def add_row_derivatives(
    Rows rows not None, Py_ssize_t start, Py_ssize_t stop, theta not None, root not None,
    gradient not None, curvature=None, variances=None,
):
    """Of rows [start, stop), from an `inverse_root`. Returns their scores' largest variance."""
    check_range(rows.design, start, stop)
    if rows.response.n_scores != 1:
        raise ValueError("Firth's penalty is for two classes.")
    cdef const Matrix *X = &rows.design.matrix
    cdef Py_ssize_t size = 1 + X.columns
    cdef const double *point = doubles(theta, size)
    cdef const double *lines = doubles(root, size * size)
    cdef RowRange part = RowRange(X=X, y=&rows.response, start=start, stop=stop, use_float32=False)
    cdef Derivatives out = Derivatives(
        gradient=doubles(gradient, size),
        curvature=doubles(curvature, size * size),
        variances=doubles(variances, X.rows),
        largest_variance=0,
    )
    with nogil:
        read_derivatives(part, point, lines, size, &out)
    return out.largest_variance
