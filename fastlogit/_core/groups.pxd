from .penalty cimport Penalty

cdef struct GroupTerms:
    # What one group's share of the gap is made of.
    double norm  # ‖l1 θ‖
    double slope_norm  # ‖slope / l1‖, which is at most 1 at the optimum.
    double inner  # slope · θ
    double aligned  # Σ (slope + l1 u)² / 2 l2, where u is the unit vector along l1 θ.
    double unopposed  # Σ slope² / 2 l2
    bint lacks_l2  # Whether some member has none.


cdef class GroupPenalty(Penalty):
    cdef readonly object labels
    cdef object arrays  # The owners of `starts` and `members`.
    cdef Py_ssize_t n_groups
    cdef const Py_ssize_t *starts  # Of each group among the `members`,
    cdef const Py_ssize_t *members  # which are coefficients. Those with no L1 come after the last.

    cdef double norm(self, Py_ssize_t group, const double *theta) noexcept nogil
    cdef double growth(
        self, Py_ssize_t group, const double *theta, const double *step, double length
    ) noexcept nogil
    cdef GroupTerms gap_terms(
        self, Py_ssize_t group, const double *theta, const double *slopes, const double *slack,
        double share,
    ) noexcept nogil
    cdef void proximal_step(
        self, const double *theta, const double *slopes, const double *diagonal, double stiffness,
        double *out,
    ) noexcept nogil
    cdef double norm_after_step(
        self, Py_ssize_t group, const double *theta, const double *slopes, const double *diagonal,
        double stiffness,
    ) noexcept nogil
