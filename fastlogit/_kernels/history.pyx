"""The vector arithmetic of L-BFGS, which outweighs the passes when X is wide and sparse."""

import numpy as np

cimport numpy as cnp

from .linalg cimport dot
from .simd cimport fl_matrix, fl_sum, matrix_of, primitives
from .storage cimport doubles

cnp.import_array()

cdef enum:
    MAX_PAIRS = 32


cdef class History:
    """Steps s and gradient changes y, under a fixed preconditioner M.

    It keeps u = M⁻¹y and not y, and the inner products among them. The two-loop recursion then
    runs on small matrices, and a direction takes two sweeps over the history and one solve with M.
    """

    cdef cnp.ndarray vectors  # s and u of each pair, in a ring.
    cdef cnp.ndarray gradient, solved  # The last g and M⁻¹g.
    cdef Py_ssize_t size, capacity, count, newest
    cdef public double scale  # Of M⁻¹. It outlives the pairs, and so a change of M.
    cdef double along[2 * MAX_PAIRS]  # s·g and u·g, laid out as `vectors`.
    cdef double sy[MAX_PAIRS][MAX_PAIRS]  # s_i·y_j, where i is no newer than j.
    cdef double uy[MAX_PAIRS][MAX_PAIRS]

    def __init__(self, Py_ssize_t size, Py_ssize_t capacity):
        self.size, self.capacity = size, min(max(capacity, 1), MAX_PAIRS)
        self.vectors = np.empty((2 * self.capacity, size))
        self.scale = 1
        self.clear()

    def clear(self):
        self.count, self.newest, self.gradient = 0, -1, None

    cdef bint remember(self, const double *s, const double *g, const double *z) except -1:
        cdef Py_ssize_t n = self.size, i, slot = (self.newest + 1) % self.capacity
        cdef const double *old_g = doubles(self.gradient, n)
        cdef const double *old_z = doubles(self.solved, n)
        cdef double *pair = <double *>cnp.PyArray_DATA(self.vectors) + 2 * slot * n
        cdef double along_step = dot(s, old_g, n)
        if not dot(s, g, n) - along_step > 1e-10 * abs(along_step):  # No curvature to learn from.
            return False
        for i in range(n):
            pair[i], pair[n + i] = s[i], z[i] - old_z[i]
        self.along[2 * slot], self.along[2 * slot + 1] = along_step, dot(pair + n, old_g, n)
        self.newest, self.count = slot, min(self.count + 1, self.capacity)
        return True

    cdef void measure(self, const double *g) noexcept nogil:
        """Updates `along`. Its changes are the products with the newest y."""
        cdef double now[2 * MAX_PAIRS]
        cdef Py_ssize_t i, new = self.newest
        cdef fl_matrix lines = matrix_of(
            cnp.PyArray_DATA(self.vectors), 2 * self.count, self.size, self.size
        )
        for i in range(2 * self.count):
            now[i] = 0
        primitives(False).dots(1, g, 0, &lines, fl_sum(&now[0], 0, True))
        for i in range(self.count):
            self.sy[i][new] = now[2 * i] - self.along[2 * i]
            self.uy[i][new] = self.uy[new][i] = now[2 * i + 1] - self.along[2 * i + 1]
            self.along[2 * i], self.along[2 * i + 1] = now[2 * i], now[2 * i + 1]

    cdef double two_loops(self, double *weights) noexcept nogil:
        """The direction's weights on `vectors`. Returns its weight on -M⁻¹g."""
        cdef double alpha[MAX_PAIRS]
        cdef Py_ssize_t order[MAX_PAIRS]  # Oldest first.
        cdef Py_ssize_t count = self.count, a, b, i
        cdef double scale = self.sy[self.newest][self.newest] / self.uy[self.newest][self.newest]
        cdef double total
        for a in range(count):
            order[a] = (self.newest + 1 + a) % count
        for a in range(count - 1, -1, -1):
            i = order[a]
            total = self.along[2 * i]
            for b in range(a + 1, count):
                total -= alpha[order[b]] * self.sy[i][order[b]]
            alpha[i] = total / self.sy[i][i]
        for a in range(count):
            i = order[a]
            total = self.along[2 * i + 1]
            for b in range(count):
                total -= alpha[b] * self.uy[i][b]
            total *= scale
            for b in range(a):
                total -= weights[2 * order[b]] * self.sy[order[b]][i]
            weights[2 * i], weights[2 * i + 1] = total / self.sy[i][i] - alpha[i], scale * alpha[i]
        return scale

    def direction(self, step, gradient not None, solved not None):
        """The next step, given the last one, the gradient that it led to, and M⁻¹ times that."""
        cdef const double *g = doubles(gradient, self.size)
        cdef const double *z = doubles(solved, self.size)
        cdef double weights[2 * MAX_PAIRS]
        cdef double scale = min(self.scale, 1)
        if self.gradient is None or step is None or not self.remember(
            doubles(step, self.size), g, z
        ):
            self.clear()
        self.gradient, self.solved = gradient, solved
        if self.count:
            self.measure(g)
            scale = self.two_loops(weights)
        if not 0 < scale < 1e300:
            self.count, self.newest, scale = 0, -1, 1
        self.scale = scale
        result = solved * -scale
        cdef fl_matrix lines = matrix_of(
            cnp.PyArray_DATA(self.vectors), 2 * self.count, self.size, self.size
        )
        primitives(False).combine(1, weights, 0, &lines, fl_sum(doubles(result, self.size), 0, 1))
        return result
