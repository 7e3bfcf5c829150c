"""The products of one block of rows, for every storage. Nothing here knows about a loss."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport llabs
from libc.string cimport memset

from .memory cimport allocate, allocate_doubles, reserve
from .simd cimport (
    FL_FLOAT32,
    FL_FLOAT64,
    FL_GRAM_LINES,
    FL_INT32,
    FL_PAD,
    fl_source,
    fl_sum,
    load_doubles,
    matrix_of,
    padded,
    prefetch,
    primitives,
)

ctypedef fused real:
    float
    double

ctypedef fused stored:
    int32_t
    double

cdef enum:
    FEWEST_STREAMED = 256  # Rows.
    STREAMED_ROWS = 1024  # In a block, where the lines are columns.
    NEAR = 16 * 1024  # Bytes of a block that leave room for the next in the nearest cache.


cdef Py_ssize_t block_rows(Reader *reader, Py_ssize_t n_scores, bint for_gram) noexcept nogil:
    """Enough rows to spread a product's fixed costs, and few enough to stay in cache."""
    cdef Py_ssize_t size = reader.ops.item_size, row_bytes = max(1, reader.X.dense * size), rows
    if for_gram:
        rows = 1024 // size
    elif reader.streams.starts:
        rows = STREAMED_ROWS if reader.by_column else min(NEAR // reader.X.row_bytes, 256)
        rows -= rows % FL_PAD
    elif reader.by_column:
        rows = max(512 // size, min(128 * 1024 // row_bytes, 2048 // size, 256))
    elif n_scores == 1:
        rows = min(12 * 1024 // row_bytes, 256)
    elif row_bytes > 32 * 1024:
        rows = FL_PAD
    else:
        rows = max(256 // size, min(24 * 1024 // row_bytes, 256))
    return padded(max(1, min(rows, 32 * 1024 // n_scores)))


cdef int open_reader(
    Reader *reader, Scratch *scratch, const Matrix *X, Py_ssize_t rows, Py_ssize_t n_scores,
    bint use_float32, Purpose purpose,
) except -1 nogil:
    """Prepares to read up to `rows` rows, for products with `n_scores` classes."""
    cdef bint is_dense = X.columns == X.dense, for_gram = purpose == FOR_GRAM
    cdef const fl_primitives *ops = primitives(use_float32 and (is_dense or not for_gram))
    cdef const fl_source *panel = X.panels
    cdef Py_ssize_t size = ops.item_size
    cdef double one = 1
    reader.X, reader.ops, reader.products = X, ops, 2
    reader.is_rounded, reader.from_rows, reader.in_place = size == 4 and not is_dense, False, False
    if X.n_panels == 1:
        reader.from_rows = panel.lines > 1 and llabs(panel.line_stride) < llabs(panel.item_stride)
        reader.in_place = (
            panel.type == ops.type and not panel.swapped_size and X.centre == NULL
            and (panel.line_stride if reader.from_rows else panel.item_stride) == size
            and (<uintptr_t>panel.data | panel.line_stride | panel.item_stride) % size == 0
            and (reader.from_rows or not for_gram)
        )
    # Short rows leave lanes empty, so it pays to turn them into columns.
    cdef bint is_narrow = X.dense * size <= 24 * (1 + min(n_scores, 20))
    reader.by_column = for_gram or not reader.from_rows or is_narrow
    reader.streams.starts, reader.run = NULL, 0
    if purpose == ANY_ORDER and n_scores == 1 and rows >= FEWEST_STREAMED and can_stream(reader):
        open_streams(reader, scratch)
    cdef Py_ssize_t usual = block_rows(reader, n_scores, for_gram)
    # A small problem's Hessians all come from one block, which is converted once.
    cdef bint is_whole = rows <= usual or for_gram and (
        rows <= 2 * usual or rows * (4 + X.dense + 4 * n_scores) * size <= 128 * 1024
    )
    reader.capacity = padded(max(1, rows)) if is_whole else usual
    reader.first = -1
    reader.ld = reader.capacity + FL_PAD * (reader.capacity % 64 == 0)  # Spread over cache sets.

    cdef bint has_tile = reader.by_column and (reader.from_rows or not reader.in_place)
    reader.column_tile = <char *>allocate_lines(reader, scratch, 1 + X.dense * has_tile)
    load_doubles(ops, &one, 1, reader.capacity, 0, 0, reader.column_tile, 0)
    if reader.from_rows and not reader.in_place:
        reader.row_tile = <char *>allocate(
            scratch, min(rows, reader.capacity) * padded(X.dense) * size
        )
    reader.scratch_lines = <char *>allocate_lines(
        reader, scratch, FL_GRAM_LINES(1 + X.dense) if for_gram else 1
    )
    return 0


cdef bint can_stream(const Reader *reader) noexcept nogil:
    """Whether the dense part has enough lines, all of one type and needing at most a centre."""
    cdef const Matrix *X = reader.X
    cdef const fl_source *panel = X.panels
    cdef Py_ssize_t fewest = FL_STREAMS * (1 + (reader.in_place and not reader.from_rows)), i
    if X.dense < fewest or reader.from_rows and (reader.by_column or X.columns > X.dense):
        return False
    cdef Py_ssize_t size = 4 if panel.type == FL_FLOAT32 else 8
    if not (panel.type == FL_FLOAT32 or panel.type == FL_FLOAT64) or (
        reader.ops.type == FL_FLOAT32 and (size == 8 or X.centre)
    ):
        return False
    for i in range(X.dense if X.centre else 0):
        if X.scale[i] != 1:
            return False
    for i in range(X.n_panels):
        panel = X.panels + i
        if panel.type != X.panels.type or panel.swapped_size or (
            (panel.line_stride if reader.from_rows else panel.item_stride) != size
            or (<uintptr_t>panel.data | panel.line_stride | panel.item_stride) % size
        ):
            return False
    return True


cdef int open_streams(Reader *reader, Scratch *scratch) except -1 nogil:
    cdef const Matrix *X = reader.X
    cdef fl_lines *x = &reader.streams
    cdef Py_ssize_t i, j
    x.starts = <const char **>reserve(scratch, max(X.dense, 256) * sizeof(char *))
    x.is_float, x.centre, x.by_line = X.panels.type == FL_FLOAT32, X.centre, reader.by_column
    x.lines, x.length, x.ahead, reader.in_place, reader.dense.next = 0, X.dense, 0, True, NULL
    for i in range(X.n_panels if reader.by_column else 0):
        for j in range(X.panels[i].lines):
            x.starts[x.lines] = X.panels[i].data + j * X.panels[i].line_stride
            x.lines += 1
    return 0


cdef void interleave(Reader *reader, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Before these rows are read. An odd run keeps the streams out of each other's cache sets."""
    if reader.streams.starts and reader.from_rows:
        reader.origin, reader.run = start, max(((stop - start) // FL_STREAMS - 1) | 1, 0)
        aim_streams(reader)


cdef void aim_streams(Reader *reader) noexcept nogil:
    cdef const fl_source *panel = reader.X.panels
    cdef Py_ssize_t r
    reader.first, reader.streams.ahead = 0, 0
    for r in range(reader.capacity):
        reader.streams.starts[r] = <const char *>(
            <uintptr_t>panel.data + row_at(reader, r) * panel.item_stride
        )
    if reader.capacity * reader.X.row_bytes <= NEAR:
        reader.streams.ahead = reader.capacity // FL_STREAMS * panel.item_stride


cdef void read_streams(Reader *reader, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """`first` counts the rows that are done. The few that the runs leave come last, in order."""
    cdef fl_lines *x = &reader.streams
    cdef Py_ssize_t done = first - reader.origin
    if reader.run and done == FL_STREAMS * reader.run:
        reader.run = 0
        aim_streams(reader)
    elif reader.run:
        first, stop = reader.origin + done // FL_STREAMS, FL_STREAMS * reader.run - done
        stop += first
    reader.first, reader.rows = first, min(reader.capacity, stop - first)
    x.offset = first * reader.X.panels.item_stride
    (&x.length if reader.by_column else &x.lines)[0] = reader.rows


cdef void *allocate_lines(Reader *reader, Scratch *scratch, Py_ssize_t lines) except NULL nogil:
    return allocate(scratch, lines * reader.ld * reader.ops.item_size)


cdef void read_block(Reader *reader, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Matrix *X = reader.X
    cdef Py_ssize_t rows = min(reader.capacity, stop - first), size = reader.ops.item_size
    cdef Py_ssize_t column = 0, i
    cdef char *tile = reader.column_tile + reader.ld * size
    cdef fl_source source
    if reader.streams.starts:
        read_streams(reader, first, stop)
        return
    if reader.first == first and reader.rows == rows:  # A small problem's only block.
        return
    reader.first, reader.rows = first, rows

    for i in range(X.n_panels):
        source = X.panels[i]
        source.data += first * source.item_stride
        source.length = rows
        if reader.in_place and reader.from_rows:
            reader.dense = matrix_of(source.data, rows, X.dense, source.item_stride // size)
        elif reader.in_place:
            reader.dense = matrix_of(source.data, X.dense, rows, source.line_stride // size)
        elif reader.from_rows:
            source.lines, source.length = source.length, source.lines
            source.line_stride, source.item_stride = source.item_stride, source.line_stride
            reader.ops.convert(&source, X.centre, X.scale, False, reader.row_tile, padded(X.dense))
            reader.dense = matrix_of(reader.row_tile, rows, X.dense, padded(X.dense))
        else:
            reader.ops.convert(
                &source, X.centre + column if X.centre else NULL,
                X.scale + column if X.centre else NULL, True, tile + column * reader.ld * size,
                reader.ld,
            )
            column += source.lines
    if reader.by_column and (reader.from_rows or not reader.in_place):
        if reader.from_rows:
            reader.ops.transpose(&reader.dense, tile, reader.ld)
        reader.dense = matrix_of(tile, X.dense, rows, reader.ld)
    if X.n_panels == 1 and X.dense and first + 2 * rows <= stop:
        aim_prefetch(reader)


cdef void aim_prefetch(Reader *reader) noexcept nogil:
    """Points the products at the next block of X, wherever this one is read from.

    Where that block is one run of memory, each product takes one run of it.
    """
    cdef const fl_source *panel = reader.X.panels
    cdef fl_matrix *x = &reader.dense
    cdef Py_ssize_t size = panel.line_stride if reader.from_rows else panel.item_stride
    x.next = panel.data + (reader.first + reader.rows) * panel.item_stride
    x.share = 256 * min(max(size, 1), 8) // (reader.products * reader.ops.item_size)
    reader.unfetched = reader.products
    if not reader.from_rows:
        x.next_stride = panel.line_stride
    elif is_one_run(reader):
        x.next_stride = x.length * size // reader.products
    elif not reader.by_column:
        x.next_stride = panel.item_stride
    else:
        x.next = NULL


cdef inline bint is_one_run(const Reader *reader) noexcept nogil:
    cdef const fl_source *panel = reader.X.panels
    return reader.from_rows and panel.item_stride == panel.lines * panel.line_stride


cdef inline void move_prefetch_on(Reader *reader) noexcept nogil:
    cdef fl_matrix *x = &reader.dense
    if x.next:
        reader.unfetched -= 1
        x.next += x.lines * x.next_stride if is_one_run(reader) else fetched_bytes(reader)
        x.next = x.next if reader.unfetched else NULL


cdef inline Py_ssize_t fetched_bytes(const Reader *reader) noexcept nogil:
    """By one product, for each line."""
    return reader.dense.length * reader.ops.item_size * reader.dense.share // 256


cdef void prefetch_rest(Reader *reader) noexcept nogil:
    """The half of the next block that a second product would have fetched."""
    cdef fl_matrix *x = &reader.dense
    cdef Py_ssize_t line, byte
    for line in range(x.lines if reader.X.dense and x.next else 0):
        for byte from 0 <= byte < fetched_bytes(reader) by 64:
            prefetch(x.next + line * x.next_stride + byte)


cdef inline void gather(
    const Reader *reader, const stored *values, Py_ssize_t step, real *out
) noexcept nogil:
    cdef Py_ssize_t run = reader.run * step, group, i
    for group in range(reader.rows // FL_STREAMS):
        for i in range(FL_STREAMS):
            out[group * FL_STREAMS + i] = <real>values[(reader.first + group) * step + i * run]


cdef void load_rows(
    Reader *reader, const double *values, Py_ssize_t step, void *out
) noexcept nogil:
    """out[r] = values[step * the block's row r]"""
    if not reader.run:
        load_doubles(reader.ops, values + reader.first * step, 1, reader.rows, 0, step, out, 0)
    elif reader.ops.item_size == 4:
        gather(reader, <double *>values, step, <float *>out)
    else:
        gather(reader, <double *>values, step, <double *>out)


cdef void load_labels(Reader *reader, const int32_t *labels, void *out) noexcept nogil:
    cdef fl_source source
    if not reader.run:
        source = fl_source(<char *>(labels + reader.first), FL_INT32, 0, 1, reader.rows, 0, 4)
        reader.ops.convert(&source, NULL, NULL, False, out, 0)
    elif reader.ops.item_size == 4:
        gather(reader, <int32_t *>labels, 1, <float *>out)
    else:
        gather(reader, <int32_t *>labels, 1, <double *>out)


cdef void load_weights(Reader *reader, const double *weights, void *out) noexcept nogil:
    cdef Py_ssize_t rows = reader.rows, size = reader.ops.item_size
    cdef double one = 1
    if weights == NULL:
        load_doubles(reader.ops, &one, 1, rows, 0, 0, out, 0)
    else:
        load_rows(reader, weights, 1, out)
    if rows < padded(rows):
        memset(<char *>out + rows * size, 0, (padded(rows) - rows) * size)


cdef int pack(
    Coefficients *coef, Reader *reader, Scratch *scratch, const double *values, Py_ssize_t n_scores
) except -1 nogil:
    """`coef.packed` is allocated where it is NULL, and otherwise reused."""
    cdef Py_ssize_t dense = reader.X.dense, i
    coef.values, coef.n_scores = values, n_scores
    coef.is_zero = True
    if values != NULL:
        for i in range(n_scores, stored_size(reader.X, n_scores, reader.is_rounded)):
            if values[i] != 0:
                coef.is_zero = False
                break
        if coef.packed == NULL:
            coef.packed = <char *>allocate(scratch, n_scores * padded(dense) * reader.ops.item_size)
        load_doubles(reader.ops, values + n_scores, n_scores, dense, 1, n_scores, coef.packed,
                     padded(dense))
    return 0


cdef inline void fill_lines(
    real *out, const double *values, Py_ssize_t lines, Py_ssize_t length, Py_ssize_t ld
) noexcept nogil:
    cdef Py_ssize_t k, r
    cdef real value
    for k in range(lines):
        value = <real>values[k]
        for r in range(length):
            out[k * ld + r] = value


cdef void write_scores(
    Reader *reader, const Coefficients *coef, bint squared, void *scores
) noexcept nogil:
    """scores[k][r] = intercept[k] + x[first + r] · coef[:, k]"""
    cdef const Matrix *X = reader.X
    cdef const fl_primitives *ops = reader.ops
    cdef Py_ssize_t n_scores = coef.n_scores
    cdef fl_matrix dense = reader.dense
    cdef fl_sum out = fl_sum(scores, reader.ld, False)
    if ops.item_size == 4:
        fill_lines(<float *>scores, coef.values, n_scores, padded(reader.rows), reader.ld)
    else:
        fill_lines(<double *>scores, coef.values, n_scores, padded(reader.rows), reader.ld)
    if coef.is_zero:
        return
    if reader.streams.starts:
        reader.streams.squared = squared
        (ops.stream_combine if reader.by_column else ops.stream_dots)(
            coef.packed, &reader.streams, out
        )
    elif X.dense:
        dense.squared = squared
        if reader.by_column:
            ops.combine(n_scores, coef.packed, padded(X.dense), &dense, out)
        else:
            ops.dots(n_scores, coef.packed, padded(X.dense), &dense, out)
        move_prefetch_on(reader)
    if X.columns > X.dense:
        ops.sparse_scores(
            &X.sparse, reader.first, reader.rows, squared,
            coef.values + sparse_start(X, n_scores, reader.is_rounded), n_scores, scores, reader.ld,
        )


cdef void add_offset(
    Reader *reader, const double *offset, Py_ssize_t n_scores, void *scores
) noexcept nogil:
    """scores[k][r] += offset[first + r][k], unless `offset` is NULL."""
    cdef const fl_primitives *ops = reader.ops
    cdef Py_ssize_t k
    for k in range(n_scores if offset else 0):
        load_rows(reader, offset + k, n_scores, reader.scratch_lines)
        ops.add_scaled(line_at(reader, scores, k), 1, reader.scratch_lines, reader.rows)


cdef int open_totals(
    Totals *totals, Reader *reader, Scratch *scratch, double *values, Py_ssize_t n_scores
) except -1 nogil:
    """`totals.pending` is allocated where it is NULL, and otherwise reused."""
    totals.values, totals.n_scores = values, n_scores
    if values != NULL and totals.pending == NULL:
        totals.pending = allocate_doubles(scratch, n_scores * padded(reader.X.dense))
    return 0


cdef void add_totals(
    Reader *reader, const void *factors, bint squared, Totals *totals
) noexcept nogil:
    """totals[j][k] += Σ_r factors[k][r] * x[first + r][j], where x starts with a 1."""
    cdef const Matrix *X = reader.X
    cdef const fl_primitives *ops = reader.ops
    cdef Py_ssize_t n_scores = totals.n_scores
    cdef fl_matrix lines = matrix_of(factors, n_scores, reader.rows, reader.ld)
    cdef fl_sum out = fl_sum(totals.pending, padded(X.dense), True)
    if n_scores == 1:
        totals.values[0] += ops.dot(reader.column_tile, factors, reader.rows)
    else:
        ops.dots(1, reader.column_tile, 0, &lines, fl_sum(totals.values, 0, True))
    if reader.streams.starts:
        reader.streams.squared = squared
        (ops.stream_dots if reader.by_column else ops.stream_combine)(factors, &reader.streams, out)
    elif X.dense:
        reader.dense.squared = squared
        if reader.by_column:
            ops.dots(n_scores, factors, reader.ld, &reader.dense, out)
        else:
            ops.combine(n_scores, factors, reader.ld, &reader.dense, out)
        move_prefetch_on(reader)
    if X.columns > X.dense:
        ops.sparse_sums(
            &X.sparse, reader.first, reader.rows, squared, factors, n_scores, reader.ld,
            totals.values + sparse_start(X, n_scores, reader.is_rounded),
        )


cdef void flush(Reader *reader, Totals *totals) noexcept nogil:
    cdef Py_ssize_t n_scores = totals.n_scores, dense = reader.X.dense, j, k
    if totals.values != NULL:
        for j in range(dense):
            for k in range(n_scores):
                totals.values[(1 + j) * n_scores + k] += totals.pending[k * padded(dense) + j]
        memset(totals.pending, 0, n_scores * padded(dense) * sizeof(double))


cdef void add_gram(Reader *reader, const void *weights, double *gram) noexcept nogil:
    """Adds Σ_r weights[r] x xᵀ to the upper triangle of `gram`, where x starts with a 1."""
    cdef const Matrix *X = reader.X
    cdef Py_ssize_t size = 1 + X.columns, dense = 1 + X.dense, i, r
    cdef fl_matrix tile = matrix_of(reader.column_tile, dense, reader.rows, reader.ld)
    cdef double *scaled = <double *>reader.scratch_lines
    reader.ops.gram(weights, &tile, reader.scratch_lines, fl_sum(gram, size, True))
    if size == dense:
        return
    for i in range(dense):
        for r in range(reader.rows):
            scaled[r] = (<const double *>weights)[r] * (<double *>tile.data)[i * reader.ld + r]
        reader.ops.sparse_sums(
            &X.sparse, reader.first, reader.rows, False, scaled, 1, 0, gram + i * size + dense
        )
    reader.ops.sparse_gram(
        &X.sparse, reader.first, reader.rows, <const double *>weights,
        gram + dense * size + dense, size,
    )
