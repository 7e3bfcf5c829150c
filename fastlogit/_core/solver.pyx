"""The loop that every fit runs in.

`advance` returns whenever it needs something, as L-BFGS-B's driver does, so that the same loop
serves a compiled caller, a planner in Python, and many fits that share their reads.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from .._kernels.linalg cimport dot
from .._kernels.memory cimport doubles, view
from .._kernels.pool cimport account, over_slices
from .._kernels.sums cimport Query, class_pairs, no_sums
from .certificate cimport duality_gap
from .diagonal cimport Diagonal
from .directions cimport Position
from .line_search cimport ACCEPT, GIVE_UP, Verdict, judge, open_line
from .metric cimport Coordinates, Scaled
from .penalty cimport is_pinned, is_unpenalised

from . import tuning
from .directions import Newton
from .grouped import Grouped
from .lbfgs import LBFGS
from .orthant import Orthant
from .proximal import Proximal

cnp.import_array()

cdef enum:
    MAX_STALLS = 3
    FLOAT32_TRIALS = 8  # A longer line search may be following rounding.
    REFINING_PRODUCTS = 60  # For a proof whose Hessian has lost its digits.
    SCORING_PAIRS = 24

cdef double LEAST_TOL = 1e-14  # The objective itself has no more digits.
cdef double POLISHED = 1e-18  # The relative distance that leaves 8 digits in the coefficients.
cdef double LEAST_ROUGH = 1e-5  # Of the null model's loss.
cdef double SETTLED = 1e-3  # A step that gains less barely changes the information.
cdef double FLOAT32_NOISE = 1e-6
cdef double FLOAT64_NOISE = 1e-14


cpdef double accuracy_promise(double n) noexcept nogil:
    """The default relative tolerance, for n rows or units of weight."""
    return max(min(1e-6, 0.01 / n), 1e-13)


cdef void write_null(Loss loss, Penalty penalty, double *theta) noexcept nogil:
    cdef double reference = 0
    cdef Py_ssize_t k
    memset(theta, 0, penalty.n_params * sizeof(double))
    loss.null_intercepts(theta)
    for k in range(penalty.n_scores):
        reference = theta[k] if is_pinned(&penalty.terms, k) else reference
    for k in range(penalty.n_scores):
        theta[k] -= reference
    penalty.make_feasible(theta)


def null_start(Loss loss not None, Penalty penalty not None):
    """The null model, as near as the constraints allow."""
    if loss.n_scores != penalty.n_scores:
        raise ValueError("The loss does not fit the penalty.")
    theta = np.empty(penalty.shape)
    write_null(loss, penalty, doubles(theta, penalty.n_params))
    return theta


cdef double dot_slice(void *vectors, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    return dot((<double **>vectors)[0] + start, (<double **>vectors)[1] + start, stop - start)


cdef class Solver(Buffers):
    """Attributes that its driver may set:

    keeps_hessian : Newton's metric must be the Hessian at the last point, and not an earlier one
    keeps_start : never try the null model in place of the start
    polishes : go on to 8 digits in the coefficients
    proves : without this it stops on its estimate, for a start or where there is no convexity
    proves_itself : with its own evaluator and metric, and so never asks for a `PROOF`
    looseness : how many estimates a proof that corrects every coefficient would come to
    review_at : the count of passes at which it asks for a `REVIEW`
    wants_metric : ask for a `METRIC` at the next point
    """

    def __init__(
        self, Loss loss not None, Penalty penalty not None, Evaluator evaluator not None,
        double tol, max_iter,
    ):
        cdef Py_ssize_t n = penalty.n_params, i
        if penalty.shape != (evaluator.n_features, evaluator.n_scores) or (
            loss.n_scores != penalty.n_scores
        ):
            raise ValueError("The loss, the penalty and the rows do not fit each other.")
        self.loss, self.penalty, self.evaluator = loss, penalty, evaluator
        self.tol, self.max_iter = tol, min(max_iter, 2 ** 62)
        self.prover, self.tuning = Prover(loss, penalty), vars(tuning)
        self.proves, self.looseness, self.review_at = True, INFINITY, INFINITY
        cdef double *room = self.vector(4 * n)
        self.point = Point(room, room + n, NAN, NAN, False)
        self.trial = Point(room + 2 * n, room + 3 * n, NAN, NAN, False)
        self.phase = ENDED
        for i from (0 if 0 in loss.totals.tolist() else penalty.n_scores) <= i < n:
            if is_unpenalised(&penalty.terms, i) and (
                penalty.is_smooth or penalty.terms.upper[i] - penalty.terms.lower[i] == INFINITY
            ):
                self.may_separate = True
                break

    def __dealloc__(self):
        free(self.records)

    def use(self, Metric metric not None, Direction direction not None):
        kind = {Proximal: Coordinates, Orthant: Scaled}.get(type(direction))
        if self.penalty.is_grouped:
            kind = (Dense, Diagonal) if isinstance(direction, Grouped) else None
        if metric.penalty is not self.penalty or direction.penalty is not self.penalty or (
            kind is not None if self.penalty.is_smooth else not isinstance(metric, kind or ())
        ) or (isinstance(metric, Dense) and (<Dense>metric).size != self.penalty.n_params):
            raise ValueError("The metric and the direction do not fit the penalty.")
        if type(metric) is not type(self.metric):  # Its estimates are on another scale.
            self.least_estimate, self.fruitless = INFINITY, 0
        self.metric, self.direction, self.pairs, self.has_previous = metric, direction, NULL, False

    def use_newton(self):
        """From the next evaluation on, each one also gives the exact Hessian."""
        cdef Penalty penalty = self.penalty
        metric = Dense(penalty)
        kind = Newton if penalty.is_smooth else Grouped if penalty.is_grouped else Proximal
        self.use(metric, kind(penalty))
        self.pairs = self.vector(class_pairs(penalty.n_scores) * penalty.n_features ** 2)
        metric.is_exact, self.evaluator.use_float32, self.looseness = True, False, 1
        self.review_at = INFINITY
        if self.phase == STEP:
            self.ask_again()

    def use_scoring(self):
        """For Firth's objective, which is not convex, and whose Hessian is only the information.

        Fisher's scoring steps, which L-BFGS corrects once the scores have settled.
        """
        self.use_newton()
        self.direction = LBFGS(self.penalty, SCORING_PAIRS)
        self.is_scoring, self.keeps_start, self.proves, self.may_separate = True, True, False, False

    def will_correct(self, features):
        """Says which features a proof will correct, if it does not correct all."""
        self.slack = self.slack if self.slack else self.vector(self.penalty.n_params)
        slack = view(self.slack, self.penalty.n_features, self.penalty.n_scores)
        slack[:], slack[features] = 0, INFINITY

    def start(self, theta=None):
        """From a feasible point, or else from the null model."""
        self.begin(doubles(theta, self.penalty.n_params))

    def run(self, bint evaluates=True):
        """The next event. Without `evaluates`, the caller answers each `EVALUATE` with `supply`."""
        cdef int event
        with nogil:
            event = self.drive(evaluates)
        return event

    def evaluate(self):
        """Answers an `EVALUATE` with its own evaluator."""
        with nogil:
            self.evaluator.evaluate(Query(self.trial.theta, NULL, 0), &self.sums)

    def pending(self):
        """(theta, gradient) of an `EVALUATE`. They borrow its memory until the next event."""
        cdef Py_ssize_t rows = self.penalty.n_features, columns = self.penalty.n_scores
        return view(self.trial.theta, rows, columns), view(self.trial.gradient, rows, columns)

    def supply(self, double loss):
        """Answers it from elsewhere, once that gradient is filled in. Newton's needs more."""
        if self.sums.hessian:
            raise ValueError("This evaluation needs a Hessian.")
        self.sums.loss, self.evaluator.n_passes = loss, self.evaluator.n_passes + 1

    def prove(self, Evaluator rows not None, Metric metric not None, Py_ssize_t max_products=0):
        """Answers a `PROOF`, with some of the rows. Returns whether it succeeded."""
        if metric.penalty is not self.penalty or (rows.n_features, rows.n_scores) != (
            self.penalty.shape
        ) or (metric.is_exact and not isinstance(metric, Dense)):
            raise ValueError("The rows and the metric do not fit the penalty.")
        with nogil:
            self.try_proof(rows, metric, max(max_products, REFINING_PRODUCTS))
        return self.status == CONVERGED

    @property
    def theta(self):
        return view(self.point.theta, self.penalty.n_features, self.penalty.n_scores).copy()

    @property
    def gradient(self):
        return view(self.point.gradient, self.penalty.n_features, self.penalty.n_scores).copy()

    @property
    def value(self):
        return self.point.value

    def history(self, Py_ssize_t first=0):
        """(objective, estimate, passes) at each iteration. A proof replaces the last estimate."""
        return [
            (self.records[i].objective, self.records[i].gap, self.records[i].n_passes)
            for i in range(max(first, 0), self.n_iter)
        ]

    cdef void begin(self, const double *start) noexcept nogil:
        self.status, self.n_iter, self.stalls, self.fruitless, self.slow = RUNNING, 0, 0, 0, 0
        self.least_estimate = self.least_value = self.stalled_value = self.estimate = INFINITY
        self.gap, self.doubt, self.lower_bound, self.length = INFINITY, 1, 0, 1
        self.slow_limit, self.polish_mark = <Py_ssize_t>self.tuning.SLOW_ITERATIONS + 1, INFINITY
        self.has_failed = self.has_start = self.excludes_separation = False
        self.is_null = start == NULL
        if start:
            memcpy(self.trial.theta, start, self.penalty.n_params * sizeof(double))
        else:
            write_null(self.loss, self.penalty, self.trial.theta)
        self.ask(AT_NULL if self.is_null else AT_START)

    cdef int drive(self, bint evaluates) except -1 nogil:
        cdef int event = self.advance()
        while event == EVALUATE and evaluates:
            self.evaluator.evaluate(Query(self.trial.theta, NULL, 0), &self.sums)
            event = self.advance()
        return event

    cdef int advance(self) except -1 nogil:
        cdef int event = GO_ON
        while event == GO_ON:
            if self.phase == ENDED:
                event = DONE
            elif self.phase <= AT_TRIAL and self.sums.gradient == NULL:
                self.sums.gradient = self.trial.gradient
                self.trial.is_float32 = self.evaluator.use_float32
                event = EVALUATE
            elif self.phase <= AT_TRIAL:
                self.take_sums()
                event = self.take_trial() if self.phase == AT_TRIAL else self.take_first()
            elif self.phase == PROPOSE:
                event = self.propose()
            elif self.phase == EXAMINE:
                event = self.examine()
            elif self.phase == ATTEMPT:
                event = self.attempt()
            else:
                event = self.plan() if self.phase == PLAN else self.step()
        return event

    cdef int ask(self, Phase phase) noexcept nogil:
        """For the sums at `trial`."""
        self.phase, self.sums = phase, no_sums()
        cdef bint has_settled = self.is_scoring and phase == AT_TRIAL and self.estimate <= SETTLED
        self.sums.hessian = NULL if has_settled else self.pairs
        return GO_ON

    cdef int ask_again(self) noexcept nogil:
        memcpy(self.trial.theta, self.point.theta, self.penalty.n_params * sizeof(double))
        return self.ask(AT_SAME)

    cdef int ask_along(self) except -1 nogil:
        self.penalty.advance(self.point.theta, self.direction.step, self.line.length,
                             self.trial.theta, self.evaluator.threads)
        return self.ask(AT_TRIAL)

    cdef double slope_at(self, const Point *point) except? -1 nogil:
        """Along the step."""
        cdef (const double *)[2] vectors = [point.gradient, self.direction.step]
        return self.l1_change + over_slices(
            dot_slice, vectors, self.penalty.n_params, 1, self.evaluator.threads
        )

    cdef int take_sums(self) except -1 nogil:
        cdef Point *trial = &self.trial
        cdef Py_ssize_t n_scores = self.penalty.n_scores, j
        if trial.is_float32 and n_scores > 1 and not self.penalty.is_smooth:
            for j in range(self.penalty.n_features):  # Nothing would stop a step along the gauge.
                self.loss.remove_shift(trial.gradient + j * n_scores, NULL)
        trial.loss = self.sums.loss
        trial.value = self.penalty.add(trial.theta, trial.gradient, self.evaluator.threads)
        trial.value += trial.loss
        return 0

    cdef int take_first(self) except -1 nogil:
        """A poor start gives way to the null model, whose sums are also the check for NaN in X."""
        cdef Point *trial = &self.trial
        cdef Py_ssize_t n = self.penalty.n_params
        cdef bint is_finite = isfinite(trial.value + dot(trial.gradient, trial.gradient, n))
        if not is_finite and trial.is_float32:
            self.evaluator.use_float32 = False
            return self.ask(self.phase)
        if self.phase == AT_START and not (
            is_finite and trial.loss > 0
            and (self.keeps_start or trial.value <= 1.001 * self.loss.entropy())
        ):
            self.point, self.trial, self.has_start = self.trial, self.point, is_finite
            write_null(self.loss, self.penalty, self.trial.theta)
            return self.ask(AT_NULL)
        if self.phase == AT_NULL and self.has_start and not trial.value <= self.point.value:
            return self.ask_again()
        return self.arrive(False) if is_finite else self.end(NOT_FINITE)

    cdef int take_trial(self) except -1 nogil:
        """L1 is taken as linear along the step, which smooths the line and only overstates it."""
        cdef const double *step = self.direction.step
        cdef double length = self.line.length, above = 0
        if length != 1:
            above = length * self.l1_change - self.penalty.l1_change(self.point.theta, step, length)
        cdef double slope = self.slope_at(&self.trial)
        cdef Verdict verdict = judge(&self.line, self.trial.value + above, slope)
        if self.line.trials > FLOAT32_TRIALS:
            self.evaluator.use_float32 = False
        if verdict == ACCEPT:
            self.length = length
            return self.arrive(True)
        if verdict == GIVE_UP:
            self.has_failed, self.evaluator.use_float32 = not self.point.is_float32, False
            return self.ask_again()
        return self.ask_along()

    cdef int arrive(self, bint has_previous) except -1 nogil:
        self.point, self.trial, self.phase = self.trial, self.point, PROPOSE
        self.has_previous, self.gap = has_previous, self.point.value - self.lower_bound
        if self.sums.hessian:
            (<Dense>self.metric).assemble(self.pairs, self.point.gradient, self.point.value)
            self.has_previous &= not self.is_scoring  # L-BFGS's pairs were for the last metric.
        elif self.wants_metric:
            self.wants_metric = False
            return METRIC
        return GO_ON

    cdef int propose(self) except -1 nogil:
        cdef double value = self.point.value
        cdef Record *records
        if self.direction is None:
            with gil:
                raise ValueError("The solver has no metric.")
        cdef double goal = max(self.tol, LEAST_TOL) * value
        cdef Position at = Position(&self.point, NULL, self.length, goal)
        if self.has_previous:
            at.previous = &self.trial
        self.direction.propose(at, self.evaluator, self.metric)
        self.rate = min(self.direction.estimate / self.estimate, 1) if self.n_iter else 0.01
        self.estimate, self.phase = self.direction.estimate, EXAMINE
        self.is_spent = self.n_iter >= self.max_iter
        account(50.0 * self.penalty.n_params + 1e4)
        if self.is_spent:
            return GO_ON
        if self.n_iter == self.room:
            records = <Record *>realloc(self.records, (2 * self.room + 32) * sizeof(Record))
            if records == NULL:
                with gil:
                    raise MemoryError
            self.records, self.room = records, 2 * self.room + 32
        self.records[self.n_iter] = Record(value, self.estimate, self.evaluator.n_passes)
        self.n_iter += 1
        return ITERATED if self.is_watched else GO_ON

    cdef int examine(self) noexcept nogil:
        """Tells progress from a stall, and from the steady crawl that separation causes."""
        cdef double value = self.point.value
        cdef double noise = FLOAT32_NOISE if self.point.is_float32 else FLOAT64_NOISE
        self.fruitless += 1
        if self.estimate < self.least_estimate or value < self.least_value * (1 - 10 * noise):
            self.fruitless = 0
        self.least_estimate = min(self.least_estimate, self.estimate)
        self.least_value, self.phase = min(self.least_value, value), ATTEMPT
        self.is_stuck = self.has_failed or self.fruitless > self.tuning.PATIENCE or not (
            0 < self.estimate < INFINITY
        )
        self.has_failed = False
        cdef bint is_polishing = self.estimate <= self.tol * value and self.doubt == 1
        self.slow += self.may_separate and not is_polishing and (
            self.estimate <= self.tuning.SLOW_BELOW * self.loss.entropy()
        )
        if self.slow < self.slow_limit:
            return GO_ON
        self.slow_limit *= 2
        return SUSPECT

    cdef int attempt(self) except -1 nogil:
        """Estimates and forecasts decide only when a proof is tried."""
        cdef double goal = max(self.tol, LEAST_TOL) * self.point.value, estimate = self.estimate
        if self.point.value == 0 and self.proves:  # No objective is negative.
            self.gap = self.divergence = 0
            return self.end(CONVERGED)
        if not self.proves:  # Separation would never end, as the objective falls with its estimate.
            goal = max(goal, self.tol * LEAST_ROUGH * self.loss.entropy())
        self.forecast, self.phase = estimate * (self.looseness if self.proves else 1), PLAN
        self.forecast_uncorrected(goal)
        self.forecast = self.doubt * min(self.forecast, estimate + self.uncorrected_gap)
        if estimate <= min(goal, self.polish_mark):  # Polishing goes on while it gains digits.
            self.polish_mark = estimate / 10
            self.polish_limit = self.n_iter + (3 if self.metric.follows else 6 + self.n_iter // 4)
        cdef bint is_due = self.forecast <= self.tuning.PROOF_LEAD * goal and not (
            self.polishes and estimate > POLISHED * self.point.value
            and (estimate > goal or self.n_iter < self.polish_limit)
        )
        # A fit that barely passes has few digits if it is near its start or the null model, as the
        # points of a path are. One more step is cheap there.
        cdef double gain = 0 if self.n_iter == 1 else fabs(self.loss.entropy() - self.point.value)
        is_due &= not self.proves or estimate <= max(goal / 100, 2 * max(self.tol, 1e-6) * gain)
        if not (is_due or (self.is_stuck or self.is_spent) and estimate <= goal):
            return GO_ON
        if not self.proves:
            self.penalty.advance(self.point.theta, self.direction.step, 1, self.point.theta, 1)
            self.point.value, self.gap = self.point.value - estimate, NAN
            return self.end(CONVERGED)
        if self.point.is_float32:
            self.evaluator.use_float32 = False
            self.n_iter -= not self.is_spent and not self.is_watched
            return self.ask_again()
        if not self.proves_itself:
            return PROOF
        self.try_proof(self.evaluator, self.metric, REFINING_PRODUCTS)
        return GO_ON

    cdef void forecast_uncorrected(self, double goal) noexcept nogil:
        """Under L1 it falls with the root of the estimate, so far from the goal it is guessed."""
        cdef double expected = self.gap_per_root * sqrt(self.estimate)
        if not (self.slack and self.proves and self.estimate * self.rate <= 10 * goal):
            self.uncorrected_gap, self.gap_per_root = INFINITY, 0
        elif 10 * goal < expected < INFINITY and self.n_iter % 4 and not self.is_stuck:
            self.uncorrected_gap = expected
        else:
            self.uncorrected_gap = duality_gap(
                &self.point, self.penalty, self.point.gradient, self.slack, 0
            )
            if self.rate > 0.1 and not self.penalty.is_smooth:
                self.gap_per_root = self.uncorrected_gap / sqrt(self.estimate)

    cdef int try_proof(
        self, Evaluator rows, Metric metric, Py_ssize_t max_products
    ) except -1 nogil:
        cdef double goal = max(self.tol, LEAST_TOL) * self.point.value
        self.prover.prove(&self.point, goal, rows, metric, max_products, self.metric)
        self.gap = min(self.gap, self.prover.certificate.gap)
        self.divergence = self.prover.certificate.divergence
        if not self.prover.certificate.gap <= goal:
            self.lower_bound = max(self.point.value * (1 - LEAST_TOL) - self.gap, 0)
            self.doubt = max(self.doubt, self.doubt * min(2 * self.gap, 10 * goal) / self.forecast)
            self.doubt, self.forecast = min(self.doubt, 1e20), max(self.forecast, 2 * goal)
            return 0
        self.gap = self.prover.certificate.gap
        self.excludes_separation = self.prover.excludes_separation
        if self.n_iter and not self.is_spent:
            self.records[self.n_iter - 1].gap = self.gap
        return self.end(CONVERGED)

    cdef int plan(self) noexcept nogil:
        if self.is_spent:
            return self.end(MAX_ITER)
        if self.is_stuck and not self.point.is_float32:
            if self.point.value < self.stalled_value * (1 - max(self.tol, 100 * LEAST_TOL)):
                self.stalls = 0
            self.stalls, self.stalled_value = self.stalls + 1, self.point.value
            if self.stalls > MAX_STALLS:
                return self.end(STALLED)
        self.phase = STEP
        if self.review_at == INFINITY:
            return GO_ON
        if self.is_stuck or self.evaluator.n_passes >= self.review_at:
            return REVIEW
        return REVIEW if self.has_previous and self.length < self.tuning.SHORT_STEP else GO_ON

    cdef int step(self) except -1 nogil:
        cdef double *step = self.direction.step
        cdef double value = self.point.value, stretch = 1
        cdef Py_ssize_t n = self.penalty.n_params, i
        if self.is_stuck or self.estimate <= self.tuning.FLOAT32_FLOOR * value or self.proves and (
            self.forecast * self.rate <= self.tuning.FLOAT64_LEAD * self.tol * value
        ):
            self.evaluator.use_float32 = False
        if self.is_stuck:
            self.fruitless, self.least_estimate = 0, INFINITY
            if self.has_previous or self.wants_metric or not self.estimate < INFINITY:
                return self.ask_again()  # With nothing remembered.
        if self.is_null and self.penalty.is_smooth and not self.is_scoring:
            stretch = self.loss.first_stretch(self.estimate, value)
            for i in range(n):
                step[i] *= stretch
        self.is_null, self.l1_change = False, self.penalty.l1_change(self.point.theta, step, 1)
        open_line(&self.line, value, self.slope_at(&self.point),
                  FLOAT32_NOISE if self.point.is_float32 else FLOAT64_NOISE)
        self.ask_along()
        # Newton's steps shrink quadratically, so after a short one the Hessian is nearly final.
        if self.proves_itself and not self.keeps_hessian and self.rate < 0.01 and (
            self.estimate <= self.tuning.HESSIAN_REUSE * value
        ):
            self.sums.hessian = NULL
        return GO_ON

    cdef int end(self, Status status) noexcept nogil:
        self.status, self.phase = status, ENDED
        return GO_ON
