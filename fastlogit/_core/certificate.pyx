"""The duality gap, which alone decides that a fit has converged. It has no tuning constant.

For any probabilities q, and v = -Σ weight · (q - y) x, Fenchel's inequality gives

    F(θ) - F(optimum)  ≤  Σ weight · KL(q ‖ p)  +  Σ [R(θ) + R*(v) - v θ]

A poor q makes this large, never too small. The first sum comes from the rows, and the second is the
penalty's share. docs/architecture.md has the derivation.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from .._kernels.sums cimport Query, Sums, no_sums
from .penalty cimport is_pinned

from .._kernels.linalg import inner

cdef double LIMIT = 0.5  # No score moves further, which keeps every q a probability.
cdef double ROUNDING = 16 * DBL_EPSILON  # Of a long sum, beside the sum of its terms' sizes.
cdef double VALUE_ROUNDING = 1e-14  # Of an objective, beside its size. No goal is any smaller.

cdef object MAKERS_KEY = object()  # Python cannot reach it, and so cannot make a Proof.


@cython.final
cdef class Proof:
    """That a point met its goal: its objective `value` is at most `gap` above the optimum.

    `divergence` is at least the part of the gap that is Σ weight · KL(q ‖ p). Only this module
    makes a proof, and nothing alters one.
    """

    def __cinit__(self, key=None):
        if key is not MAKERS_KEY:
            raise TypeError("Only the certificate makes a Proof.")

    def __repr__(self):
        return f"Proof(value={self.value!r}, gap={self.gap!r}, divergence={self.divergence!r})"


cdef double goal_for(double tol, double value) noexcept nogil:
    """The gap that a relative tolerance allows, where the objective is `value`."""
    return max(tol, VALUE_ROUNDING) * value


cdef Proof proof_of(Bound bound):
    """None unless the bound meets its goal."""
    if not meets_goal(bound):
        return None
    cdef Proof proof = Proof(MAKERS_KEY)
    proof.value = bound.value
    proof.gap = bound.gap
    proof.divergence = bound.divergence
    return proof


cdef Bound bound_by_relaxed(Proof relaxed, double value, double tol) noexcept:
    """From the proof of a problem whose objective is nowhere above this one's.

    Its optimum is then no higher than this one's, and is at least its value less its gap.
    """
    cdef double gap = fabs(value - relaxed.value) + relaxed.gap + VALUE_ROUNDING * value
    return Bound(value=value, gap=gap, divergence=gap, goal=tol * value)


cdef double floor_under(double value, double gap) noexcept nogil:
    """What the optimum is at least, given a point's gap. It bounds later points' gaps too."""
    return max(value * (1 - VALUE_ROUNDING) - gap, 0)


cdef int certify(
    const Point *point, double goal, Loss loss, Penalty penalty, Evaluator rows,
    const double *shift, Certificate *out,
) except -1 nogil:
    """With q = p + (∂p/∂z) x·shift on `rows`, which are some of the problem's, and q = p elsewhere.

    The point's gradient must be in float64.
    """
    cdef Sums sums = no_sums()
    cdef Py_ssize_t i
    sums.product = out.product
    sums.diagonal = out.diagonal
    rows.use_float32 = False
    rows.evaluate(Query(point.theta, shift, LIMIT), &sums)
    out.is_interior = sums.movement < LIMIT

    for i in range(penalty.n_params):
        out.slopes[i] = point.gradient[i] + out.product[i]
        # By Cauchy and Schwarz, a slope's terms add up to about √(curvature · loss) in size.
        out.slack[i] = ROUNDING * sqrt(out.diagonal[i]) * sqrt(point.loss)
    if penalty.n_scores > 1:
        remove_shifts(loss, penalty, out)

    cdef double gap = penalty.add_gap_share(
        sums.divergence, point.theta, out.slopes, out.slack, point.loss
    )
    gap += ROUNDING / 4 * point.value  # The objective's own rounding.
    if point.is_float32 or not isfinite(gap + sums.movement):
        gap = INFINITY
    out.bound = Bound(value=point.value, gap=gap, divergence=sums.divergence, goal=goal)
    return 0


cdef void remove_shifts(Loss loss, Penalty penalty, Certificate *out) noexcept nogil:
    """Where a feature has no L2, its slopes add up to zero over the classes, but for rounding.

    No q could correct that rounding, so it is taken out. A pinned class has no slope to add.
    """
    cdef Py_ssize_t n_scores = penalty.n_scores, feature, first, i
    cdef bint has_pinned
    for feature in range(penalty.n_features):
        first = feature * n_scores
        if penalty.terms.l2[first] != 0:
            continue
        has_pinned = False
        for i in range(first, first + n_scores):
            has_pinned |= is_pinned(&penalty.terms, i)
        if not has_pinned:
            loss.remove_shift(out.slopes + first, out.diagonal + first)


def prove_by_ridge_dual(
    *, theta, double loss, double l2, bint has_intercept, q, weights, v, double tol
):
    """The same inequality under L2 alone, for probabilities that are given outright:

        F(optimum)  ≥  Σ weight · entropy(q)  -  ‖v‖² / 2 l2

    It needs a v that is zero on the intercepts, unless they are pinned, and rows with no offset.
    `q` is (classes, rows), `v` has the shape of `theta`, and `loss` is that of `theta`, in float64.
    Returns None unless the gap is within `tol`.
    """
    cdef double rounding = ROUNDING * weights.sum()
    cdef bint is_balanced = abs(v[0]).max() * has_intercept <= rounding
    if not (is_balanced and q.min() > 0):
        return None
    cdef double entropy = -inner(q * weights, np.log(q))
    cdef double floor = entropy - inner(v[1:], v[1:]) / (2 * l2) - rounding
    cdef double value = loss + l2 * inner(theta[1:], theta[1:]) / 2
    cdef double gap = value - floor
    if not isfinite(tol * value):
        return None
    return proof_of(Bound(value=value, gap=gap, divergence=gap, goal=tol * value))
