/* The element-wise logistic functions, each within 4 ulp, and the softmax family. */
#ifndef FASTLOGIT_SPECIAL_H
#define FASTLOGIT_SPECIAL_H

#include "elementary.h"

INLINE vec sigmoid(vec z) {
    vec e = exp_negative(-magnitude(z));
    return choose(z > 0, splat(1), e) / (1 + e);
}

INLINE vec softplus(vec z) {
    return larger(splat(0), z) + log1p_positive(exp_negative(-magnitude(z)));
}

/* ±log1p(|2p - 1| / min(p, 1 - p)), which keeps its digits near p = 1/2. */
INLINE vec logit(vec p) {
    vec tail = choose(p > (real)0.5, 1 - p, p);
    mask tiny = tail < (real)0x1p-120; /* Its reciprocal might overflow. */
    vec ratio = magnitude(2 * p - 1) / choose(tiny, tail * (real)0x1p60, tail);
    vec size = log1p_positive(ratio) + choose(tiny, splat((real)(60 * M_LN2)), splat(0));
    size = choose(tail > 0, size, choose(tail == 0, splat(INFINITY), splat(NAN)));
    return choose(p < (real)0.5, -size, size);
}

INLINE vec odds_of(vec p) { return choose((p >= 0) & (p <= 1), p / (1 - p), splat(NAN)); }

INLINE vec log_sigmoid(vec z) { return -softplus(-z); }

INLINE void map_with(vec (*function)(vec), const real *x, ptrdiff_t n, real *out) {
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, function(load(x + i)));
    if (i < n) store_first(out + i, function(load_first(x + i, n - i)), n - i);
}

static void map(fl_function function, const void *x, ptrdiff_t n, void *out) {
    switch (function) {
    case FL_SIGMOID: map_with(sigmoid, x, n, out); break;
    case FL_LOG_SIGMOID: map_with(log_sigmoid, x, n, out); break;
    case FL_SOFTPLUS: map_with(softplus, x, n, out); break;
    case FL_LOGIT: map_with(logit, x, n, out); break;
    case FL_EXP: map_with(exp_negative, x, n, out); break;
    case FL_ODDS: map_with(odds_of, x, n, out); break;
    }
}

/* The sum of exp(z - top), in two parts so that log1p can take all but one of the terms. */
typedef struct {
    vec below, ties;
} exp_sum;

/* Adds and returns a term, given exp(z - top), which is NaN where both are infinite. */
INLINE vec add_term(exp_sum *sum, mask is_top, vec term) {
    sum->below += choose(is_top, splat(0), term);
    sum->ties += choose(is_top, splat(1), splat(0));
    return choose(is_top, splat(1), term);
}

INLINE vec all_but_one(exp_sum sum) { return sum.below + (sum.ties - 1); }

/* top - top makes the result NaN where the largest score is infinite, as it is in SciPy. */
INLINE vec softmax_factor(vec top, vec others) { return 1 / (1 + others) + (top - top); }

#define STRIP 32 /* Vectors of rows that go down the classes together. */

/* `count` vectors, of which the last holds `last` rows. */
INLINE void normalise_strip(fl_normaliser kind, fl_matrix z, int count, ptrdiff_t last, real *out,
                            ptrdiff_t ldo) {
#define EACH_VECTOR(k, body)                                                       \
    for (int v = 0; v < count; v++) {                                              \
        const real *from = (const real *)z.data + (k) * z.ld + v * LANES;          \
        real *to = out + (k) * ldo + v * LANES;                                    \
        ptrdiff_t n = v < count - 1 ? LANES : last;                                \
        (void)from, (void)to;                                                      \
        body;                                                                      \
    }
    vec top[STRIP], lost[STRIP];
    exp_sum sum[STRIP];
    for (int v = 0; v < count; v++)
        top[v] = splat(-INFINITY), lost[v] = sum[v].below = sum[v].ties = splat(0);
    for (ptrdiff_t k = 0; k < z.lines; k++) EACH_VECTOR(k, {
        __builtin_prefetch(from + 4 * z.ld);
        top[v] = larger(load_first(from, n), top[v]);
    })
    for (ptrdiff_t k = 0; k < z.lines; k++) EACH_VECTOR(k, {
        __builtin_prefetch(from + 2 * z.ld);
        if (kind == FL_SOFTMAX) __builtin_prefetch(to + 2 * ldo, 1);
        vec score = load_first(from, n);
        exp_sum added = sum[v];
        added.below = lost[v]; /* Kahan's summation keeps a long axis accurate. */
        vec term = add_term(&added, score == top[v], exp_negative(score - top[v]));
        vec total = sum[v].below + added.below;
        lost[v] = added.below - (total - sum[v].below);
        sum[v].below = total;
        sum[v].ties = added.ties;
        if (kind == FL_SOFTMAX) store_first(to, term, n);
    })
    vec *finish = lost;
    for (int v = 0; v < count; v++)
        finish[v] = kind == FL_SOFTMAX ? softmax_factor(top[v], all_but_one(sum[v]))
                                       : log1p_positive(all_but_one(sum[v]));
    for (ptrdiff_t k = 0; k < (kind == FL_LOGSUMEXP ? 1 : z.lines); k++) EACH_VECTOR(k, {
        if (kind != FL_LOGSUMEXP) __builtin_prefetch(to + 4 * ldo, 1);
        if (kind == FL_LOG_SOFTMAX) __builtin_prefetch(from + 4 * z.ld);
        store_first(to, kind == FL_LOGSUMEXP ? top[v] + finish[v]
                        : kind == FL_SOFTMAX ? load_first(to, n) * finish[v]
                                             : load_first(from, n) - top[v] - finish[v], n);
    })
#undef EACH_VECTOR
}

static void normalise_across(fl_normaliser kind, const fl_matrix *scores, void *result,
                             ptrdiff_t ldo) {
    for (ptrdiff_t first = 0; first < scores->length; first += STRIP * LANES) {
        fl_matrix z = *scores;
        z.data = (const real *)z.data + first;
        real *out = (real *)result + first;
        ptrdiff_t rows = MIN(STRIP * LANES, z.length - first), count = (rows + LANES - 1) / LANES;
        ptrdiff_t last = rows - (count - 1) * LANES;
        if (kind == FL_LOGSUMEXP) normalise_strip(FL_LOGSUMEXP, z, count, last, out, ldo);
        else if (kind == FL_SOFTMAX) normalise_strip(FL_SOFTMAX, z, count, last, out, ldo);
        else normalise_strip(FL_LOG_SOFTMAX, z, count, last, out, ldo);
    }
}

INLINE vec load_scores(const real *z, ptrdiff_t left) {
    if (left >= LANES) return load(z);
    return choose(first_lanes(left), load_first(z, left), splat(-INFINITY));
}

static void normalise_along(fl_normaliser kind, const void *scores, ptrdiff_t n, void *result) {
    const real *z = scores;
    real *out = result;
    vec top = splat(-INFINITY);
    for (ptrdiff_t i = 0; i < n; i += LANES) top = larger(load_scores(z + i, n - i), top);
    top = splat(largest_lane(top));

    long double total = 0; /* Short runs summed in a wider type keep a long line accurate. */
    double ties = 0;
    for (ptrdiff_t run = 0; run < n; run += 16 * LANES) {
        exp_sum sum = {{0}, {0}};
        for (ptrdiff_t i = run; i < MIN(n, run + 16 * LANES); i += LANES) {
            vec score = load_scores(z + i, n - i);
            vec term = add_term(&sum, score == top, exp_negative(score - top));
            if (kind == FL_SOFTMAX) store_first(out + i, term, MIN(LANES, n - i));
        }
        total += sum_lanes(sum.below);
        ties += sum_lanes(sum.ties);
    }
    vec others = splat((real)(total + (ties - 1)));
    vec log_sum = log1p_positive(others), factor = softmax_factor(top, others);
    if (kind == FL_LOGSUMEXP) {
        *out = top[0] + log_sum[0];
        return;
    }
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        vec v = kind == FL_SOFTMAX ? load_scores(out + i, n - i) * factor
                                   : load_scores(z + i, n - i) - top - log_sum;
        store_first(out + i, v, MIN(LANES, n - i));
    }
}

#endif
