"""Minimises a quadratic model plus L1, within bounds: the step of a proximal Newton method.

Coordinate descent finds which coefficients are at zero or at a bound. Where columns are
correlated it would crawl from there, so the others are then solved for exactly.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset

from .linalg cimport Pivots, add_scaled, factorise, solve
from .penalty cimport PenaltyKernel, centre_classes, coefficients
from .runtime cimport account, allocate, allocate_doubles, open_scratch, release
from .storage cimport doubles

cdef enum:
    MAX_ROUNDS = 200
    MAX_CORNERS = 64  # Coefficients that one factorisation may lose to zero or a bound.

cdef struct Model:
    const Terms *terms
    const double *hessian
    const double *theta
    Py_ssize_t n
    double *step
    double *slope  # The quadratic's gradient at `step`.
    double gain


cdef inline double move(Model *model, Py_ssize_t i, double step) noexcept nogil:
    """Sets one coordinate of the step, and returns what that gains."""
    cdef double change = step - model.step[i], theta = model.theta[i]
    cdef double before = theta + model.step[i], after = theta + step
    cdef double growth = fabs(after) - fabs(before)
    if before * after > 0:  # The difference would lose the digits of a small change.
        growth = change if after > 0 else -change
    cdef double gain = -(
        change * (model.slope[i] + change * model.hessian[i * model.n + i] / 2)
        + model.terms.l1[i // model.terms.width] * growth
    )
    model.step[i] = step
    add_scaled(model.slope, change, model.hessian + i * model.n, model.n)
    model.gain += gain
    return gain


cdef inline bint is_free(Model *model, Py_ssize_t i) noexcept nogil:
    """Whether a coefficient is away from every corner of the penalty."""
    cdef Py_ssize_t j = i // model.terms.width
    cdef double theta = model.theta[i], step = model.step[i]
    return (
        (step != -theta or model.terms.l1[j] == 0)
        and model.terms.lower[j] - theta < step < model.terms.upper[j] - theta
    )


cdef double sweep(Model *model, bint *support_changed) noexcept nogil:
    cdef const Terms *terms = model.terms
    cdef Py_ssize_t i, j
    cdef double gain = 0, curvature, theta, step, rising, falling
    cdef bint was_free
    support_changed[0] = False
    for j in range(terms.size):
        for i in range(j * terms.width, (j + 1) * terms.width):
            curvature, theta = model.hessian[i * model.n + i], model.theta[i]
            if model.step[i] == -theta and fabs(model.slope[i]) <= terms.l1[j]:
                continue
            if not curvature > 0:  # The loss ignores this coefficient.
                step = -theta if terms.l1[j] else 0
            else:
                rising = model.step[i] - (model.slope[i] + terms.l1[j]) / curvature
                falling = model.step[i] - (model.slope[i] - terms.l1[j]) / curvature
                step = rising if rising > -theta else falling if falling < -theta else -theta
            step = min(max(step, terms.lower[j] - theta), terms.upper[j] - theta)
            if step != model.step[i]:
                was_free = is_free(model, i)
                gain += move(model, i, step)
                support_changed[0] |= was_free != is_free(model, i)
    return gain


cdef inline double corner_ahead(Model *model, Py_ssize_t i, double direction) noexcept nogil:
    """The step at which coordinate i, moving this way, meets zero or a bound."""
    cdef Py_ssize_t j = i // model.terms.width
    cdef double theta = model.theta[i]
    cdef double limit = model.terms.upper[j] if direction > 0 else model.terms.lower[j]
    if model.terms.l1[j] and (theta + model.step[i]) * direction < 0:
        limit = min(limit, 0) if direction > 0 else max(limit, 0)
    return limit - theta


cdef bint walk(
    Model *model, const Py_ssize_t *free, Py_ssize_t count, const double *factor, double *direction,
    double *position, double *corners, double *held,
) noexcept nogil:
    """Follows `direction`, holding each coordinate at the corner that it meets and re-aiming.

    Holding one is a rank-one change of the inverse Hessian. Returns whether it reached the end.
    """
    cdef Py_ssize_t blockers[MAX_CORNERS]
    cdef Py_ssize_t met, blocker, a, b
    cdef double fraction, reach
    cdef double *column
    for met in range(MAX_CORNERS):
        fraction, blocker = 1, -1
        for a in range(count):
            if direction[a] != 0:
                corners[a] = corner_ahead(model, free[a], direction[a])
                reach = (corners[a] - position[a]) / direction[a]
                if reach < fraction:
                    fraction, blocker = max(reach, 0), a
        add_scaled(position, fraction, direction, count)
        if blocker < 0:
            return True
        position[blocker], blockers[met] = corners[blocker], blocker
        column = held + met * count
        column[blocker] = 1
        solve(factor, count, column)
        for b in range(met):
            add_scaled(column, -held[b * count + blocker] / held[b * count + blockers[b]],
                       held + b * count, count)
        if not column[blocker] > 0:
            break
        add_scaled(direction, -direction[blocker] / column[blocker], column, count)
        for a in range(count):
            direction[a] *= 1 - fraction
        for b in range(met + 1):
            direction[blockers[b]] = 0
    return False


cdef int solve_free(Model *model, Scratch *outer) except -1 nogil:
    """Minimises over the free coefficients together. Returns whether it got there."""
    cdef Scratch scratch
    cdef Pivots pivots
    cdef Py_ssize_t *free
    cdef double *factor
    cdef double *direction
    cdef double *position
    cdef const double *row
    cdef Py_ssize_t count = 0, a, b, i
    cdef double l1
    cdef bint finished
    open_scratch(&scratch)
    try:
        free = <Py_ssize_t *>allocate(&scratch, model.n * sizeof(Py_ssize_t))
        for i in range(model.n):
            free[count] = i
            count += is_free(model, i)
        factor = allocate_doubles(&scratch, count * count)
        direction = allocate_doubles(&scratch, count * (3 + min(count + 1, MAX_CORNERS)))
        position = direction + count
        for a in range(count):
            i = free[a]
            row, l1 = model.hessian + i * model.n, model.terms.l1[i // model.terms.width]
            for b in range(a, count):
                factor[a * count + b] = row[free[b]]
            factor[a * count + a] *= 1 + 1e-13  # A flat direction is then followed to a corner.
            position[a] = model.step[i]
            direction[a] = -model.slope[i] - (l1 if model.theta[i] + position[a] > 0 else -l1)
        factorise(factor, count, False, outer, &pivots)
        solve(factor, count, direction)
        finished = walk(
            model, free, count, factor, direction, position, position + count, position + 2 * count
        )
        for a in range(count):
            move(model, free[a], position[a])
    finally:
        release(&scratch)
    return finished


cdef int minimise(Model *model, double small_gain, Scratch *outer) except -1 nogil:
    cdef double gain, previous, before = 0
    cdef bint support_changed, solved = False
    cdef Py_ssize_t sweeps
    for _ in range(MAX_ROUNDS):
        previous = INFINITY
        for sweeps in range(3 + model.n // 16):  # About the cost of a factorisation.
            gain = sweep(model, &support_changed)
            account(outer, 10.0 * model.n * model.n)
            if solved and (not support_changed or gain <= 1e-12 * model.gain) or gain == 0:
                return 0
            solved = False
            # Far from the optimum, a step need not be exact. Near it, it measures the gap.
            if sweeps and gain * previous <= 1e-4 * model.gain * (previous - gain):
                if model.gain > small_gain:
                    return 0
                break
            if gain > 0.7 * previous and not support_changed:
                break
            previous = gain
        if model.gain > small_gain and before > 0.97 * model.gain:
            return 0
        before, solved = model.gain, solve_free(model, outer)
    return 0


cdef double proximal_step(
    const Terms *terms, const double *hessian, const double *gradient, const double *theta,
    double small_gain, double *step, Scratch *outer,
) except -1 nogil:
    """Fills `step` and returns the model's decrease, exactly if that is under `small_gain`."""
    cdef Py_ssize_t n = terms.size * terms.width
    cdef Model model = Model(terms, hessian, theta, n, step, NULL, 0)
    cdef Scratch scratch
    open_scratch(&scratch)
    try:
        model.slope = allocate_doubles(&scratch, n)
        memcpy(model.slope, gradient, n * sizeof(double))
        memset(step, 0, n * sizeof(double))
        minimise(&model, small_gain, outer)
    finally:
        release(&scratch)
    centre_classes(terms, step)
    return fabs(model.gain)


def minimise_model(
    PenaltyKernel penalty not None, hessian not None, gradient not None, theta not None,
    double small_gain,
):
    """Returns (step, the model's decrease) for a symmetric `hessian`."""
    if penalty.l1 is None:
        raise ValueError("A smooth problem needs no proximal step.")
    step = np.empty(penalty.shape)
    cdef const double *matrix = doubles(hessian, step.size ** 2)
    cdef const double *slope = coefficients(penalty, gradient)
    cdef const double *start = coefficients(penalty, theta)
    cdef double *out = coefficients(penalty, step)
    cdef double gain
    cdef Scratch scratch
    open_scratch(&scratch)
    with nogil:
        gain = proximal_step(&penalty.terms, matrix, slope, start, small_gain, out, &scratch)
    return step, gain
