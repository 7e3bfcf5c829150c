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

INLINE vec largest_across(const real *z, ptrdiff_t classes, ptrdiff_t ld) {
    vec top = load(z);
    for (ptrdiff_t k = 1; k < classes; k++) top = larger(load(z + k * ld), top);
    return top;
}

static void normalise_across(fl_normaliser kind, void *scores, ptrdiff_t classes, ptrdiff_t rows,
                             ptrdiff_t ld) {
    for (real *z = scores; z < (real *)scores + rows; z += LANES) {
        vec top = largest_across(z, classes, ld);
        exp_sum sum = {{0}, {0}};
        for (ptrdiff_t k = 0; k < classes; k++) {
            vec score = load(z + k * ld);
            vec term = add_term(&sum, score == top, exp_negative(score - top));
            if (kind == FL_SOFTMAX) store(z + k * ld, term);
        }
        if (kind == FL_SOFTMAX) {
            vec factor = softmax_factor(top, all_but_one(sum));
            for (ptrdiff_t k = 0; k < classes; k++) store(z + k * ld, load(z + k * ld) * factor);
            continue;
        }
        vec log_sum = log1p_positive(all_but_one(sum));
        if (kind == FL_LOGSUMEXP) store(z, top + log_sum);
        else for (ptrdiff_t k = 0; k < classes; k++)
            store(z + k * ld, load(z + k * ld) - top - log_sum);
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
