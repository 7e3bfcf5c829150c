"""A scan's models by Firth's method. It keeps those that have one minimum, and declines the rest.

A bend under 2 in every row proves that, as `leverage.pyx` shows. The carriers of
a rare candidate have more, but only through its own coefficient. With g for the candidate,
det H is Σ s w g² over the carriers, times the determinant of the covariates given g. The second
factor is bounded as before, with each variance less g² / Σ s w g². The first is followed along
the candidate's coefficient, over the whole interval in which the objective can be stationary.
"""

from libc.math cimport INFINITY, NAN, exp
from libc.string cimport memset

from .._kernels.loss cimport Response
from .._kernels.simd cimport fl_source
from .._kernels.storage cimport Matrix
from .._objective.candidates cimport (
    DECLINED,
    FITTED,
    LIKELIHOOD_RATIO,
    CandidateFits,
    Finding,
)
from .evaluator cimport FirthEvaluator
from .leverage cimport SAFE_BEND, Derivatives, RowRange

from .._objective.candidates import MAX_ITER

# Of the candidate's coefficient. No curvature changes by more than e to this power in one step,
# which is within the factor of 2 that `bends_upwards` has to spare.
cdef double STRIDE = 0.5
cdef int MAX_STRIDES = 40  # Beyond this the carriers' probabilities have no digits left.
# A read of the far rows leaves about this share of the error in their leverages, times the
# coefficients for each case of the rarer class.
cdef double LAG = 0.1


cdef struct Carried:
    # Sums over the near rows at one value of the candidate's coefficient. A row's pull is
    # g (1 - 2p), the slope of its log w, and the penalty's slope is half of minus their mean.
    double slope, information  # Of the loss.
    double pull_variance, least_pull, greatest_pull


cdef inline const double *column_of(const Matrix *X, Py_ssize_t j) noexcept nogil:
    """Of the near rows, whose panels are all doubles by columns."""
    cdef const fl_source *panel = X.panels
    while j >= panel.lines:
        j -= panel.lines
        panel += 1
    return <const double *>(panel.data + j * panel.line_stride)


cdef inline bint bends_upwards(Carried sums) noexcept nogil:
    """The second derivative is at least the information less half the variance of the pulls."""
    return sums.information >= sums.pull_variance


cdef class FirthCandidateFits(CandidateFits):
    """Its `null` is only a start, and may be rough."""

    cdef FirthEvaluator firth
    cdef double *odds  # Of the near rows.
    cdef double far_bend  # The largest in the far rows, when they were last read.
    cdef double last_step

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.firth = self.evaluator
        self.firth.variances = self.vector(self.n)
        self.odds = self.vector(self.n)

    def make_evaluator(self):
        return FirthEvaluator(self.p + 2)

    def make_solver(self, loss, penalty):
        return self.evaluator.solver(loss, penalty, MAX_ITER)

    cdef int fit_split(self, Finding *found, bint is_separating) except -1 nogil:
        found.has_firth = True
        self.firth.penalty.ceiling = NAN
        self.far_bend = 0
        memset(self.firth.far_slopes, 0, (self.p + 1) * sizeof(double))
        if not (self.settle(self.free, True) and self.has_one_minimum()):
            return DECLINED
        self.report_slope(found)
        if self.test == LIKELIHOOD_RATIO:  # The smaller model keeps the larger one's penalty.
            self.hold_slope()
            if not (self.settle(self.held, False) and self.are_covariates_convex()):
                return DECLINED
            found.statistic = max(2 * (self.held.point.value - self.free.point.value), 0)
        return FITTED

    cdef void hold_slope(self) noexcept nogil:
        """Takes it to zero, with the others where the Hessian says that they would follow."""
        cdef Py_ssize_t last = self.p + 1, i
        cdef const double *line = self.slope_column()
        for i in range(last):
            self.theta[i] -= line[i] / line[last] * self.theta[last]
        self.theta[last] = 0

    cdef int read_far(self) except -1 nogil:
        CandidateFits.read_far(self)
        self.firth.move_to(self.theta, self.error)
        memset(self.firth.far_slopes, 0, (self.p + 1) * sizeof(double))
        self.far_bend = INFINITY
        if self.firth.penalty.take_information(self.firth.hessian) == INFINITY:
            return 0
        cdef RowRange far = RowRange(X=&self.X, y=&self.y, start=0, stop=self.n, use_float32=True)
        cdef Derivatives out = Derivatives(
            gradient=self.firth.far_slopes, curvature=NULL, variances=NULL, largest_bend=0
        )
        self.firth.penalty.add_derivatives(far, self.theta, &out)
        self.far_bend = out.largest_bend
        return 0

    cdef double expansion_error(
        self, Py_ssize_t reads, double step, bint needs_slope
    ) except -1 nogil:
        """The far rows' leverages also lag behind, by a share of the last step."""
        if reads == 0:
            self.last_step = INFINITY
            return INFINITY
        cdef double expected = LAG * (self.p + 2) / min(self.totals[0], self.totals[1])
        cdef double lag = step * max(step / self.last_step, expected)
        self.last_step = step
        if not needs_slope:  # The objective's error is of the second order.
            lag *= step
        return lag + CandidateFits.expansion_error(self, reads, step, needs_slope)

    cdef bint has_one_minimum(self) noexcept nogil:
        if max(self.far_bend, self.firth.largest_bend) <= SAFE_BEND:
            return True
        if not self.are_covariates_convex():
            return False
        self.write_odds()
        return self.rises_steadily(-1) and self.rises_steadily(1)

    cdef bint are_covariates_convex(self) noexcept nogil:
        """Were the candidate's slope known, would each bend be safe? None exceeds its variance."""
        cdef Py_ssize_t size = self.p + 2, i
        cdef const double *values = column_of(&self.near_X, self.p)
        cdef double information = self.firth.hessian[size * size - 1]
        cdef double variance
        for i in range(self.firth.reading.stop):
            variance = self.firth.variances[i] - values[i] * values[i] / information
            if not variance <= SAFE_BEND:
                return False
        return self.far_bend <= SAFE_BEND

    cdef void write_odds(self) noexcept nogil:
        cdef Py_ssize_t count = self.firth.reading.stop, i, j
        cdef const double *column
        cdef double *scores = self.odds
        for i in range(count):
            scores[i] = self.theta[0]
            if self.near_y.offset:
                scores[i] += self.near_y.offset[i]
        for j in range(self.p + 1):
            column = column_of(&self.near_X, j)
            for i in range(count):
                scores[i] += self.theta[1 + j] * column[i]
        for i in range(count):
            self.odds[i] = exp(scores[i])

    cdef bint rises_steadily(self, int side) noexcept nogil:
        """Whether the objective is convex on this side, for as far as it could turn.

        The loss's slope rises with the coefficient, and each pull falls. So once that slope is
        beyond half of every pull, no point further on is stationary.
        """
        cdef Carried sums
        cdef int strides
        for strides in range(MAX_STRIDES):
            sums = self.sum_carriers(side * strides * STRIDE)
            if not bends_upwards(sums):
                return False
            if side > 0 and sums.slope > sums.greatest_pull / 2:
                return True
            if side < 0 and sums.slope < sums.least_pull / 2:
                return True
        return False

    cdef Carried sum_carriers(self, double change) noexcept nogil:
        """With the candidate's coefficient moved by `change`."""
        cdef const Response *y = &self.near_y
        cdef const double *values = column_of(&self.near_X, self.p)
        cdef Carried sums = Carried(
            slope=0, information=0, pull_variance=0, least_pull=INFINITY, greatest_pull=-INFINITY
        )
        cdef double total = 0, squares = 0
        cdef double g, odds, p, pull, information
        cdef Py_ssize_t i
        for i in range(self.firth.reading.stop):
            g = values[i]
            if g == 0 or y.weights[i] == 0:
                continue
            odds = self.odds[i] * exp(g * change)
            p = odds / (1 + odds)
            pull = g * (1 - 2 * p)
            information = y.weights[i] * p * (1 - p) * g * g
            sums.slope += y.weights[i] * g * (p - y.labels[i])
            sums.information += information
            sums.least_pull = min(sums.least_pull, pull)
            sums.greatest_pull = max(sums.greatest_pull, pull)
            total += information * pull
            squares += information * pull * pull
        sums.pull_variance = squares / sums.information - (total / sums.information) ** 2
        return sums
