"""A pass over rows in memory, in shards that threads share and that are added in order."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from .linalg cimport add_scaled
from .loss cimport NO_MEAT, accumulate, open_pass
from .memory cimport allocate, buffer_of, doubles, open_scratch, release, reserve
from .pool cimport MAX_THREADS, count_shards, share_out, usable_threads
from .reader cimport ANY_ORDER, FOR_GRAM, sparse_start, stored_size
from .simd cimport FL_FLOAT32_STRIDE, padded, primitives
from .sums cimport N_ARRAYS, arrays_of, class_pairs, no_sums

cnp.import_array()

cdef enum:
    RUN = 2048  # Numbers that stay in the nearest cache.
    LEAST_SHARD_ROWS = 32  # Fewer would not fill the products' vectors.
    CACHED_TRIANGLE = 400  # Columns. A larger triangle leaves the near cache.

# The rates of a pass, which were found by timing. Arithmetic is twice as fast in float32.
cdef double BYTES_PER_NANOSECOND = 55
cdef double PRODUCTS_PER_NANOSECOND = 28
cdef double LINK_TIME = 0.8, LINK_TIME_PER_SCORE = 1.2  # Nanoseconds for a row.
cdef double ENTRY_TIME = 0.5, ENTRY_TIME_PER_SCORE = 0.25  # For a sparse entry.
# In a Gram matrix, a dense column takes (dense + overhead) / rate, by the faster of two lines.
cdef double NARROW_OVERHEAD = 13, NARROW_RATE = 100
cdef double WIDE_OVERHEAD = 51, WIDE_RATE = 160
cdef double MIXED_PAIR_TIME = 0.3  # For a sparse entry with a dense one,
cdef double CACHED_PAIR_TIME = 0.4, DISTANT_PAIR_TIME = 1.6  # and with another sparse one.


cpdef double pass_time(
    double dense, double row_bytes, double entries, double n_scores, bint use_float32
) noexcept nogil:
    """Nominal nanoseconds for one row."""
    cdef double speed = 1 + use_float32
    cdef double reading = row_bytes / BYTES_PER_NANOSECOND
    cdef double multiplying = dense * n_scores / (PRODUCTS_PER_NANOSECOND * speed)
    cdef double link = (LINK_TIME + LINK_TIME_PER_SCORE * n_scores) / speed
    cdef double sparse = entries * (ENTRY_TIME + ENTRY_TIME_PER_SCORE * n_scores)
    return max(reading, multiplying) + link + sparse


cpdef double gram_time(
    double dense, double columns, double entries, bint use_float32
) noexcept nogil:
    """Nominal nanoseconds for one row of one triangle."""
    cdef double pair = CACHED_PAIR_TIME if columns < CACHED_TRIANGLE else DISTANT_PAIR_TIME
    cdef double narrow = (dense + NARROW_OVERHEAD) / NARROW_RATE
    cdef double wide = (dense + WIDE_OVERHEAD) / WIDE_RATE
    cdef double products = max((1 + dense) * min(narrow, wide), 1)
    cdef double sparse = entries * (MIXED_PAIR_TIME * (1 + dense) + pair * entries)
    return products / (1 + use_float32) + sparse


cdef void open_reading(Reading *reading, const Matrix *X, const Response *y) noexcept nogil:
    """For all the rows of one model, in float64. Zero `threads` means the default."""
    memset(reading, 0, sizeof(Reading))
    reading.X, reading.y, reading.models, reading.stop = X, y, 1, X.rows


cdef void close_reading(Reading *reading) noexcept nogil:
    release(&reading.scratch)
    reading.work_kind = reading.room = 0


cdef Py_ssize_t array_size(const Reading *reading, int k) noexcept nogil:
    cdef Py_ssize_t size = 1 + reading.X.columns, n_scores = reading.y.n_scores
    if k == N_ARRAYS - 1:
        return reading.models
    if k == N_ARRAYS - 2:
        return class_pairs(n_scores) * size * size
    return stored_size(reading.X, n_scores * reading.models, reading.is_rounded)


cdef inline bint in_float32(const Reading *r) noexcept nogil:
    return r.is_rounded or r.use_float32 and r.X.columns == r.X.dense


cdef void clear(const Reading *reading, Sums *sums) noexcept nogil:
    cdef int k
    sums.loss = sums.divergence = sums.movement = 0
    for k in range(N_ARRAYS):
        if arrays_of(sums)[k]:
            memset(arrays_of(sums)[k], 0, array_size(reading, k) * sizeof(double))


cdef int read_shard(void *argument, Py_ssize_t shard) except -1 nogil:
    cdef Reading *r = <Reading *>argument
    cdef Py_ssize_t length = padded((r.stop - r.start + r.shards - 1) // r.shards)
    cdef Py_ssize_t start = min(r.start + shard * length, r.stop)
    cdef Py_ssize_t stop = min(start + length, r.stop)
    cdef Sums sums = r.sums[shard]  # A copy, or neighbours would share a cache line.
    cdef Scratch scratch
    cdef Pass work
    clear(r, &sums)
    open_scratch(&scratch)
    try:
        open_pass(&work, &scratch, r.X, r.y, r.models, stop - start, in_float32(r),
                  FOR_GRAM if sums.hessian else ANY_ORDER)
        work.meat = r.meat
        accumulate(&work, r.y, start, stop, r.query, &sums, r.survey)
    finally:
        release(&scratch)
    r.sums[shard] = sums
    return 0


cdef int add_slice(void *argument, Py_ssize_t part) except -1 nogil:
    """Adds one slice of every shard's arrays to the first shard's."""
    cdef Reading *r = <Reading *>argument
    cdef Py_ssize_t first, stop, shard
    cdef int k
    for k in range(N_ARRAYS):
        if arrays_of(r.sums)[k] == NULL:
            continue
        first = array_size(r, k) * part // r.slices
        stop = array_size(r, k) * (part + 1) // r.slices
        for shard in range(1, r.shards):
            add_scaled(arrays_of(r.sums)[k] + first, 1, arrays_of(&r.sums[shard])[k] + first,
                       stop - first)
    return 0


cdef int round_slice(void *argument, Py_ssize_t part) except -1 nogil:
    cdef Reading *r = <Reading *>argument
    cdef Py_ssize_t lines = r.y.n_scores * r.models, head = (1 + r.X.dense) * lines
    cdef Py_ssize_t columns = r.X.columns - r.X.dense, stride = FL_FLOAT32_STRIDE(lines), j, k
    cdef Py_ssize_t first = columns * part // r.slices, stop = columns * (part + 1) // r.slices
    cdef const double *theta = r.theta + head
    cdef float *rounded = <float *>(r.query.theta + sparse_start(r.X, lines, True))
    if not part:  # The padding is zero, so that a test for zeros can read it.
        memset(<double *>r.query.theta, 0, sparse_start(r.X, lines, True) * sizeof(double))
        memcpy(<double *>r.query.theta, r.theta, head * sizeof(double))
        memset(rounded + columns * stride, 0, columns * stride % 2 * sizeof(float))
    if lines == stride:
        for j in range(first * lines, stop * lines):
            rounded[j] = <float>theta[j]
        return 0
    for j in range(first, stop):
        memset(rounded + (j + 1) * stride - 4, 0, 4 * sizeof(float))
        memset(rounded + (j + 1) * stride - min(stride, 8), 0, 4 * sizeof(float))
        for k in range(lines):
            rounded[j * stride + k] = <float>theta[j * lines + k]
    return 0


cdef int add_rounded_slice(void *argument, Py_ssize_t part) except -1 nogil:
    """Writes one slice of the total of every shard's arrays, in float64."""
    cdef Reading *r = <Reading *>argument
    cdef Py_ssize_t lines = r.y.n_scores * r.models, head = (1 + r.X.dense) * lines
    cdef Py_ssize_t columns = r.X.columns - r.X.dense, stride = FL_FLOAT32_STRIDE(lines)
    cdef Py_ssize_t start = sparse_start(r.X, lines, True), stop = columns * (part + 1) // r.slices
    cdef Py_ssize_t run = 1 + RUN // stride, first, n, shard, j, k
    cdef double *out
    cdef float *total
    cdef int a
    for a in range(N_ARRAYS - 2):
        out = arrays_of(r.totals)[a]
        if out == NULL:
            continue
        if part == 0:
            memset(out, 0, head * sizeof(double))
            for shard in range(r.shards):
                add_scaled(out, 1, arrays_of(&r.sums[shard])[a], head)
        first = columns * part // r.slices
        while first < stop:
            n = min(run, stop - first)
            total = <float *>(arrays_of(r.sums)[a] + start) + first * stride
            for shard in range(1, r.shards):
                primitives(True).add_scaled(
                    total, 1, <float *>(arrays_of(&r.sums[shard])[a] + start) + first * stride,
                    n * stride,
                )
            if lines == stride:
                for k in range(n * lines):
                    out[head + first * lines + k] = total[k]
            else:
                for j in range(n):
                    for k in range(lines):
                        out[head + (first + j) * lines + k] = total[j * stride + k]
            first += n
    return 0


cdef int read_whole(Reading *r, Sums *sums) except -1 nogil:
    """A small problem's only block stays converted from one read to the next."""
    cdef int kind = 1 + 2 * in_float32(r) + (sums.hessian != NULL)
    cdef bint is_kept = r.work_kind == kind or (
        r.work_kind == kind + 1 and not sums.hessian and r.work.reader.capacity >= r.stop - r.start
    )
    if not is_kept:
        close_reading(r)
        open_pass(&r.work, &r.scratch, r.X, r.y, r.models, r.stop - r.start, in_float32(r),
                  FOR_GRAM if sums.hessian else ANY_ORDER)
        r.work_kind = kind
    clear(r, sums)
    r.work.meat = r.meat
    return accumulate(&r.work, r.y, r.start, r.stop, r.query, sums, r.survey)


cdef int read_rows(Reading *r, Query query, Sums *sums) except -1 nogil:
    """Overwrites `sums`."""
    cdef const Matrix *X = r.X
    cdef Py_ssize_t rows = r.stop - r.start, n_scores = r.y.n_scores, size = 0, shard
    cdef Py_ssize_t lines = n_scores * r.models
    cdef double time = pass_time(X.dense, X.row_bytes, X.entries_per_row, lines, r.use_float32)
    cdef Sums each[MAX_THREADS]
    cdef double *free
    cdef int k
    r.is_rounded = r.use_float32 and X.columns > X.dense and not (
        sums.hessian or sums.losses or query.step or r.survey
    )
    if sums.hessian:
        time += class_pairs(n_scores) * gram_time(X.dense, X.columns, X.entries_per_row,
                                                  r.use_float32)
    for k in range(N_ARRAYS):
        size += padded(array_size(r, k)) if arrays_of(sums)[k] else 0
    # Dense coefficients and their sums are also repacked for each shard.
    r.shards = count_shards(rows * time, size / (2 if sums.hessian else 1) + 2 * X.dense * lines)
    r.shards = max(1, min(r.shards, rows // LEAST_SHARD_ROWS))
    r.query, r.sums, r.theta, r.totals = query, each, query.theta, sums
    if r.shards == 1 and not r.is_rounded:
        return read_whole(r, sums)

    cdef Py_ssize_t room = (r.shards - 1) * size + r.is_rounded * (size + padded(array_size(r, 0)))
    if r.room < room:
        close_reading(r)
        r.partial, r.room = <double *>reserve(&r.scratch, room * sizeof(double)), room
    if not r.threads:
        with gil:
            r.threads = usable_threads(None)
    free, r.slices = r.partial, count_shards(size * r.shards, 0)
    for shard in range(r.shards):
        each[shard] = sums[0]
        if shard == 0 and not r.is_rounded:  # It adds straight to the caller's arrays.
            continue
        for k in range(N_ARRAYS):
            if arrays_of(sums)[k]:
                arrays_of(&each[shard])[k], free = free, free + padded(array_size(r, k))
    if r.is_rounded:
        r.query.theta = free
        share_out(round_slice, r, r.slices, r.threads)
    share_out(read_shard, r, r.shards, r.threads)
    share_out(add_rounded_slice if r.is_rounded else add_slice, r, r.slices, r.threads)
    sums.loss = sums.divergence = sums.movement = 0
    for shard in range(r.shards):
        sums.loss += each[shard].loss
        sums.divergence += each[shard].divergence
        sums.movement = max(sums.movement, each[shard].movement)
    return 0


cdef class Rows:
    """A design with its response: int32 `labels` or float64 `shares`, and optional extras."""

    def __init__(
        self, Storage design not None, Py_ssize_t n_scores, labels, shares, weights, offset
    ):
        cdef Py_ssize_t n = design.matrix.rows
        if (labels is None) == (shares is None) or n_scores < 1:
            raise ValueError("Rows need either labels or shares, of at least one class.")
        self.response = Response(
            n_scores, <const int32_t *>buffer_of(labels, cnp.NPY_INT32, n),
            doubles(shares, n * n_scores), doubles(weights, n), doubles(offset, n * n_scores),
        )
        self.design, self.labels, self.shares = design, labels, shares
        self.weights, self.offset = weights, offset

    @property
    def n_scores(self):
        return self.response.n_scores

    def read(
        self, threads, bint use_float32, theta not None, step=None, double limit=INFINITY,
        gradient=None, product=None, first=None, diagonal=None, hessian=None, survey=None,
        Meat meat=NO_MEAT,
    ):
        """Fills the given arrays, and returns (loss, divergence, movement).

        `survey` is (scale, norms, importance). `meat` takes the Hessian's place, in float64.
        """
        cdef const Matrix *X = &self.design.matrix
        cdef Reading reading
        open_reading(&reading, X, &self.response)
        reading.threads, reading.meat = threads or 0, meat
        reading.use_float32 = use_float32 and meat == NO_MEAT
        cdef Py_ssize_t size = array_size(&reading, 0)
        cdef Query query = Query(doubles(theta, size), doubles(step, size), limit)
        cdef Sums sums = Sums(
            0, 0, 0, doubles(gradient, size), doubles(None if step is None else product, size),
            doubles(first, size), doubles(diagonal, size),
            doubles(hessian, array_size(&reading, N_ARRAYS - 2)), NULL,
        )
        cdef Survey shares
        if survey is not None:
            scale, norms, importance = survey
            shares.by_class, reading.survey = len(importance) > 1, &shares
            shares.scale = doubles(<cnp.ndarray?>scale, 1 + X.columns)
            shares.norms = doubles(<cnp.ndarray?>norms, X.rows)
            shares.importance = <float *>buffer_of(
                importance, cnp.NPY_FLOAT32, X.rows * (self.n_scores if shares.by_class else 1)
            )
        try:
            with nogil:
                read_rows(&reading, query, &sums)
        finally:
            close_reading(&reading)
        return sums.loss, sums.divergence, sums.movement


def read_together(
    list models, threads, bint use_float32, theta not None, gradient not None, losses not None
):
    """`Rows.read` for several responses to one design. Arrays are (features, models, scores)."""
    cdef Rows first = <Rows?>models[0], rows
    cdef Sums sums = no_sums()
    cdef Reading reading
    cdef Scratch scratch
    open_scratch(&scratch)
    cdef Response *responses = <Response *>allocate(&scratch, len(models) * sizeof(Response))
    cdef Query query
    open_reading(&reading, &first.design.matrix, responses)
    reading.models, reading.threads, reading.use_float32 = len(models), threads or 0, use_float32
    try:
        for i, rows in enumerate(models):
            if rows is None or rows.design is not first.design or rows.n_scores != first.n_scores:
                raise ValueError("The models must share their design and their classes.")
            responses[i] = rows.response
        query = Query(doubles(theta, array_size(&reading, 0)), NULL, 0)
        sums.gradient = doubles(gradient, array_size(&reading, 0))
        sums.losses = doubles(losses, reading.models)
        with nogil:
            read_rows(&reading, query, &sums)
    finally:
        close_reading(&reading)
        release(&scratch)
