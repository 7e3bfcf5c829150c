/* Sparse block products. Coefficients are (columns, classes), so vectors run across classes. */
#ifndef FASTLOGIT_SPARSE_H
#define FASTLOGIT_SPARSE_H

#include "vector.h"

#define CLASS_VECTORS 4 /* Vectors of classes that stay in registers along a row. */
#define GROUP (LANES > 8 ? LANES : 8) /* Entries, which most short rows stay within. */
#define RUN_LENGTH 4    /* Entries between two tests for the end of a row. */
#define LOOKAHEAD 32    /* Entries between a prefetch and its use. */

typedef enum { ONES, FLOATS, DOUBLES } value_kind;

/* The rows of one call. The first three fields are constants in each inlined copy. */
typedef struct {
    int wide_indices;
    value_kind kind;
    int squared;
    fl_sparse x;
    ptrdiff_t first, rows, classes, stride, ld, last_entry;
} sparse_job;

INLINE ptrdiff_t integer_at(const void *array, int wide, ptrdiff_t i) {
    return wide ? ((const int64_t *)array)[i] : ((const int32_t *)array)[i];
}

INLINE ptrdiff_t row_start(sparse_job job, ptrdiff_t r) {
    r += job.first;
    return job.x.starts ? integer_at(job.x.starts, job.x.wide_starts, r) : r * job.x.per_row;
}

INLINE ptrdiff_t column_at(sparse_job job, ptrdiff_t e) {
    return integer_at(job.x.indices, job.wide_indices, e);
}

INLINE real value_at(sparse_job job, ptrdiff_t e) {
    if (job.kind == ONES) return 1;
    real value = job.kind == DOUBLES ? (real)((const double *)job.x.values)[e]
                                     : ((const float *)job.x.values)[e];
    return job.squared ? value * value : value;
}

INLINE vec values_from(sparse_job job, ptrdiff_t e) {
    if (job.kind == ONES) return splat(1);
    double __attribute__((vector_size(8 * LANES))) wide;
    vec values;
    if (job.kind == DOUBLES) {
        memcpy(&wide, (const double *)job.x.values + e, sizeof wide);
        values = __builtin_convertvector(wide, vec);
    } else {
        values = load_floats((const float *)job.x.values + e, LANES);
    }
    return job.squared ? values * values : values;
}

/* The processor's own prefetcher falls behind among the scattered loads. */
INLINE void prefetch_entries(sparse_job job, ptrdiff_t e) {
    uintptr_t soon = e + 256;
    __builtin_prefetch((void *)((uintptr_t)job.x.indices + soon * (job.wide_indices ? 8 : 4)));
    if (job.kind == ONES) return;
    __builtin_prefetch((void *)((uintptr_t)job.x.values + soon * (job.kind == DOUBLES ? 8 : 4)));
}

/* A loop over a row of any length ends in mispredicted branches. This takes whole groups of entries
 * and masks those of later rows. It returns how many rows it has done. */
INLINE ptrdiff_t grouped_scores(sparse_job job, const real *coef, real *scores) {
    ptrdiff_t entries = job.last_entry + 1 - row_start(job, 0), r = 0;
    if (entries < job.rows / 2 || (entries % job.rows == 0 && entries < 4 * GROUP * job.rows))
        return 0;
    for (; r < job.rows && row_start(job, r + 1) + GROUP <= job.last_entry; r++) {
        ptrdiff_t e = row_start(job, r), end = row_start(job, r + 1);
        vec sum = {0};
        do {
            prefetch_entries(job, e);
            UNROLLED for (int v = 0; v < GROUP / LANES; v++, e += LANES) {
                vec factors = {0};
                UNROLLED for (int l = 0; l < LANES; l++) factors[l] = coef[column_at(job, e + l)];
                sum += choose(first_lanes(end - e), values_from(job, e) * factors, splat(0));
            }
        } while (e < end);
        scores[r] += (real)sum_lanes(sum);
    }
    return r;
}

/* A few factors are taken one at a time, since their rows are too short for a loop of their own. */
INLINE int has_few_codes(sparse_job job) {
    return job.kind == ONES && !job.x.starts && job.x.per_row < RUN_LENGTH;
}

INLINE void binary_scores(sparse_job job, const real *coef, real *scores) {
    if (has_few_codes(job)) {
        for (ptrdiff_t j = 0; j < job.x.per_row; j++)
            for (ptrdiff_t r = 0, e = row_start(job, 0) + j; r < job.rows; r++, e += job.x.per_row)
                scores[r] += coef[column_at(job, e)];
        return;
    }
    for (ptrdiff_t r = grouped_scores(job, coef, scores); r < job.rows; r++) {
        ptrdiff_t e = row_start(job, r), end = row_start(job, r + 1);
        real sums[RUN_LENGTH] = {0};
        prefetch_entries(job, e);
        for (; e + RUN_LENGTH <= end; e += RUN_LENGTH) {
            prefetch_entries(job, e + RUN_LENGTH);
            UNROLLED for (int i = 0; i < RUN_LENGTH; i++)
                sums[i] += value_at(job, e + i) * coef[column_at(job, e + i)];
        }
        for (; e < end; e++) sums[0] += value_at(job, e) * coef[column_at(job, e)];
        scores[r] += sums[0] + sums[1] + (sums[2] + sums[3]);
    }
}

INLINE void binary_sums(sparse_job job, const real *factors, real *sums) {
    if (has_few_codes(job)) {
        for (ptrdiff_t j = 0; j < job.x.per_row; j++)
            for (ptrdiff_t r = 0, e = row_start(job, 0) + j; r < job.rows; r++, e += job.x.per_row)
                sums[column_at(job, e)] += factors[r];
        return;
    }
    for (ptrdiff_t r = 0; r < job.rows; r++) {
        real factor = factors[r];
        ptrdiff_t e = row_start(job, r), end = row_start(job, r + 1);
        for (; e + RUN_LENGTH <= end; e += RUN_LENGTH)
            UNROLLED for (int i = 0; i < RUN_LENGTH; i++)
                sums[column_at(job, e + i)] += value_at(job, e + i) * factor;
        for (; e < end; e++) sums[column_at(job, e)] += value_at(job, e) * factor;
    }
}

/* Many classes make the coefficients too large for the cache. */
INLINE void prefetch_classes(sparse_job job, const real *array, ptrdiff_t e, int vectors,
                             ptrdiff_t n) {
    const real *soon = array + column_at(job, MIN(e + LOOKAHEAD, job.last_entry)) * job.stride;
    UNROLLED for (int v = 0; v < vectors; v += 512 / VECTOR_BITS)
        __builtin_prefetch(soon + v * LANES);
    if (FL_BITS == 64 || vectors > 512 / VECTOR_BITS) __builtin_prefetch(soon + n - 1);
}

INLINE void add_classes(sparse_job job, int vectors, ptrdiff_t n, ptrdiff_t e, const real *coef,
                        vec *row) {
    const real *at = coef + column_at(job, e) * job.stride;
    ptrdiff_t last = n - (vectors - 1) * LANES;
    prefetch_classes(job, coef, e, vectors, n);
    UNROLLED for (int v = 0; v < vectors; v++, at += LANES)
        row[v] += value_at(job, e) *
                  (v < vectors - 1 || last == LANES ? load(at) : load_first(at, last));
}

/* One row against n classes, in `vectors` vectors. Two sums in flight hide their latency. */
INLINE void class_scores(sparse_job job, int vectors, ptrdiff_t n, ptrdiff_t r, const real *coef,
                         real *scores) {
    real buffer[CLASS_VECTORS * LANES] = {0};
    vec even[CLASS_VECTORS] = {{0}}, odd[CLASS_VECTORS] = {{0}};
    ptrdiff_t e = row_start(job, r), end = row_start(job, r + 1);
    for (; e + 1 < end; e += 2) {
        add_classes(job, vectors, n, e, coef, even);
        add_classes(job, vectors, n, e + 1, coef, odd);
    }
    if (e < end) add_classes(job, vectors, n, e, coef, even);
    UNROLLED for (int v = 0; v < vectors; v++) store(buffer + v * LANES, even[v] + odd[v]);
    for (ptrdiff_t k = 0; k < MIN(n, job.classes); k++) scores[k * job.ld + r] += buffer[k];
}

/* to[:count] += value * from[:count], as one vector of that constant length. */
#define ADD_PIECE(count, to, value, from)                                         \
    do {                                                                          \
        real __attribute__((vector_size(sizeof(real) * (count)))) held, factors;  \
        memcpy(&held, to, sizeof held), memcpy(&factors, from, sizeof held);      \
        held += (value) * factors;                                                \
        memcpy(to, &held, sizeof held);                                           \
    } while (0)

/* The last vector goes in exact pieces. A masked one would overlap the next column, whose load
 * would then wait for this store. */
INLINE void class_sums(sparse_job job, int vectors, ptrdiff_t n, ptrdiff_t r, const real *factors,
                       real *sums) {
    real row[CLASS_VECTORS * LANES] = {0};
    ptrdiff_t last = n - (vectors - 1) * LANES;
    for (ptrdiff_t k = 0; k < MIN(n, job.classes); k++) row[k] = factors[k * job.ld + r];
    for (ptrdiff_t e = row_start(job, r), end = row_start(job, r + 1); e < end; e++) {
        real value = value_at(job, e), *to = sums + column_at(job, e) * job.stride;
        const real *from = row;
        prefetch_classes(job, sums, e, vectors, n);
        UNROLLED for (int v = 0; v < vectors - (last < LANES); v++, to += LANES, from += LANES)
            ADD_PIECE(LANES, to, value, from);
        if (last == LANES) continue;
        if (LANES > 8 && last & 8) ADD_PIECE(8, to, value, from);
        if (LANES > 4 && last & 4) ADD_PIECE(4, to + (last & 8), value, from + (last & 8));
        if (FL_BITS == 32) continue; /* Its stride is a multiple of 4. */
        if (LANES > 2 && last & 2) ADD_PIECE(2, to + (last & 4), value, from + (last & 4));
        if (last & 1) to[last - 1] += value * from[last - 1];
    }
}

/* Whole vectors are the usual case, and get a copy with no tests in its loop. */
INLINE void class_run(sparse_job job, int is_sum, int vectors, ptrdiff_t n, ptrdiff_t r,
                      const real *from, real *to) {
    if (is_sum && n == vectors * LANES) class_sums(job, vectors, vectors * LANES, r, from, to);
    else if (is_sum) class_sums(job, vectors, n, r, from, to);
    else if (n == vectors * LANES) class_scores(job, vectors, vectors * LANES, r, from, to);
    else class_scores(job, vectors, n, r, from, to);
}

INLINE void sparse_product(sparse_job job, int is_sum, const real *from, real *to) {
    job.last_entry = row_start(job, job.rows) - 1;
    if (job.classes == 1 && !job.squared) { /* As a constant, which frees the loops of a test. */
        job.squared = 0;
        if (is_sum) binary_sums(job, from, to);
        else binary_scores(job, from, to);
        return;
    }
    if (job.classes == 1) {
        if (is_sum) binary_sums(job, from, to);
        else binary_scores(job, from, to);
        return;
    }
    for (ptrdiff_t r = 0; r < job.rows; r++)
        for (ptrdiff_t k = 0; k < job.classes; k += CLASS_VECTORS * LANES) {
            ptrdiff_t n = MIN(CLASS_VECTORS * LANES, job.stride - k);
            const real *source = from + k * (is_sum ? job.ld : 1);
            real *target = to + k * (is_sum ? 1 : job.ld);
            sparse_job rest = job;
            rest.classes -= k;
            switch ((n + LANES - 1) / LANES) {
            case 1: class_run(rest, is_sum, 1, n, r, source, target); break;
            case 2: class_run(rest, is_sum, 2, n, r, source, target); break;
            case 3: class_run(rest, is_sum, 3, n, r, source, target); break;
            default: class_run(rest, is_sum, 4, n, r, source, target);
            }
        }
}

/* Picks the copy of the product that is compiled for x's types. */
INLINE void by_type(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                    ptrdiff_t classes, ptrdiff_t ld, int is_sum, const real *from, real *to) {
    ptrdiff_t stride = FL_BITS == 32 ? FL_FLOAT32_STRIDE(classes) : classes;
#define RUN(wide, kind) \
    sparse_product((sparse_job){wide, kind, squared, *x, first, rows, classes, stride, ld, 0}, \
                   is_sum, from, to)
    if (!x->values) RUN(0, ONES);
    else if (x->wide_values && x->wide_indices) RUN(1, DOUBLES);
    else if (x->wide_values) RUN(0, DOUBLES);
    else if (x->wide_indices) RUN(1, FLOATS);
    else RUN(0, FLOATS);
#undef RUN
}

static void sparse_scores(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                          const void *coef, ptrdiff_t classes, void *scores, ptrdiff_t ld) {
    by_type(x, first, rows, squared, classes, ld, 0, coef, scores);
}

static void sparse_sums(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                        const void *factors, ptrdiff_t classes, ptrdiff_t ld, void *sums) {
    by_type(x, first, rows, squared, classes, ld, 1, factors, sums);
}

#if FL_BITS == 64
INLINE int is_rising(sparse_job job, ptrdiff_t first, ptrdiff_t end) {
    for (ptrdiff_t e = first + 1; e < end; e++)
        if (column_at(job, e) <= column_at(job, e - 1)) return 0;
    return 1;
}

/* A row that is not in order has its own loop, where no branch depends on the order. */
static void sparse_gram(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, const double *weights,
                        double *out, ptrdiff_t ldo) {
    value_kind kind = !x->values ? ONES : x->wide_values ? DOUBLES : FLOATS;
    sparse_job job = {x->wide_indices, kind, 0, *x, first, rows, 1, 1, 0, 0};
    for (ptrdiff_t r = 0; r < rows; r++) {
        ptrdiff_t end = row_start(job, r + 1);
        int is_in_order = is_rising(job, row_start(job, r), end);
        for (ptrdiff_t e = row_start(job, r); e < end; e++) {
            ptrdiff_t i = column_at(job, e);
            double scaled = weights[r] * value_at(job, e);
            out[i * ldo + i] += scaled * value_at(job, e);
            if (is_in_order) {
                for (ptrdiff_t later = e + 1; later < end; later++)
                    out[i * ldo + column_at(job, later)] += scaled * value_at(job, later);
                continue;
            }
            for (ptrdiff_t later = e + 1; later < end; later++) {
                ptrdiff_t j = column_at(job, later), low = MIN(i, j), high = i + j - low;
                double product = scaled * value_at(job, later);
                out[low * ldo + high] += i == j ? 2 * product : product;
            }
        }
    }
}
#endif

#endif
