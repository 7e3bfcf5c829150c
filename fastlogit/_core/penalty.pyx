"""Everything that is asked of the coefficients beside fitting the rows.

A penalty gives its value, its share of the duality gap, the coefficients that a proof holds, and
the name of its direction. Another kind overrides those, as `GroupPenalty` does. The proximal step
of this one is in penalty.pxd, where coordinate descent can inline it.
"""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite

from .._kernels.linalg cimport add_scaled, dot
from .._kernels.memory cimport buffer_of, doubles
from .._kernels.pool cimport over_slices

cnp.import_array()

cdef enum:
    BLOCK = 256  # Coefficients whose slopes are kept on the stack at a time.

cdef struct SliceTask:
    # The arguments of `add` or `advance`, for the threads that each take a slice.
    Terms terms
    const double *theta
    const double *step
    double length
    double *out


cdef class Penalty:
    """Σ l2 θ² / 2 + l1 |θ|, within bounds. Arrays are (features, scores), the intercept first.

    `limits` is (l1, lower, upper), or None for a smooth problem. Coefficients that are `pinned`
    stay at zero, whatever the bounds. A feature's strengths are the same in every class.
    """

    def __init__(self, l2 not None, limits=None, pinned=None):
        self.l2 = l2
        self.pinned = pinned
        self.is_smooth = limits is None
        self.shape = l2.shape
        self.n_features, self.n_scores = self.shape
        self.n_params = self.n_features * self.n_scores
        if limits is not None:
            self.l1, self.lower, self.upper = limits
            if pinned is not None:
                self.lower = np.where(pinned, 0.0, self.lower)
                self.upper = np.where(pinned, 0.0, self.upper)
        if self.n_scores > 1:
            # Softmax ignores a shift that all classes share, and L2 is least without one.
            self.shiftable = np.ones(self.n_features, bool) if pinned is None else ~pinned.any(1)
            if limits is not None:
                self.shiftable &= (self.is_unbounded() & (self.l1 == 0)).all(axis=1)
        self.terms = Terms(
            l2=doubles(l2, self.n_params),
            l1=doubles(self.l1, self.n_params),
            lower=doubles(self.lower, self.n_params),
            upper=doubles(self.upper, self.n_params),
            pinned=<const uint8_t *>buffer_of(pinned, cnp.NPY_BOOL, self.n_params),
            shiftable=<const uint8_t *>buffer_of(self.shiftable, cnp.NPY_BOOL, self.n_features),
        )

    cdef double add(self, const double *theta, double *gradient, int threads) except? -1 nogil:
        """Adds the gradient of the L2 part, and returns the value of the whole penalty."""
        cdef SliceTask task = SliceTask(self.terms, theta, NULL, 0, gradient)
        return over_slices(add_slice, &task, self.n_params, 1, threads)

    cdef double l1_change(
        self, const double *theta, const double *step, double length
    ) noexcept nogil:
        """How much the L1 part grows from theta to theta + length * step."""
        cdef double total = 0
        cdef Py_ssize_t i
        if self.is_smooth:
            return 0
        for i in range(self.n_params):
            total += self.terms.l1[i] * growth(theta[i], length * step[i])
        return total

    cdef double add_gap_share(
        self, double divergence, const double *theta, const double *slopes, const double *slack,
        double loss,
    ) noexcept nogil:
        """The duality gap: the rows' `divergence`, plus at least Σ [R(θ) + R*(v) - v θ].

        `slopes` are L2's slope minus v, and each may be moved towards optimality by its `slack`.
        Under L1 alone, R* is finite only where |v| ≤ l1. So q is drawn towards y, which scales v,
        and by convexity adds at most the same share of the `loss` to the divergence.
        """
        cdef Py_ssize_t n = self.n_params
        if self.is_smooth:
            return divergence + smooth_gap(&self.terms, n, slopes, slack)
        cdef double share = share_to_draw(&self.terms, n, theta, slopes, slack)
        return divergence + share * loss + cornered_gap(&self.terms, n, theta, slopes, slack, share)

    cdef bint has_first_order_gap(self) noexcept nogil:
        """Whether its share of the gap goes as the slopes' error, and not as the square of that."""
        return not self.is_smooth

    cdef bint hold_for_proof(
        self, const double *theta, uint8_t *held, double *targets
    ) noexcept nogil:
        """Marks the coefficients whose slopes a proof leaves alone: those at a corner.

        The others' slopes should cancel their `targets`. Returns False, and writes nothing, if the
        penalty has no corners.
        """
        cdef Py_ssize_t i
        if self.is_smooth:
            return False
        for i in range(self.n_params):
            held[i] = is_at_corner(&self.terms, i, theta[i])
            targets[i] = self.terms.l1[i] if theta[i] > 0 else -self.terms.l1[i]
        return True

    cdef bint release_for_proof(
        self, const double *theta, const double *slopes, uint8_t *held, double *targets
    ) noexcept nogil:
        """Frees those whose slopes would take them off their corners. Returns whether any would."""
        cdef bint has_released = False
        cdef double slope
        cdef Py_ssize_t i
        for i in range(self.n_params):
            if not held[i]:
                continue
            slope = least_slope(&self.terms, i, theta[i], slopes[i])
            if slope != 0:
                held[i] = False
                targets[i] = slope - slopes[i]
                has_released = True
        return has_released

    cdef int advance(
        self, const double *theta, const double *step, double length, double *out, int threads
    ) except -1 nogil:
        """out = theta + length * step. A step to a bound lands on it exactly."""
        cdef SliceTask task = SliceTask(self.terms, theta, step, length, out)
        return <int>over_slices(advance_slice, &task, self.n_params, 1, threads)

    cdef bint lets_steps_stretch(self) noexcept nogil:
        """Whether a step may be lengthened. One that ends at a corner would pass it."""
        return self.is_smooth

    cdef bint lets_classes_shift(self) noexcept nogil:
        """Whether steps may shift all of a feature's classes, which `centre_classes` would undo."""
        return not self.is_smooth

    cdef void centre_classes(self, double *step) noexcept nogil:
        """Takes out the shift that a feature's classes share, wherever only L2 would feel it."""
        cdef Py_ssize_t j
        if self.terms.shiftable == NULL:
            return
        for j in range(self.n_features):
            if self.terms.shiftable[j]:
                centre_feature(step + j * self.n_scores, self.n_scores)

    cdef void shift_classes(self, const double *theta, double *step) noexcept nogil:
        """Adds to each feature's step the shift, free to softmax, that lowers its L1 the most."""
        cdef Py_ssize_t n_scores = self.n_scores, j
        if n_scores == 1:
            return
        self.centre_classes(step)
        for j in range(self.n_features):
            if self.terms.l1[j * n_scores] == 0:
                continue
            for _ in range(n_scores):
                if not shift_to_next_zero(&self.terms, theta, step, j * n_scores, n_scores):
                    break

    cdef void make_feasible(self, double *theta) noexcept nogil:
        cdef Py_ssize_t i
        if self.terms.pinned != NULL:
            for i in range(self.n_params):
                if self.terms.pinned[i]:
                    theta[i] = 0
        if not self.is_smooth:
            for i in range(self.n_params):
                theta[i] = min(max(theta[i], self.terms.lower[i]), self.terms.upper[i])
        self.centre_classes(theta)

    def project(self, theta):
        """A nearby point that meets the constraints."""
        theta = np.array(theta, np.float64, order="C")
        self.make_feasible(doubles(theta, self.n_params))
        return theta

    def value(self, theta not None):
        unused = np.zeros(self.n_params)
        return self.add(doubles(theta, self.n_params), doubles(unused, self.n_params), 1)

    def kkt_ratio(self, theta not None, gradient not None):
        """Each feature's slope as a multiple of its L1; infinite if it is nonzero or has none."""
        if self.is_smooth:
            raise ValueError("A smooth penalty has no L1.")
        result = np.zeros(self.n_features)
        cdef const double *x = doubles(theta, self.n_params)
        cdef const double *g = doubles(gradient, self.n_params)
        cdef double *out = doubles(result, self.n_features)
        cdef Terms terms = self.terms
        cdef Py_ssize_t i, j
        cdef double slope
        for j in range(self.n_features):
            for i in range(j * self.n_scores, (j + 1) * self.n_scores):
                if x[i] != 0 or terms.l1[i] == 0:
                    if not is_pinned(&terms, i):
                        out[j] = INFINITY
                else:  # A slope counts only if the bounds leave room to follow it.
                    slope = max(-g[i] * (terms.upper[i] > 0), g[i] * (terms.lower[i] < 0))
                    out[j] = max(out[j], slope / terms.l1[i])
        return result

    def direction_name(self, bint has_only_diagonal):
        """Which of the solver's `DIRECTIONS` minimises it, under a Hessian or only its diagonal."""
        if self.is_smooth:
            return "newton"
        return "orthant" if has_only_diagonal else "proximal"

    def features_to_correct(self, theta, gradient, double margin):
        """For a full proof: those in the model, or with a slope within `margin` of their L1."""
        if self.is_smooth:
            return np.arange(self.n_features)
        is_free = self.kkt_ratio(theta, gradient) > 1 - margin
        is_free[0] = True
        return np.flatnonzero(is_free)

    def entry_slopes(self, gradient, sizes, double l1_ratio):
        """Penalised features' slopes, in units of their `sizes`, of which `l1_ratio` is L1.

        A path leaves zero where its strength times `l1_ratio` falls under the largest.
        """
        is_penalised = sizes > 0
        return abs(gradient).max(axis=1)[is_penalised] / sizes[is_penalised]

    def keep_support(self, moved, theta):
        """`moved`, with zero wherever L1 would keep theta from leaving zero or passing it."""
        if self.is_smooth:
            return moved
        return moved * ((moved * theta > 0) | (self.l1 == 0))

    @property
    def is_coordinatewise(self):
        """Whether it is a sum of terms that each have one coefficient."""
        return True

    @property
    def suits_coordinate_descent(self):
        """Whether it has corners, and each coefficient meets its own alone."""
        return self.is_coordinatewise and not self.is_smooth

    @property
    def lets_proofs_correct_all(self):
        """Whether a proof can correct the slope of every coefficient that is in the model."""
        return True

    @property
    def limits(self):
        return None if self.is_smooth else (self.l1, self.lower, self.upper)

    @property
    def is_plain(self):
        """Whether the fit is plain maximum likelihood."""
        cdef Py_ssize_t i
        for i in range(self.n_params):
            if self.terms.l2[i]:
                return False
        return self.is_smooth

    @property
    def is_ridge(self):
        """Whether it is L2 alone, at one strength for all columns."""
        l2 = self.l2[1:, 0]
        return bool(self.is_smooth and len(l2) and l2.min() == l2.max() > 0)

    def like(self, l2, limits, pinned, features=slice(None)):
        """Another of its kind, for these of its features."""
        return Penalty(l2, limits, pinned)

    def group_norms(self, values):
        """For each feature, the largest of its `values` over its L1."""
        sizes = abs(values)  # NumPy is slow to reduce rows of one item.
        return (sizes.max(axis=1) if sizes.shape[1] > 1 else sizes[:, 0]) / self.l1[:, 0]

    def pin(self, where):
        pinned = np.zeros(self.shape, bool) if self.pinned is None else self.pinned.copy()
        pinned[where] = True
        return self.like(self.l2, self.limits, pinned)

    def unbound(self, where):
        """Without the bounds of some coefficients."""
        if self.is_smooth:
            return self
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[where], upper[where] = -INFINITY, INFINITY
        return self.like(self.l2, (self.l1, lower, upper), self.pinned).simplified()

    def scaled(self, strength):
        limits = None if self.is_smooth else (self.l1 * strength, self.lower, self.upper)
        scaled = self.like(self.l2 * strength, limits, self.pinned)
        return scaled if strength else scaled.simplified()

    def simplified(self):
        """As a smooth penalty, if it is one."""
        if self.is_smooth or self.l1.any() or not self.is_unbounded()[self.is_movable()].all():
            return self
        return Penalty(self.l2, None, self.pinned)

    def select(self, features):
        limits = self.limits and [array.take(features, 0) for array in self.limits]
        pinned = None if self.pinned is None else self.pinned.take(features, 0)
        return self.like(self.l2.take(features, 0), limits, pinned, features)

    def is_movable(self):
        return np.ones(self.shape, bool) if self.pinned is None else ~self.pinned

    def is_unbounded(self):
        if self.is_smooth:
            return np.ones(self.shape, bool)
        return (self.lower == -INFINITY) & (self.upper == INFINITY)

    def is_unpenalised(self):
        free = self.l2 == 0 if self.is_smooth else (self.l2 == 0) & (self.l1 == 0)
        return free if self.pinned is None else free & ~self.pinned

    def may_diverge(self):
        """The coefficients that neither a penalty nor two bounds keep finite."""
        free = self.is_unpenalised()
        return free if self.is_smooth else free & (self.upper - self.lower == INFINITY)


cdef double add_slice(void *argument, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef SliceTask task = (<SliceTask *>argument)[0]
    cdef double block[BLOCK]
    cdef double total = 0
    cdef Py_ssize_t first = start, count, i
    while first < stop:
        count = min(BLOCK, stop - first)
        for i in range(count):
            block[i] = l2_slope(&task.terms, first + i, task.theta[first + i])
        add_scaled(task.out + first, 1, block, count)
        total += dot(block, task.theta + first, count) / 2
        if task.terms.l1 != NULL:
            for i in range(count):
                block[i] = fabs(task.theta[first + i])
            total += dot(block, task.terms.l1 + first, count)
        first += count
    if task.terms.pinned != NULL:
        for i in range(start, stop):
            task.out[i] *= not task.terms.pinned[i]  # Not assigned, so that a NaN in X still shows.
    return total


cdef double advance_slice(void *argument, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef SliceTask task = (<SliceTask *>argument)[0]
    cdef double theta, move, lower, upper
    cdef Py_ssize_t i
    if task.terms.lower == NULL:
        for i in range(start, stop):
            task.out[i] = task.theta[i] + task.length * task.step[i]
        return 0
    for i in range(start, stop):
        theta, move = task.theta[i], task.length * task.step[i]
        lower, upper = task.terms.lower[i], task.terms.upper[i]
        if move <= lower - theta:
            task.out[i] = lower
        elif move >= upper - theta:
            task.out[i] = upper
        else:
            task.out[i] = theta + move
    return 0


cdef bint shift_to_next_zero(
    const Terms *terms, const double *theta, double *step, Py_ssize_t first, Py_ssize_t n_scores
) noexcept nogil:
    """Shifts one feature's classes downhill until one more is zero. Returns whether that paid."""
    cdef double slope = 0, distance = INFINITY, after, bound
    cdef Py_ssize_t nearest = -1, i
    for i in range(first, first + n_scores):
        after = theta[i] + step[i]
        slope += l2_slope(terms, i, after)
        slope += terms.l1[i] * ((after > 0) - (after < 0))
    cdef double side = 1 if slope > 0 else -1  # The classes on this side move towards zero.
    cdef double fall = fabs(slope)  # Of the penalty, for each unit of the shift.
    for i in range(first, first + n_scores):
        after = side * (theta[i] + step[i])
        fall -= terms.l1[i] * (after == 0)  # It would leave zero.
        if 0 < after < distance:
            distance, nearest = after, i
        bound = terms.lower[i] if side > 0 else -terms.upper[i]
        if bound > -INFINITY:
            return False
    # The penalty must still be falling at the end, by more than a tie's rounding.
    if not fall > terms.l1[first] / 2 + distance * n_scores * terms.l2[first]:
        return False
    for i in range(first, first + n_scores):
        step[i] = -theta[i] if i == nearest else step[i] - side * distance
    return True


cdef double smooth_gap(
    const Terms *terms, Py_ssize_t n, const double *slopes, const double *slack
) noexcept nogil:
    """Σ slope² / 2 l2, which is infinite if a coefficient with no L2 has a slope."""
    cdef double total = 0, slope
    cdef Py_ssize_t i
    for i in range(n):
        slope = fabs(slopes[i]) - slack[i]
        if slope <= 0 or is_pinned(terms, i):
            continue
        total += slope * slope / terms.l2[i]
    return total / 2


cdef inline double beyond_slack(
    const Terms *terms, Py_ssize_t i, double theta, double slope, double slack
) noexcept nogil:
    """The slope, moved by at most `slack` towards one at which theta would be optimal."""
    return slope - min(max(least_slope(terms, i, theta, slope), -slack), slack)


cdef double share_to_draw(
    const Terms *terms, Py_ssize_t n, const double *theta, const double *slopes,
    const double *slack,
) noexcept nogil:
    """How far q must go towards y, for each slope that only L1 opposes to be within it."""
    cdef double share = 0, slope
    cdef double rounding = 2 * DBL_EPSILON  # Of the share itself, and of its use.
    cdef bint has_room
    cdef Py_ssize_t i
    for i in range(n):
        if terms.l2[i] == 0 and fabs(slopes[i]) > terms.l1[i] > 0:
            slope = beyond_slack(terms, i, theta[i], slopes[i], slack[i])
            has_room = theta[i] < terms.upper[i] if slope < 0 else theta[i] > terms.lower[i]
            if has_room:
                share = max(share, 1 - terms.l1[i] / fabs(slope) + rounding)
    return share


cdef double cornered_gap(
    const Terms *terms, Py_ssize_t n, const double *theta, const double *slopes,
    const double *slack, double share,
) noexcept nogil:
    """Each coefficient's term is what it would gain by moving alone, if the loss were linear."""
    cdef double total = 0, slope, step, gain
    cdef Py_ssize_t i
    for i in range(n):
        if theta[i] == 0 and fabs(slopes[i]) <= terms.l1[i]:
            continue
        slope = beyond_slack(terms, i, theta[i], slopes[i], slack[i])
        slope = drawn_towards_labels(terms, i, theta[i], slope, share)
        step = proximal_step(terms, i, theta[i], slope, terms.l2[i])
        if not isfinite(step + slope):
            return INFINITY
        gain = -step * (slope + terms.l2[i] * step / 2) - terms.l1[i] * growth(theta[i], step)
        total += max(gain, 0)
    return total
