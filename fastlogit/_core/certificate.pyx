"""The duality gap, which alone decides that a fit has converged. It has no tuning constant.

For any probabilities q, and v = -Σ weight · (q - y) x, Fenchel's inequality gives

    F(θ) - F(optimum)  ≤  Σ weight · KL(q ‖ p)  +  Σ [R(θ) + R*(v) - v θ]

A poor q makes this large, never too small. docs/architecture.md has the derivation.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from .._kernels.sums cimport Query, Sums, no_sums
from .penalty cimport Terms, growth, is_pinned, least_slope, proximal_step

cdef double LIMIT = 0.5  # No score moves further, which keeps every q a probability.
cdef double ROUNDING = 16 * DBL_EPSILON  # Of a long sum, beside the sum of its terms' sizes.


cdef int certify(
    const Point *point, Loss loss, Penalty penalty, Evaluator rows, const double *shift,
    Certificate *out,
) except -1 nogil:
    """With q = p + (∂p/∂z) x·shift on `rows`, which are some of the problem's, and q = p elsewhere.

    The point's gradient must be in float64.
    """
    cdef Py_ssize_t n_scores = penalty.n_scores, i, j, k
    cdef Sums sums = no_sums()
    cdef bint is_whole
    sums.product, sums.diagonal, rows.use_float32 = out.product, out.diagonal, False
    rows.evaluate(Query(point.theta, shift, LIMIT), &sums)
    out.divergence, out.is_interior = sums.divergence, sums.movement < LIMIT
    for j from 0 <= j < (penalty.n_params if n_scores > 1 else 0) by n_scores:
        is_whole = True
        for k in range(j, j + n_scores):
            out.slopes[k] = point.gradient[k] + out.product[k]
            out.slopes[k] -= penalty.terms.l2[k] * point.theta[k]
            is_whole &= not is_pinned(&penalty.terms, k)
        if is_whole and penalty.terms.l2[j] == 0:
            loss.remove_shift(out.slopes + j, out.diagonal + j)
    for i in range(penalty.n_params):
        if n_scores == 1 or penalty.terms.l2[i]:
            out.slopes[i] = point.gradient[i] + out.product[i]
        # By Cauchy and Schwarz, a slope's terms add up to about √(curvature · loss) in size.
        out.slack[i] = ROUNDING * sqrt(out.diagonal[i]) * sqrt(point.loss)
    out.gap = duality_gap(point, penalty, out.slopes, out.slack, sums.divergence)
    out.gap += ROUNDING / 4 * point.value
    if point.is_float32 or not isfinite(out.gap + sums.movement):
        out.gap = INFINITY
    return 0


cdef inline double beyond_slack(
    const Terms *terms, Py_ssize_t i, double theta, double slope, double slack
) noexcept nogil:
    return slope - min(max(least_slope(terms, i, theta, slope), -slack), slack)


cdef double duality_gap(
    const Point *point, Penalty penalty, const double *slopes, const double *slack,
    double divergence,
) noexcept nogil:
    """`slopes` are l2 θ - v, and each may be moved towards optimality by its `slack`.

    Under L1 alone, R* is finite only where |v| ≤ l1. So q is drawn towards y, which scales v, and
    by convexity adds at most the same share of the loss to the divergence.
    """
    cdef const Terms *terms = &penalty.terms
    cdef const double *theta = point.theta
    cdef double excess = 0, total = 0, slope, step
    cdef Py_ssize_t i
    if penalty.is_smooth:
        for i in range(penalty.n_params):
            slope = fabs(slopes[i]) - slack[i]
            if not (slope <= 0 or is_pinned(terms, i)):
                total += slope * slope / terms.l2[i]
        return divergence + total / 2
    if penalty.is_grouped:
        return divergence + penalty.group_gap(theta, slopes, slack, point.loss)

    for i in range(penalty.n_params):
        if terms.l2[i] == 0 and fabs(slopes[i]) > terms.l1[i] > 0:
            slope = beyond_slack(terms, i, theta[i], slopes[i], slack[i])
            if theta[i] < terms.upper[i] if slope < 0 else theta[i] > terms.lower[i]:
                excess = max(excess, 1 - terms.l1[i] / fabs(slope) + 2 * DBL_EPSILON)
    for i in range(penalty.n_params):
        if theta[i] == 0 and fabs(slopes[i]) <= terms.l1[i]:
            continue
        slope = beyond_slack(terms, i, theta[i], slopes[i], slack[i])
        slope += excess * (terms.l2[i] * theta[i] - slope)
        step = proximal_step(terms, i, theta[i], slope, terms.l2[i])
        if not isfinite(step + slope):
            return INFINITY
        total += max(
            -step * (slope + terms.l2[i] * step / 2) - terms.l1[i] * growth(theta[i], step), 0
        )
    return divergence + excess * point.loss + total
