"""The compiled Newton loop over many small problems, each a range of one design's rows."""

cimport numpy as cnp
from libc.math cimport log
from libc.stdint cimport int32_t

from .loss cimport Response
from .newton cimport Outcome, Settings, newton
from .penalty cimport PenaltyKernel, Terms, advance, centre_classes, penalise
from .rules cimport accuracy_promise, polished
from .runtime cimport Scratch, account, allocate_doubles, open_scratch, release
from .storage cimport Matrix, Storage, buffer_of, doubles, find_frame

cnp.import_array()


cpdef enum Result:
    UNSETTLED, CONVERGED

cdef enum:
    X_ROW, ROWS, Y_ROW, WEIGHT_ROW, OFFSET_ROW  # The columns of `places`.


cdef void add_class_weights(
    const Response *y, Py_ssize_t start, Py_ssize_t stop, double *totals
) noexcept nogil:
    cdef Py_ssize_t classes = max(y.width, 2), row, k
    cdef double weight, first = 0, second = 0, share
    for row in range(start, stop):
        weight = y.weights[row] if y.weights else 1
        if y.width == 1:
            share = y.labels[row] if y.labels else y.shares[row]
            first, second = first + weight * (1 - share), second + weight * share
        elif y.labels == NULL:
            for k in range(classes):
                totals[k] += weight * y.shares[row * classes + k]
        elif 0 <= y.labels[row] < classes:
            totals[y.labels[row]] += weight
    totals[0] += first
    totals[1] += second


cdef int fit_one(
    Matrix X, const Response *y, Py_ssize_t start, Py_ssize_t stop, const Terms *terms,
    Settings settings, bint polish, double *theta, double *figures, Scratch *scratch,
) except -1 nogil:
    """`theta` starts as zeros, and ends in X's own units."""
    cdef Outcome outcome
    cdef Py_ssize_t classes = max(y.width, 2), present = 0, j, k
    cdef double *totals = allocate_doubles(scratch, classes + 2 * X.dense + terms.size * y.width)
    cdef double *centre = totals + classes
    cdef double *scale = centre + X.dense
    cdef double weight = 0
    cdef bint moderate, has_intercept = terms.pinned == NULL
    for k in range(0 if has_intercept else y.width):
        has_intercept |= not terms.pinned[k]
    add_class_weights(y, start, stop, totals)
    for k in range(classes):
        weight, present = weight + totals[k], present + (totals[k] > 0)
    if present < classes:
        return UNSETTLED
    if find_frame(&X, start, stop, has_intercept, centre, scale, &moderate):
        X.centre, X.scale = centre, scale
        for j in range(X.dense):
            if scale[j] != 1:
                return UNSETTLED

    advance(terms, theta, theta, theta)  # Into the bounds.
    if y.offset == NULL and has_intercept and (y.width == 1 or terms.shiftable[0]):
        for k in range(y.width):
            theta[k] = log(totals[classes - y.width + k] / totals[0])
        centre_classes(terms, theta)
    cdef double promise = accuracy_promise(max(weight, stop - start))
    settings.tol = promise if settings.tol < 0 else settings.tol
    if polish and settings.tol <= promise:
        settings.tol = polished(settings.tol, True)
    settings.null_weight = weight
    newton(&X, y, start, stop, terms, settings, theta, &outcome, scratch)
    for j in range(X.dense if X.centre else 0):
        for k in range(y.width):
            theta[k] -= centre[j] * theta[(1 + j) * y.width + k]
    figures[1], figures[2], figures[3] = outcome.value, outcome.iterations, outcome.passes
    figures[4], figures[5] = weight, penalise(terms, theta, scale + X.dense) - outcome.value
    return CONVERGED if outcome.converged else UNSETTLED


def fit_ranges(
    Storage design not None, labels, shares, weights, offset, cnp.ndarray places not None,
    PenaltyKernel penalty not None, double tol, Py_ssize_t polish_rows, int max_iter,
    thetas not None, figures not None,
):
    """Fits one model for each row of `places`: (row of X, rows, row of y, of weights, of offset).

    A negative `tol` means the default. `thetas` must be zero, and each row of `figures` gets the
    `Result`, the objective, the iterations, the passes, the weight and the log-likelihood.
    """
    cdef Py_ssize_t count = len(places), width = penalty.terms.width
    cdef Py_ssize_t size = penalty.terms.size * width
    cdef const cnp.npy_intp *place = <cnp.npy_intp *>buffer_of(places, cnp.NPY_INTP, 5 * count)
    target = labels if shares is None else shares
    for column, length in (
        (X_ROW, design.matrix.rows), (Y_ROW, len(target)),
        (WEIGHT_ROW, weights is None or len(weights)), (OFFSET_ROW, offset is None or len(offset)),
    ):
        if length is not True and (places[:, column] > length - places[:, ROWS]).any():
            raise ValueError("A model's rows run past the end of its data.")
    if places.min(initial=0) < 0 or penalty.terms.size != 1 + design.matrix.columns:
        raise ValueError("The models do not fit X.")
    cdef Response whole = Response(
        width, <const int32_t *>buffer_of(labels, cnp.NPY_INT32, len(target)),
        doubles(shares, len(target) * width),
        doubles(weights, 0 if weights is None else len(weights)),
        doubles(offset, 0 if offset is None else len(offset) * width),
    )
    cdef double *theta = doubles(thetas, count * size)
    cdef double *figure = doubles(figures, count * 6)
    cdef Response y
    cdef Scratch scratch
    open_scratch(&scratch)
    try:
        with nogil:
            for _ in range(count):
                y = aligned_with_design(whole, place)
                figure[0] = fit_one(
                    design.matrix, &y, place[<int>X_ROW], place[<int>X_ROW] + place[<int>ROWS],
                    &penalty.terms, Settings(tol, max_iter, False, False, 0),
                    place[<int>ROWS] <= polish_rows, theta, figure, &scratch,
                )
                release(&scratch)
                account(&scratch, 1e5)
                place, theta, figure = place + 5, theta + size, figure + 6
    finally:
        release(&scratch)


cdef Response aligned_with_design(Response y, const cnp.npy_intp *place) noexcept nogil:
    """Shifts each array so that a row of X indexes this model's part of it."""
    cdef Py_ssize_t row = place[<int>X_ROW]
    if y.labels:
        y.labels += place[<int>Y_ROW] - row
    else:
        y.shares += (place[<int>Y_ROW] - row) * y.width
    if y.weights:
        y.weights += place[<int>WEIGHT_ROW] - row
    if y.offset:
        y.offset += (place[<int>OFFSET_ROW] - row) * y.width
    return y
