"""A factor that follows a lasso's free coefficients as they come and go, and along a path."""

from libc.math cimport sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memmove, memset

from .._kernels.linalg cimport back_substitute, delete_row, dot, factorise, substitute
from .._kernels.pool cimport account
from .preconditioner cimport Dense, Scaled
from .penalty cimport Penalty, is_pinned

cdef double DAMPING = 1e-4  # Of the diagonal. More columns may be free than the rows determine.
cdef double MOST_CHANGED = 0.15  # With a larger share, a new factor is cheaper than updates.
cdef double LEAST_CURVATURE = 1e-290  # The inverse of a smaller one could overflow.


cdef class Sliding(Scaled):
    """The Hessian of `whole`, which may be an earlier fit's. A change costs O(n²), and not O(n³).

    A coefficient that is set free gets the factor's next row. One that is held leaves a zero row.
    """

    cdef Dense whole
    cdef Py_ssize_t n  # The coefficients.
    cdef Py_ssize_t count  # The factor's rows,
    cdef Py_ssize_t dead  # and how many of those are zero.
    cdef Py_ssize_t *members  # The coefficient behind each row, or -1.
    cdef Py_ssize_t *rows  # The other way round.
    cdef double *factor  # With room for n rows, each of n numbers.
    cdef double *packed  # A vector in the order of its rows.
    cdef double scale  # The curvature now, over that of `whole`.

    def __init__(self, Dense whole not None):
        if not whole.penalty.suits_coordinate_descent or whole.size != whole.penalty.n_params:
            raise ValueError("It needs the Hessian of all of a lasso's coefficients.")
        cdef Py_ssize_t n = whole.size, i
        self.whole = whole
        self.n = n
        self.factor = whole.factor
        self.packed = whole.packed
        self.members = <Py_ssize_t *>self.reserve(2 * n * sizeof(Py_ssize_t))
        self.rows = self.members + n
        self.inverses = self.vector(n)
        for i in range(n):
            self.rows[i] = -1
            whole.matrix[i * n + i] *= 1 + DAMPING
        self.serve(whole.penalty, 1)

    def serve(self, Penalty penalty not None, double scale):
        if penalty.shape != self.whole.penalty.shape:
            raise ValueError("The penalty has other coefficients.")
        cdef Py_ssize_t i
        cdef double curvature
        self.penalty = penalty
        self.scale = scale
        self.smallest_pivot = 1
        for i in range(self.n):
            curvature = scale * self.whole.matrix[i * self.n + i]
            self.inverses[i] = 0
            if curvature > LEAST_CURVATURE and not is_pinned(&penalty.terms, i):
                self.inverses[i] = 1 / curvature
        return self

    cdef int hold(self, const uint8_t *held) except -1 nogil:
        cdef Py_ssize_t entering = 0, leaving = 0, i
        for i in range(self.n):
            entering += self.rows[i] < 0 and self.is_free(held, i)
            leaving += self.rows[i] >= 0 and not self.is_free(held, i)
        cdef Py_ssize_t changes = entering + leaving + self.dead // 2  # Zero rows slow each solve.
        if self.count + entering > self.n or changes > MOST_CHANGED * self.count:
            return self.renew(held)
        for i in range(self.n):
            if self.rows[i] >= 0 and not self.is_free(held, i):
                delete_row(self.factor, self.n, self.count, self.rows[i])
                self.members[self.rows[i]] = -1
                self.rows[i] = -1
                self.dead += 1
        for i in range(self.n):
            if self.rows[i] < 0 and self.is_free(held, i):
                self.append(i)
        return account(2.0 * (entering + leaving) * self.count * self.count)

    cdef inline bint is_free(self, const uint8_t *held, Py_ssize_t i) noexcept nogil:
        return self.inverses[i] and not (held and held[i])

    cdef int renew(self, const uint8_t *held) except -1 nogil:
        cdef Py_ssize_t count = 0, i, j
        cdef double *factor = self.factor
        cdef const double *matrix = self.whole.matrix
        for i in range(self.n):
            self.rows[i] = -1
            if self.is_free(held, i):
                self.rows[i] = count
                self.members[count] = i
                count += 1
        for i in range(count):
            memset(factor + i * count, 0, i * sizeof(double))
            for j in range(i, count):
                factor[i * count + j] = matrix[self.members[i] * self.n + self.members[j]]
        factorise(factor, count, True, NULL)
        self.count, self.dead = count, 0
        for i in range(count - 1, 0, -1):  # Room for more columns.
            memmove(factor + i * self.n + i, factor + i * count + i, (count - i) * sizeof(double))
        return 0

    cdef void append(self, Py_ssize_t i) noexcept nogil:
        cdef const double *line = self.whole.matrix + i * self.n
        cdef Py_ssize_t count = self.count, row
        self.pack(line)
        substitute(self.factor, self.n, count, self.packed)
        for row in range(count):
            self.factor[row * self.n + count] = self.packed[row]
        cdef double pivot = line[i] - dot(self.packed, self.packed, count)
        self.factor[count * self.n + count] = 1 / sqrt(max(pivot, DAMPING * line[i]))
        self.members[count] = i
        self.rows[i] = count
        self.count += 1

    cdef inline void pack(self, const double *vector) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(self.count):
            self.packed[row] = vector[self.members[row]] if self.members[row] >= 0 else 0

    cdef int solve(self, const double *vector, double *out) except -1 nogil:
        cdef Py_ssize_t i
        self.pack(vector)
        substitute(self.factor, self.n, self.count, self.packed)
        back_substitute(self.factor, self.n, self.count, self.packed)
        for i in range(self.n):
            out[i] = self.packed[self.rows[i]] / self.scale if self.rows[i] >= 0 else 0
        self.penalty.centre_classes(out)
        return 0
