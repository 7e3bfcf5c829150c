from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport uint8_t

cdef struct Terms:
    # One entry for each coefficient. A smooth penalty has no `l1`, `lower` or `upper`.
    const double *l2
    const double *l1
    const double *lower
    const double *upper
    const uint8_t *pinned  # Those that stay at zero, or NULL for none.
    # For each feature, whether only L2 feels a shift of all its classes. NULL with one score.
    const uint8_t *shiftable


cdef class Penalty:
    cdef Terms terms
    cdef readonly Py_ssize_t n_features, n_scores, n_params
    cdef readonly object l2, l1, lower, upper, pinned, shiftable, shape
    cdef readonly bint is_smooth

    # Its value.
    cdef double add(self, const double *theta, double *gradient, int threads) except? -1 nogil
    cdef double l1_change(
        self, const double *theta, const double *step, double length
    ) noexcept nogil

    # Its part in a proof.
    cdef double add_gap_share(
        self, double divergence, const double *theta, const double *slopes, const double *slack,
        double loss,
    ) noexcept nogil
    cdef bint has_first_order_gap(self) noexcept nogil
    cdef bint hold_for_proof(
        self, const double *theta, uint8_t *held, double *targets
    ) noexcept nogil
    cdef bint release_for_proof(
        self, const double *theta, const double *slopes, uint8_t *held, double *targets
    ) noexcept nogil

    # Its part in a step.
    cdef int advance(
        self, const double *theta, const double *step, double length, double *out, int threads
    ) except -1 nogil
    cdef bint lets_steps_stretch(self) noexcept nogil
    cdef bint lets_classes_shift(self) noexcept nogil
    cdef void centre_classes(self, double *step) noexcept nogil
    cdef void shift_classes(self, const double *theta, double *step) noexcept nogil
    cdef void make_feasible(self, double *theta) noexcept nogil


cdef inline double l2_slope(const Terms *terms, Py_ssize_t i, double theta) noexcept nogil:
    """The slope of the L2 part, which is centred on zero."""
    return terms.l2[i] * theta


cdef inline double drawn_towards_labels(
    const Terms *terms, Py_ssize_t i, double theta, double slope, double share
) noexcept nogil:
    """A slope after q has moved this share of the way to y, where only L2's part would be left."""
    return slope + share * (l2_slope(terms, i, theta) - slope)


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
    cdef bint lacks_l1 = terms.l1 == NULL or terms.l1[i] == 0
    return terms.l2[i] == 0 and lacks_l1 and not is_pinned(terms, i)


cdef inline bint can_diverge(const Terms *terms, Py_ssize_t i) noexcept nogil:
    """Whether neither a penalty nor two bounds keep a coefficient finite."""
    if not is_unpenalised(terms, i):
        return False
    return terms.upper == NULL or terms.upper[i] - terms.lower[i] == INFINITY


cdef inline double growth(double theta, double step) noexcept nogil:
    """|theta + step| - |theta|, with the digits of a small step."""
    cdef double after = theta + step
    if after * theta > 0:
        return copysign(1, after) * step
    return fabs(after) - fabs(theta)


cdef inline bint is_at_corner(const Terms *terms, Py_ssize_t i, double theta) noexcept nogil:
    """Whether a coefficient is at a bound, or at the zero of its L1."""
    if terms.l1 == NULL:
        return is_pinned(terms, i)
    cdef bint is_inside = terms.lower[i] < theta < terms.upper[i]
    return not is_inside or (theta == 0 and terms.l1[i] > 0)


cdef inline double least_slope(
    const Terms *terms, Py_ssize_t i, double theta, double slope
) noexcept nogil:
    """The subgradient nearest to zero, given the `slope` of the smooth part."""
    if terms.l1 == NULL:
        return 0 if is_pinned(terms, i) else slope
    cdef double l1 = terms.l1[i]
    if (theta != 0) & (terms.lower[i] < theta) & (theta < terms.upper[i]):
        return slope + copysign(l1, theta)  # A branch on the sign would often be mispredicted.
    cdef double rising = 0, falling = 0  # The slope on each side, where there is room to move.
    if theta < terms.upper[i]:
        rising = slope + (-l1 if theta < 0 else l1)
    if theta > terms.lower[i]:
        falling = slope + (l1 if theta > 0 else -l1)
    return min(rising, 0) + max(falling, 0)


cdef inline double proximal_step(
    const Terms *terms, Py_ssize_t i, double theta, double slope, double curvature
) noexcept nogil:
    """The e within bounds that minimises slope e + curvature e² / 2 + l1 |theta + e|."""
    cdef double step = -(slope + terms.l1[i]) / curvature  # If it ends above zero.
    if not step > -theta:
        step = -(slope - terms.l1[i]) / curvature  # If it ends below. Otherwise it ends at zero.
        step = step if step < -theta else -theta
    return min(max(step, terms.lower[i] - theta), terms.upper[i] - theta)
