"""A binary loss in two parts: near rows that are read, and far rows whose sums are expanded.

Adding one rare column to a fitted model barely moves the rows that lack it, so their loss is as
good as quadratic. The expansion's gradient is exactly that of q = p + p (1 - p) Δ, where p is a
row's probability at the anchor and Δ the change in its score. Any q gives a true duality gap, so
the proof needs only a bound on KL(q ‖ p), and no read. Every feature must lie in [-1, 1] for that.
"""

from libc.math cimport INFINITY, NAN, exp, fabs, isnan, log, sqrt
from libc.string cimport memcmp, memcpy, memset

from .._kernels cimport linalg
from .._kernels.leverage cimport add_firth_slopes
from .._kernels.rows cimport read_rows
from .._kernels.sums cimport no_sums

cdef double HEADROOM = 60  # For each feature, more than the log-determinant can gain.
FIRTH_TOL = 1e-14  # With no proof, a fit goes on until its estimate is at rounding.
SOUND = 1e-9


cdef int anchor(Expansion *part, Reading *rows, const double *theta) except -1 nogil:
    cdef Sums sums = no_sums()
    part.size, sums.gradient, sums.hessian = 1 + rows.X.columns, part.gradient, part.hessian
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
    """The near rows are those of `reading`. `has_firth` adds Firth's penalty to the loss."""

    def __init__(self, Py_ssize_t n_features, bint has_firth=False):
        super().__init__(n_features, 1)
        self.buffers = Buffers()
        cdef Py_ssize_t n = n_features
        self.open_expansion(&self.near, n)
        self.open_expansion(&self.far, n)
        self.theta, self.hessian = self.buffers.vector(4 * n), self.buffers.vector(3 * n * n)
        self.gradient, self.work = self.theta + n, self.theta + 2 * n
        self.factor, self.root = self.hessian + n * n, self.hessian + 2 * n * n
        self.far_slopes, self.has_firth, self.ceiling = self.theta + 3 * n, has_firth, NAN

    cdef void open_expansion(self, Expansion *part, Py_ssize_t size):
        cdef double *room = self.buffers.vector(size * (2 + size))
        part[0] = Expansion(0, 0, room, room + size, room + 2 * size)

    cdef int read(self, Query query, Sums *sums) except -1 nogil:
        cdef Py_ssize_t n = self.n_features
        if query.step:
            self.multiply(query, sums)
            return 0
        sums.loss = self.move_to(query.theta, 0 if self.has_firth else self.still)
        memcpy(sums.gradient, self.gradient, n * sizeof(double))
        if sums.hessian:
            memcpy(sums.hessian, self.hessian, n * n * sizeof(double))
        return self.add_penalty(sums) if self.has_firth else 0

    cdef double move_to(self, const double *theta, double reuse) except? -1 nogil:
        """Returns the plain loss there, and keeps its gradient and Hessian."""
        cdef Py_ssize_t n = self.n_features, k, i, j
        cdef const Expansion *part
        cdef double loss = 0
        if not (self.is_anchored and movement(&self.near, theta) <= reuse):
            anchor(&self.near, &self.reading, theta)
            self.is_anchored = True
        memcpy(self.theta, theta, n * sizeof(double))
        memset(self.gradient, 0, n * sizeof(double))
        memset(self.hessian, 0, n * n * sizeof(double))
        for k in range(2):
            part = &self.far if k else &self.near
            for i in range(part.size):
                self.work[i] = theta[i] - part.anchor[i]
                self.gradient[i] += part.gradient[i]
                loss += part.gradient[i] * self.work[i]
                for j in range(i, part.size):
                    self.hessian[i * n + j] += part.hessian[i * part.size + j]
            loss += part.loss + add_product(part, self.work, self.gradient) / 2 if part.size else 0
        return loss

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
        if not sums.movement < query.limit or memcmp(query.theta, self.theta, n * sizeof(double)):
            sums.divergence = INFINITY
        for i in range(n if sums.diagonal else 0):
            sums.diagonal[i] = self.hessian[i * n + i]

    cdef double factorise(self) except -1 nogil:
        """The last point's Hessian. Returns the least relative pivot."""
        cdef Py_ssize_t n = self.n_features, i, j
        memcpy(self.factor, self.hessian, n * n * sizeof(double))
        for i in range(n if self.pinned else 0):
            for j in range(n if self.pinned[i] else 0):
                self.factor[i * n + j] = self.factor[j * n + i] = i == j
        return linalg.factorise(self.factor, n, True, NULL)

    cdef void invert(self) noexcept nogil:
        """From `factor`, an upper triangle whose product with its transpose is H's inverse."""
        cdef Py_ssize_t n = self.n_features, i
        linalg.invert(self.factor, n, self.root)
        for i in range(n if self.pinned else 0):
            self.root[i * (n + 1)] *= not self.pinned[i]

    cdef int add_penalty(self, Sums *sums) except -1 nogil:
        """The far rows' part of it is linear, as their Hessian stays that of their anchor."""
        cdef Py_ssize_t n = self.n_features, i
        cdef const Reading *rows = &self.reading
        cdef double log_determinant = 0
        if not self.factorise() > (SOUND if isnan(self.ceiling) else 0):
            sums.loss = INFINITY
            return 0
        for i in range(n):
            log_determinant -= 2 * log(self.factor[i * n + i])  # It holds reciprocals.
        if isnan(self.ceiling):  # Relative tolerances need a positive objective.
            self.ceiling = log_determinant + HEADROOM * n
        sums.loss += (self.ceiling - log_determinant) / 2
        for i in range(self.far.size):
            sums.loss += self.far_slopes[i] * (self.theta[i] - self.far.anchor[i])
            sums.gradient[i] += self.far_slopes[i]
        self.invert()
        return add_firth_slopes(
            rows.X, rows.y, rows.start, rows.stop, self.theta, self.root, n, False, sums.gradient
        )
