"""Firth's penalty, -½ log det H, and its derivatives. Every entry point takes them from here.

H = Σ s w x xᵀ is the information, where s is a row's weight and w = p (1 - p). The variance of a
row's score is v = xᵀ H⁻¹ x, and its leverage is h = s w v. Two tangents of the log-determinant
at a point bound the objective everywhere:

- It is convex in the log w, so the penalty is at most -½ Σ h log w, plus a constant. That is the
  loss of h more cases in each row, half of each class. It has the penalty's gradient,
  Σ h (p - ½) x, and its curvature, Σ h w x xᵀ, is the one that steps are taken with.
- It is concave in H, so the penalty is at least -½ Σ s v w, plus a constant. As a row's p moves
  to any other value, its loss's slope changes by as much, and w's slope by at most m (2m - 1) times
  as much, where m = max(p, 1 - p). Call v m (2m - 1) the row's bend. If it is under 2, the row's
  part of this bound lies above its tangent. So a stationary point at which every bend is under 2
  is the only global minimum.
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

cdef enum:
    LANES = 8

cdef enum:
    # A block's lines, with one number for each row. `RARER` is the less likely class's probability.
    SCORES, WEIGHTS, RARER, BENDS, SLOPES, CURVATURES
    WHITENED  # The first of as many as there are features.

ctypedef fused real:
    float
    double

# A row that an outlier's own coefficient fits has a bend barely over 2, and may hide a far lower
# minimum. A fit ends only near its stationary point, so the limit keeps clear of that.
SAFE_BEND = 1.95
PROVING_BEND = SAFE_BEND  # The same, for Python.

# A row whose curvature the penalty raises by less than this share changes no step to speak of.
# Most blocks of most data have no other, and so need no second Gram matrix.
cdef double FELT_SHARE = 0.2
# A long step can saturate all the rows behind some direction. The log-determinant is only rounding
# there, and no line search could find its way back, so such a point counts as infinite.
cdef double LEAST_PIVOT = 1e-11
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
        if not self.least_pivot > LEAST_PIVOT:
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


cdef inline real largest_of(const real *values, Py_ssize_t n) noexcept nogil:
    """In lanes that do not wait for each other."""
    cdef real lanes[LANES]
    cdef Py_ssize_t first, i
    memset(lanes, 0, sizeof(lanes))
    for first in range(n // LANES):
        for i in range(LANES):
            lanes[i] = max(lanes[i], values[first * LANES + i])
    for i in range(n - n % LANES, n):
        lanes[0] = max(lanes[0], values[i])
    for i in range(1, LANES):
        lanes[0] = max(lanes[0], lanes[i])
    return lanes[0]


cdef bint weigh_block(
    const Reader *reader, real *lines, Py_ssize_t rank, Derivatives *out
) noexcept nogil:
    """Fills `SLOPES` and `CURVATURES`. Returns whether there is any curvature to add."""
    cdef Py_ssize_t rows = reader.rows, r, k
    cdef const real *scores = lines + <int>SCORES * reader.ld
    cdef const real *weights = lines + <int>WEIGHTS * reader.ld
    cdef real *rarer = lines + <int>RARER * reader.ld
    cdef real *bends = lines + <int>BENDS * reader.ld
    cdef real *slopes = lines + <int>SLOPES * reader.ld
    cdef real *curvatures = lines + <int>CURVATURES * reader.ld
    cdef real *variances = lines + <int>WHITENED * reader.ld
    cdef const real *line
    cdef real one = 1, half = 0.5, felt = FELT_SHARE
    cdef real spread, share, lean
    for r in range(rows):
        variances[r] *= variances[r]
    for k in range(1, rank):
        line = variances + k * reader.ld
        for r in range(rows):
            variances[r] += line[r] * line[r]
    for r in range(rows):
        variances[r] = variances[r] if weights[r] != 0 else 0
    # 1 - p has no digits where p is near 1, and just there a row's variance can be huge.
    for r in range(rows):
        rarer[r] = min(scores[r], -scores[r])
    reader.ops.map(FL_SIGMOID, rarer, rows, rarer)
    for r in range(rows):
        bends[r] = variances[r] * (one - rarer[r]) * (one - rarer[r] - rarer[r])
    out.largest_bend = max(out.largest_bend, largest_of(bends, rows))
    for r in range(rows):
        spread = rarer[r] * (one - rarer[r])
        lean = half - rarer[r]
        lean = lean if scores[r] > 0 else -lean
        slopes[r] = weights[r] * (spread * variances[r]) * lean
    if out.variances:
        for r in range(rows):
            out.variances[reader.first + r] = variances[r]
    if out.curvature == NULL:
        return False
    memset(curvatures, 0, reader.ld * sizeof(real))
    for r in range(rows):
        spread = rarer[r] * (one - rarer[r])
        share = spread * variances[r]
        share = share if share > felt else 0
        curvatures[r] = weights[r] * share * spread
    return largest_of(curvatures, rows) > 0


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
    cdef void *lines
    point.packed = whitening.packed = NULL
    totals.pending = NULL
    open_scratch(&scratch)
    try:
        open_reader(&reader, &scratch, X, rows.stop - rows.start, rank, use_float32,
                    FOR_GRAM if out.curvature else IN_ORDER)
        pack(&point, &reader, &scratch, theta, 1)
        pack(&whitening, &reader, &scratch, root, rank)
        open_totals(&totals, &reader, &scratch, out.gradient, 1)
        lines = allocate_lines(&reader, &scratch, <int>WHITENED + rank)
        while first < rows.stop:
            read_block(&reader, first, rows.stop)
            write_scores(&reader, &point, False, line_at(&reader, lines, SCORES))
            add_offset(&reader, rows.y.offset, 1, line_at(&reader, lines, SCORES))
            write_scores(&reader, &whitening, False, line_at(&reader, lines, WHITENED))
            load_weights(&reader, rows.y.weights, line_at(&reader, lines, WEIGHTS))
            if use_float32:
                is_felt = weigh_block(&reader, <float *>lines, rank, out)
            else:
                is_felt = weigh_block(&reader, <double *>lines, rank, out)
            add_totals(&reader, line_at(&reader, lines, SLOPES), False, &totals)
            if is_felt:
                add_gram(&reader, line_at(&reader, lines, CURVATURES), out.curvature)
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
    """Of rows [start, stop), from an `inverse_root`. Returns their largest bend."""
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
        largest_bend=0,
    )
    with nogil:
        read_derivatives(part, point, lines, size, &out)
    return out.largest_bend
