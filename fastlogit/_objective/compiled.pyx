"""Where the core meets rows in memory: its evaluator, and a loop over many small problems."""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from .._core.penalty cimport Penalty, is_pinned
from .._core.solver cimport CONVERGED, DONE, Solver, accuracy_promise
from .._kernels.loss cimport Response
from .._kernels.memory cimport buffer_of, doubles
from .._kernels.rows cimport close_reading, open_reading, read_rows
from .._kernels.storage cimport Matrix, Storage, find_transform
from .._kernels.sums cimport Query, Sums

cnp.import_array()

cdef enum:
    X_ROW, ROWS, Y_ROW, WEIGHT_ROW, OFFSET_ROW  # The columns of `places`.

cdef enum:
    OBJECTIVE, GAP, N_ITER, N_PASSES, WEIGHT, LOGLIK, N_FIGURES  # The columns of `figures`.


cdef class RowEvaluator(Evaluator):
    """While `is_compiled`, it reads `rows` with no Python. Otherwise it calls `answer`."""

    def __init__(self, n_features, n_scores, use_float32=False, Rows rows=None, threads=None):
        super().__init__(n_features, n_scores, use_float32, threads)
        if rows is not None:
            if (n_features, n_scores) != (1 + rows.design.n_columns, rows.n_scores):
                raise ValueError("The rows have another shape.")
            open_reading(&self.reading, &rows.design.matrix, &rows.response)
            self.rows, self.reading.threads, self.is_compiled = rows, min(threads or 0, 256), True

    def __dealloc__(self):
        close_reading(&self.reading)

    cdef int read(self, Query query, Sums *sums) except -1 nogil:
        if not (self.is_compiled and self.reading.X):
            return Evaluator.read(self, query, sums)
        self.reading.use_float32 = self.use_float32
        return read_rows(&self.reading, query, sums)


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
    totals[0], totals[1], weight = totals[0] + first, totals[1] + second, 0
    for k in range(classes):
        if not totals[k] > 0:
            return 0
        weight += totals[k]
    return weight


cdef int fit_one(
    Solver solver, Reading *reading, double tol, bint polishes, double *room, double *theta,
    double *figures,
) except -1 nogil:
    """`theta` ends in X's own units. A fit that needs a diagnosis leaves its figures alone."""
    cdef Matrix *X = <Matrix *>reading.X
    cdef Py_ssize_t n_scores = reading.y.n_scores, j, k
    cdef double weight = add_class_weights(
        reading.y, reading.start, reading.stop, <double *>solver.loss.class_weights
    )
    cdef double *centre = room
    cdef double *scale = room + X.dense
    cdef bint moderate, has_intercept = False
    for k in range(n_scores):
        has_intercept |= not is_pinned(&solver.penalty.terms, k)
    X.centre = X.scale = NULL
    if not weight:
        return 0
    if find_transform(X, reading.y.weights, reading.start, reading.stop, has_intercept, centre,
                      scale, &moderate):
        X.centre, X.scale = centre, scale
        for j in range(X.dense):
            if scale[j] != 1:
                return 0

    cdef double promise = accuracy_promise(max(weight, reading.stop - reading.start))
    solver.tol, solver.evaluator.n_passes = promise if tol < 0 else tol, 0
    solver.polishes = polishes and solver.tol <= promise
    solver.begin(NULL)
    if solver.drive(True) != DONE or solver.status != CONVERGED:
        return 0
    if solver.may_separate and not solver.excludes_separation:
        return 0
    memcpy(theta, solver.point.theta, solver.penalty.n_params * sizeof(double))
    for j in range(X.dense if X.centre else 0):
        for k in range(n_scores):
            theta[k] -= centre[j] * theta[(1 + j) * n_scores + k]
    figures[<int>OBJECTIVE], figures[<int>GAP] = solver.point.value, solver.gap
    figures[<int>N_ITER], figures[<int>N_PASSES] = solver.n_iter, solver.evaluator.n_passes
    figures[<int>WEIGHT], figures[<int>LOGLIK] = weight, -solver.point.loss
    return 0


def fit_ranges(
    Solver solver not None, Storage design not None, labels, shares, weights, offset,
    cnp.ndarray places not None, double tol, Py_ssize_t polish_rows,
):
    """Fits one model for each row of `places`: (row of X, rows, row of y, of weights, of offset).

    A negative `tol` means the default. Returns the coefficients, and for each model (objective,
    gap, iterations, passes, weight, log-likelihood), which are NaN if it was left unsettled.
    """
    cdef RowEvaluator evaluator = <RowEvaluator?>solver.evaluator
    cdef Penalty penalty = solver.penalty
    cdef Py_ssize_t count = len(places), n_scores = penalty.n_scores
    cdef const cnp.npy_intp *place = <cnp.npy_intp *>buffer_of(places, cnp.NPY_INTP, 5 * count)
    target = labels if shares is None else shares
    for column, length in (
        (X_ROW, design.matrix.rows), (Y_ROW, len(target)),
        (WEIGHT_ROW, weights is None or len(weights)), (OFFSET_ROW, offset is None or len(offset)),
    ):
        if length is not True and (places[:, column] > length - places[:, ROWS]).any():
            raise ValueError("A model's rows run past the end of its data.")
    if places.min(initial=0) < 0 or penalty.n_features != 1 + design.matrix.columns:
        raise ValueError("The models do not fit X.")
    cdef Response y, whole = Response(
        n_scores, <const int32_t *>buffer_of(labels, cnp.NPY_INT32, len(target)),
        doubles(shares, len(target) * n_scores),
        doubles(weights, 0 if weights is None else len(weights)),
        doubles(offset, 0 if offset is None else len(offset) * n_scores),
    )
    thetas, figures = np.zeros((count, *penalty.shape)), np.full((count, N_FIGURES), NAN)
    cdef double *theta = doubles(thetas, thetas.size)
    cdef double *figure = doubles(figures, figures.size)
    cdef double *room = solver.vector(2 * design.matrix.dense)
    cdef Reading *reading = &evaluator.reading
    cdef Matrix X = design.matrix
    close_reading(reading)
    open_reading(reading, &X, &y)
    evaluator.is_compiled, reading.threads = True, 1
    try:
        with nogil:
            for _ in range(count):
                y, reading.start = aligned_with_design(whole, place), place[<int>X_ROW]
                reading.stop = reading.start + place[<int>ROWS]
                fit_one(solver, reading, tol, place[<int>ROWS] <= polish_rows, room, theta, figure)
                close_reading(reading)
                place, theta, figure = place + 5, theta + penalty.n_params, figure + N_FIGURES
    finally:
        reading.X = NULL
    return thetas, figures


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
