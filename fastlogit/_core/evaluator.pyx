"""The solver's only access to the rows: sums over them, wherever they are."""

cimport numpy as cnp
from libc.string cimport memcpy

from .._kernels.memory cimport doubles, view
from .._kernels.pool cimport usable_threads
from .._kernels.sums cimport class_pairs

cnp.import_array()


cdef class Evaluator:
    """It owns the count of passes and their precision.

    A compiled subclass overrides `read`. One in Python defines
    `answer(theta, step, limit, wants_diagonal, wants_hessian)`, whose result has the fields of
    `Sums`, with the product as its `gradient` if there is a step.
    """

    def __init__(
        self, Py_ssize_t n_features, Py_ssize_t n_scores, bint use_float32=False, threads=1
    ):
        self.threads = usable_threads(threads) if n_features * n_scores > 1000 else 1
        self.n_features, self.n_scores, self.use_float32 = n_features, n_scores, use_float32

    cdef int evaluate(self, Query query, Sums *sums) except -1 nogil:
        self.n_passes += 1
        return self.read(query, sums)

    cdef int read(self, Query query, Sums *sums) except -1 nogil:
        cdef Py_ssize_t n = self.n_features * self.n_scores
        with gil:
            theta = view(query.theta, self.n_features, self.n_scores).copy()
            step = view(query.step, self.n_features, self.n_scores).copy() if query.step else None
            found = self.answer(
                theta, step, query.limit, sums.diagonal != NULL, sums.hessian != NULL
            )
            sums.loss, sums.divergence, sums.movement = found.loss, found.divergence, found.movement
            copy(found.gradient, sums.product if query.step else sums.gradient, n)
            copy(found.diagonal, sums.diagonal, n)
            copy(found.hessian, sums.hessian, class_pairs(self.n_scores) * self.n_features ** 2)
        return 0


cdef int copy(object array, double *out, Py_ssize_t n) except -1:
    if out:
        memcpy(out, doubles(<cnp.ndarray?>array, n), n * sizeof(double))
    return 0
