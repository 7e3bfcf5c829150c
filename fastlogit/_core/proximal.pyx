"""Proximal Newton steps (Lee, Sun and Saunders, 2014), which solve

    min  g·d + d·M d / 2 + Σ l1 |θ + d|,  within bounds.

Coordinate descent finds which coefficients are at zero or at a bound. Where columns are
correlated it would crawl from there, so the others are then solved for together.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from .._kernels.linalg cimport add_scaled, delete_row, dot, solve
from .._kernels.pool cimport account
from .directions cimport Direction, Position
from .evaluator cimport Evaluator
from .krylov cimport ConjugateGradients
from .preconditioner cimport Coordinates, Dense, Preconditioner
from .penalty cimport Penalty, Terms, growth, proximal_step

cdef enum:
    MAX_ROUNDS = 200  # With a matrix: of sweeps, each followed by a solve.
    # A round's sweeps may cost about as much as the factorisation that follows them.
    LEAST_SWEEPS = 3
    COEFFICIENTS_PER_SWEEP = 16
    MAX_CUTS = 12  # Of a step that meets corners.
    REFINING_PRODUCTS = 60  # Of conjugate gradients, for a matrix that has lost its digits.
    # Without a matrix, a new point costs little more than a sweep, so a step gets little work.
    SPARSE_ROUNDS = 3
    SPARSE_SWEEPS = 5
    SPARSE_PRODUCTS = 15

cdef struct Subproblem:
    # The minimisation above, at one point.
    Terms terms
    const double *theta
    const double *gradient
    double *step  # d, so far,
    double gain  # and how far it lowers what is minimised.

cdef double SLOW_SWEEP = 0.7  # One that gains this share of the last one's gain is crawling.

# With a matrix. The shares are of the step's whole gain.
cdef double EXACT_WITHIN = 100  # A step that gains under so many goals may be the last.
cdef double ROUNDING_SHARE = 1e-12  # A sweep that gains less has found only rounding.
cdef double ROUGH_REST = 1e-4  # An earlier step may leave this to further sweeps,
cdef double ROUGH_ROUND = 0.97  # or end at a round that finds this already gained.
cdef double LEAST_OBSERVED = 1e-3  # Of the expected curvature. BFGS skips a step that met less.

# Without one.
cdef double SPARSE_REST = 1e-3  # Sweeps are enough once one gains this share of the first,
cdef double FAST_SWEEP = 0.2  # and at most this share of the last.
cdef double SPARSE_ROUND = 0.2  # A round that adds a smaller share of the gain is the last.
cdef double SPARSE_FORCING = 0.01  # The share of r·M⁻¹r that conjugate gradients may leave.
cdef double FAIR_GAIN = 0.1  # The share of what its slope promises that their step must gain,
cdef double CUT = 0.4  # or else it is cut to this share.

# Under a small gain, beside the objective, each step should gain far less than the last. One that
# gains a larger share of that is a sign of trouble.
cdef double CRAWL_GAIN = 1e-7  # These bring a factorisation forward,
cdef double CRAWL_SHARE = 0.2
cdef double STALL_GAIN = 1e3 * CRAWL_GAIN  # and these have a doubtful matrix's steps refined.
cdef double STALL_SHARE = 0.5
cdef double LOST_DIGITS = 1e-11  # A relative pivot under which a matrix misjudges some direction.
cdef double REFINING_FORCING = 1e-8


cdef inline bint is_free(Subproblem *model, Py_ssize_t i) noexcept nogil:
    """Whether a coefficient is away from every corner of the penalty."""
    cdef double theta = model.theta[i], step = model.step[i]
    if step == -theta and model.terms.l1[i] != 0:
        return False
    return model.terms.lower[i] - theta < step < model.terms.upper[i] - theta


cdef inline double corner_ahead(Subproblem *model, Py_ssize_t i, double direction) noexcept nogil:
    """The step at which coordinate i, moving this way, meets zero or a bound."""
    cdef double theta = model.theta[i]
    cdef double limit = model.terms.upper[i] if direction > 0 else model.terms.lower[i]
    if model.terms.l1[i] and (theta + model.step[i]) * direction < 0:
        limit = min(limit, 0) if direction > 0 else max(limit, 0)
    return limit - theta


cdef class Proximal(Direction):
    """It needs `Coordinates`. A `Dense` preconditioner that is not exact gets BFGS updates."""

    cdef Subproblem model
    cdef ConjugateGradients krylov
    cdef uint8_t *held  # The coefficients that the step so far leaves at a corner.
    cdef double *room  # Four vectors, which each method names for itself.
    cdef bint is_crawling  # By the last step's gain: see CRAWL_GAIN.
    cdef bint has_stalled  # By that of any step since the last fresh start: see STALL_GAIN.

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        self.krylov = ConjugateGradients(self.n)
        self.held = <uint8_t *>self.reserve(self.n)
        self.room = self.vector(4 * self.n)
        self.model = Subproblem(
            terms=penalty.terms, theta=NULL, gradient=NULL, step=self.step, gain=0
        )

    cdef bint suits(self, Preconditioner preconditioner) except -1:
        return self.penalty.suits_coordinate_descent and isinstance(preconditioner, Coordinates)

    cdef inline double move(
        self, Coordinates preconditioner, Py_ssize_t i, double slope, double step
    ) noexcept nogil:
        """Sets one coordinate of the step, and returns what that gains."""
        cdef Subproblem *model = &self.model
        cdef double change = step - self.step[i]
        cdef double gain = -(
            change * (slope + change * preconditioner.diagonal[i] / 2)
            + model.terms.l1[i] * growth(model.theta[i] + self.step[i], change)
        )
        self.step[i] = step
        model.gain += gain
        preconditioner.move(i, change)
        return gain

    cdef double sweep(self, Coordinates preconditioner, bint *support_changed) noexcept nogil:
        """One round of coordinate descent. Returns what it gains."""
        cdef Subproblem *model = &self.model
        cdef const Terms *terms = &model.terms
        cdef double gain = 0, curvature, theta, slope, step
        cdef bint was_free
        cdef Py_ssize_t i
        support_changed[0] = False
        for i in range(self.n):
            curvature, theta = preconditioner.diagonal[i], model.theta[i]
            if curvature < 0:  # The preconditioner says that it should not move.
                continue
            slope = model.gradient[i] + preconditioner.response(i)
            if self.step[i] == -theta and fabs(slope) <= terms.l1[i]:
                continue
            if curvature > 0:
                step = proximal_step(terms, i, theta, slope - curvature * self.step[i], curvature)
            else:  # The loss ignores this coefficient.
                step = proximal_step(terms, i, theta, 0, 0) if terms.l1[i] else 0
            if step != self.step[i]:
                was_free = is_free(model, i)
                gain += self.move(preconditioner, i, slope, step)
                support_changed[0] |= was_free != is_free(model, i)
        return gain

    cdef int hold_corners(self, Coordinates preconditioner, double *downhill) except -1 nogil:
        """Also gives the other coefficients' slopes, negated."""
        cdef Subproblem *model = &self.model
        cdef double l1, pull
        cdef Py_ssize_t i
        for i in range(self.n):
            self.held[i] = not is_free(model, i)
            downhill[i] = 0
            if not self.held[i]:
                l1 = model.terms.l1[i]
                pull = l1 if model.theta[i] + self.step[i] > 0 else -l1
                downhill[i] = -model.gradient[i] - preconditioner.response(i) - pull
        return preconditioner.hold(self.held)

    cdef int solve_free(self, Coordinates preconditioner, Evaluator evaluator) except -1 nogil:
        """Minimises over the free coefficients. Returns whether it surely got there."""
        self.hold_corners(preconditioner, self.room)
        if preconditioner.factorise(self.is_crawling):
            return self.solve_by_factor(preconditioner)
        return self.solve_by_products(preconditioner, evaluator)

    cdef int solve_by_factor(self, Coordinates preconditioner) except -1 nogil:
        """Each coefficient is held at the corner that it meets, and the others are aimed again."""
        cdef double *downhill = self.room
        cdef double *direction = self.room + self.n
        cdef double *position = self.room + 2 * self.n
        cdef double *corners = self.room + 3 * self.n
        cdef double fraction, reach
        cdef Py_ssize_t count = preconditioner.n_free, blocker, a, i
        for a in range(count):
            downhill[a] = downhill[preconditioner.free[a]]
            position[a] = self.step[preconditioner.free[a]]
        for _ in range(count):
            memcpy(direction, downhill, count * sizeof(double))
            solve(preconditioner.factor, count, direction)
            fraction, blocker = 1, -1
            for a in range(count):
                if direction[a] != 0:
                    corners[a] = corner_ahead(&self.model, preconditioner.free[a], direction[a])
                    reach = (corners[a] - position[a]) / direction[a]
                    if reach < fraction:
                        fraction, blocker = max(reach, 0), a
            add_scaled(position, fraction, direction, count)
            if blocker < 0:
                break
            position[blocker] = corners[blocker]
            preconditioner.n_free = -1  # Its factor is about to lose a row.
            memcpy(direction, downhill, count * sizeof(double))
            add_scaled(downhill, -fraction, direction, count)
            delete_row(preconditioner.factor, count, count, blocker)
            account(20.0 * count * count)
        for a in range(count):
            i = preconditioner.free[a]
            slope = self.model.gradient[i] + preconditioner.response(i)
            self.move(preconditioner, i, slope, position[a])
        return True

    cdef int solve_by_products(
        self, Coordinates preconditioner, Evaluator evaluator
    ) except -1 nogil:
        """Conjugate gradients, and a search along their projection (Moré and Toraldo, 1991)."""
        cdef Subproblem *model = &self.model
        cdef Py_ssize_t n = self.n, i
        cdef double *downhill = self.room
        cdef double *direction = self.room + n
        cdef double *change = self.room + 2 * n
        cdef double *product = self.room + 3 * n
        cdef double corner, reach, promised, gain, length = 1
        self.krylov.solve(
            evaluator,
            preconditioner,
            model.theta,
            downhill,
            SPARSE_FORCING,
            SPARSE_PRODUCTS,
            direction,
        )
        for _ in range(MAX_CUTS):
            for i in range(n):
                reach = corner_ahead(model, i, direction[i]) - self.step[i]
                change[i] = length * direction[i]
                if fabs(reach) < fabs(change[i]):
                    change[i] = reach
            preconditioner.multiply(evaluator, model.theta, change, product)
            promised = dot(downhill, change, n)
            gain = promised - dot(change, product, n) / 2
            if gain > FAIR_GAIN * promised > 0:
                break
            length *= CUT
        else:
            return False
        for i in range(n):
            if change[i] == 0:
                continue
            corner = corner_ahead(model, i, direction[i])
            if change[i] == corner - self.step[i]:  # It must land there exactly.
                self.step[i] = corner
            else:
                self.step[i] += change[i]
            preconditioner.move(i, change[i])
        model.gain += gain
        return False

    cdef int refine(self, Dense preconditioner, Evaluator evaluator) except -1 nogil:
        """Corrects the step by the rows' own products. Returns whether it met a corner."""
        cdef Subproblem *model = &self.model
        cdef Py_ssize_t n = self.n, blocker = -1, i
        cdef double *downhill = self.room
        cdef double *direction = self.room + n
        cdef double fraction = 1, corner = 0, reach
        preconditioner.multiply(evaluator, model.theta, self.step, preconditioner.responses)
        model.gain = -(
            dot(model.gradient, self.step, n) + dot(preconditioner.responses, self.step, n) / 2
            + self.penalty.l1_change(model.theta, self.step, 1)
        )
        self.hold_corners(preconditioner, downhill)
        self.krylov.solve(
            evaluator,
            preconditioner,
            model.theta,
            downhill,
            REFINING_FORCING,
            REFINING_PRODUCTS,
            direction,
        )
        for i in range(n):
            reach = (corner_ahead(model, i, direction[i]) - self.step[i]) / direction[i]
            if direction[i] and reach < fraction:
                fraction, blocker = max(reach, 0), i
        if blocker >= 0:
            corner = corner_ahead(model, blocker, direction[blocker])
        add_scaled(self.step, fraction, direction, n)
        if blocker >= 0:
            self.step[blocker] = corner
        model.gain += fraction * (1 - fraction / 2) * dot(downhill, direction, n)
        return blocker >= 0

    cdef int minimise_dense(self, Dense preconditioner, double small_gain) except -1 nogil:
        """Far from the optimum a step need not be exact. Under `small_gain` it is."""
        cdef Subproblem *model = &self.model
        cdef double gain, previous, before = 0
        cdef bint support_changed, is_solved = False
        cdef Py_ssize_t sweeps
        for _ in range(MAX_ROUNDS):
            previous = INFINITY
            for sweeps in range(LEAST_SWEEPS + self.n // COEFFICIENTS_PER_SWEEP):
                gain = self.sweep(preconditioner, &support_changed)
                account(10.0 * self.n * self.n)
                if gain == 0:
                    return 0
                if is_solved and (not support_changed or gain <= ROUNDING_SHARE * model.gain):
                    return 0  # The sweep has confirmed the solve.
                is_solved = False
                # If gains go on falling at this rate, gain · previous / (previous - gain) is left.
                if sweeps > 0 and gain * previous <= ROUGH_REST * model.gain * (previous - gain):
                    if model.gain > small_gain:
                        return 0
                    break
                if gain > SLOW_SWEEP * previous and not support_changed:
                    break
                previous = gain
            if model.gain > small_gain and before > ROUGH_ROUND * model.gain:
                return 0
            before = model.gain
            is_solved = self.solve_free(preconditioner, None)
        return 0

    cdef int minimise_sparse(self, Coordinates preconditioner, Evaluator evaluator) except -1 nogil:
        cdef double gain, previous, before, first = -1
        cdef bint support_changed
        for _ in range(SPARSE_ROUNDS):
            before = self.model.gain
            previous = INFINITY
            for _ in range(SPARSE_SWEEPS):
                gain = self.sweep(preconditioner, &support_changed)
                if first < 0:
                    first = gain
                if gain <= SPARSE_REST * first and gain < FAST_SWEEP * previous:
                    return 0
                if gain > SLOW_SWEEP * previous:
                    break
                previous = gain
            self.solve_free(preconditioner, evaluator)
            if self.model.gain - before <= SPARSE_ROUND * self.model.gain:
                break
        return 0

    cdef void update_bfgs(self, Position at, Dense preconditioner) noexcept nogil:
        cdef Py_ssize_t n = self.n, i
        cdef double *predicted = self.room
        cdef double *change = self.room + n
        for i in range(n):
            predicted[i] = at.length * dot(preconditioner.matrix + i * n, self.step, n)
            change[i] = at.point.gradient[i] - at.previous.gradient[i]
        cdef double expected = at.length * dot(predicted, self.step, n)
        cdef double observed = at.length * dot(change, self.step, n)
        if not observed > LEAST_OBSERVED * expected > 0:
            return
        for i in range(n):
            add_scaled(preconditioner.matrix + i * n, change[i] / observed, change, n)
            add_scaled(preconditioner.matrix + i * n, -predicted[i] / expected, predicted, n)
        preconditioner.n_free = -1  # Its factor is out of date.

    cdef void watch_gain(self, Position at) noexcept nogil:
        """Compares this step's gain with the last one's, which is still the `estimate`."""
        cdef double gain = self.model.gain, value = at.point.value
        if at.previous == NULL:
            self.is_crawling = self.has_stalled = False
            return
        self.is_crawling = CRAWL_SHARE * self.estimate < gain < CRAWL_GAIN * value
        if STALL_SHARE * self.estimate < gain < STALL_GAIN * value:
            self.has_stalled = True

    cdef int propose(
        self, Position at, Evaluator evaluator, Preconditioner preconditioner
    ) except -1 nogil:
        cdef Subproblem *model = &self.model
        cdef bint lacks_digits
        if at.previous and not preconditioner.is_exact and not preconditioner.follows:
            self.update_bfgs(at, <Dense>preconditioner)
        (<Coordinates>preconditioner).open_step(at.point)
        model.theta = at.point.theta
        model.gradient = at.point.gradient
        model.gain = 0
        memset(self.step, 0, self.n * sizeof(double))
        if preconditioner.follows:
            self.minimise_sparse(<Coordinates>preconditioner, evaluator)
        else:
            self.minimise_dense(<Dense>preconditioner, EXACT_WITHIN * at.goal)
            lacks_digits = preconditioner.is_exact and preconditioner.smallest_pivot < LOST_DIGITS
            if self.has_stalled and lacks_digits:
                for _ in range(MAX_CUTS):
                    if not self.refine(<Dense>preconditioner, evaluator):
                        break
        self.penalty.shift_classes(model.theta, self.step)
        self.watch_gain(at)
        self.estimate = fabs(model.gain)
        return 0
