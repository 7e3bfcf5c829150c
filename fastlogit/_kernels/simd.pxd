# src_c/primitives.h documents these.
cdef extern from "primitives.h" nogil:
    enum: FL_PAD, FL_STREAMS, FL_BUNDLE_LOOKAHEAD, FL_MAX_INSTRUCTION_SETS
    Py_ssize_t FL_GRAM_LINES(Py_ssize_t)
    Py_ssize_t FL_FLOAT32_STRIDE(Py_ssize_t)

    ctypedef enum fl_type:
        FL_BOOL, FL_INT8, FL_INT16, FL_INT32, FL_INT64, FL_UINT8, FL_UINT16, FL_UINT32
        FL_UINT64, FL_FLOAT16, FL_FLOAT32, FL_FLOAT64, FL_LONG_DOUBLE

    ctypedef enum fl_function:
        FL_SIGMOID, FL_LOG_SIGMOID, FL_SOFTPLUS, FL_LOGIT, FL_ODDS, FL_EXP

    ctypedef enum fl_normaliser:
        FL_LOGSUMEXP, FL_SOFTMAX, FL_LOG_SOFTMAX

    ctypedef struct fl_source:
        const char *data
        fl_type type
        int swapped_size
        Py_ssize_t lines, length, line_stride, item_stride

    ctypedef struct fl_matrix:
        const void *data
        Py_ssize_t lines, length, ld
        int squared
        const char *next
        Py_ssize_t next_stride, share

    ctypedef struct fl_lines:
        const char **starts
        Py_ssize_t lines, length, offset
        int is_float, squared
        const double *centre
        int by_line
        Py_ssize_t ahead

    ctypedef struct fl_sum:
        void *data
        Py_ssize_t ld
        int is_double

    ctypedef struct fl_sparse:
        const void *starts
        const void *indices
        const void *values
        int wide_starts, wide_indices, wide_values
        Py_ssize_t per_row

    ctypedef struct fl_block:
        Py_ssize_t rows, classes, ld
        void *scores
        const void *targets
        int has_shares
        const void *weights
        void *residuals
        void *curvature

    ctypedef struct fl_shift:
        double divergence, movement

    ctypedef struct fl_primitives:
        size_t item_size
        fl_type type
        void (*convert)(const fl_source *, const double *, const double *, int, void *,
                        Py_ssize_t) nogil
        void (*transpose)(const fl_matrix *, void *, Py_ssize_t) nogil
        double (*dot)(const void *, const void *, Py_ssize_t) nogil
        void (*add_scaled)(void *, double, const void *, Py_ssize_t) nogil
        void (*dots)(Py_ssize_t, const void *, Py_ssize_t, const fl_matrix *, fl_sum) nogil
        void (*combine)(Py_ssize_t, const void *, Py_ssize_t, const fl_matrix *, fl_sum) nogil
        void (*stream_dots)(const void *, const fl_lines *, fl_sum) nogil
        void (*stream_combine)(const void *, const fl_lines *, fl_sum) nogil
        void (*gram)(const void *, const fl_matrix *, void *, fl_sum) nogil
        void (*sparse_scores)(const fl_sparse *, Py_ssize_t, Py_ssize_t, int, const void *,
                              Py_ssize_t, void *, Py_ssize_t) nogil
        void (*sparse_sums)(const fl_sparse *, Py_ssize_t, Py_ssize_t, int, const void *,
                            Py_ssize_t, Py_ssize_t, void *) nogil
        void (*sparse_gram)(const fl_sparse *, Py_ssize_t, Py_ssize_t, const double *, double *,
                            Py_ssize_t) nogil
        void (*bundle_product)(const fl_sparse *, Py_ssize_t, Py_ssize_t, int, const void *,
                               void *) nogil
        double (*link)(const fl_block *) nogil
        fl_shift (*apply_score_hessian)(const fl_block *, double, void *) nogil
        void (*cross_curvature)(const fl_block *, Py_ssize_t, Py_ssize_t, void *) nogil
        void (*chain_term)(const void *, const void *, double, Py_ssize_t, void *, void *) nogil
        void (*map)(fl_function, const void *, Py_ssize_t, void *) nogil
        void (*normalise_across)(fl_normaliser, const fl_matrix *, void *, Py_ssize_t) nogil
        void (*normalise_along)(fl_normaliser, const void *, Py_ssize_t, void *) nogil

    ctypedef struct fl_instruction_set:
        const char *name
        const fl_primitives *float32
        const fl_primitives *float64

    int fl_supported(fl_instruction_set *)
    void prefetch "__builtin_prefetch"(const void *)


cdef const fl_primitives *primitives(bint use_float32) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + FL_PAD - 1) // FL_PAD * FL_PAD


cdef inline void load_doubles(
    const fl_primitives *ops, const double *values, Py_ssize_t lines, Py_ssize_t length,
    Py_ssize_t line_step, Py_ssize_t item_step, void *out, Py_ssize_t ld,
) noexcept nogil:
    """out[i][j] = values[i * line_step + j * item_step], in the arithmetic of `ops`."""
    cdef fl_source source = fl_source(
        <const char *>values, FL_FLOAT64, 0, lines, length, 8 * line_step, 8 * item_step
    )
    ops.convert(&source, NULL, NULL, False, out, ld)


cdef inline fl_matrix matrix_of(
    const void *data, Py_ssize_t lines, Py_ssize_t length, Py_ssize_t ld
) noexcept nogil:
    return fl_matrix(data, lines, length, ld, False, NULL, 0, 0)
