/* From scores to loss, residuals and curvature. No formula subtracts a probability from 1,
 * so rows that are fitted almost perfectly keep their relative accuracy. */
#ifndef FASTLOGIT_LINKS_H
#define FASTLOGIT_LINKS_H

#include "special.h"

INLINE vec largest_across(const real *z, ptrdiff_t classes, ptrdiff_t ld) {
    vec top = load(z);
    for (ptrdiff_t k = 1; k < classes; k++) top = larger(load(z + k * ld), top);
    return top;
}

/* Where every weight is 0 or 1, the sum of log(1 + e) is the log of a product, which is kept as its
 * excess over 1 so that tiny terms keep their digits. Runs of this length cannot overflow. */
#define PRODUCT_RUN (32 * LANES)

INLINE double binary_terms(fl_block block, int is_unweighted) {
    const real *scores = block.scores, *targets = block.targets, *weights = block.weights;
    real *residuals = block.residuals, *curvature = block.curvature;
    vec loss = {0};
    for (ptrdiff_t first = 0; first < block.rows; first += PRODUCT_RUN) {
        vec excess = {0};
        for (ptrdiff_t r = first; r < MIN(first + PRODUCT_RUN, block.rows); r += LANES) {
            vec z = load(scores + r), y = load(targets + r), w = load(weights + r);
            vec e = load(curvature + r), likely = 1 / (1 + e), unlikely = e * likely;
            vec against = choose(z > 0, 1 - y, y), miss = against - unlikely;
            if (is_unweighted) excess = excess * (w * e) + (excess + w * e);
            vec wrong = against * magnitude(z);
            loss += w * (is_unweighted ? wrong : log1p_positive(e) + wrong);
            store(residuals + r, w * choose(z > 0, miss, -miss));
            store(curvature + r, w * likely * unlikely);
        }
        if (is_unweighted) loss += log1p_positive(excess);
    }
    return sum_lanes(loss);
}

static double binary_link(const fl_block *block) {
    const real *scores = block->scores, *weights = block->weights;
    real *curvature = block->curvature;
    vec uneven = {0};
    /* Two short loops overlap their iterations better than one long one. */
    for (ptrdiff_t r = 0, rows = block->rows; r < rows; r += LANES) {
        store(curvature + r, exp_flushed(-magnitude(load(scores + r))));
        uneven += magnitude(load(weights + r) * (1 - load(weights + r)));
    }
    return sum_lanes(uneven) == 0 ? binary_terms(*block, 1) : binary_terms(*block, 0);
}

INLINE vec share_of(const real *targets, int has_shares, ptrdiff_t k, ptrdiff_t ld) {
    if (has_shares) return load(targets + k * ld);
    return choose(load(targets) == (real)k, splat(1), splat(0));
}

INLINE double softmax_link(fl_block block, int has_shares) {
    ptrdiff_t classes = block.classes, ld = block.ld;
    vec loss = {0};
    for (ptrdiff_t r = 0; r < block.rows; r += LANES) {
        real *z = (real *)block.scores + r;
        const real *targets = (const real *)block.targets + r;
        vec top = largest_across(z, classes, ld), shortfall = {0};
        exp_sum sum = {{0}, {0}};
        for (ptrdiff_t k = 0; k < classes; k++) {
            vec gap = load(z + k * ld) - top;
            shortfall -= share_of(targets, has_shares, k, ld) * gap;
            store(z + k * ld, add_term(&sum, gap == 0, exp_flushed(gap)));
        }
        vec w = load((const real *)block.weights + r), others = all_but_one(sum);
        vec factor = 1 / (1 + others);
        loss += w * (log1p_positive(others) + shortfall);
        for (ptrdiff_t k = 0; k < classes; k++) {
            vec term = load(z + k * ld), y = share_of(targets, has_shares, k, ld);
            vec p = term * factor, not_p = (others + (1 - term)) * factor;
            store(z + k * ld, p);
            store((real *)block.residuals + k * ld + r, w * (p * (1 - y) - not_p * y));
            store((real *)block.curvature + k * ld + r, w * p * not_p);
        }
    }
    return sum_lanes(loss);
}

static double apply_link(const fl_block *block) {
    if (block->classes == 1) return binary_link(block);
    return block->has_shares ? softmax_link(*block, 1) : softmax_link(*block, 0);
}

INLINE vec clamp(vec x, vec limit) { return -larger(-limit, -larger(-limit, x)); }

INLINE vec mean_across(const real *p, const real *x, ptrdiff_t classes, ptrdiff_t ld) {
    vec mean = {0};
    for (ptrdiff_t k = 0; k < classes; k++) mean += load(p + k * ld) * load(x + k * ld);
    return mean;
}

/* A probability p moves to p (1 + d). For d >= -1, its part of KL(moved || p) is
 * p ((1 + d) log(1 + d) - d) <= p d^2 (1 + |d|) / 2. With two classes, each |d| <= |change|. */
static fl_shift apply_score_hessian(const fl_block *block, double limit, void *changes) {
    ptrdiff_t classes = block->classes, ld = block->ld;
    vec movement = {0}, divergence = {0};
    for (ptrdiff_t r = 0; r < block->rows; r += LANES) {
        real *change = (real *)changes + r;
        const real *p = (const real *)block->scores + r, *h = (const real *)block->curvature + r;
        vec mean = classes > 1 ? mean_across(p, change, classes, ld) : splat(0);
        for (ptrdiff_t k = 0; k < classes; k++) {
            vec d = load(change + k * ld) - mean;
            movement = larger(choose(load(h + k * ld) > 0, magnitude(d), splat(0)), movement);
            store(change + k * ld, clamp(d, splat((real)limit)));
        }
        /* Again, so that clamped probabilities still sum to 1. */
        vec w = load((const real *)block->weights + r);
        mean = classes > 1 ? mean_across(p, change, classes, ld) : splat(0);
        for (ptrdiff_t k = 0; k < classes; k++) {
            vec d = load(change + k * ld) - mean;
            vec residual = d * (classes > 1 ? w * load(p + k * ld) : load(h));
            divergence += residual * d * (1 + magnitude(d));
            store(change + k * ld, residual);
        }
    }
    return (fl_shift){sum_lanes(divergence) / 2, largest_lane(movement)};
}

static void cross_curvature(const fl_block *block, ptrdiff_t k, ptrdiff_t l, void *out) {
    const real *p = block->scores, *w = block->weights;
    const real *first = p + k * block->ld, *second = p + l * block->ld;
    const real smallest = FL_BITS == 64 ? (real)1e-280 : (real)1e-28; /* Clear of subnormals. */
    for (ptrdiff_t r = 0; r < block->rows; r += LANES) {
        vec both = load(first + r) * load(second + r);
        store((real *)out + r, -load(w + r) * choose(both < smallest, splat(0), both));
    }
}

static void chain_term(const void *row, const void *first, double share, ptrdiff_t n, void *means,
                       void *out) {
    const real *x = row, *base = first;
    real *mean = means, *term = out;
    for (ptrdiff_t j = 0; j < n; j += LANES) {
        ptrdiff_t count = LANES > 4 ? MIN(LANES, n - j) : LANES;
#define LOAD(from) (count == LANES ? load(from + j) : load_first(from + j, count))
        vec own = LOAD(mean), difference = (LOAD(x) - LOAD(base)) + (LOAD(mean - n) - own);
#undef LOAD
        store_first(term + j, difference, count);
        store_first(mean + j, own + (real)share * difference, count);
    }
}

#endif
