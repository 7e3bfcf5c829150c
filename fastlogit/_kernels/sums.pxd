# The closed set of things that can be asked of the rows. It names no storage.

cdef struct Query:
    const double *theta
    const double *step  # For `product`.
    double limit  # The most that `step` may move a score. Infinity makes the product linear.

cdef struct Sums:
    # Arrays are (features, scores), and NULL where they are not wanted.
    double loss
    double divergence, movement  # Of `step`, as fl_shift has them.
    double *gradient
    double *product  # Hessian · step
    double *first  # Σ curvature · x
    double *diagonal  # Σ curvature · x²
    double *hessian  # One upper triangle for each pair of classes k ≤ l.
    double *losses  # In place of `loss`, for models that share a read.

cdef enum:
    N_ARRAYS = 6


cdef inline double **arrays_of(Sums *sums) noexcept nogil:
    return &sums.gradient  # And those that follow it.


cdef inline Sums no_sums() noexcept nogil:
    return Sums(0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL)


cdef inline Py_ssize_t class_pairs(Py_ssize_t n_scores) noexcept nogil:
    return n_scores * (n_scores + 1) // 2
