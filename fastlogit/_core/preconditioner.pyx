"""Approximations M of the penalised Hessian. Each can solve M x = g."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from .._kernels cimport linalg
from .._kernels.linalg cimport add_scaled
from .._kernels.memory cimport doubles, view
from .._kernels.sums cimport Query, Sums, class_pairs, no_sums
from .penalty cimport is_pinned

cnp.import_array()

# Under L1 or bounds, a flat direction gets this relative curvature, and is followed to a corner.
cdef double FLAT = 1e-13
cdef double FLAT_SHIFT = 1e-11
cdef double UNDERFLOW = 1e-290  # A smaller curvature has no finite inverse to speak of.

cdef enum:
    STRIP = 16  # Columns that are mirrored at a time, to stay in cache.


cdef class Preconditioner(Buffers):
    """A subclass in Python defines `apply(vector)`, and serves smooth problems only.

    `is_exact` says that M is the Hessian of the evaluator that it is used with, or nearly.
    `smallest_pivot` is relative, and zero if a direction has no curvature.
    """

    def __init__(self, Penalty penalty not None):
        self.penalty, self.smallest_pivot = penalty, 1

    cdef int hold(self, const uint8_t *held) except -1 nogil:
        """From now on `solve` leaves these coefficients at zero, as it does pinned ones."""
        return 0

    cdef int solve(self, const double *vector, double *out) except -1 nogil:
        cdef Py_ssize_t n = self.penalty.n_params
        with gil:
            solved = self.apply(view(vector, self.penalty.n_features, self.penalty.n_scores).copy())
            memcpy(out, doubles(<cnp.ndarray?>solved, n), n * sizeof(double))
        self.penalty.centre_classes(out)
        return 0

    cdef int multiply(
        self, Evaluator evaluator, const double *theta, const double *vector, double *out
    ) except -1 nogil:
        """By the true penalised Hessian. What is held need not be written."""
        cdef Sums sums = no_sums()
        sums.product = out
        evaluator.evaluate(Query(theta, vector, INFINITY), &sums)
        self.penalty.add(vector, out, 1)
        return 0

    def solved(self, vector not None):
        out = np.empty(self.penalty.shape)
        self.solve(doubles(vector, out.size), doubles(out, out.size))
        return out


cdef class Scaled(Preconditioner):
    """A preconditioner that tells how far each coefficient would move alone."""


cdef class Restrictable(Scaled):
    """A preconditioner in Python that serves L1 and bounds too. `diagonal` is the Hessian's.

    Beside `apply`, a subclass defines `restrict(is_held)`, after which those stay at zero.
    """

    def __init__(self, Penalty penalty not None, diagonal not None):
        super().__init__(penalty)
        cdef const double *curvatures = doubles(diagonal, penalty.n_params)
        cdef double curvature
        cdef Py_ssize_t i
        self.inverses = self.vector(penalty.n_params)
        for i in range(penalty.n_params):
            curvature = curvatures[i] + penalty.terms.l2[i]
            if curvature > UNDERFLOW and not is_pinned(&penalty.terms, i):
                self.inverses[i] = 1 / curvature
            else:
                self.inverses[i] = 0

    cdef int hold(self, const uint8_t *held) except -1 nogil:
        with gil:
            is_held = np.zeros(self.penalty.n_params, bool)
            if held:
                memcpy(cnp.PyArray_DATA(is_held), held, self.penalty.n_params)
            self.restrict(is_held)
        return 0


cdef class Coordinates(Preconditioner):
    """A preconditioner that can follow a step d as it is built, one coefficient at a time."""

    cdef int factorise(self, bint is_crawling) except -1 nogil:
        """Over what is not held. Returns False where products are, so far, the cheaper way."""
        return True

    cdef int open_step(self, const Point *point) except -1 nogil:
        """Sets d to zero, and fills `diagonal`, which is negative where d should stay zero."""
        return 0

    cdef void close_step(self) noexcept nogil:
        """Sets d to zero again."""

    cdef void move(self, Py_ssize_t i, double change) noexcept nogil:
        """d[i] += change"""

    cdef double response(self, Py_ssize_t i) noexcept nogil:
        """(M d)[i]"""
        return 0


cdef class Dense(Coordinates):
    """The Hessian of some `features`, by default all, with every pair of classes.

    A sketch may miss the rows behind some direction. With `dropping` it then takes no step that
    way, and not a huge one.
    """

    def __init__(self, Penalty penalty not None, features=None, bint dropping=False):
        super().__init__(penalty)
        cdef Py_ssize_t n_scores = penalty.n_scores, i, feature
        cdef Py_ssize_t n = penalty.n_params if features is None else len(features) * n_scores
        self.size, self.n_free, self.dropping, self.is_dense = n, -1, dropping, True
        self.places = <Py_ssize_t *>self.reserve(2 * n * sizeof(Py_ssize_t))
        self.free = self.places + n
        self.matrix = self.vector(2 * n * (n + 2))
        self.factor, self.packed = self.matrix + n * n, self.matrix + 2 * n * n
        self.curvatures, self.diagonal = self.packed + n, self.packed + 2 * n
        self.responses = self.packed + 3 * n
        for i in range(n):
            feature = i // n_scores if features is None else features[i // n_scores]
            if not 0 <= feature < penalty.n_features:
                raise ValueError(f"The penalty has no feature {feature}.")
            self.places[i] = feature * n_scores + i % n_scores

    def load(self, pairs not None, gradient=None, double value=0):
        """From the loss's triangles. With the point's gradient and value, M is also damped."""
        cdef Py_ssize_t n_scores = self.penalty.n_scores, n_features = self.size // n_scores
        cdef const double *source = doubles(pairs, class_pairs(n_scores) * n_features ** 2)
        cdef const double *slopes = doubles(gradient, self.penalty.n_params)
        with nogil:
            self.assemble(source, slopes, value if slopes else 0)
            if self.penalty.is_smooth:
                self.hold(NULL)
        return self

    cdef void assemble(
        self, const double *pairs, const double *gradient, double value
    ) noexcept nogil:
        """Fills the upper triangle, and under L1 or bounds the lower too."""
        cdef Py_ssize_t n_scores = self.penalty.n_scores, n = self.size, feature, i, place
        cdef double *block
        cdef double *matrix = self.matrix
        self.n_free = -1
        unpack_pairs(pairs, n // n_scores, n_scores, matrix)
        for i in range(n):
            place, self.curvatures[i] = self.places[i], matrix[i * n + i]
            matrix[i * n + i] += self.penalty.terms.l2[place]
            if value:
                matrix[i * n + i] = damped(
                    self.penalty, place, matrix[i * n + i], gradient[place], value
                )
        if n_scores > 1:
            for feature in range(n // n_scores):
                i = feature * n_scores
                place, block = self.places[i], matrix + i * (n + 1)
                if self.penalty.terms.shiftable[place // n_scores]:
                    fix_shift(block, n, n_scores, 1, self.penalty.terms.l2[place])
                elif not self.penalty.is_smooth:  # It matters, but rounding must not drive it.
                    fix_shift(block, n, n_scores, FLAT_SHIFT, 0)
        if not self.penalty.is_smooth:
            mirror(matrix, n)

    cdef int hold(self, const uint8_t *held) except -1 nogil:
        cdef Py_ssize_t n = self.size, count = 0, i, j, place
        cdef bint is_same = self.n_free >= 0
        for i in range(n):
            place = self.places[i]
            if not (is_pinned(&self.penalty.terms, place) or held and held[place]):
                is_same = is_same and count < self.n_free and self.free[count] == i
                self.free[count], count = i, count + 1
        if is_same and count == self.n_free:
            return 0
        self.n_free = -1
        for i in range(count):
            for j in range(i, count):
                self.factor[i * count + j] = self.matrix[self.free[i] * n + self.free[j]]
            self.factor[i * count + i] *= 1 if self.penalty.is_smooth else 1 + FLAT
        for i in range(count):  # The products also add just under the diagonal.
            memset(self.factor + i * count, 0, i * sizeof(double))
        self.smallest_pivot = linalg.factorise(self.factor, count, self.dropping, NULL)
        self.n_free = count
        return 0

    cdef int open_step(self, const Point *point) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            self.diagonal[i], self.responses[i] = self.matrix[i * self.size + i], 0
        return 0

    cdef void move(self, Py_ssize_t i, double change) noexcept nogil:
        add_scaled(self.responses, change, self.matrix + i * self.size, self.size)

    cdef double response(self, Py_ssize_t i) noexcept nogil:
        return self.responses[i]

    cdef void add_solution(self, const double *vector, double *out) noexcept nogil:
        """Adds M⁻¹ vector to the free coefficients of its own features."""
        cdef Py_ssize_t i
        for i in range(self.n_free):
            self.packed[i] = vector[self.places[self.free[i]]]
        linalg.solve(self.factor, self.n_free, self.packed)
        for i in range(self.n_free):
            out[self.places[self.free[i]]] += self.packed[i]

    cdef int solve(self, const double *vector, double *out) except -1 nogil:
        if self.n_free < 0:
            self.hold(NULL)
        memset(out, 0, self.penalty.n_params * sizeof(double))
        self.add_solution(vector, out)
        self.penalty.centre_classes(out)
        return 0


cdef void mirror(double *matrix, Py_ssize_t n) noexcept nogil:
    """Copies the upper triangle to the lower one."""
    cdef Py_ssize_t strip, i, j
    for strip in range((n + STRIP - 1) // STRIP):
        for i in range(strip * STRIP, n):
            for j in range(strip * STRIP, min((strip + 1) * STRIP, i)):
                matrix[i * n + j] = matrix[j * n + i]


cdef void unpack_pairs(
    const double *pairs, Py_ssize_t size, Py_ssize_t n_scores, double *matrix
) noexcept nogil:
    cdef Py_ssize_t n = size * n_scores, i, j, k, other
    cdef const double *line
    for i in range(size):
        line = pairs + i * size
        for k in range(n_scores):
            for other in range(k, n_scores):
                for j in range(i, size):
                    matrix[(i * n_scores + k) * n + j * n_scores + other] = line[j]
                    matrix[(i * n_scores + other) * n + j * n_scores + k] = line[j]
                line += size * size


cdef void fix_shift(
    double *block, Py_ssize_t n, Py_ssize_t n_scores, double strength, double l2
) noexcept nogil:
    """Gives curvature to the shift that softmax ignores, in one feature's block of classes.

    Steps change only by such a shift, which `centre_classes` removes. The added term follows
    each class's own diagonal, so it does not drown a rare class.
    """
    cdef Py_ssize_t k, other
    cdef double total = 0
    for k in range(n_scores):
        total += block[k * n + k] / strength
    if not total > 0:
        return
    for k in range(n_scores):
        for other in range(n_scores - 1, k - 1, -1):
            block[k * n + other] += (
                block[k * n + k] / total * block[other * n + other] - l2 / n_scores
            )
