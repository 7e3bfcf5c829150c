from .runtime cimport Scratch

cdef struct Pivots:
    Py_ssize_t dependent  # Rows that depend on earlier ones, within rounding.
    double smallest  # The least share of a row's diagonal that earlier rows do not explain.


cdef double dot(const double *a, const double *b, Py_ssize_t n) noexcept nogil
cdef void add_scaled(double *y, double a, const double *x, Py_ssize_t n) noexcept nogil
cdef int factorise(
    double *A, Py_ssize_t n, bint dropping, Scratch *outer, Pivots *pivots
) except -1 nogil
cdef void solve(const double *U, Py_ssize_t n, double *x) noexcept nogil
