"""When to try a proof. Estimates and forecasts decide only that, and never what it finds."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from .._kernels.memory cimport view

from . import tuning

cdef enum:
    # Iterations that polishing may take to gain a digit. A long run is slow, and so also gets one
    # for every few that it has made.
    EXACT_POLISH_WAIT = 3
    POLISH_WAIT = 6
    ITERATIONS_PER_EXTRA_WAIT = 4
    RECOMPUTE_EVERY = 4  # Iterations, where the uncorrected gap is otherwise guessed.

cdef double POLISHED = 1e-18  # The relative distance that leaves 8 digits in the coefficients.
cdef double REBOUND = 1e3  # An estimate so far above the next digit has lost two.
cdef double DIGIT = 10
cdef double NEAR_GOAL = 10  # Within so many goals, the uncorrected gap is worth computing.
cdef double SLOW_RATE = 0.1  # Estimates that fall faster end the fit before guesses would pay.
cdef double AMPLE_MARGIN = 100  # An estimate so many times under the goal needs no further step,
cdef double GAIN_MARGIN = 2  # and nor does one within so many tolerances of the fit's gain,
cdef double LEAST_GAIN_TOL = 1e-6  # where no tolerance counts as smaller than this.
cdef double FAILURE_MARGIN = 2  # After a failure, forecasts allow for so many times its gap,
cdef double MOST_GOALS_FEARED = 10  # up to so many goals, since a failed gap may be infinite.
cdef double MOST_DOUBT = 1e20  # It stays finite, so that a small enough estimate still gets a try.


@cython.final
cdef class ProofSchedule(Buffers):
    def __init__(self, Penalty penalty not None):
        self.penalty = penalty
        self.lead = tuning.PROOF_LEAD
        self.looseness = INFINITY

    cdef void reset(self) noexcept nogil:
        """For a new fit."""
        self.doubt = 1
        self.polish_mark = INFINITY

    cdef int will_correct(self, features) except -1:
        if self.slack == NULL:
            self.slack = self.vector(self.penalty.n_params)
        slack = view(self.slack, self.penalty.n_features, self.penalty.n_scores)
        slack[:] = 0
        slack[features] = INFINITY
        return 0

    cdef void update(self, const Standing *now) noexcept nogil:
        """Takes in an iteration: makes the forecast, and notes whether polishing gained a digit."""
        self.forecast_uncorrected(now)
        cdef double correcting_all = now.estimate * self.looseness if now.proves else now.estimate
        cdef double correcting_some = now.estimate + self.uncorrected_gap
        self.forecast = self.doubt * min(correcting_all, correcting_some)

        # While an outlier's curvature fades, estimates fall and then rise. Their digits were false.
        if now.estimate > REBOUND * self.polish_mark:
            self.polish_mark = INFINITY
        if now.estimate <= min(now.goal, self.polish_mark):
            self.polish_mark = now.estimate / DIGIT
            if now.preconditioner_follows:
                self.polish_limit = now.n_iter + EXACT_POLISH_WAIT
            else:
                self.polish_limit = now.n_iter + POLISH_WAIT
                self.polish_limit += now.n_iter // ITERATIONS_PER_EXTRA_WAIT

    cdef void forecast_uncorrected(self, const Standing *now) noexcept nogil:
        """Computing it takes a sweep over the coefficients, so far from the goal it is guessed."""
        cdef bint will_be_near = now.estimate * now.rate <= NEAR_GOAL * now.goal
        if self.slack == NULL or not now.proves or not will_be_near:
            self.uncorrected_gap = INFINITY
            self.gap_per_root = 0
            return

        cdef double guess = self.gap_per_root * sqrt(now.estimate)
        cdef bint is_far = NEAR_GOAL * now.goal < guess < INFINITY
        if is_far and now.n_iter % RECOMPUTE_EVERY != 0 and not now.is_stuck:
            self.uncorrected_gap = guess
            return

        self.uncorrected_gap = self.penalty.add_gap_share(
            0, now.point.theta, now.point.gradient, self.slack, now.point.loss
        )
        if now.rate > SLOW_RATE and self.penalty.has_first_order_gap():
            self.gap_per_root = self.uncorrected_gap / sqrt(now.estimate)

    cdef bint is_due(self, const Standing *now) noexcept nogil:
        """Whether to try a proof now. A solver that does not prove stops instead."""
        if is_last_chance(now):
            return True
        cdef bint is_within_reach = self.forecast <= self.lead * now.goal
        if not is_within_reach or self.is_polishing(now):
            return False
        return not now.proves or has_enough_digits(now)

    cdef bint is_polishing(self, const Standing *now) noexcept nogil:
        """It goes on past the goal towards 8 digits, for as long as it gains digits."""
        if not (now.polishes and now.estimate > POLISHED * now.point.value):
            return False
        return now.estimate > now.goal or now.n_iter < self.polish_limit

    cdef bint has_doubts(self) noexcept nogil:
        """Whether a proof has come to more than its forecast."""
        return self.doubt != 1

    cdef void note_failure(self, double gap, double goal) noexcept nogil:
        """Raises later forecasts by as much as this one fell short."""
        cdef double feared = min(FAILURE_MARGIN * gap, MOST_GOALS_FEARED * goal)
        self.doubt = max(self.doubt, self.doubt * feared / self.forecast)
        self.doubt = min(self.doubt, MOST_DOUBT)
        self.forecast = max(self.forecast, FAILURE_MARGIN * goal)


cdef bint is_last_chance(const Standing *now) noexcept nogil:
    """Where the solver may get no further, any estimate within the goal is worth a try."""
    return (now.is_stuck or now.is_spent) and now.estimate <= now.goal


cdef bint has_enough_digits(const Standing *now) noexcept nogil:
    """A fit that barely passes has few digits if it is near its start or the null model.

    The points of a path are so, and one more step is cheap there. So the estimate must be far under
    the goal, or else small beside what the fit has gained on the null model.
    """
    cdef double gain = 0
    if now.n_iter != 1:
        gain = fabs(now.null_loss - now.point.value)
    cdef double small_beside_gain = GAIN_MARGIN * max(now.tol, LEAST_GAIN_TOL) * gain
    return now.estimate <= max(now.goal / AMPLE_MARGIN, small_beside_gain)
