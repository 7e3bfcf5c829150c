"""Many small models, each of a range of rows, with no Python between them."""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN, isnan, log
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from .._core.preconditioner cimport Dense, unpack_pairs
from .._core.penalty cimport is_pinned
from .._core.solver cimport CONVERGED, DONE, Solver, accuracy_promise
from .._kernels cimport linalg
from .._kernels.loss cimport NO_MEAT, Meat, Response
from .._kernels.memory cimport buffer_of, doubles
from .._kernels.rows cimport Reading, close_reading, open_reading, read_rows
from .._kernels.storage cimport Storage, find_transform
from .._kernels.sums cimport Query, Sums, class_pairs, no_sums
from .compiled cimport RowEvaluator
from .split cimport SOUND

cnp.import_array()

cdef enum:
    X_ROW, ROWS, Y_ROW, WEIGHT_ROW, OFFSET_ROW, PLACE_SIZE  # The columns of `places`.

FIGURES = (
    "objective", "gap", "n_iter", "n_passes", "weight", "loglik", "loglik_null", "loglik_saturated",
    "n_rows",
)


cdef double add_class_weights(
    const Response *y, Py_ssize_t start, Py_ssize_t stop, double *totals
) noexcept nogil:
    """Returns their sum, or zero if a class has none."""
    cdef Py_ssize_t classes = max(y.n_scores, 2), row, k
    cdef double weight, first = 0, second = 0, share
    memset(totals, 0, classes * sizeof(double))
    for row in range(start, stop):
        weight = y.weights[row] if y.weights else 1
        if y.n_scores == 1:
            share = y.labels[row] if y.labels else y.shares[row]
            first, second = first + weight * (1 - share), second + weight * share
        elif y.labels == NULL:
            for k in range(classes):
                totals[k] += weight * y.shares[row * classes + k]
        elif 0 <= y.labels[row] < classes:
            totals[y.labels[row]] += weight
    totals[0] += first
    totals[1] += second
    weight = 0
    for k in range(classes):
        if not totals[k] > 0:
            return 0
        weight += totals[k]
    return weight


cdef void describe_rows(const Reading *rows, Figures *figures) noexcept nogil:
    """How many have weight, and the likelihood of fitting each one exactly."""
    cdef const Response *y = rows.y
    cdef double weight, share
    cdef Py_ssize_t row, k
    figures.loglik_saturated = 0
    figures.n_rows = rows.stop - rows.start
    if y.weights:
        for row in range(rows.start, rows.stop):
            figures.n_rows -= y.weights[row] == 0
    if y.shares == NULL:
        return
    for row in range(rows.start, rows.stop):
        weight = y.weights[row] if y.weights else 1
        for k in range(max(y.n_scores, 2)):
            share = y.shares[row * y.n_scores + k] if k < y.n_scores else 1 - y.shares[row]
            if share > 0:
                figures.loglik_saturated += weight * share * log(share)


cdef int check_places(Storage design, target, weights, offset, cnp.ndarray places) except -1:
    if places.min(initial=0) < 0:
        raise ValueError("The models do not fit X.")
    lengths = {X_ROW: design.n_rows, Y_ROW: len(target)}
    if weights is not None:
        lengths[WEIGHT_ROW] = len(weights)
    if offset is not None:
        lengths[OFFSET_ROW] = len(offset)
    for column, length in lengths.items():
        if (places[:, column] + places[:, ROWS]).max(initial=0) > length:
            raise ValueError("A model's rows run past the end of its data.")
    return 0


cdef class RangeFits(Buffers):
    """For one thread. Without `tol`, each model gets the default for its size.

    Models of up to `polish_rows` rows go on to 8 digits. With `has_errors`, each also gets its
    covariance: classical, or a sandwich of `meat`.
    """

    def __init__(
        self, Solver solver not None, *, tol=None, Py_ssize_t polish_rows=0, start=None,
        bint has_errors=False, Meat meat=NO_MEAT,
    ):
        cdef Py_ssize_t n = solver.penalty.n_params, size = solver.penalty.n_features, k
        if solver.pairs == NULL:
            raise ValueError("The solver must form the Hessian.")
        solver.keeps_hessian = has_errors
        self.solver = solver
        self.evaluator = <RowEvaluator?>solver.evaluator
        self.tol = NAN if tol is None else tol
        self.polish_rows = polish_rows
        self.has_errors = has_errors
        self.meat = meat
        self.given_start = start
        self.start = doubles(start, n)
        self.centre = self.vector(size)
        self.scale = self.vector(size)
        self.pairs = self.vector(class_pairs(solver.penalty.n_scores) * size * size)
        self.room = self.vector(2 * n * n)
        for k in range(solver.penalty.n_scores):
            self.has_intercept |= not is_pinned(&solver.penalty.terms, k)

    def fit(
        self, Storage design not None, labels, shares, weights, offset, cnp.ndarray places not None
    ):
        """One model for each row of `places`: (row of X, rows, row of y, of weights, of offset).

        Returns their coefficients, their `FIGURES`, which are NaN for one that it declines,
        and their covariances or None. All are for X in its own units.
        """
        penalty = self.solver.penalty
        cdef Py_ssize_t count = len(places), n_scores = penalty.n_scores, n = penalty.n_params, i
        cdef const cnp.npy_intp *place = <cnp.npy_intp *>buffer_of(
            places, cnp.NPY_INTP, PLACE_SIZE * count
        )
        target = labels if shares is None else shares
        check_places(design, target, weights, offset, places)
        if penalty.n_features != 1 + design.matrix.columns:
            raise ValueError("The models do not fit X.")
        cdef Response whole = Response(
            n_scores=n_scores,
            labels=<const int32_t *>buffer_of(labels, cnp.NPY_INT32, len(target)),
            shares=doubles(shares, len(target) * n_scores),
            weights=doubles(weights, 0 if weights is None else len(weights)),
            offset=doubles(offset, 0 if offset is None else len(offset) * n_scores),
        )
        thetas = np.zeros((count, *penalty.shape))
        figures = np.full((count, len(FIGURES)), NAN)
        covariances = np.zeros((count, *penalty.shape * 2)) if self.has_errors else None
        cdef bint is_accepted
        cdef double *theta = doubles(thetas, thetas.size)
        cdef Figures *figure = <Figures *>doubles(figures, figures.size)
        cdef double *covariance = doubles(covariances, count * n * n)
        cdef Reading *reading = &self.evaluator.reading
        self.X = design.matrix
        close_reading(reading)
        open_reading(reading, &self.X, &self.y)
        self.evaluator.is_compiled = True
        reading.threads = 1
        try:
            with nogil:
                for i in range(count):
                    self.y = aligned_with_design(whole, place)
                    reading.start = place[<int>X_ROW]
                    reading.stop = reading.start + place[<int>ROWS]
                    place += <int>PLACE_SIZE
                    is_accepted = self.solve(reading)
                    if is_accepted and self.has_errors:
                        is_accepted = self.estimate(reading, covariance + i * n * n)
                    if is_accepted:
                        self.record(reading, theta + i * n, figure + i)
                    close_reading(reading)
        finally:
            reading.X = NULL
        return thetas, figures, covariances

    cdef int solve(self, Reading *reading) except -1 nogil:
        """Returns whether the fit is proved, and needs no diagnosis."""
        cdef Py_ssize_t rows = reading.stop - reading.start, j
        cdef double weight = add_class_weights(
            reading.y, reading.start, reading.stop, <double *>self.solver.loss.class_weights
        )
        cdef bint moderate
        self.X.centre = self.X.scale = NULL
        if not weight:
            return False
        if find_transform(&self.X, reading.y.weights, reading.start, reading.stop,
                          self.has_intercept, self.centre, self.scale, &moderate):
            self.X.centre, self.X.scale = self.centre, self.scale
            for j in range(self.X.dense):
                if self.scale[j] != 1:
                    return False

        cdef double promise = accuracy_promise(max(weight, rows))
        self.solver.tol = promise if isnan(self.tol) else self.tol
        self.evaluator.n_passes = 0
        self.solver.polishes = rows <= self.polish_rows and self.solver.tol <= promise
        if self.start:
            memcpy(self.room, self.start, self.solver.penalty.n_params * sizeof(double))
            self.shift_intercepts(self.room, 1, 1)
        self.solver.begin(self.room if self.start else NULL)
        if self.solver.drive(True) != DONE or self.solver.status != CONVERGED:
            return False
        return self.solver.excludes_separation or not self.solver.may_separate

    cdef void shift_intercepts(self, double *theta, Py_ssize_t step, double sign) noexcept nogil:
        """To the centred columns, or with a negative sign back. Its items are `step` apart."""
        cdef Py_ssize_t n_scores = self.y.n_scores, j, k
        if self.X.centre == NULL:
            return
        for j in range(self.X.dense):
            for k in range(n_scores):
                theta[k * step] += sign * self.centre[j] * theta[((1 + j) * n_scores + k) * step]

    cdef int record(self, Reading *reading, double *theta, Figures *figures) except -1 nogil:
        cdef Py_ssize_t n_classes = max(self.y.n_scores, 2), k
        memcpy(theta, self.solver.point.theta, self.solver.penalty.n_params * sizeof(double))
        self.shift_intercepts(theta, 1, -1)
        figures.objective = self.solver.point.value
        figures.loglik = -self.solver.point.loss
        figures.gap = self.solver.gap
        figures.n_iter = self.solver.n_iter
        figures.n_passes = self.evaluator.n_passes
        figures.weight = 0
        for k in range(n_classes):
            figures.weight += self.solver.loss.class_weights[k]
        describe_rows(reading, figures)
        if self.has_errors and self.y.offset == NULL:
            figures.loglik_null = -figures.weight * log(n_classes)
            if self.has_intercept:
                figures.loglik_null = -self.solver.loss.entropy()
        return 0

    cdef int read_pairs(self, Reading *reading, Meat meat) except -1 nogil:
        cdef Sums sums = no_sums()
        sums.hessian, reading.meat = self.pairs, meat
        read_rows(reading, Query(self.solver.point.theta, NULL, 0), &sums)
        reading.meat = NO_MEAT
        self.evaluator.n_passes += 1
        return 0

    cdef int estimate(self, Reading *reading, double *covariance) except -1 nogil:
        """From Newton's last factor. Returns whether that is sound."""
        cdef Py_ssize_t n = self.solver.penalty.n_params, size, i, j
        cdef double *root = self.room
        cdef double total
        self.solver.preconditioner.hold(NULL)
        if not self.solver.preconditioner.smallest_pivot > SOUND:
            return False
        cdef const Py_ssize_t *free = (<Dense>self.solver.preconditioner).free
        size = (<Dense>self.solver.preconditioner).n_free
        linalg.invert((<Dense>self.solver.preconditioner).factor, size, root)
        for i in range(size):
            for j in range(i, size):
                total = inner(root + i * size + j, root + j * size + j, size - j)
                covariance[free[i] * n + free[j]] = covariance[free[j] * n + free[i]] = total
        if self.meat != NO_MEAT:
            self.read_pairs(reading, self.meat)
            self.sandwich(covariance)
        for i in range(n):
            self.shift_intercepts(covariance + i * n, 1, -1)
        for i in range(n):
            self.shift_intercepts(covariance + i, n, -1)
        return True

    cdef void sandwich(self, double *bread) noexcept nogil:
        cdef Py_ssize_t n = self.solver.penalty.n_params, i, j
        cdef double *meat = self.room
        cdef double *half = self.room + n * n
        unpack_pairs(self.pairs, self.solver.penalty.n_features, self.y.n_scores, meat)
        for i in range(n):
            for j in range(i):
                meat[i * n + j] = meat[j * n + i]
        for i in range(n * n):
            half[i] = inner(bread + i // n * n, meat + i % n * n, n)
        for i in range(n * n):
            meat[i] = inner(half + i // n * n, bread + i % n * n, n)
        memcpy(bread, meat, n * n * sizeof(double))


cdef inline double inner(const double *a, const double *b, Py_ssize_t n) noexcept nogil:
    """Of a few numbers, where a call of the vector kernel would take longer."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef Response aligned_with_design(Response y, const cnp.npy_intp *place) noexcept nogil:
    """Shifts each array so that a row of X indexes this model's part of it."""
    cdef Py_ssize_t row = place[<int>X_ROW]
    if y.labels:
        y.labels += place[<int>Y_ROW] - row
    else:
        y.shares += (place[<int>Y_ROW] - row) * y.n_scores
    if y.weights:
        y.weights += place[<int>WEIGHT_ROW] - row
    if y.offset:
        y.offset += (place[<int>OFFSET_ROW] - row) * y.n_scores
    return y
