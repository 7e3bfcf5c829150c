"""Firth's objective with no Python, for the accelerators and for small fits."""

from libc.math cimport INFINITY

from .._kernels.memory cimport doubles
from .._kernels.rows cimport Rows, open_reading
from .._kernels.sums cimport Query, Sums, no_sums
from .leverage cimport Derivatives, RowRange

from .._core.solver import Solver

cdef double ROUNDING = 1e-14  # With no gap to prove, a fit goes on until its estimate is this.


cdef class FirthEvaluator(SplitEvaluator):
    """The far rows' part of the penalty is linear, as their Hessian stays that of their anchor."""

    def __init__(self, Py_ssize_t n_features, pinned=None):
        super().__init__(n_features)
        self.penalty = FirthPenalty(n_features, pinned)
        self.far_slopes = self.buffers.vector(n_features)

    def attach(self, Rows rows not None):
        """Makes these the near rows, once. They are read on one thread."""
        shape = 1 + rows.design.n_columns, rows.n_scores
        if self.rows is not None or shape != (self.n_features, 1):
            raise ValueError("The rows do not fit the evaluator.")
        self.rows = rows
        open_reading(&self.reading, &rows.design.matrix, &rows.response)
        self.reading.threads = 1

    def write_sums(self, theta not None, gradient not None, hessian):
        """Of the attached rows. Returns the objective."""
        if self.rows is None:
            raise ValueError("The evaluator has no rows.")
        cdef Py_ssize_t n = self.n_features
        cdef Query query = Query(doubles(theta, n), NULL, 0)
        cdef Sums sums = no_sums()
        sums.gradient = doubles(gradient, n)
        sums.hessian = doubles(hessian, n * n)
        with nogil:
            self.read(query, &sums)
        return sums.loss

    def solver(self, loss, penalty, max_iter):
        """One that minimises this objective."""
        solver = Solver(loss, penalty, self, ROUNDING, max_iter)
        solver.use_scoring()
        return solver

    cdef int read(self, Query query, Sums *sums) except -1 nogil:
        cdef Py_ssize_t i
        self.read_point(query.theta, 0, sums)
        sums.loss += self.penalty.take_information(self.hessian)
        self.largest_bend = INFINITY
        if not sums.loss < INFINITY:
            return 0
        for i in range(self.far.size):
            sums.loss += self.far_slopes[i] * (self.theta[i] - self.far.anchor[i])
            sums.gradient[i] += self.far_slopes[i]
        cdef RowRange near = RowRange(
            X=self.reading.X,
            y=self.reading.y,
            start=self.reading.start,
            stop=self.reading.stop,
            use_float32=False,
        )
        cdef Derivatives out = Derivatives(
            gradient=sums.gradient,
            curvature=sums.hessian,
            variances=self.variances,
            largest_bend=0,
        )
        self.penalty.add_derivatives(near, self.theta, &out)
        self.largest_bend = out.largest_bend
        return 0
