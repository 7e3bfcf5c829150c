"""L-BFGS (Liu and Nocedal, 1989), whose vectors outweigh the passes when X is wide and sparse."""

from libc.string cimport memset

from .._kernels.linalg cimport add_scaled, dot
from .._kernels.pool cimport count_shards, share_out
from .directions cimport Direction, Position
from .evaluator cimport Evaluator
from .preconditioner cimport Preconditioner
from .penalty cimport Penalty

cdef enum:
    MAX_PAIRS = 32
    MAX_LINES = 2 * MAX_PAIRS + 2
    BLOCK = 2048  # Numbers of one vector, which stay in cache while the others stream past.

cdef double SWEEP_TIME = 0.2  # Nominal nanoseconds, for each coefficient of each pair.
cdef double SHARD_COST = 2000  # As that of adding up so many numbers. It keeps shards few.
cdef double LEAST_CURVATURE = 1e-10  # Of a step's first slope. A smaller s·y is rounding.
cdef double HUGE_SCALE = 1e300  # A larger one comes from a y that is as good as zero.
# Of the preconditioner's own. Pairs may remember curvature that is gone.
cdef double LEAST_ESTIMATE = 0.25

cdef struct Sweep:
    double *lines[MAX_LINES]
    Py_ssize_t count  # The lines in use.
    Py_ssize_t size  # The numbers in each,
    Py_ssize_t shards  # and the parts of those that threads may share.
    const double *g  # The gradient,
    const double *old_g  # and the one before.
    double *products  # For each shard: every line with g, and then the last two with old_g.
    double weights[MAX_LINES]  # Of the lines, in the step.


cdef int multiply_shard(void *argument, Py_ssize_t shard) except -1 nogil:
    cdef Sweep *s = <Sweep *>argument
    cdef double products[MAX_LINES + 2]
    cdef Py_ssize_t first = s.size * shard // s.shards
    cdef Py_ssize_t stop = s.size * (shard + 1) // s.shards, n, i
    memset(products, 0, sizeof(products))
    while first < stop:
        n = min(BLOCK, stop - first)
        for i in range(s.count):
            products[i] += dot(s.lines[i] + first, s.g + first, n)
        if s.count > 1:
            for i in range(s.count - 2, s.count):
                products[i + 2] += dot(s.lines[i] + first, s.old_g + first, n)
        first += n
    for i in range(s.count + 2):
        s.products[shard * (s.count + 2) + i] = products[i]
    return 0


cdef int combine_shard(void *argument, Py_ssize_t shard) except -1 nogil:
    """Into the line that follows the others."""
    cdef Sweep *s = <Sweep *>argument
    cdef Py_ssize_t first = s.size * shard // s.shards
    cdef Py_ssize_t stop = s.size * (shard + 1) // s.shards, n, i
    while first < stop:
        n = min(BLOCK, stop - first)
        memset(s.lines[s.count] + first, 0, n * sizeof(double))
        for i in range(s.count):
            add_scaled(s.lines[s.count] + first, s.weights[i], s.lines[i] + first, n)
        first += n
    return 0


cdef class LBFGS(Direction):
    """Steps s and gradient changes y, under a fixed preconditioner M.

    Its lines are z, s, z, ..., s, z, the oldest first, where z = M⁻¹g. So M⁻¹y is the difference of
    two lines. The two-loop recursion runs on their inner products, and a direction takes two
    sweeps and one solve with M.
    """

    cdef Sweep sweep
    cdef Py_ssize_t capacity  # The most pairs that it keeps.
    cdef public double scale  # Of M⁻¹. It outlives the pairs, and so a change of M.
    cdef bint keeps_scale  # False where M is renewed at each fresh start, and has its own scale.
    cdef double along[MAX_LINES]  # Each line times the last gradient.
    cdef double sy[MAX_PAIRS][MAX_PAIRS]  # s_i·y_j, where i is no newer than j.
    cdef double uy[MAX_PAIRS][MAX_PAIRS]  # y_i·M⁻¹y_j

    def __init__(self, Penalty penalty not None, Py_ssize_t capacity, bint keeps_scale=True):
        super().__init__(penalty)
        cdef Sweep *sweep = &self.sweep
        self.capacity = min(max(capacity, 1), MAX_PAIRS)
        self.scale = 1
        self.keeps_scale = keeps_scale
        sweep.size = self.n
        sweep.shards = count_shards(SWEEP_TIME * self.capacity * self.n, SHARD_COST)
        sweep.products = self.vector(sweep.shards * (MAX_LINES + 2))
        sweep.lines[0] = self.step
        for i in range(1, 2 * self.capacity + 2):
            sweep.lines[i] = self.vector(self.n)

    cdef void forget(self, Py_ssize_t pairs) noexcept nogil:
        """The oldest, whose lines go to the back for reuse."""
        cdef double *lines[MAX_LINES]
        cdef Py_ssize_t total = 2 * self.capacity + 2, i, j
        for i in range(total):
            lines[i] = self.sweep.lines[(i + 2 * pairs) % total]
        for i in range(total):
            self.sweep.lines[i] = lines[i]
        self.sweep.count -= 2 * pairs
        for i in range(self.sweep.count):
            self.along[i] = self.along[i + 2 * pairs]
        for i in range(self.sweep.count // 2):
            for j in range(self.sweep.count // 2):
                self.sy[i][j] = self.sy[i + pairs][j + pairs]
                self.uy[i][j] = self.uy[i + pairs][j + pairs]

    cdef int measure(self, int threads) except -1 nogil:
        """Updates `along`, whose changes give the newest pair. Returns whether it has curvature."""
        cdef Py_ssize_t count = self.sweep.count, new = count // 2 - 1, i
        cdef double *now = self.sweep.products
        cdef double *then = self.along
        share_out(multiply_shard, &self.sweep, self.sweep.shards, threads)
        for i in range(1, self.sweep.shards):
            add_scaled(now, 1, now + i * (count + 2), count + 2)
        if new >= 0:
            then[count - 2], then[count - 1] = now[count], now[count + 1]
        for i in range(new + 1):
            self.sy[i][new] = now[2 * i + 1] - then[2 * i + 1]
            self.uy[i][new] = (now[2 * i + 2] - now[2 * i]) - (then[2 * i + 2] - then[2 * i])
            self.uy[new][i] = self.uy[i][new]
        cdef bint is_curved = False
        if new >= 0:
            is_curved = self.sy[new][new] > LEAST_CURVATURE * abs(then[count - 2])
        for i in range(count):
            then[i] = now[i]
        return is_curved

    cdef double two_loops(self, Py_ssize_t pairs, double *weights) noexcept nogil:
        """The direction's weights on the lines. Returns the scale of M⁻¹."""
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

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        cdef Sweep *sweep = &self.sweep
        cdef double scale = min(self.scale, 1), slope = 0
        cdef Py_ssize_t i
        sweep.g = at.point.gradient
        if at.previous == NULL:
            sweep.old_g = NULL
            sweep.count = 1
            if not self.keeps_scale:
                scale = 1
        else:  # The last step, as far as it was taken, is already the next line.
            sweep.old_g = at.previous.gradient
            if at.length != 1:
                for i in range(self.n):
                    self.step[i] *= at.length
            if sweep.count > 2 * self.capacity:
                self.forget(1)
            sweep.count += 2
        preconditioner.solve(sweep.g, sweep.lines[sweep.count - 1])

        cdef bint is_curved = self.measure(evaluator.threads)
        cdef double plain = self.along[sweep.count - 1]  # g·M⁻¹g
        if is_curved:
            scale = self.two_loops(sweep.count // 2, sweep.weights)
            slope = dot(sweep.weights, self.along, sweep.count)
        # It starts afresh, by the preconditioner alone.
        if not (0 < scale < HUGE_SCALE and slope < 0):
            if is_curved:
                scale = 1
            self.forget(sweep.count // 2)
            sweep.weights[0] = -scale
            slope = -scale * plain
        share_out(combine_shard, sweep, sweep.shards, evaluator.threads)
        self.step = sweep.lines[sweep.count]
        self.scale = scale
        self.estimate = max(LEAST_ESTIMATE * plain, -slope) / 2
        return 0
