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
from .metric cimport Coordinates, Dense, Metric
from .penalty cimport Penalty, Terms, growth, proximal_step

cdef enum:
    MAX_ROUNDS = 200
    MAX_CUTS = 12  # Of a step that meets corners.
    REFINING_PRODUCTS = 60
    # Without a matrix, a new point costs little more than a sweep, so a step gets little work.
    SPARSE_ROUNDS = 3
    SPARSE_SWEEPS = 5
    SPARSE_PRODUCTS = 15

cdef struct Model:
    Terms terms
    const double *theta
    const double *gradient
    double *step
    double gain

cdef double LOST_DIGITS = 1e-11  # A relative pivot under which a matrix misjudges some direction.
cdef double CRAWL = 1e-7  # Under this relative gain, steps should shrink quickly.


cdef inline bint is_free(Model *model, Py_ssize_t i) noexcept nogil:
    """Whether a coefficient is away from every corner of the penalty."""
    cdef double theta = model.theta[i], step = model.step[i]
    return (
        (step != -theta or model.terms.l1[i] == 0)
        and model.terms.lower[i] - theta < step < model.terms.upper[i] - theta
    )


cdef inline double corner_ahead(Model *model, Py_ssize_t i, double direction) noexcept nogil:
    """The step at which coordinate i, moving this way, meets zero or a bound."""
    cdef double theta = model.theta[i]
    cdef double limit = model.terms.upper[i] if direction > 0 else model.terms.lower[i]
    if model.terms.l1[i] and (theta + model.step[i]) * direction < 0:
        limit = min(limit, 0) if direction > 0 else max(limit, 0)
    return limit - theta


cdef class Proximal(Direction):
    """Under a metric with `Coordinates`. A `Dense` one that is not exact gets BFGS updates."""

    cdef Model model
    cdef ConjugateGradients krylov
    cdef uint8_t *held
    cdef double *room
    cdef bint is_crawling, has_crawled

    def __init__(self, Penalty penalty not None):
        super().__init__(penalty)
        self.held, self.krylov = <uint8_t *>self.reserve(self.n), ConjugateGradients(self.n)
        self.room = self.vector(4 * self.n)
        self.model = Model(penalty.terms, NULL, NULL, self.step, 0)

    cdef inline double move(
        self, Coordinates metric, Py_ssize_t i, double slope, double step
    ) noexcept nogil:
        """Sets one coordinate of the step, and returns what that gains."""
        cdef Model *model = &self.model
        cdef double change = step - self.step[i]
        cdef double gain = -(
            change * (slope + change * metric.diagonal[i] / 2)
            + model.terms.l1[i] * growth(model.theta[i] + self.step[i], change)
        )
        self.step[i], model.gain = step, model.gain + gain
        metric.move(i, change)
        return gain

    cdef double sweep(self, Coordinates metric, bint *support_changed) noexcept nogil:
        cdef Model *model = &self.model
        cdef const Terms *terms = &model.terms
        cdef double gain = 0, curvature, theta, slope, step
        cdef bint was_free
        cdef Py_ssize_t i
        support_changed[0] = False
        for i in range(self.n):
            curvature, theta = metric.diagonal[i], model.theta[i]
            if curvature < 0:
                continue
            slope = model.gradient[i] + metric.response(i)
            if self.step[i] == -theta and fabs(slope) <= terms.l1[i]:
                continue
            if curvature > 0:
                step = proximal_step(terms, i, theta, slope - curvature * self.step[i], curvature)
            else:  # The loss ignores this coefficient.
                step = proximal_step(terms, i, theta, 0, 0) if terms.l1[i] else 0
            if step != self.step[i]:
                was_free = is_free(model, i)
                gain += self.move(metric, i, slope, step)
                support_changed[0] |= was_free != is_free(model, i)
        return gain

    cdef int hold_corners(self, Coordinates metric, double *downhill) except -1 nogil:
        """Also gives the other coefficients' slopes, negated."""
        cdef Model *model = &self.model
        cdef Py_ssize_t i
        for i in range(self.n):
            self.held[i], downhill[i] = not is_free(model, i), 0
            if not self.held[i]:
                downhill[i] = -model.gradient[i] - metric.response(i) - (
                    model.terms.l1[i] if model.theta[i] + self.step[i] > 0 else -model.terms.l1[i]
                )
        return metric.hold(self.held)

    cdef int solve_free(self, Coordinates metric, Evaluator evaluator) except -1 nogil:
        """Minimises over the free coefficients. Returns whether it got there."""
        self.hold_corners(metric, self.room)
        if metric.factorise(self.is_crawling):
            return self.solve_by_factor(metric)
        return self.solve_by_products(metric, evaluator)

    cdef int solve_by_factor(self, Coordinates metric) except -1 nogil:
        """Each coefficient is held at the corner that it meets, and the others are aimed again."""
        cdef double *downhill = self.room
        cdef double *direction = self.room + self.n
        cdef double *position = self.room + 2 * self.n
        cdef double *corners = self.room + 3 * self.n
        cdef double fraction, reach
        cdef Py_ssize_t count = metric.n_free, blocker, a, i
        for a in range(count):
            downhill[a], position[a] = downhill[metric.free[a]], self.step[metric.free[a]]
        for _ in range(count):
            memcpy(direction, downhill, count * sizeof(double))
            solve(metric.factor, count, direction)
            fraction, blocker = 1, -1
            for a in range(count):
                if direction[a] != 0:
                    corners[a] = corner_ahead(&self.model, metric.free[a], direction[a])
                    reach = (corners[a] - position[a]) / direction[a]
                    if reach < fraction:
                        fraction, blocker = max(reach, 0), a
            add_scaled(position, fraction, direction, count)
            if blocker < 0:
                break
            position[blocker], metric.n_free = corners[blocker], -1
            memcpy(direction, downhill, count * sizeof(double))
            add_scaled(downhill, -fraction, direction, count)
            delete_row(metric.factor, count, count, blocker)
            account(20.0 * count * count)
        for a in range(count):
            i = metric.free[a]
            self.move(metric, i, self.model.gradient[i] + metric.response(i), position[a])
        return True

    cdef int solve_by_products(self, Coordinates metric, Evaluator evaluator) except -1 nogil:
        """Conjugate gradients, and a search along their projection (Moré and Toraldo, 1991)."""
        cdef Model *model = &self.model
        cdef Py_ssize_t n = self.n, i
        cdef double *downhill = self.room
        cdef double *direction = self.room + n
        cdef double *change = self.room + 2 * n
        cdef double *product = self.room + 3 * n
        cdef double room, gain, length = 1
        self.krylov.solve(
            evaluator, metric, model.theta, downhill, 0.01, SPARSE_PRODUCTS, direction
        )
        for _ in range(MAX_CUTS):
            for i in range(n):
                room = corner_ahead(model, i, direction[i]) - self.step[i]
                change[i] = length * direction[i]
                change[i] = room if fabs(room) < fabs(change[i]) else change[i]
            metric.multiply(evaluator, model.theta, change, product)
            gain = dot(downhill, change, n) - dot(change, product, n) / 2
            if gain > 0.1 * dot(downhill, change, n) > 0:
                for i in range(n):
                    if change[i]:
                        room = corner_ahead(model, i, direction[i])
                        self.step[i] = (
                            room if change[i] == room - self.step[i] else self.step[i] + change[i]
                        )
                        metric.move(i, change[i])
                model.gain += gain
                break
            length *= 0.4
        return 0

    cdef int refine(self, Dense metric, Evaluator evaluator) except -1 nogil:
        """Corrects the step by the rows' own products. Returns whether it met a corner."""
        cdef Model *model = &self.model
        cdef Py_ssize_t n = self.n, blocker = -1, i
        cdef double *downhill = self.room
        cdef double *direction = self.room + n
        cdef double fraction = 1, reach
        metric.multiply(evaluator, model.theta, self.step, metric.responses)
        model.gain = -(
            dot(model.gradient, self.step, n) + dot(metric.responses, self.step, n) / 2
            + self.penalty.l1_change(model.theta, self.step, 1)
        )
        self.hold_corners(metric, downhill)
        self.krylov.solve(
            evaluator, metric, model.theta, downhill, 1e-8, REFINING_PRODUCTS, direction
        )
        for i in range(n):
            reach = (corner_ahead(model, i, direction[i]) - self.step[i]) / direction[i]
            if direction[i] and reach < fraction:
                fraction, blocker = max(reach, 0), i
        reach = corner_ahead(model, blocker, direction[blocker]) if blocker >= 0 else 0
        add_scaled(self.step, fraction, direction, n)
        if blocker >= 0:
            self.step[blocker] = reach
        model.gain += fraction * (1 - fraction / 2) * dot(downhill, direction, n)
        return blocker >= 0

    cdef int minimise_dense(self, Dense metric, double small_gain) except -1 nogil:
        """Far from the optimum a step need not be exact. Under `small_gain` it is."""
        cdef Model *model = &self.model
        cdef double gain, previous, before = 0
        cdef bint support_changed, solved = False
        cdef Py_ssize_t sweeps
        for _ in range(MAX_ROUNDS):
            previous = INFINITY
            for sweeps in range(3 + self.n // 16):  # About the cost of a factorisation.
                gain = self.sweep(metric, &support_changed)
                account(10.0 * self.n * self.n)
                if solved and (not support_changed or gain <= 1e-12 * model.gain) or gain == 0:
                    return 0
                solved = False
                if sweeps and gain * previous <= 1e-4 * model.gain * (previous - gain):
                    if model.gain > small_gain:
                        return 0
                    break
                if gain > 0.7 * previous and not support_changed:
                    break
                previous = gain
            if model.gain > small_gain and before > 0.97 * model.gain:
                return 0
            before, solved = model.gain, self.solve_free(metric, None)
        return 0

    cdef int minimise_sparse(self, Coordinates metric, Evaluator evaluator) except -1 nogil:
        cdef double gain, previous, before, first = -1
        cdef bint support_changed
        for _ in range(SPARSE_ROUNDS):
            before, previous = self.model.gain, INFINITY
            for _ in range(SPARSE_SWEEPS):
                gain = self.sweep(metric, &support_changed)
                first = gain if first < 0 else first
                if gain <= 1e-3 * first and gain < 0.2 * previous:
                    return 0
                if gain > 0.7 * previous:
                    break
                previous = gain
            self.solve_free(metric, evaluator)
            if self.model.gain - before <= 0.2 * self.model.gain:
                break
        return 0

    cdef void update_bfgs(self, Position at, Dense metric) noexcept nogil:
        cdef Py_ssize_t n = self.n, i
        cdef double *predicted = self.room
        cdef double *change = self.room + n
        for i in range(n):
            predicted[i] = at.length * dot(metric.matrix + i * n, self.step, n)
            change[i] = at.point.gradient[i] - at.previous.gradient[i]
        cdef double expected = at.length * dot(predicted, self.step, n)
        cdef double observed = at.length * dot(change, self.step, n)
        for i in range(n if observed > 1e-3 * expected > 0 else 0):
            add_scaled(metric.matrix + i * n, change[i] / observed, change, n)
            add_scaled(metric.matrix + i * n, -predicted[i] / expected, predicted, n)
            metric.n_free = -1

    cdef int propose(self, Position at, Evaluator evaluator, Metric metric) except -1 nogil:
        cdef Model *model = &self.model
        if at.previous and not metric.is_exact and not metric.follows:
            self.update_bfgs(at, <Dense>metric)
        (<Coordinates>metric).open_step(at.point)
        model.theta, model.gradient, model.gain = at.point.theta, at.point.gradient, 0
        memset(self.step, 0, self.n * sizeof(double))
        if metric.follows:
            self.minimise_sparse(<Coordinates>metric, evaluator)
        else:
            self.minimise_dense(<Dense>metric, 100 * at.goal)
            if self.has_crawled and metric.is_exact and metric.smallest_pivot < LOST_DIGITS:
                for _ in range(MAX_CUTS):
                    if not self.refine(<Dense>metric, evaluator):
                        break
        self.penalty.shift_classes(model.theta, self.step)
        self.is_crawling = at.previous and 0.2 * self.estimate < model.gain < CRAWL * at.point.value
        self.has_crawled = at.previous and (
            self.has_crawled or 0.5 * self.estimate < model.gain < 1e3 * CRAWL * at.point.value
        )
        self.estimate = fabs(model.gain)
        return 0
