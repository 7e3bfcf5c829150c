"""The fused pass: one read of X gives the loss and whichever derivatives are asked for."""

from libc.string cimport memset

from .memory cimport allocate
from .pool cimport account
from .reader cimport (
    add_gram,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    interleave,
    line_at,
    load_labels,
    load_rows,
    load_weights,
    open_reader,
    open_totals,
    pack,
    prefetch_rest,
    read_block,
    row_at,
    write_scores,
)
from .simd cimport fl_primitives, fl_shift, padded

ctypedef fused real:
    float
    double


cdef int open_pass(
    Pass *work, Scratch *scratch, const Matrix *X, const Response *y, Py_ssize_t models,
    Py_ssize_t rows, bint use_float32, Purpose purpose,
) except -1 nogil:
    """For `models` responses of as many scores. Their coefficients stand side by side."""
    cdef Reader *reader = &work.reader
    cdef Py_ssize_t lines = models * y.n_scores, i
    memset(work, 0, sizeof(Pass))
    work.scratch, work.models, work.is_interruptible = scratch, models, True
    open_reader(reader, scratch, X, rows, lines, use_float32, purpose)
    work.spare = <char *>allocate_lines(reader, scratch, 4 * lines + models + y.n_scores)
    work.blocks = <fl_block *>allocate(scratch, models * sizeof(fl_block))
    for i in range(models):
        work.blocks[i] = fl_block(
            rows=0, classes=y.n_scores, ld=reader.ld,
            scores=line_at(reader, work.spare, lines + i * y.n_scores),
            targets=line_at(reader, work.spare, 4 * lines + models),
            has_shares=y[i].labels == NULL,
            weights=line_at(reader, work.spare, 4 * lines + i),
            residuals=line_at(reader, work.spare, 2 * lines + i * y.n_scores),
            curvature=line_at(reader, work.spare, 3 * lines + i * y.n_scores),
        )
    return 0


cdef void load_response(Reader *reader, const Response *y, fl_block *block) noexcept nogil:
    cdef void *targets = <void *>block.targets
    cdef Py_ssize_t k
    if y.weights != NULL or block.rows != reader.rows:  # Otherwise the ones are still there.
        load_weights(reader, y.weights, <void *>block.weights)
    block.rows = reader.rows
    if y.labels:
        load_labels(reader, y.labels, targets)
    else:
        for k in range(y.n_scores):
            load_rows(reader, y.shares + k, y.n_scores, line_at(reader, targets, k))


cdef void record_importance(
    Reader *reader, const real *norms, const real *curvature, Py_ssize_t n_scores,
    const Survey *survey,
) noexcept nogil:
    cdef real most = 1e20  # So that sums of these stay finite in float32.
    cdef float *importance
    cdef Py_ssize_t r, k
    for r in range(reader.rows):
        survey.norms[row_at(reader, r)] = norms[r]
    for k in range(n_scores):
        importance = survey.importance + k * survey.by_class * reader.X.rows
        for r in range(reader.rows):
            importance[row_at(reader, r)] += <float>min(
                most, norms[r] * curvature[k * reader.ld + r]
            )


cdef void survey_block(Pass *work, const Survey *survey) noexcept nogil:
    cdef Reader *reader = &work.reader
    cdef void *curvature = work.blocks.curvature
    cdef Py_ssize_t n_scores = work.blocks.classes
    write_scores(reader, &work.scale, True, work.spare)
    if reader.ops.item_size == 4:
        record_importance(reader, <float *>work.spare, <float *>curvature, n_scores, survey)
    else:
        record_importance(reader, <double *>work.spare, <double *>curvature, n_scores, survey)


cdef void write_meat(Pass *work, Py_ssize_t k, Py_ssize_t other) noexcept nogil:
    """Each row's factor for this pair of classes. It is float64, and residuals have the weights."""
    cdef const fl_block *block = work.blocks
    cdef const double *weights = <const double *>block.weights
    cdef const double *first = <const double *>block.residuals + k * block.ld
    cdef const double *second = <const double *>block.residuals + other * block.ld
    cdef const double *shares = <const double *>block.targets
    cdef double *out = <double *>work.spare
    cdef Py_ssize_t r
    for r in range(padded(block.rows)):
        out[r] = first[r] * second[r]
    if work.meat != BY_CASE:
        return
    for r in range(block.rows):
        out[r] /= weights[r] if weights[r] else 1
        if block.has_shares and weights[r] > 1:  # The trials of a row also differ among themselves.
            out[r] += weights[r] * shares[k * block.ld + r] * (
                (k == other) - shares[other * block.ld + r]
            )


cdef int add_hessian(Pass *work, double *hessian) except -1 nogil:
    cdef Reader *reader = &work.reader
    cdef Py_ssize_t size = 1 + reader.X.columns, line = reader.ld * reader.ops.item_size, k, other
    cdef double flops = flops_per_row(reader.X, 1) * (1 + reader.X.dense + reader.X.entries_per_row)
    cdef char *factors
    for k in range(work.blocks.classes):
        for other in range(k, work.blocks.classes):
            factors = work.spare
            if work.meat != NO_MEAT:
                write_meat(work, k, other)
            elif other == k:
                factors = <char *>work.blocks.curvature + k * line
            else:
                reader.ops.cross_curvature(work.blocks, k, other, work.spare)
            add_gram(reader, factors, hessian)
            hessian += size * size
        account(flops * reader.rows * (work.blocks.classes - k))
    return 0


cdef int accumulate(
    Pass *work, const Response *y, Py_ssize_t start, Py_ssize_t stop, Query query, Sums *sums,
    const Survey *survey,
) except -1 nogil:
    """Adds rows [start, stop) to `sums`. `survey` may be NULL."""
    cdef Reader *reader = &work.reader
    cdef const fl_primitives *ops = reader.ops
    cdef fl_block *block = work.blocks
    cdef fl_shift shift
    cdef double *losses = sums.losses if sums.losses else &sums.loss
    cdef Py_ssize_t first = start, lines = work.models * y.n_scores, i
    pack(&work.coef, reader, work.scratch, query.theta, lines)
    work.coef.is_zero &= sums.gradient != NULL  # One of the two must show a NaN.
    pack(&work.step, reader, work.scratch, query.step, lines)
    pack(&work.scale, reader, work.scratch, survey.scale if survey else NULL, 1)
    open_totals(&work.gradient, reader, work.scratch, sums.gradient, lines)
    open_totals(&work.product, reader, work.scratch, sums.product, lines)
    open_totals(&work.first, reader, work.scratch, sums.first, lines)
    open_totals(&work.diagonal, reader, work.scratch, sums.diagonal, lines)
    reader.products = max(2, (
        (not work.coef.is_zero) + (not work.step.is_zero) + (survey != NULL)
        + (sums.gradient != NULL) + (sums.product != NULL) + (sums.first != NULL)
        + (sums.diagonal != NULL)
    ))
    for i in range(work.models):
        block[i].rows = 0

    interleave(reader, start, stop)
    while first < stop:
        read_block(reader, first, stop)
        write_scores(reader, &work.coef, False, block.scores)
        if not (sums.gradient or sums.diagonal or sums.product):
            prefetch_rest(reader)
        for i in range(work.models):
            add_offset(reader, y[i].offset, y.n_scores, block[i].scores)
            load_response(reader, &y[i], &block[i])
            losses[i] += ops.link(&block[i])
        if sums.gradient:
            add_totals(reader, block.residuals, False, &work.gradient)
        if sums.product:
            write_scores(reader, &work.step, False, work.spare)
            shift = ops.apply_score_hessian(block, query.limit, work.spare)
            sums.divergence += shift.divergence
            sums.movement = max(sums.movement, shift.movement)
            add_totals(reader, work.spare, False, &work.product)
        if sums.first:
            add_totals(reader, block.curvature, False, &work.first)
        if sums.diagonal:
            add_totals(reader, block.curvature, True, &work.diagonal)
        if survey:
            survey_block(work, survey)
        if sums.hessian:
            add_hessian(work, sums.hessian)
        if work.is_interruptible:
            account(reader.rows * flops_per_row(reader.X, lines))
        first += reader.rows

    flush(reader, &work.gradient)
    flush(reader, &work.product)
    flush(reader, &work.first)
    flush(reader, &work.diagonal)
    return 0
