from libc.stdint cimport int32_t

cdef struct Group:
    Py_ssize_t n, k  # Its rows, and the successes among them. 0 < k < n.
    const int32_t *y
    const double *odds  # exp(score), up to a factor.
    double *takes  # (n, k + 1): the chance that row i succeeds if r successes are left,
    double *skips  # that it does not,
    double *reach  # and that r are left there.
    double *room  # (2, k + 2)


cdef double level_scores(
    double *scores, Py_ssize_t n, Py_ssize_t k, const int32_t *y, double *spare
) noexcept nogil
cdef double group_link(Group *group, double *residuals, double *curvature) noexcept nogil
cdef void group_product(
    Group *group, const double *changes, double *out, double *spare
) noexcept nogil


cdef inline Py_ssize_t fewest(const Group *group, Py_ssize_t i) noexcept nogil:
    """The successes, at least one, that can be left at row i."""
    return max(group.k - i, 1)


cdef inline Py_ssize_t most(const Group *group, Py_ssize_t i) noexcept nogil:
    return min(group.k, group.n - i)
