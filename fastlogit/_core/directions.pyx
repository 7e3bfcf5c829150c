"""Each direction turns a point into a `step`, and an `estimate` of the distance to the optimum."""

from libc.math cimport sqrt

from .._kernels.linalg cimport dot
from .krylov cimport ConjugateGradients

cdef enum:
    MAX_PRODUCTS = 250


cdef class Direction(Buffers):
    def __init__(self, Penalty penalty not None):
        self.penalty, self.n = penalty, penalty.n_params
        self.step = self.vector(self.n)

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil:
        with gil:
            raise NotImplementedError


cdef class Newton(Direction):
    """By the metric where that is exact and has kept its digits, else by conjugate gradients."""

    cdef ConjugateGradients krylov

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        self.krylov = ConjugateGradients(self.n)

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil:
        cdef const double *gradient = at.point.gradient
        cdef Py_ssize_t i
        metric.solve(gradient, self.step)
        cdef double size = dot(gradient, self.step, self.n)
        cdef double forcing = min(max(sqrt(size / at.point.value), 1e-4), 0.05)
        if size > 0 and not (metric.is_exact and metric.smallest_pivot > 0):
            self.krylov.solve(evaluator, metric, at.point.theta, gradient,
                              1e-8 if metric.is_exact else forcing,
                              60 if metric.is_exact else MAX_PRODUCTS, self.step)
            size = max(size, dot(gradient, self.step, self.n))
        for i in range(self.n):
            self.step[i] = -self.step[i]
        self.estimate = size / 2
        return 0


cdef class Nesterov(Direction):
    """Accelerated descent, restarted when momentum points uphill (O'Donoghue and Candès, 2015)."""

    cdef double *descent
    cdef double *solved
    cdef double rate
    cdef Py_ssize_t run

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        self.descent, self.solved = self.vector(self.n), self.vector(self.n)

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil:
        cdef const double *gradient = at.point.gradient
        cdef Py_ssize_t i
        if at.previous == NULL or at.length < 1:
            self.rate, self.run = self.rate / 2 if at.previous else 1, 0
        metric.solve(gradient, self.solved)
        for i in range(self.n if self.run else 0):  # The velocity.
            self.step[i] -= self.rate * self.solved[i] + self.descent[i]
        if self.run and not dot(gradient, self.step, self.n) < 0:
            self.run = 0
        for i in range(self.n):
            self.descent[i] = -self.rate * self.solved[i]
            self.step[i] = self.descent[i] + (
                self.run / (self.run + 3.0) * self.step[i] if self.run else 0
            )
        self.run += 1
        self.estimate = dot(gradient, self.solved, self.n) / 2
        self.estimate = max(self.estimate, -dot(gradient, self.step, self.n) / 2)
        return 0
