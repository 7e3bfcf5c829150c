"""What each operation takes, in nanoseconds on a nominal two-core machine.

Only the ratios matter. They come from the data's shape and never from a clock, so that every
choice made with them is the same on every run.
"""

from .._kernels cimport rows as kernel

CALL = 30_000  # The Python around a pass.
FIELDS = "rows", "columns", "dense", "row_bytes", "entries", "n_scores", "overhead", "thresholds"

# A Cholesky factor of n rows.
cdef double CHOLESKY_RATE = 280  # n³ over this is the arithmetic,
cdef double CHOLESKY_ENTRY_TIME = 2  # with this for each entry,
cdef double CHOLESKY_ROW_TIME = 40  # and this for each row.

# The solver's own work in an iteration.
cdef double STEP_TIME = 2000  # Whatever the size,
cdef double PARAMETER_TIME = 8  # and for each parameter, in the sweeps over its vectors.

# Copying a row into a sample.
cdef double TAKE_ROW_TIME = 10  # To reach it,
cdef double TAKE_BYTE_TIME = 0.08  # for each of its dense bytes,
cdef double TAKE_ENTRY_TIME = 3  # and for each of its sparse entries.

cdef double HESSIAN_ENTRY_BYTES = 16  # Two copies in float64.


cpdef double cholesky_time(double n):
    return n * n * n / CHOLESKY_RATE + CHOLESKY_ENTRY_TIME * n * n + CHOLESKY_ROW_TIME * n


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
        self.rows = rows
        self.columns = columns
        self.dense = dense
        self.row_bytes = row_bytes
        self.entries = entries
        self.n_scores = n_scores
        self.overhead = overhead
        self.thresholds = thresholds
        self.n_features = 1 + columns + thresholds
        self.n_params = self.n_features * n_scores
        self.pairs = n_scores * (n_scores + 1) // 2

    def but(self, **changes):
        return Shape(**{name: getattr(self, name) for name in FIELDS} | changes)

    def narrowed(self, Py_ssize_t columns):
        """With so many typical columns, and no thresholds."""
        cdef double share = min(<double>columns / max(self.columns, 1), 1)
        return self.but(
            columns=columns,
            dense=int(self.dense * share),
            row_bytes=int(self.row_bytes * share),
            entries=self.entries * share,
            thresholds=0,
        )

    cpdef double pass_time(self, bint use_float32):
        return self.rows * kernel.pass_time(
            self.dense, self.row_bytes, self.entries, self.n_scores, use_float32
        )

    cpdef double iteration_time(self, bint use_float32):
        cdef double sweeps = PARAMETER_TIME * self.n_params
        return STEP_TIME + self.overhead + self.pass_time(use_float32) + sweeps

    cpdef double gram_time(self, bint use_float32):
        """For one row of one triangle."""
        return kernel.gram_time(self.dense, self.columns, self.entries, use_float32)

    def newton_time(self):
        """For one iteration with the exact Hessian."""
        cdef double gram = self.gram_time(False) * self.rows * self.pairs
        return self.iteration_time(False) + gram + cholesky_time(self.n_params)

    def take_time(self):
        """For copying one row into a sample, and loading it from there."""
        return TAKE_ROW_TIME + TAKE_BYTE_TIME * self.row_bytes + TAKE_ENTRY_TIME * self.entries

    def hessian_bytes(self):
        """A Hessian, its factor and the partial sums of two threads."""
        cdef double whole = <double>self.n_params ** 2
        cdef double partial = self.pairs * <double>self.n_features ** 2
        return HESSIAN_ENTRY_BYTES * (whole + partial)
