"""The vector arithmetic of L-BFGS, which outweighs the passes when X is wide and sparse."""

import numpy as np

from libc.string cimport memset

from .linalg cimport add_scaled, dot
from .storage cimport doubles

cdef enum:
    MAX_PAIRS = 32
    BLOCK = 2048  # Numbers of one vector, which stay in cache while the others stream past.


cdef class History:
    """Steps s and gradient changes y, under a fixed preconditioner M.

    It keeps the caller's own s and z = M⁻¹g, which must not change, and their inner products.
    The two-loop recursion runs on those, so a direction takes two sweeps and one solve with M.
    """

    cdef list vectors  # z, s, z, ..., s, z, the oldest first. Each s has M⁻¹y = next z - last z.
    cdef object gradient  # The last one.
    cdef Py_ssize_t size, capacity
    cdef public double scale  # Of M⁻¹. It outlives the pairs, and so a change of M.
    cdef double along[2 * MAX_PAIRS + 1]  # Each vector times the last gradient.
    cdef double sy[MAX_PAIRS][MAX_PAIRS]  # s_i·y_j, where i is no newer than j.
    cdef double uy[MAX_PAIRS][MAX_PAIRS]  # y_i·M⁻¹y_j

    def __init__(self, Py_ssize_t size, Py_ssize_t capacity):
        self.size, self.capacity, self.scale = size, min(max(capacity, 1), MAX_PAIRS), 1
        self.clear()

    def clear(self):
        self.vectors = []

    cdef void forget_oldest(self) noexcept:
        cdef Py_ssize_t i, j
        del self.vectors[:2]
        for i in range(len(self.vectors)):
            self.along[i] = self.along[i + 2]
        for i in range(self.capacity - 1):
            for j in range(self.capacity - 1):
                self.sy[i][j], self.uy[i][j] = self.sy[i + 1][j + 1], self.uy[i + 1][j + 1]

    cdef int measure(self, const double **lines, Py_ssize_t count, const double *g) except -1:
        """Updates `along`, whose changes give the newest pair. Returns whether it has curvature."""
        cdef double now[2 * MAX_PAIRS + 1]
        cdef double *then = self.along
        cdef const double *old_g = doubles(self.gradient, self.size)
        cdef Py_ssize_t new = count // 2 - 1, unseen = count - 2 * (count > 1), first, n, i
        memset(now, 0, sizeof(now))
        memset(then + unseen, 0, (count - unseen) * sizeof(double))
        with nogil:
            for first from 0 <= first < self.size by BLOCK:
                n = min(BLOCK, self.size - first)
                for i in range(count):
                    now[i] += dot(lines[i] + first, g + first, n)
                for i in range(unseen, count):
                    then[i] += dot(lines[i] + first, old_g + first, n)
        for i in range(new + 1):
            self.sy[i][new] = now[2 * i + 1] - then[2 * i + 1]
            self.uy[i][new] = (now[2 * i + 2] - now[2 * i]) - (then[2 * i + 2] - then[2 * i])
            self.uy[new][i] = self.uy[i][new]
        cdef bint is_curved = new >= 0 and self.sy[new][new] > 1e-10 * abs(then[unseen])
        for i in range(count):
            then[i] = now[i]
        return is_curved

    cdef double two_loops(self, Py_ssize_t pairs, double *weights) noexcept nogil:
        """The direction's weights on `vectors`. Returns the scale of M⁻¹."""
        cdef double alpha[MAX_PAIRS]
        cdef double total, scale = self.sy[pairs - 1][pairs - 1] / self.uy[pairs - 1][pairs - 1]
        cdef Py_ssize_t i, j
        for i in range(pairs - 1, -1, -1):
            total = self.along[2 * i + 1]
            for j in range(i + 1, pairs):
                total -= alpha[j] * self.sy[i][j]
            alpha[i] = total / self.sy[i][i]
        weights[0] = 0
        for i in range(pairs):
            total = self.along[2 * i + 2] - self.along[2 * i]
            for j in range(pairs):
                total -= alpha[j] * self.uy[i][j]
            total *= scale
            for j in range(i):
                total -= weights[2 * j + 1] * self.sy[j][i]
            weights[2 * i] -= scale * alpha[i]
            weights[2 * i + 1] = total / self.sy[i][i] - alpha[i]
            weights[2 * i + 2] = scale * alpha[i]
        weights[2 * pairs] -= scale
        return scale

    def direction(self, step, gradient not None, solved not None):
        """Given the last step, the gradient g that it led to, and M⁻¹g: (d, -g·d, g·M⁻¹g)."""
        cdef const double *g = doubles(gradient, self.size)
        cdef const double *lines[2 * MAX_PAIRS + 1]
        cdef double weights[2 * MAX_PAIRS + 1]
        cdef double scale = min(self.scale, 1), slope = 0
        cdef Py_ssize_t count, oldest = 0, first, n, i
        if len(self.vectors) > 2 * self.capacity:
            self.forget_oldest()
        self.vectors = [*self.vectors, step, solved] if self.vectors and step is not None else [solved]
        count = len(self.vectors)
        for i in range(count):
            lines[i] = doubles(self.vectors[i], self.size)
        cdef bint is_curved = self.measure(lines, count, g)
        if is_curved:
            scale = self.two_loops(count // 2, weights)
            for i in range(count):
                slope += weights[i] * self.along[i]
        if not (0 < scale < 1e300 and slope < 0):
            oldest, scale = count - 1, 1 if is_curved or not scale > 0 else scale
            self.vectors, self.along[0], weights[oldest] = [solved], self.along[oldest], -scale
            slope = -scale * self.along[0]
        self.gradient, self.scale = gradient, scale

        result = np.empty_like(solved)
        cdef double *out = doubles(result, self.size)
        with nogil:
            for first from 0 <= first < self.size by BLOCK:
                n = min(BLOCK, self.size - first)
                memset(out + first, 0, n * sizeof(double))
                for i in range(oldest, count):
                    add_scaled(out + first, weights[i], lines[i] + first, n)
        return result, -slope, self.along[count - 1]
