cdef struct Probe:
    double length, value, slope  # A multiple of the step, and the objective along it there.

cdef struct Line:
    Probe start
    Probe short, far  # The minimum lies between these.
    double length  # The one to try next.
    double noise  # The relative rounding error of the values.
    int trials  # So far.

cdef enum LineDecision:
    ACCEPT, RETRY, GIVE_UP


cdef void open_line(Line *line, double value, double slope, double noise) noexcept nogil
cdef LineDecision judge(Line *line, double value, double slope) noexcept nogil
