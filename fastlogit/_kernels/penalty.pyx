"""The penalty and the constraints, applied to coefficients, gradients and Hessians."""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs

from .loss cimport class_pairs
from .storage cimport buffer_of, doubles

cnp.import_array()


cdef double penalise(const Terms *terms, const double *theta, double *gradient) noexcept nogil:
    """Adds the gradient of the L2 part, and returns the value of the whole penalty."""
    cdef Py_ssize_t width = terms.width, i, j
    cdef double total = 0, squares, l2
    for j in range(terms.size):
        if width == 1 and theta[j] == 0:
            continue
        squares, l2 = 0, terms.l2[j]
        for i in range(j * width, (j + 1) * width):
            gradient[i] += l2 * theta[i]
            squares += l2 * theta[i] * theta[i]
        total += squares / 2
        if terms.l1:
            for i in range(j * width, (j + 1) * width):
                total += terms.l1[j] * fabs(theta[i])
    if terms.pinned:
        for i in range(terms.size * width):
            if terms.pinned[i]:
                gradient[i] *= 0  # Not assigned, so that a NaN in X still shows.
    return total


cdef double l1_change(const Terms *terms, const double *theta, const double *step) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double total = 0, after
    for j in range(terms.size if terms.l1 else 0):
        for i in range(j * terms.width, (j + 1) * terms.width):
            after = theta[i] + step[i]
            if after * theta[i] > 0:  # The difference would lose the digits of a small step.
                total += terms.l1[j] * (step[i] if after > 0 else -step[i])
            else:
                total += terms.l1[j] * (fabs(after) - fabs(theta[i]))
    return total


cdef void advance(
    const Terms *terms, const double *theta, const double *step, double *out
) noexcept nogil:
    """out = theta + step. `out` may be either of them."""
    cdef Py_ssize_t i, j
    if terms.l1 == NULL:
        for i in range(terms.size * terms.width):
            out[i] = theta[i] + step[i]
        return
    for j in range(terms.size):
        for i in range(j * terms.width, (j + 1) * terms.width):
            if step[i] <= terms.lower[j] - theta[i]:  # A step to a bound lands on it exactly.
                out[i] = terms.lower[j]
            elif step[i] >= terms.upper[j] - theta[i]:
                out[i] = terms.upper[j]
            else:
                out[i] = theta[i] + step[i]


cdef void centre_classes(const Terms *terms, double *step) noexcept nogil:
    """Softmax ignores a shift that all classes share, and L2 is least without one."""
    cdef Py_ssize_t width = terms.width, j, k
    cdef double mean
    for j in range(terms.size if terms.shiftable else 0):
        if terms.shiftable[j]:
            mean = 0
            for k in range(width):
                mean += step[j * width + k]
            mean /= width
            for k in range(width):
                step[j * width + k] -= mean


cdef void unpack_pairs(const Terms *terms, const double *pairs, double *hessian) noexcept nogil:
    cdef Py_ssize_t size = terms.size, width = terms.width, n = size * width, i, j, k, other
    cdef const double *line
    for i in range(size):
        line = pairs + i * size
        for k in range(width):
            for other in range(k, width):
                for j in range(i, size):
                    hessian[(i * width + k) * n + j * width + other] = line[j]
                    hessian[(i * width + other) * n + j * width + k] = line[j]
                line += size * size


cdef void fix_shift(
    double *block, Py_ssize_t n, Py_ssize_t width, double strength, double l2
) noexcept nogil:
    """Gives curvature to the shift that softmax ignores, in one feature's (width, width) block.

    Steps change only by such a shift, which `centre_classes` removes. The added term follows
    each class's own diagonal, so it does not drown a rare class.
    """
    cdef Py_ssize_t k, other
    cdef double total = 0
    for k in range(width):
        total += block[k * n + k] / strength
    if total > 0:
        for k in range(width):
            for other in range(k + 1, width):
                block[k * n + other] += (
                    block[k * n + k] / total * block[other * n + other] - l2 / width
                )
            block[k * n + k] += block[k * n + k] / total * block[k * n + k] - l2 / width


cdef void assemble(
    const Terms *terms, const double *pairs, const double *gradient, double value, double *hessian
) noexcept nogil:
    """The penalised Hessian, from the loss's triangles. With one class they may be one array.

    Only the upper triangle is filled for a smooth problem. Badly fitted rows have slope and no
    curvature, so the diagonal is raised where a step would promise several times `value`.
    """
    cdef double excess
    cdef Py_ssize_t width = terms.width, n = terms.size * width, i, j, k
    if pairs != hessian:
        unpack_pairs(terms, pairs, hessian)
    for j in range(terms.size):
        for i in range(j * width, (j + 1) * width):
            excess = max(0, fabs(gradient[i]) - (terms.l1[j] if terms.l1 else 0))
            hessian[i * n + i] += terms.l2[j]
            if value:
                hessian[i * n + i] = max(hessian[i * n + i], 0.1 * excess / value * excess)
        if terms.shiftable and terms.shiftable[j]:
            fix_shift(hessian + j * width * (n + 1), n, width, 1, terms.l2[j])
        elif width > 1 and terms.l1:  # The shift matters here, but rounding must not drive it.
            fix_shift(hessian + j * width * (n + 1), n, width, 1e-11, 0)
    for i in range(n if terms.pinned else 0):
        if terms.pinned[i]:
            for j in range(n):
                hessian[i * n + j] = hessian[j * n + i] = i == j
    if terms.l1:
        for k from 0 <= k < n by 16:  # In strips, to stay in cache.
            for i in range(k, n):
                for j in range(k, min(k + 16, i)):
                    hessian[i * n + j] = hessian[j * n + i]


cdef class PenaltyKernel:
    """Per-feature `l2`, `l1`, `lower` and `upper`; the last three come together or not at all."""

    def __init__(self, Py_ssize_t width, l2 not None, l1, lower, upper, pinned, shiftable):
        cdef Py_ssize_t size = len(l2)
        if width < 1 or not (l1 is None) == (lower is None) == (upper is None):
            raise ValueError("l1 and the bounds come together, for at least one class.")
        self.terms = Terms(
            size, width, doubles(l2, size), doubles(l1, size), doubles(lower, size),
            doubles(upper, size), <const uint8_t *>buffer_of(pinned, cnp.NPY_BOOL, size * width),
            <const uint8_t *>buffer_of(shiftable, cnp.NPY_BOOL, size),
        )
        self.l2, self.l1, self.lower, self.upper = l2, l1, lower, upper
        self.pinned, self.shiftable = pinned, shiftable

    @property
    def shape(self):
        return self.terms.size, self.terms.width

    def penalise(self, theta not None, gradient not None):
        """Adds the L2 part to `gradient`, and returns the value of the whole penalty."""
        return penalise(&self.terms, coefficients(self, theta), coefficients(self, gradient))

    def l1_change(self, theta not None, step not None):
        return l1_change(&self.terms, coefficients(self, theta), coefficients(self, step))

    def advance(self, theta not None, step not None):
        out = np.empty(self.shape)
        advance(&self.terms, coefficients(self, theta), coefficients(self, step),
                coefficients(self, out))
        return out

    def centre_classes(self, step not None):
        centre_classes(&self.terms, coefficients(self, step))

    def assemble(self, pairs not None, gradient not None, double value):
        """The penalised Hessian. With one class it overwrites `pairs`."""
        cdef Py_ssize_t size = self.terms.size, width = self.terms.width, n = size * width
        cdef const double *source = doubles(pairs, class_pairs(width) * size * size)
        hessian = pairs.reshape(n, n) if width == 1 else np.empty((n, n))
        cdef double *target = doubles(hessian, n * n)
        cdef const double *slopes = coefficients(self, gradient)
        with nogil:
            assemble(&self.terms, source, slopes, value, target)
        return hessian
