"""Vector products and a Cholesky factorisation that survives singular matrices.

BLAS is avoided because its threads spin after each call, and its sums depend on their number.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, hypot, sqrt
from libc.string cimport memset

from .memory cimport Scratch, allocate_doubles, doubles, open_scratch, release
from .pool cimport account
from .simd cimport fl_matrix, fl_primitives, fl_sum, matrix_of, primitives

cnp.import_array()

cdef enum:
    PANEL = 24  # Rows that are finished one by one.
    BAND = 8 * PANEL  # Rows that share one sweep over all those above them.
    DEPTH = 256  # Of those above, as many as stay in cache.
    FEWEST_BANDS = 12  # A smaller matrix stays in cache without them.
    STRIP = 16  # Rows that are transposed at a time, to stay in cache.
    FREE_LOOKS = 64  # At the rounding of small pivots. Each costs a solve.

cdef double ROUNDING = 2e-15  # The relative error of a Gram matrix's entries.
cdef double SMALL_PIVOT = 1e-6  # Of its diagonal. A smaller one gets a look at its rounding,
cdef double NEAR_WORST = 100  # but after the free looks, only within so many times the worst seen.
cdef double RAISED_PIVOT = 4  # A dependent row that is kept gets so many times its rounding.


cdef double dot(const double *a, const double *b, Py_ssize_t n) noexcept nogil:
    return primitives(False).dot(a, b, n)


cdef void add_scaled(double *y, double a, const double *x, Py_ssize_t n) noexcept nogil:
    primitives(False).add_scaled(y, a, x, n)


cdef void back_substitute(const double *U, Py_ssize_t ld, Py_ssize_t n, double *x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - dot(U + i * ld + i + 1, x + i + 1, n - i - 1)) * U[i * ld + i]


cdef double rounding_of_pivot(
    const double *U, Py_ssize_t n, Py_ssize_t j, const double *diagonal, double *weights
) noexcept nogil:
    """The error in pivot j, which grows with the combination of earlier rows that it is left by."""
    cdef double size = sqrt(diagonal[j])
    cdef Py_ssize_t i
    for i in range(j):
        weights[i] = U[i * n + j]
    back_substitute(U, n, j, weights)
    for i in range(j):
        size += fabs(weights[i]) * sqrt(diagonal[i])
    return ROUNDING * size * size


cdef void eliminate(
    double *A, Py_ssize_t n, Py_ssize_t first, Py_ssize_t row, Py_ssize_t height, double *left
) noexcept nogil:
    """Takes the finished rows [first, row) out of the `height` rows that start at `row`."""
    cdef Py_ssize_t depth, i, k
    cdef fl_matrix above
    while first < row:
        depth = min(row - first, DEPTH)
        above = matrix_of(A + first * n + row, depth, n - row, n)
        for k in range(depth):
            for i in range(height):
                left[i * depth + k] = -A[(first + k) * n + row + i]
        primitives(False).combine(height, left, depth, &above, fl_sum(A + row * n + row, n, True))
        first += depth


cdef inline Py_ssize_t count_panels(Py_ssize_t n) noexcept nogil:
    return (n + PANEL - 1) // PANEL


cdef double factorise(
    double *A, Py_ssize_t n, bint dropping, const double *floors
) except -1 nogil:
    """Replaces the upper triangle of A = UᵀU by U, with the reciprocals of its diagonal.

    With `dropping`, a row that depends on earlier ones becomes zero, so `solve` leaves its unknown
    at zero. Otherwise its pivot is raised to the rounding error, which is as large as it can be.
    A pivot under its `floors`, if given, counts as dependent too. Returns the least share of a
    row's diagonal that earlier rows do not explain, which is 0 if any is dependent.
    """
    cdef Scratch scratch
    cdef double *diagonal
    cdef double *left
    cdef double *row
    cdef double inverse, rounding, suspect, smallest = 1, worst = 0
    cdef Py_ssize_t band = BAND if n > FEWEST_BANDS * BAND else PANEL
    cdef Py_ssize_t examined = 0, panel, first, i, j
    open_scratch(&scratch)
    try:
        diagonal = allocate_doubles(&scratch, 2 * n + min(n, band) * min(n, DEPTH))
        left = diagonal + n
        for j in range(n):
            diagonal[j] = A[j * n + j]
        for panel in range(count_panels(n)):
            first = panel * PANEL
            if first % band == 0:
                eliminate(A, n, 0, first, min(band, n - first), left)
            eliminate(A, n, first - first % band, first, min(PANEL, n - first), left)
            for j in range(first, min(first + PANEL, n)):
                eliminate(A, n, first, j, 1, left)
                row, rounding = A + j * n, ROUNDING * diagonal[j]
                suspect = SMALL_PIVOT
                if examined >= FREE_LOOKS:
                    suspect = min(SMALL_PIVOT, NEAR_WORST * worst)
                if row[j] < suspect * diagonal[j]:
                    rounding = rounding_of_pivot(A, n, j, diagonal, left)
                    worst = max(worst, rounding / diagonal[j])
                    examined += 1
                    account(4.0 * j * j)
                if not row[j] > (max(rounding, floors[j]) if floors else rounding):
                    smallest = 0
                    memset(row + j, 0, (n - j) * sizeof(double))
                    if dropping or not rounding > 0:
                        continue
                    row[j] = RAISED_PIVOT * rounding
                smallest = min(smallest, row[j] / diagonal[j])
                inverse = row[j] = 1 / sqrt(row[j])
                for i in range(j + 1, n):
                    row[i] *= inverse
            account(2.0 * PANEL * first * n)
    finally:
        release(&scratch)
    return smallest


cdef void invert(const double *U, Py_ssize_t n, double *root) noexcept nogil:
    """The inverse of a small factor, whose product with its own transpose is A's inverse."""
    cdef Py_ssize_t i, j, k
    cdef double *line
    memset(root, 0, n * n * sizeof(double))
    for i in range(n - 1, -1, -1):
        line = root + i * n
        line[i] = 1
        for k in range(i + 1, n):
            for j in range(k, n):
                line[j] -= U[i * n + k] * root[k * n + j]
        for j in range(i, n):
            line[j] *= U[i * n + i]


cdef void delete_row(double *U, Py_ssize_t ld, Py_ssize_t n, Py_ssize_t row) noexcept nogil:
    """Makes U the factor of the matrix without that row and column, by Givens rotations."""
    cdef double *lost = U + row * ld
    cdef double *line
    cdef double inverse, cosine, sine, kept
    cdef Py_ssize_t i, j
    for i in range(row + 1, n):
        line = U + i * ld
        if lost[i] and line[i]:
            inverse = 1 / hypot(1 / line[i], lost[i])
            cosine, sine, line[i] = inverse / line[i], inverse * lost[i], inverse
            for j in range(i + 1, n):
                kept = line[j]
                line[j], lost[j] = cosine * kept + sine * lost[j], cosine * lost[j] - sine * kept
    memset(lost + row, 0, (n - row) * sizeof(double))


cdef void substitute(const double *U, Py_ssize_t ld, Py_ssize_t n, double *x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] *= U[i * ld + i]
        add_scaled(x + i + 1, -x[i], U + i * ld + i + 1, n - i - 1)


cdef void solve(const double *U, Py_ssize_t n, double *x) noexcept nogil:
    substitute(U, n, n, x)
    back_substitute(U, n, n, x)


cdef void solve_lines(
    const double *U, Py_ssize_t n, double *x, Py_ssize_t count, double *part
) noexcept nogil:
    """`solve` for `count` lines, in one sweep of U each way. `part` is (count, PANEL)."""
    cdef const fl_primitives *ops = primitives(False)
    cdef Py_ssize_t panel, first, height, rest, i, k
    cdef fl_matrix beside
    for panel in range(count_panels(n)):
        first = panel * PANEL
        height, rest = min(PANEL, n - first), min(first + PANEL, n)
        for k in range(count):
            substitute(U + first * (n + 1), n, height, x + k * n + first)
            for i in range(height):
                part[k * PANEL + i] = -x[k * n + first + i]
        beside = matrix_of(U + first * n + rest, height, n - rest, n)
        ops.combine(count, part, PANEL, &beside, fl_sum(x + rest, n, True))
    for panel in reversed(range(count_panels(n))):
        first = panel * PANEL
        height, rest = min(PANEL, n - first), min(first + PANEL, n)
        beside = matrix_of(U + first * n + rest, height, n - rest, n)
        memset(part, 0, count * PANEL * sizeof(double))
        ops.dots(count, x + rest, n, &beside, fl_sum(part, PANEL, True))
        for k in range(count):
            add_scaled(x + k * n + first, -1, part + k * PANEL, height)
            back_substitute(U + first * (n + 1), n, height, x + k * n + first)


def cholesky(cnp.ndarray matrix not None, bint dropping=False, floors=None):
    """Factorises the upper triangle in place. Returns the least relative pivot, 0 if singular."""
    cdef Py_ssize_t n = len(matrix)
    cdef double *A = doubles(matrix, n * n)
    cdef const double *least = doubles(floors, n)
    cdef double smallest
    with nogil:
        smallest = factorise(A, n, dropping, least)
    return smallest


def cholesky_solve(cnp.ndarray factor not None, cnp.ndarray vectors not None):
    """Solves in place for each vector, with its own factor or with one that all share."""
    cdef Py_ssize_t n = len(factor.T), count = vectors.size // max(n, 1), i
    cdef bint shared = factor.size == n * n
    cdef const double *U = doubles(factor, n * n * (1 if shared else count))
    cdef double *x = doubles(vectors, count * n)
    room = np.empty(count * PANEL)
    cdef double *part = doubles(room, count * PANEL)
    with nogil:
        if shared:
            solve_lines(U, n, x, count, part)
        else:
            for i in range(count):
                solve_lines(U + i * n * n, n, x + i * n, 1, part)


def forward_solve(cnp.ndarray factor not None, cnp.ndarray lines not None):
    """Replaces `lines` by U⁻ᵀ @ lines."""
    cdef Py_ssize_t n = len(factor), length = lines.size // max(n, 1), i, j
    cdef const double *U = doubles(factor, n * n)
    cdef double *x = doubles(lines, n * length)
    with nogil:
        for i in range(n):
            for j in range(i):
                add_scaled(x + i * length, -U[j * n + i], x + j * length, length)
            for j in range(length):
                x[i * length + j] *= U[i * n + i]


def explain(cnp.ndarray factor not None, const cnp.npy_intp[::1] rows not None):
    """For each dropped row, the weights of the earlier rows whose sum comes nearest to it."""
    cdef Py_ssize_t n = len(factor), a, i
    cdef const double *U = doubles(factor, n * n)
    weights = np.zeros((len(rows), n))
    cdef double *out = doubles(weights, weights.size)
    for a in range(len(rows)):
        if not 0 <= rows[a] < n:
            raise IndexError(f"The factor has no row {rows[a]}.")
        for i in range(rows[a]):
            out[a * n + i] = U[i * n + rows[a]]
        back_substitute(U, n, rows[a], out + a * n)
        account(2.0 * n * n)
    return weights


def inner(cnp.ndarray a not None, cnp.ndarray b not None):
    cdef Py_ssize_t n = cnp.PyArray_SIZE(a)
    return dot(doubles(a, n), doubles(b, n), n)


def multiply_transposed(cnp.ndarray a not None, cnp.ndarray b not None):
    """a @ b.T"""
    cdef Py_ssize_t m = len(a), n = len(b), depth = a.size // m if m else b.size // max(n, 1)
    cdef const double *left = doubles(a, m * depth)
    cdef fl_matrix lines = matrix_of(doubles(b, n * depth), n, depth, depth)
    result = np.zeros((m, n))
    cdef fl_sum out = fl_sum(doubles(result, m * n), n, True)
    with nogil:
        primitives(False).dots(m, left, depth, &lines, out)
    return result


def multiply(cnp.ndarray a not None, cnp.ndarray b not None):
    """a @ b"""
    cdef Py_ssize_t m = len(a), depth = len(b), n = b.size // max(depth, 1)
    cdef const double *left = doubles(a, m * depth)
    cdef fl_matrix lines = matrix_of(doubles(b, depth * n), depth, n, n)
    result = np.zeros((m, n))
    cdef fl_sum out = fl_sum(doubles(result, m * n), n, True)
    with nogil:
        primitives(False).combine(m, left, depth, &lines, out)
    return result


def unfold_pairs(cnp.ndarray pairs not None, Py_ssize_t n_scores):
    """The symmetric matrix whose blocks (k, l), for k ≤ l, have these upper triangles."""
    cdef Py_ssize_t size = len(pairs.T), n = size * n_scores, k, other, strip, i, j
    cdef const double *triangle = doubles(pairs, n_scores * (n_scores + 1) // 2 * size * size)
    matrix = np.empty((n, n))
    cdef double *out = doubles(matrix, n * n)
    cdef double *block
    cdef double *twin
    with nogil:
        for k in range(n_scores):
            for other in range(k, n_scores):
                block, twin = out + (k * n + other) * size, out + (other * n + k) * size
                strip = 0
                while strip < size:
                    for j in range(strip, size):
                        for i in range(strip, min(strip + STRIP, j + 1)):
                            block[i * n + j] = block[j * n + i] = triangle[i * size + j]
                            twin[i * n + j] = twin[j * n + i] = triangle[i * size + j]
                    strip += STRIP
                triangle += size * size
    return matrix


def all_finite(cnp.ndarray array not None):
    cdef Py_ssize_t n = cnp.PyArray_SIZE(array), i
    cdef const double *x = doubles(array, n)
    for i in range(n):
        if x[i] - x[i] != 0:
            return False
    return True
