cdef class Loss:
    cdef readonly Py_ssize_t n_scores
    cdef const double *class_weights
    cdef readonly object totals
    cdef bint has_offset

    cdef void null_intercepts(self, double *intercepts) noexcept nogil
    cdef double entropy(self) noexcept nogil
    cdef double first_stretch(self, double gain, double value) noexcept nogil
    cdef void remove_shift(self, double *slopes, const double *curvatures) noexcept nogil
