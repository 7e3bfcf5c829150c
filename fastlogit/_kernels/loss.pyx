"""The fused pass: one read of X gives the loss and whichever derivatives are asked for."""

cimport numpy as cnp
from libc.string cimport memset

from .crew cimport share_out
from .linalg cimport add_scaled
from .reader cimport (
    add_gram,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    line_at,
    load_weights,
    open_reader,
    open_totals,
    pack,
    prefetch_rest,
    read_block,
    write_scores,
)
from .runtime cimport account, allocate, allocate_doubles, open_scratch, release
from .simd cimport FL_INT32, fl_primitives, fl_source, load_doubles, padded
from .storage cimport buffer_of, check_range, doubles

cnp.import_array()

ctypedef fused real:
    float
    double


cdef int open_pass(
    Pass *work, Scratch *scratch, const Matrix *X, const Response *y, Py_ssize_t rows, bint single,
    bint for_hessian,
) except -1 nogil:
    return open_shared_pass(work, scratch, X, y, 1, rows, single, for_hessian)


cdef int open_shared_pass(
    Pass *work, Scratch *scratch, const Matrix *X, const Response *y, Py_ssize_t models,
    Py_ssize_t rows, bint single, bint for_hessian,
) except -1 nogil:
    """For `models` responses of one width. Their coefficients stand side by side."""
    cdef Reader *reader = &work.reader
    cdef Py_ssize_t lines = models * y.width, i
    memset(work, 0, sizeof(Pass))
    work.scratch, work.models = scratch, models
    open_reader(reader, scratch, X, rows, lines, single, for_hessian)
    work.spare = <char *>allocate_lines(reader, scratch, 4 * lines + models + y.width)
    work.blocks = <fl_block *>allocate(scratch, models * (sizeof(fl_block) + 2 * sizeof(double)))
    work.losses = <double *>(work.blocks + models)
    work.movements = work.losses + models
    for i in range(models):
        work.blocks[i] = fl_block(
            rows=0, classes=y.width, ld=reader.ld,
            scores=line_at(reader, work.spare, lines + i * y.width),
            targets=line_at(reader, work.spare, 4 * lines + models),
            has_shares=y[i].labels == NULL,
            weights=line_at(reader, work.spare, 4 * lines + i),
            residuals=line_at(reader, work.spare, 2 * lines + i * y.width),
            curvature=line_at(reader, work.spare, 3 * lines + i * y.width),
        )
    return 0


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
    cdef void *curvature = work.blocks.curvature
    cdef Py_ssize_t width = work.blocks.classes
    write_scores(reader, &work.scale, True, work.spare)
    if reader.ops.item_size == 4:
        record_importance(reader, <float *>work.spare, <float *>curvature, width, survey)
    else:
        record_importance(reader, <double *>work.spare, <double *>curvature, width, survey)


cdef int add_hessian(Pass *work, double *hessian) except -1 nogil:
    cdef Reader *reader = &work.reader
    cdef Py_ssize_t size = 1 + reader.X.columns, line = reader.ld * reader.ops.item_size, k, other
    cdef double flops = flops_per_row(reader.X, 1) * (1 + reader.X.dense + reader.X.entries_per_row)
    for k in range(work.blocks.classes):
        add_gram(reader, <char *>work.blocks.curvature + k * line, hessian)
        hessian += size * size
        for other in range(k + 1, work.blocks.classes):
            reader.ops.cross_curvature(work.blocks, k, other, work.spare)
            add_gram(reader, work.spare, hessian)
            hessian += size * size
        account(work.scratch, flops * reader.rows * (work.blocks.classes - k))
    return 0


cdef int accumulate(
    Pass *work, const Response *y, Py_ssize_t start, Py_ssize_t stop, const double *theta,
    const double *step, Sums *sums, const Survey *survey,
) except -1 nogil:
    """Adds rows [start, stop) to `sums`. `step` and `survey` may be NULL.

    With several models, each one's loss and movement are left in `work`.
    """
    cdef Reader *reader = &work.reader
    cdef const fl_primitives *ops = reader.ops
    cdef fl_block *block = work.blocks
    cdef Py_ssize_t first = start, lines = work.models * y.width, i
    pack(&work.coef, reader, work.scratch, theta, lines)
    work.coef.is_zero &= sums.gradient != NULL  # One of the two must show a NaN.
    pack(&work.step, reader, work.scratch, step, lines)
    pack(&work.scale, reader, work.scratch, survey.scale if survey else NULL, 1)
    open_totals(&work.gradient, reader, work.scratch, sums.gradient, lines)
    open_totals(&work.product, reader, work.scratch, sums.product, lines)
    open_totals(&work.first, reader, work.scratch, sums.first, lines)
    open_totals(&work.second, reader, work.scratch, sums.second, lines)
    reader.products = max(2, (
        (not work.coef.is_zero) + (not work.step.is_zero) + (survey != NULL)
        + (sums.gradient != NULL) + (sums.product != NULL) + (sums.first != NULL)
        + (sums.second != NULL)
    ))
    for i in range(work.models):
        block[i].rows, work.losses[i], work.movements[i] = 0, 0, 0

    while first < stop:
        read_block(reader, first, stop)
        write_scores(reader, &work.coef, False, block.scores)
        if not (sums.gradient or sums.second or step):
            prefetch_rest(reader)
        for i in range(work.models):
            add_offset(reader, y[i].offset, y.width, block[i].scores)
            load_response(reader, &y[i], &block[i])
            work.losses[i] += ops.link(&block[i])
        if sums.gradient:
            add_totals(reader, block.residuals, False, &work.gradient)
        if step:
            write_scores(reader, &work.step, False, work.spare)
            for i in range(work.models):
                work.movements[i] = max(
                    work.movements[i],
                    ops.respond(&block[i], line_at(reader, work.spare, i * y.width)),
                )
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
        account(work.scratch, reader.rows * flops_per_row(reader.X, lines))
        first += reader.rows

    sums.loss += work.losses[0]
    sums.movement = max(sums.movement, work.movements[0])
    flush(reader, &work.gradient)
    flush(reader, &work.product)
    flush(reader, &work.first)
    flush(reader, &work.second)
    return 0


cdef struct Job:
    # Rows in `count` shards, of which the first adds straight into the result.
    const Matrix *X
    const Response *y
    Py_ssize_t start, stop, count
    bint single, failed
    const double *theta
    const double *step
    const Survey *survey
    Sums *sums


cdef int read_shard(Job *job, Py_ssize_t index) except -1 nogil:
    cdef Py_ssize_t length = padded((job.stop - job.start + job.count - 1) // job.count)
    cdef Py_ssize_t start = min(job.start + index * length, job.stop)
    cdef Py_ssize_t stop = min(start + length, job.stop)
    cdef Sums *sums = &job.sums[index]
    cdef Scratch scratch
    cdef Pass work
    open_scratch(&scratch)
    try:
        open_pass(&work, &scratch, job.X, job.y, stop - start, job.single, sums.hessian != NULL)
        accumulate(&work, job.y, start, stop, job.theta, job.step, sums, job.survey)
    finally:
        release(&scratch)
    return 0


cdef void try_shard(void *job, Py_ssize_t index) noexcept nogil:
    cdef bint done = False
    try:
        read_shard(<Job *>job, index)
        done = True
    finally:
        (<Job *>job).failed |= not done


cdef int read_shards(Job *job, int threads, Scratch *scratch) except -1 nogil:
    """Adds the shards in order, whichever threads read them."""
    cdef Py_ssize_t size = (1 + job.X.columns) * job.y.width, i, k
    cdef Py_ssize_t[5] sizes = [
        size, size, size, size, class_pairs(job.y.width) * (1 + job.X.columns) ** 2
    ]
    cdef Sums *result = job.sums
    cdef double *room
    job.sums = <Sums *>allocate(scratch, job.count * sizeof(Sums))
    job.sums[0] = result[0]
    for k in range(5):
        if arrays_of(result)[k]:
            room = allocate_doubles(scratch, (job.count - 1) * padded(sizes[k]))
            for i in range(1, job.count):
                arrays_of(&job.sums[i])[k] = room + (i - 1) * padded(sizes[k])
    share_out(try_shard, job, job.count, threads)
    result[0] = job.sums[0]
    for i in range(1, job.count):
        result.loss += job.sums[i].loss
        result.movement = max(result.movement, job.sums[i].movement)
        for k in range(5):
            if arrays_of(result)[k]:
                add_scaled(arrays_of(result)[k], 1, arrays_of(&job.sums[i])[k], sizes[k])
    return 0


cdef inline double **arrays_of(Sums *sums) noexcept nogil:
    return &sums.gradient  # And the four that follow it.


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
        int shards=1, int threads=1,
    ):
        """Adds rows [start, stop) to the given arrays, and returns (loss, movement).

        `survey` is (scale, norms, importance), and `single` asks for float32 arithmetic.
        More than one shard is for brief work only, since it cannot be interrupted.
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
        cdef Job job = Job(
            X, &self.response, start, stop, max(shards, 1), single, False, coef, change, NULL, &sums
        )
        if surveying:
            job.survey = &shares
        cdef Scratch scratch
        open_scratch(&scratch)
        try:
            with nogil:
                if job.count == 1:
                    read_shard(&job, 0)
                else:
                    read_shards(&job, threads, &scratch)
        finally:
            release(&scratch)
        if job.failed:
            raise MemoryError("Could not allocate working memory.")
        return sums.loss, sums.movement


def accumulate_shared(
    list models, Py_ssize_t start, Py_ssize_t stop, bint single, theta not None, step,
    gradient not None, second,
):
    """`Rows.accumulate` for several responses to one design, in one read.

    Arrays are (1 + columns, models, width). Returns the lists of losses and of movements.
    """
    cdef Rows first = <Rows?>models[0], rows
    check_range(first.design, start, stop)
    cdef const Matrix *X = &first.design.matrix
    cdef Py_ssize_t count = len(models), size = (1 + X.columns) * count * first.response.width, i
    cdef const double *coef = doubles(theta, size)
    cdef const double *change = doubles(step, size)
    cdef Sums sums = Sums(0, 0, doubles(gradient, size), NULL, NULL, doubles(second, size), NULL)
    cdef Response *responses
    cdef Scratch scratch
    cdef Pass work
    open_scratch(&scratch)
    try:
        responses = <Response *>allocate(&scratch, count * sizeof(Response))
        for i in range(count):
            rows = <Rows?>models[i]
            if rows.design is not first.design or rows.response.width != first.response.width:
                raise ValueError("The models must share their design and their classes.")
            responses[i] = rows.response
        with nogil:
            open_shared_pass(&work, &scratch, X, responses, count, stop - start, single, False)
            accumulate(&work, responses, start, stop, coef, change, &sums, NULL)
        return [work.losses[i] for i in range(count)], [work.movements[i] for i in range(count)]
    finally:
        release(&scratch)
