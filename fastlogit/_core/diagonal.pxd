from libc.stdint cimport uint8_t

from .preconditioner cimport Dense, Scaled


cdef class Diagonal(Scaled):
    cdef Dense border  # The exact block of a few features, or None.
    cdef double *means  # Of the columns, weighted by each class's curvature.
    cdef double *own  # As `inverses`, but zero for what is held or in the border.
    cdef const Py_ssize_t[:, ::1] runs  # The (start, stop) of columns that never share a row.
    cdef double *boosts  # The weight of each run's rank-one term, by class.
    cdef double least  # The share of its uncentred curvature that a run keeps at least.
    cdef double *totals  # (bands, scores): each band of features' Σ mean · solution.
    cdef int threads
