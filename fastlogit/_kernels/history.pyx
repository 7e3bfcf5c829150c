"""The vector arithmetic of L-BFGS, which outweighs the passes when X is wide and sparse."""

import numpy as np

from libc.string cimport memset

from .crew cimport share_out
from .linalg cimport add_scaled, dot
from .storage cimport doubles

cdef enum:
    MAX_PAIRS = 32
    MAX_LINES = 2 * MAX_PAIRS + 1
    BLOCK = 2048  # Numbers of one vector, which stay in cache while the others stream past.

cdef struct Sweep:
    # Over `count` vectors of `size` numbers, in `shards` that threads may share.
    const double *lines[MAX_LINES]
    Py_ssize_t count, size, shards
    int threads
    const double *g
    const double *old_g
    double *products  # For each shard: every line with g, and then the last two with old_g.
    double weights[MAX_LINES]
    double *out


cdef void multiply_shard(void *argument, Py_ssize_t shard) noexcept nogil:
    cdef Sweep *s = <Sweep *>argument
    cdef double products[MAX_LINES + 2]
    cdef Py_ssize_t stop = s.size * (shard + 1) // s.shards, first, n, i
    memset(products, 0, sizeof(products))
    for first from s.size * shard // s.shards <= first < stop by BLOCK:
        n = min(BLOCK, stop - first)
        for i in range(s.count):
            products[i] += dot(s.lines[i] + first, s.g + first, n)
        for i in range(s.count - 2 if s.count > 1 else s.count, s.count):
            products[i + 2] += dot(s.lines[i] + first, s.old_g + first, n)
    for i in range(s.count + 2):
        s.products[shard * (s.count + 2) + i] = products[i]


cdef void combine_shard(void *argument, Py_ssize_t shard) noexcept nogil:
    cdef Sweep *s = <Sweep *>argument
    cdef Py_ssize_t stop = s.size * (shard + 1) // s.shards, first, n, i
    for first from s.size * shard // s.shards <= first < stop by BLOCK:
        n = min(BLOCK, stop - first)
        memset(s.out + first, 0, n * sizeof(double))
        for i in range(s.count):
            add_scaled(s.out + first, s.weights[i], s.lines[i] + first, n)


cdef class History:
    """Steps s and gradient changes y, under a fixed preconditioner M.

    It keeps the caller's own s and z = M⁻¹g, which must not change, and their inner products.
    The two-loop recursion runs on those, so a direction takes two sweeps and one solve with M.
    """

    cdef list vectors  # z, s, z, ..., s, z, the oldest first. Each s has M⁻¹y = next z - last z.
    cdef object gradient  # The last one.
    cdef Py_ssize_t size, capacity
    cdef public double scale  # Of M⁻¹. It outlives the pairs, and so a change of M.
    cdef double along[MAX_LINES]  # Each vector times the last gradient.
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

    cdef int measure(self, Sweep *sweep) except -1:
        """Updates `along`, whose changes give the newest pair. Returns whether it has curvature."""
        cdef Py_ssize_t count = sweep.count, new = count // 2 - 1, i
        products = np.empty((sweep.shards, count + 2))
        sweep.products = doubles(products, products.size)
        with nogil:
            share_out(multiply_shard, sweep, sweep.shards, sweep.threads)
        cdef double *now = sweep.products
        cdef double *then = self.along
        for i in range(1, sweep.shards):
            add_scaled(now, 1, now + i * (count + 2), count + 2)
        if new >= 0:
            then[count - 2], then[count - 1] = now[count], now[count + 1]
        for i in range(new + 1):
            self.sy[i][new] = now[2 * i + 1] - then[2 * i + 1]
            self.uy[i][new] = (now[2 * i + 2] - now[2 * i]) - (then[2 * i + 2] - then[2 * i])
            self.uy[new][i] = self.uy[i][new]
        cdef bint is_curved = new >= 0 and self.sy[new][new] > 1e-10 * abs(then[count - 2])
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

    def direction(
        self, step, gradient not None, solved not None, Py_ssize_t shards=1, int threads=1
    ):
        """Given the last step, the gradient g that it led to, and M⁻¹g: (d, -g·d, g·M⁻¹g)."""
        cdef Sweep sweep
        cdef double scale = min(self.scale, 1), slope = 0
        cdef Py_ssize_t i
        if len(self.vectors) > 2 * self.capacity:
            self.forget_oldest()
        if step is None or not self.vectors:
            self.vectors = [solved]
        else:
            self.vectors += [step, solved]
        sweep.count, sweep.size = len(self.vectors), self.size
        sweep.shards, sweep.threads = max(shards, 1), threads
        sweep.g, sweep.old_g = doubles(gradient, self.size), doubles(self.gradient, self.size)
        for i in range(sweep.count):
            sweep.lines[i] = doubles(self.vectors[i], self.size)

        cdef bint is_curved = self.measure(&sweep)
        cdef double plain = self.along[sweep.count - 1]
        if is_curved:
            scale = self.two_loops(sweep.count // 2, sweep.weights)
            slope = dot(sweep.weights, self.along, sweep.count)
        if not (0 < scale < 1e300 and slope < 0):
            scale = 1 if is_curved else scale
            self.vectors, self.along[0], slope = [solved], plain, -scale * plain
            sweep.count, sweep.lines[0], sweep.weights[0] = 1, sweep.lines[sweep.count - 1], -scale
        self.gradient, self.scale = gradient, scale

        result = np.empty_like(solved)
        sweep.out = doubles(result, self.size)
        with nogil:
            share_out(combine_shard, &sweep, sweep.shards, sweep.threads)
        return result, -slope, plain
