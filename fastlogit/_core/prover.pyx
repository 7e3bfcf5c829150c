"""Looks for probabilities that make the duality gap small. It can fail, but it cannot mislead.

They are those of a Newton step on the preconditioner's coefficients, taken by the given rows alone.
"""

cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memset

from .._kernels.linalg cimport add_scaled
from .certificate cimport certify, meets_goal, no_bound
from .penalty cimport Terms, is_unpenalised, least_slope

cdef enum:
    MAX_ROUNDS = 6  # Of correction. Each reads the rows.
    SURE_ROUNDS = 2  # Later ones are made only while they help.
    MAX_SWEEPS = 100  # Over the coefficients, in `relax`.

cdef double FULL_DEPTH = 1e-26  # r·M⁻¹r at rounding, beside where it starts.
cdef double SOUND = 1e-9  # A relative pivot or slope that rounding cannot have made.
cdef double INSIDE_SHARE = 0.125  # Of the goal, what `relax` may spend on going inside the L1.
# The rows must have this share of the preconditioner's curvature, or else it is not their Hessian.
cdef double OWN_CURVATURE = 0.9


@cython.final
cdef class Prover(Buffers):
    def __init__(self, Loss loss not None, Penalty penalty not None):
        cdef Py_ssize_t n = penalty.n_params
        cdef double *room = self.vector(8 * n)
        self.loss = loss
        self.penalty = penalty
        self.krylov = ConjugateGradients(n)
        self.certificate.bound = no_bound()
        self.certificate.product = room
        self.certificate.diagonal = room + n
        self.certificate.slopes = room + 2 * n
        self.certificate.slack = room + 3 * n
        self.shift = room + 4 * n
        self.residual = room + 5 * n
        self.correction = room + 6 * n
        self.targets = room + 7 * n
        self.held = <uint8_t *>self.reserve(n)

    cdef int prove(
        self, const Point *point, double goal, Evaluator rows, Preconditioner preconditioner,
        Py_ssize_t max_products, Preconditioner guide,
    ) except -1 nogil:
        """Leaves its last attempt in `certificate`. Each round corrects what the last one left.

        `preconditioner` is that of `rows`, and `guide` is the solver's own.
        """
        cdef Certificate *found = &self.certificate
        cdef const double *slopes = point.gradient
        cdef double best = INFINITY  # The least gap of the rounds before the last.
        cdef bint has_released = False, is_helping, is_clamped
        cdef Py_ssize_t rounds_made
        rows.use_float32 = False
        memset(self.shift, 0, self.penalty.n_params * sizeof(double))
        if guide.follows and preconditioner is not guide:
            slopes = self.relax(point, goal, <Coordinates>guide)
        self.has_corners = self.penalty.hold_for_proof(point.theta, self.held, self.targets)

        for rounds_made in range(MAX_ROUNDS):
            if self.has_corners:
                has_released = self.penalty.release_for_proof(
                    point.theta, slopes, self.held, self.targets
                )
                preconditioner.hold(self.held)
            if rounds_made >= SURE_ROUNDS:
                is_helping = has_released or found.bound.gap < best / 2 or best == INFINITY
                if not is_helping:
                    break
            if rounds_made > 0:
                best = min(best, found.bound.gap)

            self.correct(point, slopes, rows, preconditioner, max_products, rounds_made == 0)
            certify(point, goal, self.loss, self.penalty, rows, self.shift, found)
            slopes = found.slopes
            if meets_goal(found.bound):
                break
            if not found.bound.divergence <= goal:  # Further corrections would not lower that part.
                break
            is_clamped = not found.is_interior and found.bound.gap == INFINITY
            # Rounds are dear without an exact preconditioner.
            if rounds_made > 0 and is_clamped and not preconditioner.is_exact:
                break
        self.excludes_separation = self.rules_out_separation(point, preconditioner)
        return 0

    cdef int correct(
        self,
        const Point *point,
        const double *slopes,
        Evaluator rows,
        Preconditioner preconditioner,
        Py_ssize_t max_products, bint is_first,
    ) except -1 nogil:
        """Adds to `shift` the Newton step that brings these slopes to their targets."""
        cdef Py_ssize_t n = self.penalty.n_params, i
        cdef const double *l2 = self.penalty.terms.l2
        cdef double depth = FULL_DEPTH if is_first else sqrt(FULL_DEPTH)
        for i in range(n):
            self.residual[i] = -slopes[i] - l2[i] * self.shift[i]
        if self.has_corners:
            add_scaled(self.residual, -1, self.targets, n)
        # A factor that has lost its digits gets one try. Then the rows' own products refine it.
        if preconditioner.is_exact and (preconditioner.smallest_pivot > SOUND or is_first):
            preconditioner.solve(self.residual, self.correction)
        else:
            self.krylov.solve(
                rows,
                preconditioner,
                point.theta,
                self.residual,
                depth,
                max_products,
                self.correction,
            )
        add_scaled(self.shift, 1, self.correction, n)
        return 0

    cdef const double *relax(
        self, const Point *point, double goal, Coordinates preconditioner
    ) noexcept nogil:
        """Shifts each slope that exceeds its L1 to just inside it, in turn (Agmon, 1954).

        Slopes that fall short cost only their own coefficient's share of the gap, and are left.
        Returns the slopes that the shift should give.
        """
        cdef const Terms *terms = &self.penalty.terms
        cdef double inside = INSIDE_SHARE * (goal / point.value)  # As a share of each L1.
        cdef double slope, excess, change, worst
        cdef Py_ssize_t i
        preconditioner.close_step()
        for _ in range(MAX_SWEEPS):
            worst = 0
            for i in range(self.penalty.n_params):
                if not preconditioner.diagonal[i] > 0 or terms.l2[i] != 0:
                    continue
                slope = point.gradient[i] + preconditioner.response(i)
                excess = fabs(slope) - terms.l1[i]
                if excess > 0 and least_slope(terms, i, point.theta[i], slope) != 0:
                    if terms.l1[i] != 0:
                        worst = max(worst, excess / terms.l1[i])
                    change = copysign(excess + inside * terms.l1[i], -slope)
                    change /= preconditioner.diagonal[i]
                    self.shift[i] += change
                    preconditioner.move(i, change)
            if worst <= 2 * inside:
                break
        for i in range(self.penalty.n_params):
            change = preconditioner.response(i) if preconditioner.diagonal[i] > 0 else 0
            self.certificate.slopes[i] = point.gradient[i] + change
        return self.certificate.slopes

    cdef bint rules_out_separation(
        self, const Point *point, Preconditioner preconditioner
    ) noexcept nogil:
        """A separating direction d has v·d = 0 only if it moves no row whose q is interior.

        So there is none if the gap is finite, no q was clamped, and those rows have full rank.
        """
        if not (self.certificate.bound.gap < INFINITY and self.certificate.is_interior):
            return False
        if not (preconditioner.is_exact and preconditioner.smallest_pivot > SOUND):
            return False
        return self.is_determined(point, <Dense>preconditioner)

    cdef bint is_determined(self, const Point *point, Dense preconditioner) noexcept nogil:
        """Whether rows with real curvature, or a firm bound, fix each unpenalised coefficient."""
        cdef const Terms *terms = &self.penalty.terms
        cdef const Certificate *found = &self.certificate
        cdef Py_ssize_t unpenalised = 0, fixed = 0, row, i
        for i in range(self.penalty.n_params):
            unpenalised += is_unpenalised(terms, i)
        for row in range(preconditioner.size):
            i = preconditioner.places[row]
            if not is_unpenalised(terms, i):
                continue
            if self.has_corners and self.held[i]:  # Its slope must press it against its bound.
                fixed += fabs(found.slopes[i]) > SOUND * sqrt(found.diagonal[i] * point.loss)
            # Or the slack would hide it.
            elif preconditioner.curvatures[row] > SOUND * found.diagonal[i]:
                fixed += found.diagonal[i] > OWN_CURVATURE * preconditioner.curvatures[row]
        return fixed == unpenalised
