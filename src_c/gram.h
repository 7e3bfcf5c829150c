/* The weighted Gram matrix of a block's columns, from the two dense products. */
#ifndef FASTLOGIT_GRAM_H
#define FASTLOGIT_GRAM_H

#include "convert.h"
#include "products.h"

#define PANEL (4 * LANES) /* Columns, which stay in the nearest cache. */

INLINE fl_matrix matrix_of(const real *data, ptrdiff_t lines, ptrdiff_t length, ptrdiff_t ld) {
    return (fl_matrix){.data = data, .lines = lines, .length = length, .ld = ld};
}

/* Few columns would leave lanes empty, so the vectors run along the rows. */
static void narrow_gram(const real *weights, const fl_matrix *x, real *scratch, fl_sum out) {
    ptrdiff_t ld = x->ld, length = (x->length + LANES - 1) / LANES * LANES;
    for (ptrdiff_t i = 0, height; i < x->lines; i += height) {
        const real *lines = (const real *)x->data + i * ld;
        height = MIN(MIN(FL_GRAM_LINES(0), TILE_HEIGHT), x->lines - i);
        for (ptrdiff_t l = 0; l < height; l++)
            for (ptrdiff_t k = 0; k < length; k += LANES)
                store(scratch + l * ld + k, load(weights + k) * load(lines + l * ld + k));
        fl_matrix later = matrix_of(lines, x->lines - i, length, ld);
        dots(height, scratch, ld, &later, sum_at(out, i, i));
    }
}

/* Each panel of columns is turned into weighted rows, which all the earlier columns combine.
 * The ragged panel comes first, where it has the fewest of those. */
static void wide_gram(const real *weights, const fl_matrix *x, real *panel, fl_sum out) {
    const real *lines = x->data;
    ptrdiff_t ld = x->ld, width = (x->lines - 1) % PANEL + 1;
    for (ptrdiff_t first = 0; first < x->lines; first += width, width = PANEL) {
        fl_matrix columns = matrix_of(lines + first * ld, width, x->length, ld);
        transpose(&columns, panel, PANEL);
        for (ptrdiff_t k = 0; k < x->length; k++)
            for (real *at = panel + k * PANEL; at < panel + k * PANEL + width; at += LANES)
                store(at, weights[k] * load(at));
        for (ptrdiff_t j = 0, i = 0; j < width; j += LANES) { /* Down the diagonal, in steps. */
            ptrdiff_t end = first + MIN(j + LANES, width);
            fl_matrix rows = matrix_of(panel + j, x->length, width - j, PANEL);
            combine(end - i, lines + i * ld, ld, &rows, sum_at(out, i, first + j));
            i = end;
        }
    }
}

static void gram(const void *weights, const fl_matrix *x, void *scratch, fl_sum out) {
    (x->lines < FL_GRAM_NARROW ? narrow_gram : wide_gram)(weights, x, scratch, out);
}

#endif
