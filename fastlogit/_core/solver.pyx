"""The loop that every fit runs in.

`advance` returns whenever it needs something, as L-BFGS-B's driver does, so that the same loop
serves a compiled caller, a planner in Python, and many fits that share their reads.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isfinite
from libc.string cimport memcpy, memset

from .._kernels.linalg cimport dot
from .._kernels.memory cimport doubles, view
from .._kernels.pool cimport account, over_slices
from .._kernels.sums cimport Query, class_pairs, no_sums
from .certificate cimport (
    Proof,
    bound_by_relaxed,
    bound_by_zero,
    floor_under,
    goal_for,
    meets_goal,
    no_bound,
    proof_of,
)
from .directions cimport Position
from .history cimport HistoryEntry
from .line_search cimport ACCEPT, GIVE_UP, LineDecision, judge, open_line
from .penalty cimport can_diverge, is_pinned
from .progress cimport noise_of
from .schedule cimport Standing

from . import tuning
from .directions import Newton
from .grouped import Grouped
from .lbfgs import LBFGS
from .orthant import Orthant
from .proximal import Proximal

cnp.import_array()

# By the names that penalties give. They cannot import these, since a direction needs its penalty.
DIRECTIONS = {"newton": Newton, "orthant": Orthant, "proximal": Proximal, "grouped": Grouped}

cdef enum:
    FLOAT32_TRIALS = 8  # A longer line search may be following rounding.
    REFINING_PRODUCTS = 60  # For a proof whose Hessian has lost its digits.
    SCORING_PAIRS = 24  # That L-BFGS remembers, when it corrects Fisher's scoring.

cdef Py_ssize_t MOST_ITERATIONS = 2 ** 62  # Any larger limit is as good as none, and overflows.
cdef double LOOSEST_PROMISE = 1e-6  # The default tolerance for few rows,
cdef double TIGHTEST_PROMISE = 1e-13  # and for very many, where rounding would defeat a smaller.
cdef double PROMISED_ROWS = 0.01  # Between those, the gap is this share of an average row's loss.
cdef double FAIR_START = 1.001  # A start within this ratio of the null loss needs no rival.
cdef double LEAST_ROUGH = 1e-5  # Of the null loss: the least objective that an unproved goal uses.
cdef double SETTLED = 1e-3  # A scoring step that gains less barely changes the information.
cdef double CRAWLING_RATE = 0.1  # Newton's estimates fall by 1 / e along a separating direction.
cdef double FIRST_RATE = 0.01  # What `rate` is taken to be, until there are two estimates.
cdef double QUADRATIC_RATE = 0.01  # Estimates that fall faster show Newton's final convergence.
# An iteration's own work, which counts towards the next look for Ctrl-C.
cdef double WORK_PER_COEFFICIENT = 50
cdef double WORK_PER_ITERATION = 1e4


cpdef double accuracy_promise(double n) noexcept nogil:
    """The default relative tolerance, for n rows or units of weight."""
    return max(min(LOOSEST_PROMISE, PROMISED_ROWS / n), TIGHTEST_PROMISE)


def direction_for(Penalty penalty not None, bint has_only_diagonal=False):
    """The direction that the penalty asks for, under a Hessian or else under its diagonal."""
    return DIRECTIONS[penalty.direction_name(has_only_diagonal)](penalty)


cdef void write_null(Loss loss, Penalty penalty, double *theta) noexcept nogil:
    cdef double reference = 0  # The intercept of a pinned class, which the others are taken from.
    cdef Py_ssize_t k
    memset(theta, 0, penalty.n_params * sizeof(double))
    loss.null_intercepts(theta)
    for k in range(penalty.n_scores):
        if is_pinned(&penalty.terms, k):
            reference = theta[k]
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


cdef bint could_separate(Loss loss, Penalty penalty) except -1:
    """Whether some coefficient could be infinite. Intercepts alone need an empty class for that."""
    cdef bint has_empty_class = 0 in loss.totals.tolist()
    cdef Py_ssize_t first = 0 if has_empty_class else penalty.n_scores, i
    for i in range(first, penalty.n_params):
        if can_diverge(&penalty.terms, i):
            return True
    return False


cdef double dot_slice(void *vectors, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    return dot((<double **>vectors)[0] + start, (<double **>vectors)[1] + start, stop - start)


@cython.final
cdef class Solver(Buffers):
    """solver.pxd explains its fields, among them those that its driver may set."""

    def __init__(
        self, Loss loss not None, Penalty penalty not None, Evaluator evaluator not None,
        double tol, max_iter,
    ):
        cdef bint fits_rows = penalty.shape == (evaluator.n_features, evaluator.n_scores)
        if not fits_rows or loss.n_scores != penalty.n_scores:
            raise ValueError("The loss, the penalty and the rows do not fit each other.")
        self.loss = loss
        self.penalty = penalty
        self.evaluator = evaluator

        self.prover = Prover(loss, penalty)
        self.schedule = ProofSchedule(penalty)
        self.progress = ProgressWatch()
        self.past = History()
        self.tuning = vars(tuning)

        self.tol = tol
        self.max_iter = min(max_iter, MOST_ITERATIONS)
        self.proves = True
        self.may_separate = could_separate(loss, penalty)
        self.review_at = INFINITY

        cdef Py_ssize_t n = penalty.n_params
        cdef double *room = self.vector(4 * n)
        self.point = Point(theta=room, gradient=room + n, loss=NAN, value=NAN, is_float32=False)
        room += 2 * n
        self.trial = Point(theta=room, gradient=room + n, loss=NAN, value=NAN, is_float32=False)
        self.phase = ENDED
        self.proved = no_bound()

    def use(self, Preconditioner preconditioner not None, Direction direction not None):
        is_own = preconditioner.penalty is self.penalty and direction.penalty is self.penalty
        is_dense = isinstance(preconditioner, Dense)
        is_partial = is_dense and (<Dense>preconditioner).size != self.penalty.n_params
        if not is_own or is_partial or not direction.suits(preconditioner):
            raise ValueError("The preconditioner and the direction do not fit the penalty.")
        # Its estimates are on another scale.
        if type(preconditioner) is not type(self.preconditioner):
            self.progress.forget_estimates()
        self.preconditioner = preconditioner
        self.direction = direction
        self.pairs = NULL
        self.stride.has_previous = False

    def use_newton(self):
        """From the next evaluation on, each one also gives the exact Hessian."""
        cdef Penalty penalty = self.penalty
        self.use(Dense(penalty), direction_for(penalty))
        self.pairs = self.vector(class_pairs(penalty.n_scores) * penalty.n_features ** 2)
        self.preconditioner.is_exact = True
        self.evaluator.use_float32 = False
        self.schedule.looseness = 1
        self.review_at = INFINITY
        if self.phase == STEP:
            self.ask_again()

    def use_scoring(self):
        """For Firth's objective, which is not convex, and whose Hessian is only the information.

        Fisher's scoring steps, which L-BFGS corrects once the scores have settled.
        """
        self.use_newton()
        self.direction = LBFGS(self.penalty, SCORING_PAIRS, keeps_scale=False)
        self.is_scoring = True
        self.keeps_start = True
        self.proves = False
        self.may_separate = False

    def will_correct(self, features):
        """Says which features a proof will correct, if it does not correct all."""
        self.schedule.will_correct(features)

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
        self.sums.loss = loss
        self.evaluator.n_passes += 1

    def prove(
        self,
        Evaluator rows not None,
        Preconditioner preconditioner not None,
        Py_ssize_t max_products=0,
    ):
        """Answers a `PROOF`, with some of the rows. Returns whether it succeeded."""
        fits_rows = (rows.n_features, rows.n_scores) == self.penalty.shape
        lacks_factor = preconditioner.is_exact and not isinstance(preconditioner, Dense)
        if preconditioner.penalty is not self.penalty or not fits_rows or lacks_factor:
            raise ValueError("The rows and the preconditioner do not fit the penalty.")
        with nogil:
            self.try_proof(rows, preconditioner, max(max_products, REFINING_PRODUCTS))
        return self.status == CONVERGED

    def prove_by_relaxed(self, Proof relaxed):
        """From the proof, if any, of a problem whose objective is nowhere above this one's.

        Returns whether that meets the goal here. If so, the fit has converged.
        """
        if relaxed is None:
            return False
        cdef Bound bound = bound_by_relaxed(relaxed, self.point.value, self.tol)
        if not meets_goal(bound):
            return False
        self.end_proved(bound)
        return True

    @property
    def proof(self):
        """None unless a proof has met the goal. The object is made only when it is asked for."""
        return proof_of(self.proved)

    @property
    def proof_is_interior(self):
        """Whether its own proof left every probability at least half of what it is."""
        found = self.prover.certificate
        return self.status == CONVERGED and found.is_interior and found.bound.gap == self.gap

    @property
    def theta(self):
        return view(self.point.theta, self.penalty.n_features, self.penalty.n_scores).copy()

    @property
    def gradient(self):
        return view(self.point.gradient, self.penalty.n_features, self.penalty.n_scores).copy()

    @property
    def value(self):
        return self.point.value

    @property
    def length(self):
        """The part of the last step that was taken."""
        return self.stride.length

    @property
    def looseness(self):
        """How many estimates a proof that corrects every coefficient would come to."""
        return self.schedule.looseness

    @looseness.setter
    def looseness(self, double looseness):
        self.schedule.looseness = looseness

    @property
    def forecast(self):
        """The gap that a proof should now come to."""
        return self.schedule.forecast

    @property
    def uncorrected_gap(self):
        """What the features outside `will_correct` would add to a proof's gap."""
        return self.schedule.uncorrected_gap

    @property
    def is_stuck(self):
        return self.progress.is_stuck

    @property
    def stalls(self):
        """The times that it has been stuck with no real gain in between. A few end the fit."""
        return self.progress.stalls

    @stalls.setter
    def stalls(self, int stalls):
        self.progress.stalls = stalls

    def history(self, Py_ssize_t first=0):
        """(objective, estimate, passes) at each iteration. A proof replaces the last estimate."""
        return self.past.between(max(first, 0), self.n_iter)

    cdef void begin(self, const double *start) noexcept nogil:
        """A new fit, from the null model if `start` is NULL."""
        self.progress.reset()
        self.schedule.reset()
        self.n_iter = 0
        self.estimate = INFINITY
        self.stride.length = 1
        self.outset = Outset(is_null=start == NULL, has_poor_start=False)

        self.status = RUNNING
        self.gap = INFINITY
        self.floor = 0
        self.proved = no_bound()
        self.excludes_separation = False

        if start == NULL:
            write_null(self.loss, self.penalty, self.trial.theta)
            self.ask(AT_NULL)
        else:
            memcpy(self.trial.theta, start, self.penalty.n_params * sizeof(double))
            self.ask(AT_START)

    cdef int drive(self, bint evaluates) except -1 nogil:
        """The next event. With `evaluates`, it answers each `EVALUATE` itself."""
        cdef int event = self.advance()
        while event == EVALUATE and evaluates:
            self.evaluator.evaluate(Query(self.trial.theta, NULL, 0), &self.sums)
            event = self.advance()
        return event

    cdef int advance(self) except -1 nogil:
        """Goes from phase to phase, until one gives an event."""
        cdef int event = GO_ON
        while event == GO_ON:
            if self.phase == PROPOSE:
                event = self.propose()
            elif self.phase == EXAMINE:
                event = self.examine()
            elif self.phase == ATTEMPT:
                event = self.attempt()
            elif self.phase == PLAN:
                event = self.plan()
            elif self.phase == STEP:
                event = self.step()
            elif self.phase == ENDED:
                event = DONE
            else:
                event = self.await_sums()
        return event

    cdef int ask(self, Phase phase) noexcept nogil:
        """For the sums at `trial`."""
        cdef bint has_settled = self.is_scoring and phase == AT_TRIAL and self.estimate <= SETTLED
        self.phase = phase
        self.sums = no_sums()
        if not has_settled:
            self.sums.hessian = self.pairs
        return GO_ON

    cdef int ask_again(self) noexcept nogil:
        """For the sums at the present point, from which the direction will start afresh."""
        memcpy(self.trial.theta, self.point.theta, self.penalty.n_params * sizeof(double))
        return self.ask(AT_SAME)

    cdef int ask_along(self) except -1 nogil:
        """For the sums at the line search's next length."""
        self.penalty.advance(
            self.point.theta, self.direction.step, self.stride.line.length, self.trial.theta,
            self.evaluator.threads,
        )
        return self.ask(AT_TRIAL)

    cdef int await_sums(self) except -1 nogil:
        """It comes here twice for each evaluation: to give the event, and to take the answer."""
        cdef bint has_asked = self.sums.gradient != NULL
        if not has_asked:
            self.sums.gradient = self.trial.gradient
            self.trial.is_float32 = self.evaluator.use_float32
            return EVALUATE
        self.take_sums()
        return self.take_trial() if self.phase == AT_TRIAL else self.take_first()

    cdef int take_sums(self) except -1 nogil:
        """Completes `trial`, by adding the penalty to the loss."""
        cdef Point *trial = &self.trial
        cdef Py_ssize_t n_scores = self.penalty.n_scores, j
        # Float32's rounding gives a slope to the shift that softmax ignores, which steps could
        # follow without end.
        if trial.is_float32 and n_scores > 1 and self.penalty.lets_classes_shift():
            for j in range(self.penalty.n_features):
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
        if self.phase == AT_START and not (is_finite and self.is_fair_start()):
            self.point, self.trial = self.trial, self.point
            self.outset.has_poor_start = is_finite
            write_null(self.loss, self.penalty, self.trial.theta)
            return self.ask(AT_NULL)
        if self.phase == AT_NULL and self.outset.has_poor_start:
            if not trial.value <= self.point.value:  # The null model is poorer still.
                return self.ask_again()
        if not is_finite:
            return self.end(NOT_FINITE)
        return self.arrive(False)

    cdef bint is_fair_start(self) noexcept nogil:
        if not self.trial.loss > 0:  # Every row is saturated, so there is no slope to follow.
            return False
        return self.keeps_start or self.trial.value <= FAIR_START * self.loss.entropy()

    cdef int take_trial(self) except -1 nogil:
        """L1 is taken as linear along the step, which smooths the line and only overstates it."""
        cdef Line *line = &self.stride.line
        cdef double length = line.length, overstatement = 0
        if length != 1:
            overstatement = length * self.stride.l1_change
            overstatement -= self.penalty.l1_change(self.point.theta, self.direction.step, length)
        cdef double slope = self.slope_at(&self.trial)
        cdef LineDecision decision = judge(line, self.trial.value + overstatement, slope)
        if line.trials > FLOAT32_TRIALS:
            self.evaluator.use_float32 = False
        if decision == ACCEPT:
            self.stride.length = length
            return self.arrive(True)
        if decision == GIVE_UP:  # In float32, rounding may be all that is wrong.
            self.progress.search_has_failed = not self.point.is_float32
            self.evaluator.use_float32 = False
            return self.ask_again()
        return self.ask_along()

    cdef double slope_at(self, const Point *point) except? -1 nogil:
        """Along the step."""
        cdef (const double *)[2] vectors = [point.gradient, self.direction.step]
        return self.stride.l1_change + over_slices(
            dot_slice, vectors, self.penalty.n_params, 1, self.evaluator.threads
        )

    cdef int arrive(self, bint has_previous) except -1 nogil:
        """Makes `trial` the present point."""
        self.point, self.trial = self.trial, self.point
        self.phase = PROPOSE
        self.stride.has_previous = has_previous
        self.gap = self.point.value - self.floor
        if self.sums.hessian != NULL:
            (<Dense>self.preconditioner).assemble(self.pairs, self.point.gradient, self.point.value)
            if self.is_scoring:  # L-BFGS's pairs were for the last preconditioner.
                self.stride.has_previous = False
        elif self.wants_preconditioner:
            self.wants_preconditioner = False
            return PRECONDITIONER
        return GO_ON

    cdef int propose(self) except -1 nogil:
        """Gets a step and an estimate from the direction, and counts the iteration."""
        if self.direction is None:
            with gil:
                raise ValueError("The solver has no preconditioner.")
        cdef Position at = Position(
            point=&self.point, previous=NULL, length=self.stride.length,
            goal=goal_for(self.tol, self.point.value),
        )
        if self.stride.has_previous:
            at.previous = &self.trial
        self.direction.propose(at, self.evaluator, self.preconditioner)
        if self.n_iter == 0:
            self.rate = FIRST_RATE
        else:
            self.rate = min(self.direction.estimate / self.estimate, 1)
        self.estimate = self.direction.estimate
        self.phase = EXAMINE
        self.is_spent = self.n_iter >= self.max_iter
        account(WORK_PER_COEFFICIENT * self.penalty.n_params + WORK_PER_ITERATION)
        if self.is_spent:
            return GO_ON
        self.past.write(
            self.n_iter, HistoryEntry(self.point.value, self.estimate, self.evaluator.n_passes)
        )
        self.n_iter += 1
        return ITERATED if self.is_watched else GO_ON

    cdef int examine(self) noexcept nogil:
        """Looks for a stall, and for signs of separation."""
        self.phase = ATTEMPT
        self.progress.observe(&self.point, self.estimate)
        # Iterations past the goal are only polishing, unless a proof has failed there.
        cdef bint is_past_goal = self.estimate <= self.tol * self.point.value
        # Newton's steps gain digits unless they follow a separation, and would do that until
        # rounding threw the coefficients far out.
        if self.preconditioner.is_exact or not self.stride.has_previous:
            is_past_goal &= self.rate < CRAWLING_RATE
        if not self.may_separate or (is_past_goal and not self.schedule.has_doubts()):
            return GO_ON
        if self.progress.suspects_separation(self.estimate, self.loss.entropy()):
            return SUSPECT
        return GO_ON

    cdef int attempt(self) except -1 nogil:
        """Tries a proof or asks for one, if the schedule says that it is time."""
        if self.proves and meets_goal(bound_by_zero(self.point.value)):
            return self.end_proved(bound_by_zero(self.point.value))
        cdef Standing now = Standing(
            point=&self.point,
            tol=self.tol,
            goal=goal_for(self.tol, self.point.value),
            estimate=self.estimate,
            rate=self.rate,
            null_loss=self.loss.entropy(),
            n_iter=self.n_iter,
            proves=self.proves,
            polishes=self.polishes,
            preconditioner_follows=self.preconditioner.follows,
            is_stuck=self.progress.is_stuck,
            is_spent=self.is_spent,
        )
        if not self.proves:  # Separation would never end, as the objective falls with its estimate.
            now.goal = max(now.goal, self.tol * LEAST_ROUGH * now.null_loss)
        self.phase = PLAN
        self.schedule.update(&now)
        if not self.schedule.is_due(&now):
            return GO_ON
        if not self.proves:
            return self.end_on_estimate()
        if self.point.is_float32:  # A proof needs the gradient in float64.
            self.evaluator.use_float32 = False
            if not self.is_spent and not self.is_watched:  # The same point will be counted again.
                self.n_iter -= 1
            return self.ask_again()
        if not self.proves_itself:
            return PROOF
        self.try_proof(self.evaluator, self.preconditioner, REFINING_PRODUCTS)
        return GO_ON

    cdef int plan(self) noexcept nogil:
        """Ends a fit that can go no further, or lets the driver review the preconditioner."""
        if self.is_spent:
            return self.end(MAX_ITER)
        if self.progress.is_stuck and not self.point.is_float32:
            if self.progress.gives_up_after_stall(self.point.value, self.tol):
                return self.end(STALLED)
        self.phase = STEP
        if self.review_at == INFINITY:
            return GO_ON
        cdef bint was_cut = self.stride.has_previous and self.stride.length < self.tuning.SHORT_STEP
        if self.progress.is_stuck or was_cut or self.evaluator.n_passes >= self.review_at:
            return REVIEW
        return GO_ON

    cdef int step(self) except -1 nogil:
        """Opens the line search along the direction's step."""
        cdef double *step = self.direction.step
        cdef double stretch
        cdef Py_ssize_t i
        if self.needs_float64():
            self.evaluator.use_float32 = False
        if self.progress.is_stuck:
            self.progress.forget_estimates()
            # What the direction remembers may be at fault, or a new preconditioner may be on its
            # way.
            may_change = self.stride.has_previous or self.wants_preconditioner
            if may_change or not self.estimate < INFINITY:
                return self.ask_again()
        if self.outset.is_null and not self.is_scoring and self.penalty.lets_steps_stretch():
            stretch = self.loss.first_stretch(self.estimate, self.point.value)
            for i in range(self.penalty.n_params):
                step[i] *= stretch
        self.outset.is_null = False

        self.stride.l1_change = self.penalty.l1_change(self.point.theta, step, 1)
        cdef double slope = self.slope_at(&self.point)
        open_line(&self.stride.line, self.point.value, slope, noise_of(&self.point))
        self.ask_along()
        if self.can_reuse_hessian():
            self.sums.hessian = NULL
        return GO_ON

    cdef bint needs_float64(self) noexcept nogil:
        """Whether float32's rounding is in the way, or the next point should get a proof."""
        cdef double value = self.point.value
        if self.progress.is_stuck or self.estimate <= self.tuning.FLOAT32_FLOOR * value:
            return True
        cdef double next_forecast = self.schedule.forecast * self.rate
        return self.proves and next_forecast <= self.tuning.FLOAT64_LEAD * self.tol * value

    cdef bint can_reuse_hessian(self) noexcept nogil:
        """Newton's steps shrink quadratically, so after a short one the Hessian is nearly final."""
        if not self.proves_itself or self.keeps_hessian:
            return False
        cdef bint is_short = self.estimate <= self.tuning.HESSIAN_REUSE * self.point.value
        return is_short and self.rate < QUADRATIC_RATE

    cdef int try_proof(
        self, Evaluator rows, Preconditioner preconditioner, Py_ssize_t max_products
    ) except -1 nogil:
        cdef double goal = goal_for(self.tol, self.point.value)
        self.prover.prove(
            &self.point, goal, rows, preconditioner, max_products, self.preconditioner
        )
        cdef Bound bound = self.prover.certificate.bound
        if meets_goal(bound):
            self.excludes_separation = self.prover.excludes_separation
            if self.n_iter > 0 and not self.is_spent:
                self.past.entries[self.n_iter - 1].gap = bound.gap
            return self.end_proved(bound)
        self.gap = min(self.gap, bound.gap)
        self.divergence = bound.divergence
        self.floor = floor_under(self.point.value, self.gap)
        self.schedule.note_failure(self.gap, goal)
        return GO_ON

    cdef int end_proved(self, Bound bound) noexcept nogil:
        self.proved = bound
        self.gap = bound.gap
        self.divergence = bound.divergence
        return self.end(CONVERGED)

    cdef int end_on_estimate(self) except -1 nogil:
        """For a solver that does not prove. It takes the last step on trust, and has no gap."""
        self.penalty.advance(self.point.theta, self.direction.step, 1, self.point.theta, 1)
        self.point.value -= self.estimate
        self.gap = NAN
        return self.end(CONVERGED)

    cdef int end(self, Status status) noexcept nogil:
        self.status = status
        self.phase = ENDED
        return GO_ON
