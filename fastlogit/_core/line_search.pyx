"""How much of a step to take. It brackets, since backtracking never feels an outlier turn steep."""

from libc.math cimport INFINITY, isfinite

cdef enum:
    MAX_TRIALS = 40  # It then settles for the longest step that went down, if any did.

cdef double SUFFICIENT_FALL = 1e-4  # Armijo's rule: the share of the slope's promise to be kept.
cdef double FLATTER = 0.9  # Wolfe's rule: the share of the first slope that may be left.
cdef double TOLERATED_RISE = 1e-4  # Where the slope shows a fall, a larger rise is no rounding.
cdef double CLEAR_CHANGE = 10  # A change of so many times the noise is real.
# Shares of the bracket.
cdef double CORNER_BEFORE = 0.3  # Tangents that meet before this,
cdef double CORNER_AFTER = 0.7  # or after this, are not a parabola's.
cdef double HAIR = 1e-6  # A trial may come this near an end, if it is aimed at a corner.
cdef double LEAST_SHARE = 0.2  # Otherwise it stays between these, so that the bracket shrinks.
cdef double MOST_SHARE = 0.8
cdef double RETREAT = 1e-3  # From a far end that overflowed, and so gives nothing to aim by.


cdef void open_line(Line *line, double value, double slope, double noise) noexcept nogil:
    line.start = line.short = Probe(0, value, slope)
    line.far = Probe(INFINITY, INFINITY, INFINITY)
    line.length = 1
    line.noise = noise
    line.trials = 0


cdef bint went_down(Line *line, Probe probe) noexcept nogil:
    cdef double expected = probe.length * line.start.slope
    cdef double clear_change = CLEAR_CHANGE * (line.noise * line.start.value)
    if not (isfinite(probe.value) and isfinite(probe.slope)):
        return False
    if probe.slope <= 0:  # The objective is convex, so it fell all the way.
        return probe.value <= line.start.value * (1 + TOLERATED_RISE)
    if -expected > clear_change:
        return probe.value <= line.start.value + SUFFICIENT_FALL * expected
    # The change is lost in rounding, but the slopes still measure it.
    cdef bint is_level = probe.value <= line.start.value + clear_change
    return is_level and probe.slope <= -FLATTER * line.start.slope


cdef double between(Probe short, Probe far) noexcept nogil:
    """The length to try next, inside the bracket."""
    cdef double width = far.length - short.length
    cdef double turn = far.slope - short.slope
    if not isfinite(turn + far.value):
        return short.length + width * RETREAT
    # A step along a direction with no curvature can overshoot by so much that rounding hides where
    # the tangents meet. No objective is negative, so even a parabola would be least within a hair.
    if short.length == 0 and 0 < short.value < HAIR * HAIR * far.value:
        return width * HAIR
    # Where the two tangents meet. That is halfway on a parabola; anywhere else it marks the
    # corner that an outlier makes, which interpolation would miss.
    cdef double corner = (far.slope - (far.value - short.value) / width) / turn
    cdef double share = -short.slope / turn  # Where a parabola would be least.
    if 0 < corner < CORNER_BEFORE or CORNER_AFTER < corner < 1:
        share = corner
    if share == corner or short.length == 0:
        share = min(max(share, HAIR), 1 - HAIR)
    else:
        share = min(max(share, LEAST_SHARE), MOST_SHARE)
    return short.length + width * share


cdef bint has_ridge(const Line *line) noexcept nogil:
    """Whether the far end is higher than its slope explains, which no convex objective can be."""
    cdef double width = line.far.length - line.short.length
    cdef double excess = line.far.value - line.short.value - line.far.slope * width
    # After a huge overshoot the far end's own rounding is far more than the start's.
    cdef double rounding = line.noise * max(line.start.value, line.far.value)
    return CLEAR_CHANGE * rounding < excess < INFINITY


cdef LineDecision judge(Line *line, double value, double slope) noexcept nogil:
    """Takes in the objective at `line.length`. After RETRY, that is the next one to try.

    A shortened step must also flatten the slope. One that stopped just before an outlier's loss
    turns steep would leave the next step as blind to it.
    """
    cdef Probe probe = Probe(line.length, value, slope)
    cdef bint has_flattened = slope >= FLATTER * line.start.slope
    line.trials += 1
    if not went_down(line, probe):
        line.far = probe
    elif probe.length == 1 or has_flattened or line.trials >= MAX_TRIALS:
        return ACCEPT
    else:
        line.short = probe
    if not line.start.slope < 0 or line.trials > MAX_TRIALS:
        return GIVE_UP
    if has_ridge(line):  # The tangents then say nothing of where the minimum is.
        line.length = (line.short.length + line.far.length) / 2
    else:
        line.length = between(line.short, line.far)
    cdef bint has_closed = not line.short.length < line.length < line.far.length
    if has_closed or line.trials == MAX_TRIALS:  # One last trial, at the end that went down.
        line.length = line.short.length
        line.trials = MAX_TRIALS
    return RETRY if line.length > 0 else GIVE_UP
