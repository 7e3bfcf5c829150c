"""Solves with the true Hessian, at one pass for each product (Hestenes and Stiefel, 1952)."""

import numpy as np

from libc.string cimport memcpy, memset

from .._kernels.linalg cimport add_scaled, dot
from .._kernels.memory cimport doubles

cdef double NO_CURVATURE = 1e-15  # A smaller share of the preconditioner's curvature is rounding.


cdef class ConjugateGradients(Buffers):
    def __init__(self, Py_ssize_t n_params):
        self.n = n_params
        self.work = self.vector(3 * n_params)

    cdef double solve(
        self,
        Evaluator evaluator,
        Preconditioner preconditioner,
        const double *theta,
        const double *vector,
        double forcing, Py_ssize_t max_products, double *out,
    ) except? -1 nogil:
        """out ≈ (H + l2)⁻¹ vector, over the coefficients that the preconditioner does not hold.

        It ends once r·M⁻¹r has shrunk by `forcing`, and returns how far that has shrunk.
        """
        cdef Py_ssize_t n = self.n, count, i
        cdef double *residual = self.work
        cdef double *search = self.work + n
        cdef double *spare = self.work + 2 * n
        cdef double curvature, previous
        memset(out, 0, n * sizeof(double))
        memcpy(residual, vector, n * sizeof(double))
        preconditioner.solve(residual, search)
        cdef double size = dot(residual, search, n), initial = size
        for count in range(max_products):
            if not size > forcing * initial:
                break
            preconditioner.multiply(evaluator, theta, search, spare)
            curvature = dot(search, spare, n)
            if not curvature > NO_CURVATURE * size:
                # With no step yet, the preconditioner's own is better than none.
                add_scaled(out, 1 if count == 0 else 0, search, n)
                break
            add_scaled(out, size / curvature, search, n)
            add_scaled(residual, -size / curvature, spare, n)
            preconditioner.solve(residual, spare)
            previous = size
            size = dot(residual, spare, n)
            for i in range(n):
                search[i] = spare[i] + size / previous * search[i]
        return size / initial if initial > 0 else 0


def conjugate_gradients(
    Evaluator evaluator not None,
    Preconditioner preconditioner not None,
    theta not None,
    vector not None,
    double forcing, Py_ssize_t max_products,
):
    cdef Py_ssize_t n = evaluator.n_features * evaluator.n_scores
    out = np.empty(preconditioner.penalty.shape)
    cdef ConjugateGradients krylov = ConjugateGradients(n)
    cdef const double *at = doubles(theta, n)
    cdef const double *target = doubles(vector, n)
    cdef double *solution = doubles(out, n)
    with nogil:
        krylov.solve(evaluator, preconditioner, at, target, forcing, max_products, solution)
    return out
