"""A binary loss in two parts: near rows that are read, and far rows whose sums are expanded.

Adding one rare column to a fitted model barely moves the rows that lack it, so their loss is as
good as quadratic. The expansion's gradient is exactly that of q = p + p (1 - p) Δ, where p is a
row's probability at the anchor and Δ the change in its score. Any q gives a true duality gap, so
the proof needs only a bound on KL(q ‖ p), and no read. Every feature must lie in [-1, 1] for that.
"""

from libc.math cimport INFINITY, exp, fabs, sqrt
from libc.string cimport memcmp, memcpy, memset

from .._kernels cimport linalg
from .._kernels.rows cimport read_rows
from .._kernels.sums cimport no_sums

SOUND = 1e-9


cdef int anchor(Expansion *part, Reading *rows, const double *theta) except -1 nogil:
    cdef Sums sums = no_sums()
    part.size = 1 + rows.X.columns
    sums.gradient = part.gradient
    sums.hessian = part.hessian
    memcpy(part.anchor, theta, part.size * sizeof(double))
    read_rows(rows, Query(theta, NULL, 0), &sums)
    part.loss = sums.loss
    return 0


cdef double movement(const Expansion *part, const double *theta) noexcept nogil:
    """The most that a score has moved from the anchor."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(part.size):
        total += fabs(theta[i] - part.anchor[i])
    return total


cdef double add_product(const Expansion *part, const double *vector, double *out) noexcept nogil:
    """Adds H · vector to `out`, unless that is NULL, and returns vector · H · vector."""
    cdef Py_ssize_t n = part.size, i, j
    cdef double total = 0, above
    for i in range(n):
        above = 0
        for j in range(i + 1, n):
            above += part.hessian[i * n + j] * vector[j]
        total += vector[i] * (part.hessian[i * n + i] * vector[i] + 2 * above)
        if out:
            out[i] += part.hessian[i * n + i] * vector[i] + above
            for j in range(i + 1, n):
                out[j] += part.hessian[i * n + j] * vector[i]
    return total


cdef double squared_norm(const Expansion *part, const double *vector) noexcept nogil:
    return max(add_product(part, vector, NULL), 0)


cdef class SplitEvaluator(RowEvaluator):
    """The near rows are those of `reading`."""

    def __init__(self, Py_ssize_t n_features):
        super().__init__(n_features, 1)
        cdef Py_ssize_t n = n_features
        self.buffers = Buffers()
        self.open_expansion(&self.near, n)
        self.open_expansion(&self.far, n)
        self.theta = self.buffers.vector(n)
        self.gradient = self.buffers.vector(n)
        self.work = self.buffers.vector(n)
        self.hessian = self.buffers.vector(n * n)
        self.factor = self.buffers.vector(n * n)

    cdef void open_expansion(self, Expansion *part, Py_ssize_t size):
        """With room for so many features, and no rows yet."""
        part.size = 0
        part.loss = 0
        part.anchor = self.buffers.vector(size)
        part.gradient = self.buffers.vector(size)
        part.hessian = self.buffers.vector(size * size)

    cdef int read(self, Query query, Sums *sums) except -1 nogil:
        if query.step:
            self.multiply(query, sums)
            return 0
        return self.read_point(query.theta, self.still, sums)

    cdef int read_point(self, const double *theta, double reuse, Sums *sums) except -1 nogil:
        cdef Py_ssize_t n = self.n_features
        sums.loss = self.move_to(theta, reuse)
        memcpy(sums.gradient, self.gradient, n * sizeof(double))
        if sums.hessian:
            memcpy(sums.hessian, self.hessian, n * n * sizeof(double))
        return 0

    cdef double move_to(self, const double *theta, double reuse) except? -1 nogil:
        """Returns the loss there, and keeps its gradient and Hessian.

        The near rows are read again, unless none of their scores has moved by over `reuse`.
        """
        cdef Py_ssize_t n = self.n_features
        if not (self.is_anchored and movement(&self.near, theta) <= reuse):
            anchor(&self.near, &self.reading, theta)
            self.is_anchored = True
        memcpy(self.theta, theta, n * sizeof(double))
        memset(self.gradient, 0, n * sizeof(double))
        memset(self.hessian, 0, n * n * sizeof(double))
        cdef double loss = self.add_part(&self.near)
        return loss + self.add_part(&self.far)

    cdef double add_part(self, const Expansion *part) noexcept nogil:
        """Adds its gradient and Hessian at the last point, and returns its loss."""
        cdef Py_ssize_t n = self.n_features, i, j
        cdef double *change = self.work
        cdef double loss = part.loss
        if part.size == 0:
            return 0
        for i in range(part.size):
            change[i] = self.theta[i] - part.anchor[i]
            self.gradient[i] += part.gradient[i]
            loss += part.gradient[i] * change[i]
            for j in range(i, part.size):
                self.hessian[i * n + j] += part.hessian[i * part.size + j]
        return loss + add_product(part, change, self.gradient) / 2

    cdef void multiply(self, Query query, Sums *sums) noexcept nogil:
        """A step s makes q = p + w (Δ + s), with w = p (1 - p) at the anchor.

        Where no score moves by over m, |σ''| ≤ w eᵐ, so q is within w (|s| + m eᵐ |Δ| / 2) of the
        fitted probability. Then KL ≤ χ² ≤ eᵐ (‖s‖ + m eᵐ ‖Δ‖ / 2)², in the norm of H.
        """
        cdef Py_ssize_t n = self.n_features, k, i
        cdef const Expansion *part
        cdef double most, size
        memset(sums.product, 0, n * sizeof(double))
        sums.divergence = sums.movement = 0
        for k in range(2):
            part = &self.far if k else &self.near
            most = movement(part, query.theta)
            for i in range(part.size):
                self.work[i] = query.theta[i] - part.anchor[i]
                most += fabs(query.step[i])
            size = sqrt(max(add_product(part, query.step, sums.product), 0))
            size += most * exp(most) * sqrt(squared_norm(part, self.work)) / 2
            sums.divergence += exp(most) * size * size
            sums.movement = max(sums.movement, most)
        # Nothing is clamped here, and the point's gradient must have come from these anchors.
        cdef bint is_last_point = memcmp(query.theta, self.theta, n * sizeof(double)) == 0
        if not (is_last_point and sums.movement < query.limit):
            sums.divergence = INFINITY
        if sums.diagonal:
            for i in range(n):
                sums.diagonal[i] = self.hessian[i * n + i]

    cdef double factorise(self) except -1 nogil:
        """The last point's Hessian. Returns the least relative pivot."""
        cdef Py_ssize_t n = self.n_features
        memcpy(self.factor, self.hessian, n * n * sizeof(double))
        return linalg.factorise(self.factor, n, True, NULL)
