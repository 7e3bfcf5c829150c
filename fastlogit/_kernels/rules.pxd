cdef struct Probe:
    double length, value, slope  # A multiple of the step, and the objective along it there.

cdef struct Line:
    Probe start, short, far  # The minimum lies between the last two.
    double length  # The one to try next.
    double noise  # The relative rounding error of the values.
    int trials

cpdef enum Verdict:
    ACCEPT, RETRY, GIVE_UP


cdef void open_line(Line *line, double value, double slope, double noise) noexcept nogil
cdef Verdict judge(Line *line, double value, double slope) noexcept nogil
cpdef bint has_converged(double gap, double value, double movement, double tol) noexcept nogil
cpdef double newton_bound(double gap, double previous) noexcept nogil
cpdef double accuracy_promise(double n) noexcept nogil
cpdef double polished(double tol, bint is_exact) noexcept nogil
cpdef double first_stretch(double gap, double value, double weight) noexcept nogil
