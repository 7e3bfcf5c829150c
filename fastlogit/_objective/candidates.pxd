from .._core.solver cimport Solver
from .._kernels.loss cimport Response
from .._kernels.memory cimport Buffers
from .._kernels.rows cimport Reading
from .._kernels.simd cimport fl_source
from .._kernels.storage cimport Matrix
from .carriers cimport Carriers
from .split cimport Expansion, SplitEvaluator

cpdef enum CandidateStatus:
    DECLINED, FITTED, SEPARATED, CONSTANT, ALIASED, ONE_CLASS, INVALID, UNCONVERGED

cpdef enum Test:
    WALD, LIKELIHOOD_RATIO, SCORE

cdef struct Finding:
    # All doubles, so that findings are the rows of an array. `statistic` is χ² on one degree.
    double status, coef, std_error, statistic, gap, n, has_firth


cdef class CandidateFits(Buffers):
    cdef SplitEvaluator evaluator
    cdef Solver free, held  # The second keeps the candidate's slope at zero.
    cdef Carriers carriers
    cdef object inputs
    cdef Test test
    cdef Py_ssize_t n, p
    cdef int threads
    cdef double error
    cdef double totals[2]  # Each class's weight.
    cdef const double *covariates
    cdef const double *given_weights
    cdef double *theta  # The intercept, the covariates and the candidate.
    cdef Expansion null

    # All the rows, with the weights that the present candidate leaves them.
    cdef fl_source panels[2]
    cdef Matrix X
    cdef Response y
    cdef Reading far_rows
    cdef double *weights

    # The near rows.
    cdef fl_source gathered
    cdef Matrix near_X
    cdef Response near_y
    cdef double *room

    cdef int fit_values(self, Finding *found, double missing) except -1 nogil
    cdef int fit_split(self, Finding *found, bint is_separating) except -1 nogil
    cdef int fit_limit(self, Finding *found, double null_value) except -1 nogil
    cdef int report_slope(self, Finding *found) except -1 nogil
    cdef void set_weights(self, Py_ssize_t first, Py_ssize_t stop, bint is_given) noexcept nogil
    cdef void read_near(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
    cdef int split_rows(self) except -1 nogil
    cdef void gather(self, Py_ssize_t count) noexcept nogil
    cdef int take_from_far(self, Py_ssize_t first, Py_ssize_t stop) except -1 nogil
    cdef int settle(self, Solver solver, bint needs_slope) except -1 nogil
    cdef double take_point(self, Solver solver) noexcept nogil
    cdef int read_far(self) except -1 nogil
    cdef const double *slope_column(self) noexcept nogil
    cdef double expansion_error(
        self, Py_ssize_t reads, double step, bint needs_slope
    ) except -1 nogil
    cdef double score_statistic(self) except -1 nogil
