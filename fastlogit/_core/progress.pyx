"""Tells progress from a stall, and from the steady crawl that separation causes."""

cimport cython
from libc.math cimport INFINITY

from . import tuning

cdef enum:
    MAX_STALLS = 3  # Each is a chance for a fresh start or a better preconditioner.

# The relative rounding error of an objective, by the precision of its pass.
cdef double FLOAT32_NOISE = 1e-6
cdef double FLOAT64_NOISE = 1e-14
cdef double CLEAR_FALL = 10  # A fall of so many times the noise is real.
cdef double LEAST_RECOVERY = 100 * FLOAT64_NOISE  # A smaller relative gain excuses no stall.


cdef double noise_of(const Point *point) noexcept nogil:
    return FLOAT32_NOISE if point.is_float32 else FLOAT64_NOISE


@cython.final
cdef class ProgressWatch:
    def __init__(self):
        self.patience = tuning.PATIENCE
        self.slow_below = tuning.SLOW_BELOW
        self.first_slow_limit = <Py_ssize_t><double>tuning.SLOW_ITERATIONS + 1

    cdef void reset(self) noexcept nogil:
        """For a new fit."""
        self.forget_estimates()
        self.search_has_failed = False
        self.least_value = INFINITY
        self.stalls = 0
        self.stalled_value = INFINITY
        self.slow = 0
        self.slow_limit = self.first_slow_limit

    cdef void forget_estimates(self) noexcept nogil:
        """Where the next ones cannot be compared with the last."""
        self.least_estimate = INFINITY
        self.fruitless = 0

    cdef void observe(self, const Point *point, double estimate) noexcept nogil:
        """Takes in an iteration, and sets `is_stuck`."""
        cdef double clearly_lower = self.least_value * (1 - CLEAR_FALL * noise_of(point))
        if estimate < self.least_estimate or point.value < clearly_lower:
            self.fruitless = 0
        else:
            self.fruitless += 1
        self.least_estimate = min(self.least_estimate, estimate)
        self.least_value = min(self.least_value, point.value)

        cdef bint has_step = 0 < estimate < INFINITY
        self.is_stuck = self.search_has_failed or self.fruitless > self.patience or not has_step
        self.search_has_failed = False

    cdef bint gives_up_after_stall(self, double value, double tol) noexcept nogil:
        """Counts a stall. Earlier ones are forgiven if the objective has fallen since."""
        if value < self.stalled_value * (1 - max(tol, LEAST_RECOVERY)):
            self.stalls = 0
        self.stalls += 1
        self.stalled_value = value
        return self.stalls > MAX_STALLS

    cdef bint suspects_separation(self, double estimate, double null_loss) noexcept nogil:
        """Counts an iteration. Near a finite optimum, small estimates soon end the fit.

        Under separation they fall by a steady factor for ever. Each suspicion doubles the wait.
        """
        if estimate <= self.slow_below * null_loss:
            self.slow += 1
        if self.slow < self.slow_limit:
            return False
        self.slow_limit *= 2
        return True
