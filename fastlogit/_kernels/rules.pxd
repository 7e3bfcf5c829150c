cpdef bint accepts(
    double value, double slope, double new_value, double new_slope, double noise
) noexcept nogil
cpdef double shrinkage(
    double value, double slope, double new_value, double new_slope
) noexcept nogil
cpdef bint has_converged(double gap, double value, double movement, double tol) noexcept nogil
cpdef double accuracy_promise(double n) noexcept nogil
