from libc.math cimport copysign, fabs
from libc.stdint cimport uint8_t

cdef struct Terms:
    # One entry for each coefficient. A smooth penalty has no `l1`, `lower` or `upper`.
    const double *l2
    const double *l1
    const double *lower
    const double *upper
    const uint8_t *pinned  # Or NULL.
    const uint8_t *shiftable  # For each feature, or NULL.


cdef class Penalty:
    cdef Terms terms
    cdef readonly Py_ssize_t n_features, n_scores, n_params
    cdef readonly object l2, l1, lower, upper, pinned, shiftable, shape
    cdef readonly bint is_smooth, is_grouped

    cdef double add(self, const double *theta, double *gradient, int threads) except? -1 nogil
    cdef double l1_change(
        self, const double *theta, const double *step, double length
    ) noexcept nogil
    cdef int advance(
        self, const double *theta, const double *step, double length, double *out, int threads
    ) except -1 nogil
    cdef double group_gap(
        self, const double *theta, const double *slopes, const double *slack, double loss
    ) noexcept nogil
    cdef void centre_classes(self, double *step) noexcept nogil
    cdef void shift_classes(self, const double *theta, double *step) noexcept nogil
    cdef void make_feasible(self, double *theta) noexcept nogil


cdef inline void centre_feature(double *values, Py_ssize_t n_scores) noexcept nogil:
    cdef double mean = 0
    cdef Py_ssize_t k
    for k in range(n_scores):
        mean += values[k]
    mean /= n_scores
    for k in range(n_scores):
        values[k] -= mean


cdef inline bint is_pinned(const Terms *terms, Py_ssize_t i) noexcept nogil:
    return terms.pinned != NULL and terms.pinned[i]


cdef inline bint is_unpenalised(const Terms *terms, Py_ssize_t i) noexcept nogil:
    return terms.l2[i] == 0 and (terms.l1 == NULL or terms.l1[i] == 0) and not is_pinned(terms, i)


cdef inline double growth(double theta, double step) noexcept nogil:
    """|theta + step| - |theta|, with the digits of a small step."""
    cdef double after = theta + step
    if after * theta > 0:
        return copysign(1, after) * step
    return fabs(after) - fabs(theta)


cdef inline bint is_at_corner(const Terms *terms, Py_ssize_t i, double theta) noexcept nogil:
    if terms.l1 == NULL:
        return is_pinned(terms, i)
    return not terms.lower[i] < theta < terms.upper[i] or (theta == 0 and terms.l1[i] > 0)


cdef inline double least_slope(
    const Terms *terms, Py_ssize_t i, double theta, double slope
) noexcept nogil:
    """The subgradient nearest to zero, given the `slope` of the smooth part."""
    if terms.l1 == NULL:
        return 0 if is_pinned(terms, i) else slope
    cdef double l1 = terms.l1[i]
    if (theta != 0) & (terms.lower[i] < theta) & (theta < terms.upper[i]):
        return slope + copysign(l1, theta)  # A branch on the sign would often be mispredicted.
    cdef double rising = slope + (-l1 if theta < 0 else l1) if theta < terms.upper[i] else 0
    cdef double falling = slope + (l1 if theta > 0 else -l1) if theta > terms.lower[i] else 0
    return min(rising, 0) + max(falling, 0)


cdef inline double proximal_step(
    const Terms *terms, Py_ssize_t i, double theta, double slope, double curvature
) noexcept nogil:
    """The e within bounds that minimises slope e + curvature e² / 2 + l1 |theta + e|."""
    cdef double step = -(slope + terms.l1[i]) / curvature
    if not step > -theta:
        step = -(slope - terms.l1[i]) / curvature
        step = step if step < -theta else -theta
    return min(max(step, terms.lower[i] - theta), terms.upper[i] - theta)
