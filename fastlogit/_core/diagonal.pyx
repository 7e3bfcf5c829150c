"""The Hessian's diagonal after centring each column, without touching X.

Sparse columns cannot be centred in place, and uncentred they all resemble the intercept.
Columns that never share a row, like the levels of a factor, together resemble it too. Their
centred block is a diagonal minus an outer product, so it is inverted exactly.
"""

import numpy as np

cimport numpy as cnp
from libc.string cimport memset

from .._kernels.linalg cimport dot
from .._kernels.memory cimport doubles, view
from .._kernels.pool cimport MAX_THREADS, count_shards, share_out
from .._kernels.simd cimport padded
from .penalty cimport Penalty, centre_feature, is_pinned

cnp.import_array()

# No variance is taken to be under this share of its uncentred size. Under L1 or bounds, a step
# along a flatter direction would be cut short by the first corner.
cdef double LEAST_SMOOTH = 1e-13
cdef double LEAST_CORNERED = 1e-4
cdef double LEAST_CURVATURE = 1e-290  # The inverse of a smaller one could overflow.

cdef struct BandTask:
    # The arguments of `solve`, for the threads that each take a band of the features.
    const double *g
    const double *means
    const double *inverses
    const uint8_t *shiftable  # NULL unless each band also centres its features' classes.
    double *out
    double *totals
    Py_ssize_t n_features, n_scores, bands


def exclusive_runs(const cnp.npy_intp[::1] neighbours not None):
    """The (start, stop) of each run of columns that never share a row.

    `neighbours[j]` is the last column before j that shares a row with it.
    """
    cdef Py_ssize_t n = len(neighbours), start = 0, j
    runs = []
    for j in range(1, n + 1):
        if j == n or neighbours[j] >= start:
            if j - start > 1:
                runs.append((start, j))
            start = j
    return np.array(runs, np.intp).reshape(-1, 2)


cdef class Diagonal(Scaled):
    """From `first` = Σ h x and `second` = Σ h x².

    `border` is the exact block of a few features, the intercept among them, which then stands in
    for their diagonal.
    """

    def __init__(
        self, Penalty penalty not None, first not None, second not None, runs not None,
        Dense border=None, int threads=1,
    ):
        super().__init__(penalty)
        cdef Py_ssize_t n = penalty.n_params, n_scores = penalty.n_scores, run = 0, end = 1, i, j, k
        cdef const double *sums = doubles(first, n)
        cdef const double *squares = doubles(second, n)
        self.runs = runs.copy()
        self.border = border
        self.threads = threads
        self.least = LEAST_SMOOTH if penalty.is_smooth else LEAST_CORNERED
        for i in range(self.runs.shape[0]):
            if not end <= runs[i, 0] <= runs[i, 1] <= penalty.n_features:
                raise ValueError("The runs must be in order, and among the features.")
            end = self.runs[i, 1]
        if border is not None and border.penalty is not penalty:
            raise ValueError("The border belongs to another penalty.")
        self.means, self.inverses = self.vector(n), self.vector(n)
        cdef bint holds_nothing = penalty.is_smooth and border is None
        self.own = self.inverses if holds_nothing else self.vector(n)
        self.boosts = self.vector(len(runs) * n_scores)
        self.totals = self.vector(MAX_THREADS * padded(n_scores))
        cdef double variance
        cdef bint in_run
        for j in range(penalty.n_features):
            while run < self.runs.shape[0] and j >= self.runs[run, 1]:
                run += 1
            in_run = run < self.runs.shape[0] and j >= self.runs[run, 0]
            for k in range(n_scores):
                i = j * n_scores + k
                self.means[i] = 0
                if j > 0 and self.inverses[k] != 0:  # Only a free intercept can take up a mean.
                    self.means[i] = sums[i] / squares[k]
                variance = squares[i]
                if not in_run:  # A run is centred as a whole, by its rank-one term.
                    variance -= self.means[i] * sums[i]
                variance = max(variance, LEAST_SMOOTH * squares[i]) + penalty.terms.l2[i]
                self.inverses[i] = 0
                if variance > LEAST_CURVATURE and not is_pinned(&penalty.terms, i):
                    self.inverses[i] = 1 / variance
        self.hold(NULL)

    def centring(self):
        """Copies of (the columns' means, the inverses of their centred curvatures)."""
        shape = self.penalty.shape
        means = view(self.means, shape[0], shape[1])
        return means.copy(), view(self.own, shape[0], shape[1]).copy()

    cdef int hold(self, const uint8_t *held) except -1 nogil:
        cdef Py_ssize_t n_scores = self.penalty.n_scores, run, i, k
        cdef double total
        if self.own != self.inverses:
            for i in range(self.penalty.n_params):
                self.own[i] = 0 if held and held[i] else self.inverses[i]
        if self.border is not None:
            self.border.hold(held)
            for i in range(self.border.size):
                self.own[self.border.places[i]] = 0
        for run in range(self.runs.shape[0]):
            for k in range(n_scores):
                total = 0
                for i in range(self.runs[run, 0], self.runs[run, 1]):
                    total += self.means[i * n_scores + k] ** 2 * self.own[i * n_scores + k]
                total = max(self.inverses[k] - total, self.least * self.inverses[k])
                self.boosts[run * n_scores + k] = 1 / total if total else 0
        return 0

    cdef int solve(self, const double *g, double *out) except -1 nogil:
        cdef Py_ssize_t n_scores = self.penalty.n_scores, i, j, k, run
        cdef const double *mean = self.means
        cdef bint is_plain = self.runs.shape[0] == 0 and self.border is None
        cdef BandTask task = BandTask(
            g=g, means=mean, inverses=self.own, shiftable=NULL, out=out, totals=self.totals,
            n_features=self.penalty.n_features, n_scores=n_scores,
            bands=count_shards(self.penalty.n_params / 2, 0),
        )
        cdef double total
        if is_plain:  # Each feature's classes can then be centred while they are in cache.
            task.shiftable = self.penalty.terms.shiftable
        share_out(solve_band, &task, task.bands, self.threads)
        for k in range(n_scores):  # The intercepts take back what centring added.
            out[k] = g[k] * self.own[k]
            for i in range(task.bands):
                out[k] -= self.totals[i * padded(n_scores) + k]
        for run in range(self.runs.shape[0]):
            for k in range(n_scores):
                total = 0
                for j in range(self.runs[run, 0], self.runs[run, 1]):
                    total += mean[j * n_scores + k] * out[j * n_scores + k]
                total *= self.boosts[run * n_scores + k]
                for j in range(self.runs[run, 0], self.runs[run, 1]):
                    i = j * n_scores + k
                    out[i] += total * mean[i] * self.own[i]
                    out[k] -= total * mean[i] * mean[i] * self.own[i]
        if self.border is not None:
            self.border.add_solution(g, out)
        if not is_plain:
            self.penalty.centre_classes(out)
        elif task.shiftable and task.shiftable[0]:
            centre_feature(out, n_scores)
        return 0


cdef int solve_band(void *argument, Py_ssize_t band) except -1 nogil:
    """The centred columns' part of the solution. It leaves out the intercept, feature 0."""
    cdef BandTask w = (<BandTask *>argument)[0]
    cdef Py_ssize_t first = max(w.n_features * band // w.bands, 1), j, k, i
    cdef Py_ssize_t stop = max(w.n_features * (band + 1) // w.bands, 1)
    cdef double *totals = w.totals + band * padded(w.n_scores)
    cdef double intercept = w.g[0]
    if w.n_scores == 1:
        for j in range(first, stop):
            w.out[j] = (w.g[j] - w.means[j] * intercept) * w.inverses[j]
        totals[0] = dot(w.means + first, w.out + first, stop - first)
        return 0
    memset(totals, 0, w.n_scores * sizeof(double))
    for j in range(first, stop):
        i = j * w.n_scores
        for k in range(w.n_scores):
            w.out[i + k] = (w.g[i + k] - w.means[i + k] * w.g[k]) * w.inverses[i + k]
        add_products(totals, w.means + i, w.out + i, w.n_scores)
        if w.shiftable and w.shiftable[j]:
            centre_feature(w.out + i, w.n_scores)
    return 0


cdef inline void add_products(
    double *totals, const double *a, const double *b, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        totals[k] += a[k] * b[k]
