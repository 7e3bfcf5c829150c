"""Each direction turns a point into a `step`, and an `estimate` of the distance to the optimum."""

from libc.math cimport sqrt

from .._kernels.linalg cimport dot
from .krylov cimport ConjugateGradients

cdef enum:
    MAX_PRODUCTS = 250  # Of conjugate gradients, for one step.
    REFINING_PRODUCTS = 60  # The same under the Hessian itself, where that has lost its digits.

# The share of r·M⁻¹r that conjugate gradients may leave. It shrinks with the root of the relative
# estimate, so that steps far from the optimum are cheap and the last ones converge quickly.
cdef double LOOSEST_FORCING = 0.05
cdef double TIGHTEST_FORCING = 1e-4
cdef double REFINING_FORCING = 1e-8
cdef double MOMENTUM_DELAY = 3  # Nesterov's momentum, after k steps, is k / (k + 3).


cdef class Direction(Buffers):
    def __init__(self, Penalty penalty not None):
        self.penalty = penalty
        self.n = penalty.n_params
        self.step = self.vector(self.n)

    cdef bint suits(self, Preconditioner preconditioner) except -1:
        """Whether it can minimise its penalty under this preconditioner."""
        return self.penalty.is_smooth

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        with gil:
            raise NotImplementedError


cdef class Newton(Direction):
    """By an exact preconditioner that has kept its digits, else by conjugate gradients."""

    cdef ConjugateGradients krylov

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        self.krylov = ConjugateGradients(self.n)

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        cdef const double *gradient = at.point.gradient
        cdef Py_ssize_t i
        preconditioner.solve(gradient, self.step)
        cdef double size = dot(gradient, self.step, self.n)
        cdef bint is_solved = preconditioner.is_exact and preconditioner.smallest_pivot > 0
        cdef double forcing = REFINING_FORCING
        cdef Py_ssize_t products = REFINING_PRODUCTS
        if size > 0 and not is_solved:
            if not preconditioner.is_exact:
                forcing = min(max(sqrt(size / at.point.value), TIGHTEST_FORCING), LOOSEST_FORCING)
                products = MAX_PRODUCTS
            self.krylov.solve(
                evaluator, preconditioner, at.point.theta, gradient, forcing, products, self.step
            )
            size = max(size, dot(gradient, self.step, self.n))
        for i in range(self.n):
            self.step[i] = -self.step[i]
        self.estimate = size / 2
        return 0


cdef class Nesterov(Direction):
    """Accelerated descent, restarted when momentum points uphill (O'Donoghue and Candès, 2015)."""

    cdef double *solved  # M⁻¹ gradient
    cdef double *descent  # The last step without its momentum.
    cdef double rate  # How much of `solved` that takes. It halves whenever a step is cut short.
    cdef Py_ssize_t run  # Steps since the last restart.

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        self.descent, self.solved = self.vector(self.n), self.vector(self.n)

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        cdef const double *gradient = at.point.gradient
        cdef Py_ssize_t i
        cdef double momentum
        if at.previous == NULL:
            self.rate = 1
            self.run = 0
        elif at.length < 1:
            self.rate /= 2
            self.run = 0
        preconditioner.solve(gradient, self.solved)
        if self.run > 0:
            for i in range(self.n):  # `step` becomes the velocity.
                self.step[i] -= self.rate * self.solved[i] + self.descent[i]
            if not dot(gradient, self.step, self.n) < 0:
                self.run = 0
        momentum = self.run / (self.run + MOMENTUM_DELAY)
        for i in range(self.n):
            self.descent[i] = -self.rate * self.solved[i]
            self.step[i] = self.descent[i] + (momentum * self.step[i] if self.run > 0 else 0)
        self.run += 1
        self.estimate = dot(gradient, self.solved, self.n) / 2
        self.estimate = max(self.estimate, -dot(gradient, self.step, self.n) / 2)
        return 0
