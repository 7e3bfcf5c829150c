from libc.stdint cimport uint8_t

from .metric cimport Dense, Scaled


cdef class Diagonal(Scaled):
    cdef Dense border
    cdef double *means
    cdef double *own  # As `inverses`, but zero for what is held or in the border.
    cdef double *boosts  # The weight of each run's rank-one term, by class.
    cdef const Py_ssize_t[:, ::1] runs
    cdef double *totals  # (BANDS, scores): each band of features' Σ mean · solution.
    cdef double least
    cdef int threads
