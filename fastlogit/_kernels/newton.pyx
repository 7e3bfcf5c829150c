"""Newton's method with no Python in the loop, for problems that take microseconds.

It handles the healthy case. Whatever needs a diagnosis is left, unconverged, to the driver.
"""

from libc.math cimport INFINITY, isfinite
from libc.string cimport memcpy, memset

from .linalg cimport Pivots, dot, factorise, solve
from .loss cimport Pass, Rows, Sums, accumulate, class_pairs, open_pass
from .penalty cimport (
    PenaltyKernel,
    advance,
    assemble,
    centre_classes,
    coefficients,
    l1_change,
    penalise,
)
from .proximal cimport proximal_step
from .rules cimport (
    ACCEPT,
    RETRY,
    Line,
    Verdict,
    first_stretch,
    has_converged,
    judge,
    newton_bound,
    open_line,
)
from .runtime cimport allocate_doubles, open_scratch, release

cdef struct Search:
    Pass work
    const Response *y
    const Terms *terms
    Py_ssize_t start, stop, n
    double *gradient
    double *pairs
    double *hessian
    double *step
    double *trial
    double value, movement
    int passes


cdef int evaluate(Search *s, const double *theta, const double *step, bint hessian) except -1 nogil:
    cdef Sums sums = Sums(0, 0, s.gradient, NULL, NULL, NULL, NULL)
    memset(s.gradient, 0, s.n * sizeof(double))
    if hessian:
        sums.hessian = s.pairs
        memset(s.pairs, 0, class_pairs(s.y.width) * s.terms.size * s.terms.size * sizeof(double))
    accumulate(&s.work, s.y, s.start, s.stop, theta, step, &sums, NULL)
    s.value = sums.loss + penalise(s.terms, theta, s.gradient)
    s.movement = sums.movement if step else INFINITY
    s.passes += 1
    return 0


cdef int search_line(Search *s, double *theta, bint hessian, double noise) except -1 nogil:
    """Moves along `s.step`, and returns whether that went downhill."""
    cdef double corners = l1_change(s.terms, theta, s.step), above
    cdef Verdict verdict = RETRY
    cdef Line line
    cdef Py_ssize_t i
    open_line(&line, s.value, dot(s.gradient, s.step, s.n) + corners, noise)
    cdef bint is_near = -line.start.slope < 2e-3 * s.value  # Until then, movement decides nothing.
    while verdict == RETRY:
        for i in range(s.n):
            s.trial[i] = line.length * s.step[i]
        above = line.length * corners - l1_change(s.terms, theta, s.trial)
        advance(s.terms, theta, s.trial, s.trial)
        evaluate(s, s.trial, s.step if is_near else NULL, hessian)
        verdict = judge(&line, s.value + above, dot(s.gradient, s.step, s.n) + corners)
    if verdict == ACCEPT:
        memcpy(theta, s.trial, s.n * sizeof(double))
    else:
        s.value = line.start.value
    return verdict == ACCEPT


cdef int newton(
    const Matrix *X, const Response *y, Py_ssize_t start, Py_ssize_t stop, const Terms *terms,
    Settings settings, double *theta, Outcome *outcome, Scratch *scratch,
) except -1 nogil:
    """Improves `theta` in place on rows [start, stop). The caller releases `scratch`."""
    cdef Py_ssize_t n = terms.size * terms.width, i
    cdef Search s
    cdef Pivots pivots = Pivots(0, 1)
    cdef double gap, bound, previous = INFINITY
    cdef int stalls = 0
    cdef bint fresh = True
    s.y, s.terms, s.start, s.stop, s.n, s.passes = y, terms, start, stop, n, 0
    open_pass(&s.work, scratch, X, y, stop - start, settings.single, True)
    s.gradient = allocate_doubles(scratch, n * (3 + n))
    s.step, s.trial, s.hessian = s.gradient + n, s.gradient + 2 * n, s.gradient + 3 * n
    s.pairs = s.hessian if y.width == 1 else allocate_doubles(
        scratch, class_pairs(y.width) * terms.size * terms.size
    )
    evaluate(&s, theta, NULL, True)
    outcome.converged, outcome.iterations = False, 0

    while outcome.iterations < min(settings.max_iter, MAX_ITERATIONS) and stalls < 3:
        if not isfinite(s.value + dot(s.gradient, theta, n)):
            break
        if fresh:
            # The first Hessian also tells the rank, which damping would hide.
            assemble(terms, s.pairs, s.gradient, s.value * (outcome.iterations > 0), s.hessian)
        if terms.l1:
            gap = proximal_step(
                terms, s.hessian, s.gradient, theta, 100 * settings.tol * s.value, s.step, scratch
            )
        else:
            if fresh:
                factorise(s.hessian, n, False, scratch, &pivots)
            if pivots.dependent and not settings.rough:
                break
            for i in range(n):
                s.step[i] = -s.gradient[i]
            solve(s.hessian, n, s.step)
            centre_classes(terms, s.step)
            gap = -dot(s.gradient, s.step, n) / 2
        outcome.values[outcome.iterations], outcome.gaps[outcome.iterations] = s.value, gap
        outcome.iterations += 1
        bound, previous = gap if settings.rough else newton_bound(gap, previous), gap
        if has_converged(bound, s.value, 0 if settings.rough else s.movement, settings.tol):
            advance(terms, theta, s.step, theta)
            s.value -= gap
            outcome.converged = True
            break
        stalls += gap <= 1e-7 * s.value and s.movement > 0.3 or s.value < 1e-6 * outcome.values[0]
        if outcome.iterations == 1 and y.width == 1 and not (terms.l1 or y.offset):
            for i in range(n):
                s.step[i] *= first_stretch(gap, s.value, settings.null_weight)
        # Newton's steps shrink quadratically, so after a short one the Hessian is nearly final.
        fresh = not (fresh and s.movement < 0.03)
        if not search_line(&s, theta, fresh, 1e-6 if settings.single else 1e-14):
            break
    outcome.value, outcome.passes = s.value, s.passes
    return 0


def fit_small(
    Rows rows not None, PenaltyKernel penalty not None, theta not None, double tol, int max_iter,
    bint rough, bint single, double null_weight,
):
    """Improves `theta` in place. Returns (converged, value, passes, [(value, gap), ...])."""
    cdef const Matrix *X = &rows.design.matrix
    if penalty.terms.size != 1 + X.columns or penalty.terms.width != rows.response.width:
        raise ValueError("The penalty does not fit X.")
    cdef double *values = coefficients(penalty, theta)
    cdef Outcome outcome
    cdef Scratch scratch
    open_scratch(&scratch)
    try:
        with nogil:
            newton(X, &rows.response, 0, X.rows, &penalty.terms,
                   Settings(tol, max_iter, rough, single, null_weight), values, &outcome,
                   &scratch)
    finally:
        release(&scratch)
    history = [(outcome.values[i], outcome.gaps[i]) for i in range(outcome.iterations)]
    return outcome.converged, outcome.value, outcome.passes, history
