/* Dense block products. `dots` runs its vectors along the sum and `combine` across it, so between
 * them they give scores and gradients for both layouts of X. Each works in tiles of accumulators
 * whose shape is a compile-time constant, which keeps them in registers. */
#ifndef FASTLOGIT_PRODUCTS_H
#define FASTLOGIT_PRODUCTS_H

#include "vector.h"

#if REGISTERS == 32
#define TILE_HEIGHT 6
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#define COMBINE_WIDTH 4
#define EACH_TALL_WIDTH(X, h) X(h, 1) X(h, 2) X(h, 3) X(h, 4)
#else
#define TILE_HEIGHT 3
#define EACH_HEIGHT(X) X(1) X(2) X(3)
#define COMBINE_WIDTH 2 /* Any wider, and the compiler keeps one of the sums in memory. */
#define EACH_TALL_WIDTH(X, h) X(h, 1) X(h, 2)
#endif
#define COMBINE_HEIGHT 6
#define MAX_WIDTH 8
#define TILE_WIDTH(height) ((height) == 1 ? MAX_WIDTH : 4)
#define LINE_VECTORS (512 / VECTOR_BITS) /* Vectors in a cache line. */
#define DISTANT 300 /* A Gram matrix with lines this long is not in a near cache. */

static double dot(const void *first, const void *second, ptrdiff_t n) {
    const real *a = first, *b = second;
    vec sums[4] = {{0}};
    ptrdiff_t k = 0;
    for (; k + 4 * LANES <= n; k += 4 * LANES)
        UNROLLED for (int i = 0; i < 4; i++)
            sums[i] += load(a + k + i * LANES) * load(b + k + i * LANES);
    for (; k < n; k += LANES)
        sums[0] += load_first(a + k, MIN(LANES, n - k)) * load_first(b + k, MIN(LANES, n - k));
    return sum_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
}

static void add_scaled(void *target, double a, const void *source, ptrdiff_t n) {
    real *restrict y = target;
    const real *restrict x = source;
    for (ptrdiff_t k = 0; k < n; k++) y[k] += (real)a * x[k];
}

/* The height of the next tile: m lines are split evenly, because a low tile is a slow one. */
INLINE ptrdiff_t tile_height(ptrdiff_t m, ptrdiff_t highest) {
    ptrdiff_t tiles = (m + highest - 1) / highest;
    return (m + tiles - 1) / tiles;
}

INLINE fl_sum sum_at(fl_sum sum, ptrdiff_t i, ptrdiff_t j) {
    size_t size = sum.is_double ? sizeof(double) : sizeof(real);
    sum.data = (char *)sum.data + (i * sum.ld + j) * size;
    return sum;
}

/* out[i][j...] += n values, where a constant n = `full` is the usual case. */
INLINE void add_to(fl_sum out, ptrdiff_t i, ptrdiff_t j, const real *restrict values, int full,
                   ptrdiff_t n) {
    if (FL_BITS == 64 || out.is_double) {
        double *restrict to = (double *)out.data + i * out.ld + j;
        if (n == full) for (int l = 0; l < full; l++) to[l] += values[l];
        else for (int l = 0; l < full - 1 && l < n; l++) to[l] += values[l];
    } else {
        real *restrict to = (real *)out.data + i * out.ld + j;
        if (n == full) for (int l = 0; l < full; l++) to[l] += values[l];
        else for (int l = 0; l < full - 1 && l < n; l++) to[l] += values[l];
    }
}

INLINE void add_vector(fl_sum out, ptrdiff_t i, ptrdiff_t j, vec values) {
    if (FL_BITS == 32 && out.is_double) {
        add_widened((double *)out.data + i * out.ld + j, values);
    } else {
        real *to = (real *)out.data + i * out.ld + j;
        store(to, load(to) + values);
    }
}

INLINE ptrdiff_t prefetched_bytes(fl_matrix x, ptrdiff_t items) {
    return items * sizeof(real) * x.share / 256;
}

/* Keeps pace, at its share of the speed, with loads of item k from `count` lines. */
INLINE void prefetch_lines(fl_matrix x, ptrdiff_t first, int count, ptrdiff_t k) {
    if (!x.next) return;
    uintptr_t address = (uintptr_t)x.next + first * x.next_stride + prefetched_bytes(x, k);
    UNROLLED for (int j = 0; j < count; j++, address += x.next_stride)
        __builtin_prefetch((const void *)address);
}

INLINE void dots_step(int height, int width, vec *sums, const real *a, ptrdiff_t lda,
                      const real *const *lines, ptrdiff_t k, ptrdiff_t n, int squared) {
    vec left[TILE_HEIGHT];
    UNROLLED for (int i = 0; i < height; i++)
        left[i] = n == LANES ? load(a + i * lda + k) : load_first(a + i * lda + k, n);
    UNROLLED for (int j = 0; j < width; j++) {
        vec right = n == LANES ? load(lines[j] + k) : load_first(lines[j] + k, n);
        if (squared) right *= right;
        UNROLLED for (int i = 0; i < height; i++) sums[i * width + j] += left[i] * right;
    }
}

/* totals[i] = the sum of the lanes of sums[i], for a constant n. Both arrays are overwritten.
 * Each round halves the lanes that a sum is spread over, and packs two vectors in one. */
INLINE void sum_each(vec *sums, int n, real *totals) {
    int count = n;
    UNROLLED for (int spread = LANES; spread > 1; spread /= 2) {
        UNROLLED for (int i = 0; i < TILE_HEIGHT * 2; i++) {
            if (2 * i >= count) continue;
            vec u = sums[2 * i], v = sums[MIN(2 * i + 1, count - 1)];
            sums[i] = evens(u, v) + odds(u, v);
        }
        count = (count + 1) / 2;
    }
    UNROLLED for (int i = 0; i * LANES < n; i++) store(totals + i * LANES, sums[i]);
}

INLINE void dots_tiles(int height, int width, const real *a, ptrdiff_t lda, fl_matrix x,
                       int squared, fl_sum out) {
    for (ptrdiff_t first = 0; first < x.lines; first += width) {
        ptrdiff_t valid = MIN(width, x.lines - first), k = 0;
        const real *lines[MAX_WIDTH];
        UNROLLED for (int j = 0; j < width; j++)
            lines[j] = (const real *)x.data + (first + MIN(j, valid - 1)) * x.ld;
        vec sums[TILE_HEIGHT * 4];
        UNROLLED for (int i = 0; i < height * width; i++) sums[i] = (vec){0};
        for (; k + LANES <= x.length; k += LANES) {
            if (k / LANES % LINE_VECTORS == 0) prefetch_lines(x, first, width, k);
            dots_step(height, width, sums, a, lda, lines, k, LANES, squared);
        }
        if (k < x.length) {
            prefetch_lines(x, first, width, k);
            dots_step(height, width, sums, a, lda, lines, k, (x.length - k) % LANES, squared);
        }

        real totals[TILE_HEIGHT * 4 + LANES];
        sum_each(sums, height * width, totals);
        UNROLLED for (int i = 0; i < height; i++)
            add_to(out, i, first, totals + i * width, width, valid);
    }
}

/* A last tile is filled up with repeats. Tiles of three quarters the width may need no more. */
INLINE int is_narrower_better(ptrdiff_t lines, int width) {
    return (lines + width - 1) / width * (width * 3 / 4) >= lines;
}

static void dots_run(ptrdiff_t m, const real *a, ptrdiff_t lda, fl_matrix x, fl_sum out) {
    for (ptrdiff_t i = 0, height; i < m; i += height, x.next = NULL) {
        const real *left = a + i * lda;
        fl_sum corner = sum_at(out, i, 0);
        switch (height = tile_height(m - i, TILE_HEIGHT)) {
#define CASE(h)                                                                        \
    case h:                                                                            \
        if (x.squared) dots_tiles(h, TILE_WIDTH(h), left, lda, x, 1, corner);          \
        else if (is_narrower_better(x.lines, TILE_WIDTH(h)))                           \
            dots_tiles(h, TILE_WIDTH(h) * 3 / 4, left, lda, x, 0, corner);             \
        else dots_tiles(h, TILE_WIDTH(h), left, lda, x, 0, corner);                    \
        break;
            EACH_HEIGHT(CASE)
#undef CASE
        }
    }
}

/* Long lines go in runs, so that a tile's part of `a` stays in the nearest cache. */
static void dots(ptrdiff_t m, const void *a, ptrdiff_t lda, const fl_matrix *matrix, fl_sum out) {
    ptrdiff_t run = (m == 1 ? 32768 : 4096) / sizeof(real);
    for (ptrdiff_t done = 0, left = matrix->length; left > 0; done += run, left -= run) {
        fl_matrix x = *matrix;
        x.data = (const real *)x.data + done;
        x.length = run = left < 2 * run ? left : run;
        if (x.next) x.next += prefetched_bytes(x, done);
        dots_run(m, (const real *)a + done, lda, x, out);
    }
}

/* `width` vectors of x's columns, of which the last holds `last` items. */
INLINE void combine_tile(int height, int width, const real *a, ptrdiff_t lda, fl_matrix x,
                         ptrdiff_t last, fl_sum out) {
    vec sums[COMBINE_HEIGHT][MAX_WIDTH];
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int j = 0; j < width; j++) sums[i][j] = (vec){0};
    /* Lines this long have left the near caches since the scores read them. */
    int is_long = x.length * sizeof(real) > 49152;
    if (out.ld >= DISTANT)
        UNROLLED for (int i = 0; i < height; i++)
            for (int j = 0; j <= width * LANES; j += 8)
                __builtin_prefetch(sum_at(out, i, j).data, 1);
    ptrdiff_t k = 0;
    if (height > 2 && !is_long && !x.next && !x.squared && last == LANES) /* With no branch. */
        for (; k < x.lines; k++) {
            vec right[MAX_WIDTH];
            UNROLLED for (int j = 0; j < width; j++)
                right[j] = load((const real *)x.data + k * x.ld + j * LANES);
            UNROLLED for (int i = 0; i < height; i++)
                UNROLLED for (int j = 0; j < width; j++) sums[i][j] += a[i * lda + k] * right[j];
        }
    for (; k < x.lines; k++) {
        const real *line = (const real *)x.data + k * x.ld;
        vec right[MAX_WIDTH];
        if (is_long)
            UNROLLED for (int j = 0; j < width; j += LINE_VECTORS)
                __builtin_prefetch(line + (2 * width + j) * LANES);
        else if (x.next)
            UNROLLED for (int j = 0; j < width; j += LINE_VECTORS)
                if (j % (2 * LINE_VECTORS) == 0 || x.share > 128)
                    prefetch_lines(x, k, 1, j * LANES);
        UNROLLED for (int j = 0; j < width; j++) {
            int whole = j < width - 1 || (VECTOR_BITS < 512 && last == LANES);
            right[j] = whole ? load(line + j * LANES) : load_first(line + j * LANES, last);
        }
        if (x.squared) UNROLLED for (int j = 0; j < width; j++) right[j] *= right[j];
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int j = 0; j < width; j++) sums[i][j] += a[i * lda + k] * right[j];
    }
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int j = 0; j < width; j++) {
            real totals[LANES];
            if (j < width - 1 || last == LANES) add_vector(out, i, j * LANES, sums[i][j]);
            else store(totals, sums[i][j]), add_to(out, i, j * LANES, totals, LANES, last);
        }
}

static void combine(ptrdiff_t m, const void *a, ptrdiff_t lda, const fl_matrix *matrix,
                    fl_sum out) {
    ptrdiff_t vectors = (matrix->length + LANES - 1) / LANES;
    ptrdiff_t widest = m < 3 ? TILE_WIDTH(m) : COMBINE_WIDTH;
    for (ptrdiff_t done = 0, width; done < vectors; done += width) {
        ptrdiff_t tiles = (vectors - done + widest - 1) / widest;
        width = (vectors - done + tiles - 1) / tiles;
        ptrdiff_t last = MIN(LANES, matrix->length - (done + width - 1) * LANES);
        fl_matrix x = *matrix;
        x.data = (const real *)x.data + done * LANES;
        if (x.next) x.next += prefetched_bytes(x, done * LANES);
        for (ptrdiff_t i = 0, height; i < m; i += height, x.next = NULL) {
            const real *left = (const real *)a + i * lda;
            fl_sum corner = sum_at(out, i, done * LANES);
            height = tile_height(m - i, COMBINE_HEIGHT);
            switch (height * 16 + width) {
#define CASE(h, w) \
    case h * 16 + w: combine_tile(h, w, left, lda, x, last, corner); break;
#define TALL(h) EACH_TALL_WIDTH(CASE, h)
                CASE(1, 1) CASE(1, 2) CASE(1, 3) CASE(1, 4) CASE(1, 5) CASE(1, 6) CASE(1, 7)
                CASE(1, 8) CASE(2, 1) CASE(2, 2) CASE(2, 3) CASE(2, 4)
                TALL(3) TALL(4) TALL(5) TALL(6)
#undef TALL
#undef CASE
            }
        }
    }
}

#endif
