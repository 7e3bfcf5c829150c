"""What each operation takes, in nanoseconds on a nominal two-core machine.

Only the ratios matter. They come from the data's shape and never from a clock, so that every
choice made with them is the same on every run.
"""

from .._kernels cimport rows as kernel

CALL = 30_000  # The Python around a pass.
FIELDS = "rows", "columns", "dense", "row_bytes", "entries", "n_scores", "overhead", "thresholds"


cpdef double cholesky_time(double n):
    return n * n * n / 280 + 2 * n * n + 40 * n


cdef class Shape:
    """`entries` counts the sparse ones in a row. `overhead` is for each read of rows that are not
    in memory, beside the arithmetic. The features are the intercept, the columns, and then the
    family's `thresholds`.
    """

    cdef readonly Py_ssize_t rows, columns, dense, row_bytes, n_scores, thresholds
    cdef readonly Py_ssize_t n_features, n_params, pairs
    cdef readonly double entries, overhead

    def __init__(
        self, rows, columns, dense, row_bytes, entries, n_scores, overhead=0, thresholds=0
    ):
        self.rows, self.columns, self.dense, self.row_bytes = rows, columns, dense, row_bytes
        self.entries, self.n_scores, self.overhead = entries, n_scores, overhead
        self.thresholds, self.n_features = thresholds, 1 + columns + thresholds
        self.n_params = self.n_features * n_scores
        self.pairs = n_scores * (n_scores + 1) // 2

    def but(self, **changes):
        return Shape(**{name: getattr(self, name) for name in FIELDS} | changes)

    def narrowed(self, Py_ssize_t columns):
        """With so many typical columns, and no thresholds."""
        cdef double share = min(<double>columns / max(self.columns, 1), 1)
        return Shape(self.rows, columns, int(self.dense * share), int(self.row_bytes * share),
                     self.entries * share, self.n_scores, self.overhead)

    cpdef double pass_time(self, bint use_float32):
        return self.rows * kernel.pass_time(
            self.dense, self.row_bytes, self.entries, self.n_scores, use_float32
        )

    cpdef double iteration_time(self, bint use_float32):
        return 2000 + self.overhead + self.pass_time(use_float32) + 8 * self.n_params

    cpdef double gram_time(self, bint use_float32):
        """For one row of one triangle."""
        return kernel.gram_time(self.dense, self.columns, self.entries, use_float32)

    def newton_time(self):
        """For one iteration with the exact Hessian."""
        cdef double gram = self.gram_time(False) * self.rows * self.pairs
        return self.iteration_time(False) + gram + cholesky_time(self.n_params)

    def take_time(self):
        """For copying one row into a sample, and loading it from there."""
        return 10 + 0.08 * self.row_bytes + 3 * self.entries

    def hessian_bytes(self):
        """A Hessian, its factor and the partial sums of two threads."""
        return 16 * (<double>self.n_params ** 2 + self.pairs * <double>self.n_features ** 2)
