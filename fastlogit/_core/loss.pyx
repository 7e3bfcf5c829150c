"""What the solver knows of a loss beside its sums over rows, whose links are in src_c/links.h."""

from libc.math cimport INFINITY, log

from .._kernels.memory cimport doubles

cdef double BALANCED_LOSS = 0.45  # The null loss of a row, where the rarer class has a sixth.
cdef double MOST_EXPLAINED = 0.6  # The R² beyond which a first step is lengthened no further.


cdef class Loss:
    """`totals` is the weight of each class. It is not copied, so one loss can serve many fits."""

    def __init__(self, Py_ssize_t n_scores, totals not None, bint has_offset):
        self.n_scores, self.totals, self.has_offset = n_scores, totals, has_offset
        self.class_weights = doubles(totals, max(n_scores, 2, len(totals)))

    cdef void null_intercepts(self, double *intercepts) noexcept nogil:
        """Those that give each class its frequency. An offset may already do so."""

    @property
    def null_loss(self):
        return self.entropy()

    cdef double entropy(self) noexcept nogil:
        """The loss of giving each class its frequency."""
        cdef double total = 0, loss = 0
        cdef Py_ssize_t k
        for k in range(max(self.n_scores, 2)):
            total += self.class_weights[k]
        for k in range(max(self.n_scores, 2)):
            if self.class_weights[k] > 0:
                loss += self.class_weights[k] * (log(total) - log(self.class_weights[k]))
        return loss

    cdef double first_stretch(self, double gain, double value) noexcept nogil:
        """How far to lengthen Newton's first step from the null model."""
        return 1

    cdef void remove_shift(self, double *slopes, const double *curvatures) noexcept nogil:
        """Takes from one feature's slopes the rounding that lies in the loss's gauge."""


cdef class Binomial(Loss):
    """log(1 + exp(z)) - y z"""

    cdef void null_intercepts(self, double *intercepts) noexcept nogil:
        if not self.has_offset and self.class_weights[0] > 0 and self.class_weights[1] > 0:
            intercepts[0] = log(self.class_weights[1]) - log(self.class_weights[0])

    cdef double first_stretch(self, double gain, double value) noexcept nogil:
        """That step is least squares. Divided by 1 - R² it is Fisher's discriminant.

        A rare class is left alone, because there the step tends to overshoot.
        """
        cdef double weight = self.class_weights[0] + self.class_weights[1]
        if self.has_offset or not value > BALANCED_LOSS * weight:
            return 1
        return 1 / (1 - min(2 * gain / weight, MOST_EXPLAINED))


cdef class Multinomial(Loss):
    """logsumexp(z) - y·z, which ignores a shift that all the classes share."""

    cdef void null_intercepts(self, double *intercepts) noexcept nogil:
        cdef double least = INFINITY
        cdef Py_ssize_t k
        for k in range(self.n_scores):
            least = min(least, self.class_weights[k]) if self.class_weights[k] > 0 else least
        if self.has_offset:
            return
        for k in range(self.n_scores):
            intercepts[k] = log(max(self.class_weights[k], least))

    cdef void remove_shift(self, double *slopes, const double *curvatures) noexcept nogil:
        """They sum to zero. Each class takes a share of the error, by its curvature if given."""
        cdef double error = 0, total = 0
        cdef Py_ssize_t k
        for k in range(self.n_scores):
            error += slopes[k]
            total += curvatures[k] if curvatures else 1
        if not total > 0:
            return
        for k in range(self.n_scores):
            slopes[k] -= error * ((curvatures[k] if curvatures else 1) / total)


cdef class FittedNull(Loss):
    """A loss of one score whose null model is more than class frequencies.

    `theta` is that model, with all the problem's coefficients, and `null_loss` is its loss.
    """

    cdef const double[::1] theta
    cdef double value

    def __init__(self, totals, theta not None, double null_loss):
        super().__init__(1, totals, False)
        self.theta, self.value = theta.ravel(), null_loss

    cdef void null_intercepts(self, double *intercepts) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.theta.shape[0]):
            intercepts[i] = self.theta[i]

    cdef double entropy(self) noexcept nogil:
        return self.value


def make_loss(Py_ssize_t n_scores, totals, bint has_offset):
    return (Binomial if n_scores == 1 else Multinomial)(n_scores, totals, has_offset)
