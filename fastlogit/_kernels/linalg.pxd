cdef double dot(const double *a, const double *b, Py_ssize_t n) noexcept nogil
cdef void add_scaled(double *y, double a, const double *x, Py_ssize_t n) noexcept nogil
cdef double factorise(double *A, Py_ssize_t n, bint dropping, const double *floors) except -1 nogil
cdef void solve(const double *U, Py_ssize_t n, double *x) noexcept nogil
cdef void invert(const double *U, Py_ssize_t n, double *root) noexcept nogil
cdef void delete_row(double *U, Py_ssize_t ld, Py_ssize_t n, Py_ssize_t row) noexcept nogil
cdef void substitute(const double *U, Py_ssize_t ld, Py_ssize_t n, double *x) noexcept nogil
cdef void back_substitute(const double *U, Py_ssize_t ld, Py_ssize_t n, double *x) noexcept nogil
