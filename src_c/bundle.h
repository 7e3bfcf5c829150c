/* A sparse product for a bundle of models, whose numbers for one column fill a cache line. */
#ifndef FASTLOGIT_BUNDLE_H
#define FASTLOGIT_BUNDLE_H

#include "products.h"

#define BUNDLE_CHAINS (LINE_VECTORS > 2 ? 2 : 4) /* Sums in flight, which hide their latency. */

INLINE void add_entry(vec *sums, fl_sparse x, int squared, const real *lines, ptrdiff_t e) {
    const int32_t *indices = x.indices;
    real value = x.wide_values ? (real)((const double *)x.values)[e] : ((const float *)x.values)[e];
    const real *line = lines + (ptrdiff_t)indices[e] * LINE_VECTORS * LANES;
    __builtin_prefetch(lines + (ptrdiff_t)indices[e + FL_BUNDLE_LOOKAHEAD] * LINE_VECTORS * LANES);
    UNROLLED for (int v = 0; v < LINE_VECTORS; v++)
        sums[v] += (squared ? value * value : value) * load(line + v * LANES);
}

INLINE void bundle_rows(fl_sparse x, int wide_values, int squared, ptrdiff_t first, ptrdiff_t rows,
                        const real *lines, real *out) {
    const int64_t *starts = (const int64_t *)x.starts + first;
    x.wide_values = wide_values;
    for (ptrdiff_t r = 0; r < rows; r++, out += LINE_VECTORS * LANES) {
        vec sums[BUNDLE_CHAINS][LINE_VECTORS];
        UNROLLED for (int i = 0; i < BUNDLE_CHAINS * LINE_VECTORS; i++)
            sums[i / LINE_VECTORS][i % LINE_VECTORS] = (vec){0};
        ptrdiff_t e = starts[r], end = starts[r + 1];
        for (; e + BUNDLE_CHAINS <= end; e += BUNDLE_CHAINS)
            UNROLLED for (int i = 0; i < BUNDLE_CHAINS; i++)
                add_entry(sums[i], x, squared, lines, e + i);
        for (; e < end; e++) add_entry(sums[0], x, squared, lines, e);
        UNROLLED for (int v = 0; v < LINE_VECTORS; v++) {
            UNROLLED for (int i = 1; i < BUNDLE_CHAINS; i++) sums[0][v] += sums[i][v];
            store(out + v * LANES, sums[0][v]);
        }
    }
}

static void bundle_product(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                           const void *lines, void *out) {
    if (squared) bundle_rows(*x, x->wide_values, 1, first, rows, lines, out);
    else if (x->wide_values) bundle_rows(*x, 1, 0, first, rows, lines, out);
    else bundle_rows(*x, 0, 0, first, rows, lines, out);
}

#endif
