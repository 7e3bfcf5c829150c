"""The fused pass of proportional odds. Each row meets the binary link twice.

With u and l the distances from its score up to its level's two thresholds,

    -log(σ(u) - σ(l))  =  softplus(-u)  +  softplus(l)  -  log(1 - exp(l - u))

No probabilities are subtracted. The last term does not depend on the row, and is left out here.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t

from .loss cimport Pass, Response, open_pass
from .memory cimport Scratch, doubles, open_scratch, release
from .pool cimport account
from .reader cimport (
    FOR_GRAM,
    IN_ORDER,
    Reader,
    add_gram,
    add_offset,
    add_totals,
    allocate_lines,
    flops_per_row,
    flush,
    load_weights,
    open_totals,
    pack,
    read_block,
    write_scores,
)
from .rows cimport Rows
from .simd cimport fl_block, fl_shift, fl_sparse, load_doubles
from .storage cimport Matrix, check_range, integer_at, row_start, value_at

cnp.import_array()


cdef inline void subtract_thresholds(
    double *upper, double *lower, const double *thresholds, const int32_t *levels, Py_ssize_t rows
) noexcept nogil:
    """From the scores in `upper`."""
    cdef Py_ssize_t r
    for r in range(rows):
        lower[r], upper[r] = upper[r] - thresholds[levels[r]], upper[r] - thresholds[levels[r] + 1]


cdef inline void add_by_level(
    double *upper, const double *lower, const int32_t *levels, Py_ssize_t rows, double *sums
) noexcept nogil:
    """Adds each row's pair to its level's, and leaves their total in `upper`."""
    cdef Py_ssize_t r
    for r in range(rows):
        sums[2 * levels[r]] += upper[r]
        sums[2 * levels[r] + 1] += lower[r]
        upper[r] += lower[r]


cdef void add_crossed(
    Reader *reader, const fl_block *blocks, const int32_t *levels, double *scaled, double *dense,
    double *sparse,
) noexcept nogil:
    """Σ curvature · x for each level and each of its thresholds."""
    cdef const fl_sparse *x = &reader.X.sparse
    cdef Py_ssize_t width = 1 + reader.X.dense, columns = reader.X.columns - reader.X.dense
    cdef Py_ssize_t ld = reader.ld, side, j, r, entry
    cdef fl_sparse codes = fl_sparse(NULL, levels, NULL, 0, 0, 0, 1)
    cdef const double *tile = <double *>reader.column_tile
    cdef const double *h
    for side in range(2):
        h = <double *>blocks[side].curvature
        for j in range(width):
            for r in range(reader.rows):
                scaled[(side * width + j) * ld + r] = h[r] * tile[j * ld + r]
        for r in range(reader.rows if columns else 0):
            for entry in range(row_start(x, reader.first + r), row_start(x, reader.first + r + 1)):
                j = integer_at(x.indices, x.wide_indices, entry)
                sparse[(2 * levels[r] + side) * columns + j] += h[r] * value_at(x, entry)
    reader.ops.sparse_sums(&codes, 0, reader.rows, False, scaled, 2 * width, ld, dense)


def read_ordinal(
    Rows rows not None, Py_ssize_t start, Py_ssize_t stop, theta not None, thresholds not None,
    step, moves, double limit, gradient not None, by_level not None, first, diagonal, gram, crossed,
):
    """Adds to the arrays that are given, and returns (loss, divergence, movement).

    `thresholds` and their `moves` have one more at each end, the former far out. With a `step`,
    `gradient` gets the product. `by_level` is (2, levels, 2): the same and the curvature, for the
    scores against each level's upper and lower threshold. `crossed` is the dense and the sparse
    part of Σ curvature · x, each (levels, 2, columns).
    """
    check_range(rows.design, start, stop)
    cdef const Matrix *X = &rows.design.matrix
    cdef Py_ssize_t size = 1 + X.columns, n_levels = len(thresholds) - 1, side
    cdef const double *cuts = doubles(thresholds, n_levels + 1)
    cdef const double *shifts = doubles(moves, n_levels + 1)
    cdef const double *point = doubles(theta, size)
    cdef const double *change = doubles(step, size)
    cdef double *totals[3]
    totals[:] = [doubles(gradient, size), doubles(first, size), doubles(diagonal, size)]
    cdef double *level_sums = doubles(by_level, 4 * n_levels)
    cdef double *triangle = doubles(gram, size * size)
    cdef double *dense = NULL
    cdef double *sparse = NULL
    if gram is not None:
        dense = doubles(<cnp.ndarray?>crossed[0], 2 * n_levels * (1 + X.dense))
        sparse = doubles(<cnp.ndarray?>crossed[1], 2 * n_levels * (X.columns - X.dense))
    if rows.labels is None or rows.n_scores != 1 or (step is None) != (moves is None) or (
        stop > start and rows.labels[start:stop].view("u4").max() >= n_levels
    ):
        raise ValueError("The rows must have one score, and labels among the levels.")
    cdef Response[2] both = [rows.response, rows.response]
    cdef double loss = 0, divergence = 0, movement = 0, target
    cdef const int32_t *levels
    cdef double *lines
    cdef double *scaled
    cdef void *targets
    cdef fl_shift shift
    cdef fl_block *blocks
    cdef Scratch scratch
    cdef Pass work
    cdef Reader *reader = &work.reader
    open_scratch(&scratch)
    try:
        with nogil:
            open_pass(&work, &scratch, X, both, 2, stop - start, False,
                      FOR_GRAM if triangle else IN_ORDER)
            blocks, lines = work.blocks, <double *>work.spare
            scaled = <double *>allocate_lines(reader, &scratch, 2 + 2 * X.dense * (dense != NULL))
            for side in range(2):  # A level is above its lower threshold only.
                target, blocks[side].weights = side, blocks.weights
                blocks[side].targets = targets = allocate_lines(reader, &scratch, 1)
                load_doubles(reader.ops, &target, 1, reader.ld, 0, 0, targets, 0)
            pack(&work.coef, reader, &scratch, point, 1)
            pack(&work.step, reader, &scratch, change, 1)
            open_totals(&work.gradient, reader, &scratch, totals[0], 1)
            open_totals(&work.first, reader, &scratch, totals[1], 1)
            open_totals(&work.diagonal, reader, &scratch, totals[2], 1)
            while start < stop:
                read_block(reader, start, stop)
                levels = both[0].labels + start
                write_scores(reader, &work.coef, False, blocks.scores)
                add_offset(reader, both[0].offset, 1, blocks.scores)
                if both[0].weights or blocks.rows != reader.rows:
                    load_weights(reader, both[0].weights, <void *>blocks.weights)
                blocks[0].rows = blocks[1].rows = reader.rows
                subtract_thresholds(<double *>blocks[0].scores, <double *>blocks[1].scores, cuts,
                                    levels, reader.rows)
                loss += reader.ops.link(blocks) + reader.ops.link(blocks + 1)
                if change:
                    write_scores(reader, &work.step, False, lines)
                    subtract_thresholds(lines, lines + reader.ld, shifts, levels, reader.rows)
                    for side in range(2):
                        shift = reader.ops.apply_score_hessian(blocks + side, limit,
                                                               lines + side * reader.ld)
                        divergence += shift.divergence
                        movement = max(movement, shift.movement)
                else:
                    lines = <double *>blocks.residuals
                add_by_level(lines, lines + reader.ld, levels, reader.rows, level_sums)
                add_totals(reader, lines, False, &work.gradient)
                if triangle:
                    add_crossed(reader, blocks, levels, scaled, dense, sparse)
                if triangle or totals[2]:
                    add_by_level(<double *>blocks[0].curvature, <double *>blocks[1].curvature,
                                 levels, reader.rows, level_sums + 2 * n_levels)
                if totals[1]:
                    add_totals(reader, blocks.curvature, False, &work.first)
                if totals[2]:
                    add_totals(reader, blocks.curvature, True, &work.diagonal)
                if triangle:
                    add_gram(reader, blocks.curvature, triangle)
                account(reader.rows * flops_per_row(X, 2 + X.dense * (triangle != NULL)))
                start += reader.rows
            flush(reader, &work.gradient)
            flush(reader, &work.first)
            flush(reader, &work.diagonal)
    finally:
        release(&scratch)
    return loss, divergence, movement
