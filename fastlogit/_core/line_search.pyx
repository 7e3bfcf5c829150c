"""How much of a step to take. It brackets, since backtracking never feels an outlier turn steep."""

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

    A shortened step must also flatten the slope. One that stopped just before an outlier's loss
    turns steep would leave the next step as blind to it.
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
