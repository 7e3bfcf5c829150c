cdef struct Probe:
    double length, value, slope  # A multiple of the step, and the objective along it there.

cdef struct Line:
    Probe start, short, far  # The minimum lies between the last two.
    double length  # The one to try next.
    double noise  # The relative rounding error of the values.
    int trials

cdef enum Verdict:
    ACCEPT, RETRY, GIVE_UP


cdef void open_line(Line *line, double value, double slope, double noise) noexcept nogil
cdef Verdict judge(Line *line, double value, double slope) noexcept nogil
