"""When to take a step and when to stop. Every solver loop, compiled or not, asks here."""

from libc.math cimport INFINITY, isfinite

cdef enum:
    MAX_TRIALS = 40


cdef void open_line(Line *line, double value, double slope, double noise) noexcept nogil:
    line.start = line.short = Probe(0, value, slope)
    line.far = Probe(INFINITY, INFINITY, INFINITY)
    line.length, line.noise, line.trials = 1, noise, 0


cdef bint went_down(Line *line, Probe probe) noexcept nogil:
    cdef double expected = probe.length * line.start.slope, rounding = line.noise * line.start.value
    if not (isfinite(probe.value) and isfinite(probe.slope)):
        return False
    if probe.slope <= 0:  # The objective is convex, so it fell all the way.
        return probe.value <= line.start.value * (1 + 1e-4)
    if -expected > 10 * rounding:
        return probe.value <= line.start.value + 1e-4 * expected
    # The change is lost in rounding, but the slopes still measure it.
    cdef bint is_level = probe.value <= line.start.value + 10 * rounding
    return is_level and probe.slope <= -0.9 * line.start.slope


cdef double between(Probe short, Probe far) noexcept nogil:
    cdef double width = far.length - short.length, turn = far.slope - short.slope
    # Where the two tangents meet. That is halfway on a parabola; anywhere else it marks the
    # corner that an outlier makes, which interpolation would miss.
    cdef double corner = (far.slope - (far.value - short.value) / width) / turn
    cdef double fraction = corner if 0 < corner < 0.3 or 0.7 < corner < 1 else -short.slope / turn
    if fraction == corner or short.length == 0:
        fraction = min(max(fraction, 1e-6), 1 - 1e-6)
    else:
        fraction = min(max(fraction, 0.2), 0.8)
    return short.length + width * (fraction if isfinite(turn + far.value) else 1e-3)


cdef Verdict judge(Line *line, double value, double slope) noexcept nogil:
    """Takes in the objective at `line.length`. After RETRY, that is the next one to try.

    A shortened step must also flatten the slope. One that stopped before an outlier's wall would
    leave the next step just as blind to it.
    """
    cdef Probe probe = Probe(line.length, value, slope)
    line.trials += 1
    if not went_down(line, probe):
        line.far = probe
    elif probe.length == 1 or slope >= 0.9 * line.start.slope or line.trials >= MAX_TRIALS:
        return ACCEPT
    else:
        line.short = probe
    if not line.start.slope < 0 or line.trials > MAX_TRIALS:
        return GIVE_UP
    line.length = between(line.short, line.far)
    if line.trials == MAX_TRIALS or not line.short.length < line.length < line.far.length:
        line.length, line.trials = line.short.length, MAX_TRIALS
    return RETRY if line.length > 0 else GIVE_UP


cdef class LineSearch:
    """`judge`, for loops in Python."""

    cdef Line line

    def __init__(self, double value, double slope, double noise):
        open_line(&self.line, value, slope, noise)

    @property
    def length(self):
        return self.line.length

    def judge(self, double value, double slope):
        return judge(&self.line, value, slope)


cpdef bint has_converged(double gap, double value, double movement, double tol) noexcept nogil:
    """Whether the estimated distance from the optimum is small, and can be believed.

    The estimate assumes constant curvature. A row's curvature changes by at most the exponential
    of its score's `movement`, so a step that still moves one by 1 may hide any gap.
    """
    return gap <= tol * value and movement <= 0.3


cpdef double newton_bound(double gap, double previous) noexcept nogil:
    """Newton's gaps shrink quadratically. Where rounding or damping slows them, they add up."""
    return gap if gap <= previous / 10 else gap * 2 / max(1 - gap / previous, 0.1)


cpdef double accuracy_promise(double n) noexcept nogil:
    """The default relative tolerance, for n rows or units of weight."""
    return max(min(1e-6, 0.01 / n), 1e-13)


cpdef double polished(double tol, bint is_exact) noexcept nogil:
    """The tolerance for 8 digits in the coefficients. Newton's last step squares the error."""
    return min(tol, 1e-13 if is_exact else 1e-18)


cpdef double first_stretch(double gap, double value, double weight) noexcept nogil:
    """How far to lengthen Newton's first step from the null model of two classes.

    That step is least squares. Divided by 1 - R² it is Fisher's discriminant, which is far closer.
    A rare class is left alone, because there the step tends to overshoot.
    """
    return 1 / (1 - min(2 * gap / weight, 0.6)) if weight > 0 and value > 0.45 * weight else 1
