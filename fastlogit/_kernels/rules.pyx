"""When to take a step and when to stop. Every solver loop, compiled or not, asks here.

Slopes are derivatives along the whole step, at its start and at its end.
"""

from libc.math cimport isfinite


cpdef bint accepts(
    double value, double slope, double new_value, double new_slope, double noise
) noexcept nogil:
    """Whether a step went downhill. `noise` is the relative rounding error of the values."""
    if not (isfinite(new_value) and isfinite(new_slope)):
        return False
    if new_slope <= 0:  # The objective is convex, so it fell all the way.
        return True
    if -slope > 10 * noise * value:
        return new_value <= value + 1e-4 * slope
    # The change is lost in rounding, but the slopes still measure it.
    return new_slope <= -0.9 * slope and new_value <= value * (1 + 10 * noise)


cpdef double shrinkage(
    double value, double slope, double new_value, double new_slope
) noexcept nogil:
    """The fraction of a refused step to try next."""
    cdef double secant = slope / (slope - new_slope)
    # Where the two tangents meet. That is a half on a parabola; anywhere else it marks the
    # corner that an outlier makes, which interpolation would miss.
    cdef double corner = (new_value - value - new_slope) / (slope - new_slope)
    cdef double fraction = corner if 0 < corner < 0.3 or 0.7 < corner < 1 else secant
    return min(max(fraction, 1e-4), 0.9) if isfinite(fraction) else 1e-2


cpdef bint has_converged(double gap, double value, double movement, double tol) noexcept nogil:
    """Whether the estimated distance from the optimum is small, and can be believed.

    The estimate assumes constant curvature. A row's curvature changes by at most the exponential
    of its score's `movement`, so a step that still moves one by 1 may hide any gap.
    """
    return gap <= tol * value and movement <= 0.5


cpdef double accuracy_promise(double n) noexcept nogil:
    """The default relative tolerance, for n rows or units of weight."""
    return max(min(1e-6, 0.01 / n), 1e-13)
