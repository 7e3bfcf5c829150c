"""Where the core meets rows in memory."""

from .._kernels.rows cimport close_reading, open_reading, read_rows
from .._kernels.sums cimport Query, Sums


cdef class RowEvaluator(Evaluator):
    """While `is_compiled`, it reads `rows` with no Python. Otherwise it calls `answer`."""

    def __init__(self, n_features, n_scores, use_float32=False, Rows rows=None, threads=None):
        super().__init__(n_features, n_scores, use_float32, threads)
        if rows is not None:
            if (n_features, n_scores) != (1 + rows.design.n_columns, rows.n_scores):
                raise ValueError("The rows have another shape.")
            open_reading(&self.reading, &rows.design.matrix, &rows.response)
            self.rows, self.reading.threads, self.is_compiled = rows, min(threads or 0, 256), True

    def __dealloc__(self):
        close_reading(&self.reading)

    cdef int read(self, Query query, Sums *sums) except -1 nogil:
        if not (self.is_compiled and self.reading.X):
            return Evaluator.read(self, query, sums)
        self.reading.use_float32 = self.use_float32
        return read_rows(&self.reading, query, sums)
