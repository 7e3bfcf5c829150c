"""The fused pass: one read of X gives the loss and whichever derivatives are asked for."""

cimport numpy as cnp
from libc.string cimport memset

from .reader cimport (
    add_gram,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    open_reader,
    open_totals,
    pack,
    read_block,
    write_scores,
)
from .runtime cimport account, open_scratch, release
from .simd cimport FL_INT32, fl_primitives, fl_source, load_doubles, padded
from .storage cimport buffer_of, doubles

cnp.import_array()

ctypedef fused real:
    float
    double


cdef int open_pass(
    Pass *work, Scratch *scratch, const Matrix *X, const Response *y, Py_ssize_t rows, bint single,
    bint for_hessian,
) except -1 nogil:
    cdef Reader *reader = &work.reader
    memset(work, 0, sizeof(Pass))
    work.scratch = scratch
    open_reader(reader, scratch, X, rows, y.width, single, for_hessian)
    work.block.classes, work.block.ld, work.block.has_shares = y.width, reader.ld, y.labels == NULL
    work.block.scores = allocate_lines(reader, scratch, y.width)
    work.block.targets = allocate_lines(reader, scratch, 1 if y.labels else y.width)
    work.block.weights = allocate_lines(reader, scratch, 1)
    work.block.residuals = allocate_lines(reader, scratch, y.width)
    work.block.curvature = allocate_lines(reader, scratch, y.width)
    work.spare = <char *>allocate_lines(reader, scratch, y.width)
    return 0


cdef void load_weights(Reader *reader, const double *weights, void *out) noexcept nogil:
    cdef Py_ssize_t rows = reader.rows, size = reader.ops.item_size
    cdef double one = 1
    if weights == NULL:
        load_doubles(reader.ops, &one, 1, rows, 0, 0, out, 0)
    else:
        load_doubles(reader.ops, weights + reader.first, 1, rows, 0, 1, out, 0)
    if rows < padded(rows):
        memset(<char *>out + rows * size, 0, (padded(rows) - rows) * size)


cdef void load_response(Reader *reader, const Response *y, fl_block *block) noexcept nogil:
    cdef fl_source labels
    cdef void *targets = <void *>block.targets
    if y.weights != NULL or block.rows != reader.rows:  # Otherwise the ones are still there.
        load_weights(reader, y.weights, <void *>block.weights)
    block.rows = reader.rows
    if y.labels == NULL:
        load_doubles(reader.ops, y.shares + reader.first * y.width, y.width, reader.rows, 1,
                     y.width, targets, reader.ld)
    else:
        labels = fl_source(<char *>(y.labels + reader.first), FL_INT32, 0, 1, reader.rows, 0, 4)
        reader.ops.convert(&labels, NULL, NULL, False, targets, 0)


cdef void record_importance(
    Reader *reader, const real *norms, const real *curvature, Py_ssize_t width,
    const Survey *survey,
) noexcept nogil:
    cdef float *importance
    cdef Py_ssize_t r, k
    for r in range(reader.rows):
        survey.norms[reader.first + r] = norms[r]
    for k in range(width):
        importance = survey.importance + k * survey.by_class * reader.X.rows + reader.first
        for r in range(reader.rows):
            importance[r] += <float>min(<real>1e20, norms[r] * curvature[k * reader.ld + r])


cdef void survey_block(Pass *work, const Survey *survey) noexcept nogil:
    cdef Reader *reader = &work.reader
    cdef void *curvature = work.block.curvature
    cdef Py_ssize_t width = work.block.classes
    write_scores(reader, &work.scale, NULL, True, work.spare)
    if reader.ops.item_size == 4:
        record_importance(reader, <float *>work.spare, <float *>curvature, width, survey)
    else:
        record_importance(reader, <double *>work.spare, <double *>curvature, width, survey)


cdef int add_hessian(Pass *work, double *hessian) except -1 nogil:
    cdef Reader *reader = &work.reader
    cdef Py_ssize_t size = 1 + reader.X.columns, line = reader.ld * reader.ops.item_size, k, other
    cdef double flops = flops_per_row(reader.X, 1) * (1 + reader.X.dense + reader.X.entries_per_row)
    for k in range(work.block.classes):
        add_gram(reader, <char *>work.block.curvature + k * line, hessian)
        hessian += size * size
        for other in range(k + 1, work.block.classes):
            reader.ops.cross_curvature(&work.block, k, other, work.spare)
            add_gram(reader, work.spare, hessian)
            hessian += size * size
        account(work.scratch, flops * reader.rows * (work.block.classes - k))
    return 0


cdef int accumulate(
    Pass *work, const Response *y, Py_ssize_t start, Py_ssize_t stop, const double *theta,
    const double *step, Sums *sums, const Survey *survey,
) except -1 nogil:
    """Adds rows [start, stop) to `sums`. `step` and `survey` may be NULL."""
    cdef Reader *reader = &work.reader
    cdef const fl_primitives *ops = reader.ops
    cdef fl_block *block = &work.block
    cdef Py_ssize_t first = start
    pack(&work.coef, reader, work.scratch, theta, y.width)
    pack(&work.step, reader, work.scratch, step, y.width)
    pack(&work.scale, reader, work.scratch, survey.scale if survey else NULL, 1)
    open_totals(&work.gradient, reader, work.scratch, sums.gradient, y.width)
    open_totals(&work.product, reader, work.scratch, sums.product, y.width)
    open_totals(&work.first, reader, work.scratch, sums.first, y.width)
    open_totals(&work.second, reader, work.scratch, sums.second, y.width)
    block.rows = 0

    while first < stop:
        read_block(reader, first, stop)
        load_response(reader, y, block)
        write_scores(reader, &work.coef, y.offset, False, block.scores)
        sums.loss += ops.link(block)
        if sums.gradient:
            add_totals(reader, block.residuals, False, &work.gradient)
        if step:
            write_scores(reader, &work.step, NULL, False, work.spare)
            sums.movement = max(sums.movement, ops.respond(block, work.spare))
            if sums.product:
                add_totals(reader, work.spare, False, &work.product)
        if sums.first:
            add_totals(reader, block.curvature, False, &work.first)
        if sums.second:
            add_totals(reader, block.curvature, True, &work.second)
        if survey:
            survey_block(work, survey)
        if sums.hessian:
            add_hessian(work, sums.hessian)
        account(work.scratch, reader.rows * flops_per_row(reader.X, y.width))
        first += reader.rows

    flush(reader, &work.gradient)
    flush(reader, &work.product)
    flush(reader, &work.first)
    flush(reader, &work.second)
    return 0


cdef int check_range(Storage design, Py_ssize_t start, Py_ssize_t stop) except -1:
    if design is None or not 0 <= start <= stop <= design.matrix.rows:
        raise ValueError(f"Rows {start} to {stop} are not all in X.")
    return 0


cdef class Rows:
    """A design with its response: int32 `labels` or float64 `shares`, and optional extras."""

    def __init__(self, Storage design not None, Py_ssize_t width, labels, shares, weights, offset):
        cdef Py_ssize_t n = design.matrix.rows
        if (labels is None) == (shares is None) or width < 1:
            raise ValueError("Rows need either labels or shares, of at least one class.")
        self.response = Response(
            width, <const int32_t *>buffer_of(labels, cnp.NPY_INT32, n),
            doubles(shares, n * width), doubles(weights, n), doubles(offset, n * width),
        )
        self.design, self.labels, self.shares = design, labels, shares
        self.weights, self.offset = weights, offset

    @property
    def width(self):
        return self.response.width

    def accumulate(
        self, Py_ssize_t start, Py_ssize_t stop, bint single, theta not None, step=None,
        gradient=None, product=None, first=None, second=None, hessian=None, survey=None,
    ):
        """Adds rows [start, stop) to the given arrays, and returns (loss, movement).

        `survey` is (scale, norms, importance), and `single` asks for float32 arithmetic.
        """
        check_range(self.design, start, stop)
        cdef const Matrix *X = &self.design.matrix
        cdef Py_ssize_t width = self.response.width, size = (1 + X.columns) * width
        cdef const double *coef = doubles(theta, size)
        cdef const double *change = doubles(step, size)
        cdef Sums sums = Sums(
            0, 0, doubles(gradient, size), doubles(product, size), doubles(first, size),
            doubles(second, size), doubles(hessian, class_pairs(width) * (1 + X.columns) ** 2),
        )
        cdef Survey shares
        cdef bint surveying = survey is not None
        if surveying:
            scale, norms, importance = survey
            shares.by_class = len(importance) > 1
            shares.scale = doubles(<cnp.ndarray?>scale, 1 + X.columns)
            shares.norms = doubles(<cnp.ndarray?>norms, X.rows)
            shares.importance = <float *>buffer_of(
                importance, cnp.NPY_FLOAT32, X.rows * (width if shares.by_class else 1)
            )
        cdef Scratch scratch
        cdef Pass work
        open_scratch(&scratch)
        try:
            with nogil:
                open_pass(
                    &work, &scratch, X, &self.response, stop - start, single, sums.hessian != NULL
                )
                accumulate(&work, &self.response, start, stop, coef, change, &sums,
                           &shares if surveying else NULL)
        finally:
            release(&scratch)
        return sums.loss, sums.movement


def gram(Storage design, Py_ssize_t start, Py_ssize_t stop, bint single, weights, out not None):
    """Adds Σ weight · x xᵀ over rows [start, stop) to the upper triangle of `out`."""
    check_range(design, start, stop)
    cdef const Matrix *X = &design.matrix
    cdef const double *all_weights = doubles(weights, X.rows)
    cdef double *total = doubles(out, (1 + X.columns) ** 2)
    cdef Scratch scratch
    cdef Reader reader
    cdef void *line
    open_scratch(&scratch)
    try:
        with nogil:
            open_reader(&reader, &scratch, X, stop - start, 1, single, True)
            line = allocate_lines(&reader, &scratch, 1)
            while start < stop:
                read_block(&reader, start, stop)
                load_weights(&reader, all_weights, line)
                add_gram(&reader, line, total)
                account(&scratch, reader.rows * flops_per_row(X, X.dense + <int>X.entries_per_row))
                start += reader.rows
    finally:
        release(&scratch)
