cimport cython

from .._kernels.memory cimport Buffers
from .._kernels.sums cimport Sums
from .certificate cimport Bound
from .directions cimport Direction
from .evaluator cimport Evaluator, Point
from .history cimport History
from .line_search cimport Line
from .loss cimport Loss
from .preconditioner cimport Dense, Preconditioner
from .penalty cimport Penalty
from .progress cimport ProgressWatch
from .prover cimport Prover
from .schedule cimport ProofSchedule

cpdef enum Event:
    GO_ON  # Never returned.
    EVALUATE  # `trial` needs its sums.
    PRECONDITIONER  # It has reached the point at which a new preconditioner was wanted.
    ITERATED
    REVIEW  # Enough passes have gone by for another preconditioner, or it is stuck.
    PROOF  # A proof looks within reach.
    SUSPECT  # The classes may be separated.
    DONE

cpdef enum Status:
    RUNNING, CONVERGED, MAX_ITER, STALLED, NOT_FINITE

cdef enum Phase:
    # It waits for the sums at `trial`, which is
    AT_START  # the start that it was given,
    AT_NULL  # the null model,
    AT_SAME  # the present point again,
    AT_TRIAL  # or a point of the line search.
    # The stages of an iteration, in order. Each is the method of that name, and may give an event.
    PROPOSE
    EXAMINE
    ATTEMPT
    PLAN
    STEP
    ENDED

cdef struct Tuning:
    # From tuning.py, which explains them.
    double FLOAT64_LEAD, FLOAT32_FLOOR, HESSIAN_REUSE, SHORT_STEP

cdef struct Outset:
    # How the fit began.
    bint is_null  # It was given no start, and has yet to take a step.
    bint has_poor_start  # `point` holds a given start, while the null model is tried beside it.

cdef struct Stride:
    # The step that is being tried, or was last taken.
    Line line  # The search along it.
    double l1_change  # Of the penalty's L1 part, over the whole step.
    double length  # The part of it that was taken.
    bint has_previous  # Whether it led from `trial` to `point`, under the present preconditioner.


@cython.final
cdef class Solver(Buffers):
    # The problem, and the means of solving it.
    cdef readonly Loss loss
    cdef readonly Penalty penalty
    cdef readonly Evaluator evaluator
    cdef readonly Preconditioner preconditioner
    cdef readonly Direction direction

    # Its own parts.
    cdef Prover prover
    cdef ProofSchedule schedule
    cdef ProgressWatch progress
    cdef History past
    cdef Tuning tuning

    # What is asked of it.
    cdef public double tol  # The gap to reach, as a share of the objective.
    cdef public Py_ssize_t max_iter
    cdef public bint polishes  # Go on to 8 digits in the coefficients.
    cdef public bint proves  # Otherwise it stops on its estimate, and has no proof.
    cdef public bint keeps_start  # Never try the null model in place of the start.
    # Newton's preconditioner must end as the Hessian at the last point.
    cdef public bint keeps_hessian
    cdef bint is_scoring  # See `use_scoring`.

    # Which events its driver wants.
    cdef public bint proves_itself  # With its own evaluator and preconditioner, and so no `PROOF`.
    cdef public bint is_watched  # `ITERATED`, at each iteration.
    cdef public bint may_separate  # `SUSPECT`, when it crawls.
    cdef public bint wants_preconditioner  # `PRECONDITIONER`, at the next point.
    cdef public double review_at  # `REVIEW`, at this count of passes. Infinity means never.

    # Where it is.
    cdef Phase phase
    cdef Point point  # The present one.
    cdef Point trial  # The one that is being evaluated. Between steps, the one before `point`.
    cdef Sums sums  # Those of `trial`.
    cdef double *pairs  # In Newton's method, where each evaluation leaves its Hessian.
    cdef Outset outset
    cdef Stride stride
    cdef readonly Py_ssize_t n_iter
    cdef bint is_spent  # No iterations are left.
    cdef readonly double estimate  # The direction's guess at the distance to the optimum.
    cdef readonly double rate  # That estimate over the one before, and at most 1.

    # What it has established.
    cdef readonly Status status
    cdef readonly double gap  # At least the objective minus its optimum. NaN if it ends unproved.
    cdef readonly double divergence  # The rows' part of the last proof that it tried.
    cdef double floor  # The optimum is no lower, by a proof that missed its goal.
    cdef Bound proved  # The bound that met the goal, if one has.
    cdef readonly bint excludes_separation  # Whether that also shows that there is none.

    cdef void begin(self, const double *start) noexcept nogil
    cdef int drive(self, bint evaluates) except -1 nogil
    cdef int advance(self) except -1 nogil

    # Evaluations.
    cdef int ask(self, Phase phase) noexcept nogil
    cdef int ask_again(self) noexcept nogil
    cdef int ask_along(self) except -1 nogil
    cdef int await_sums(self) except -1 nogil
    cdef int take_sums(self) except -1 nogil
    cdef int take_first(self) except -1 nogil
    cdef bint is_fair_start(self) noexcept nogil
    cdef int take_trial(self) except -1 nogil
    cdef double slope_at(self, const Point *point) except? -1 nogil
    cdef int arrive(self, bint has_previous) except -1 nogil

    # An iteration.
    cdef int propose(self) except -1 nogil
    cdef int examine(self) noexcept nogil
    cdef int attempt(self) except -1 nogil
    cdef int plan(self) noexcept nogil
    cdef int step(self) except -1 nogil
    cdef bint needs_float64(self) noexcept nogil
    cdef bint can_reuse_hessian(self) noexcept nogil

    # Its end.
    cdef int try_proof(
        self, Evaluator rows, Preconditioner preconditioner, Py_ssize_t max_products
    ) except -1 nogil
    cdef int end_proved(self, Bound bound) noexcept nogil
    cdef int end_on_estimate(self) except -1 nogil
    cdef int end(self, Status status) noexcept nogil


cpdef double accuracy_promise(double n) noexcept nogil
