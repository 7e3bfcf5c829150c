from .._kernels.memory cimport Buffers
from .._kernels.sums cimport Sums
from .directions cimport Direction
from .evaluator cimport Evaluator, Point
from .line_search cimport Line
from .loss cimport Loss
from .metric cimport Dense, Metric
from .penalty cimport Penalty
from .prover cimport Prover

cpdef enum Event:
    GO_ON  # Never returned.
    EVALUATE  # `trial` needs its sums.
    METRIC  # It has reached the point at which a new metric was wanted.
    ITERATED
    REVIEW  # Enough passes have gone by for another metric, or it is stuck.
    PROOF  # A proof looks within reach.
    SUSPECT  # The classes may be separated.
    DONE

cpdef enum Status:
    RUNNING, CONVERGED, MAX_ITER, STALLED, NOT_FINITE

cdef enum Phase:
    AT_START, AT_NULL, AT_SAME, AT_TRIAL, PROPOSE, EXAMINE, ATTEMPT, PLAN, STEP, ENDED

cdef struct Tuning:
    double PROOF_LEAD, FLOAT64_LEAD, FLOAT32_FLOOR, HESSIAN_REUSE, PATIENCE, SLOW_BELOW
    double SLOW_ITERATIONS, SHORT_STEP

cdef struct Record:
    double objective, gap
    long long n_passes


cdef class Solver(Buffers):
    cdef readonly Loss loss
    cdef readonly Penalty penalty
    cdef readonly Evaluator evaluator
    cdef readonly Metric metric
    cdef readonly Direction direction
    cdef Prover prover
    cdef Tuning tuning

    # What is asked of it.
    cdef public double tol, looseness, review_at
    cdef public Py_ssize_t max_iter
    cdef public bint polishes, proves, proves_itself, is_watched, may_separate, wants_metric
    cdef public bint keeps_start, keeps_hessian
    cdef bint is_scoring
    cdef double *slack  # Infinite for the coefficients that a proof will correct, else zero.

    # Where it is.
    cdef Phase phase
    cdef Point point, trial
    cdef Sums sums
    cdef double *pairs  # In Newton's method, where each evaluation leaves its Hessian.
    cdef Line line
    cdef double l1_change, least_estimate, least_value, stalled_value, doubt, lower_bound
    cdef double polish_mark, gap_per_root
    cdef Py_ssize_t fruitless, slow, slow_limit, polish_limit
    cdef bint has_previous, has_start, is_null, has_failed, is_spent
    cdef readonly Status status
    cdef public double gap, divergence
    cdef readonly double estimate, rate, forecast, uncorrected_gap, length
    cdef readonly bint is_stuck, excludes_separation
    cdef public int stalls
    cdef readonly Py_ssize_t n_iter
    cdef Record *records
    cdef Py_ssize_t room

    cdef void begin(self, const double *start) noexcept nogil
    cdef int advance(self) except -1 nogil
    cdef int drive(self, bint evaluates) except -1 nogil
    cdef int ask(self, Phase phase) noexcept nogil
    cdef int ask_again(self) noexcept nogil
    cdef int ask_along(self) except -1 nogil
    cdef double slope_at(self, const Point *point) except? -1 nogil
    cdef int take_sums(self) except -1 nogil
    cdef int take_first(self) except -1 nogil
    cdef int take_trial(self) except -1 nogil
    cdef int arrive(self, bint has_previous) except -1 nogil
    cdef int propose(self) except -1 nogil
    cdef int examine(self) noexcept nogil
    cdef int attempt(self) except -1 nogil
    cdef void forecast_uncorrected(self, double goal) noexcept nogil
    cdef int plan(self) noexcept nogil
    cdef int step(self) except -1 nogil
    cdef int end(self, Status status) noexcept nogil
    cdef int try_proof(self, Evaluator rows, Metric metric, Py_ssize_t max_products) except -1 nogil


cpdef double accuracy_promise(double n) noexcept nogil
