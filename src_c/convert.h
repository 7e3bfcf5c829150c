/* Loading any dense source into a tile. The conversions are left to the auto-vectoriser. */
#ifndef FASTLOGIT_CONVERT_H
#define FASTLOGIT_CONVERT_H

#include "vector.h"

INLINE float from_half(uint16_t half) {
    /* Placed in a float's fields, the bits give the value times 2^-112. */
    uint32_t fields = (uint32_t)(half & 0x7fff) << 13, result;
    float value;
    memcpy(&value, &fields, sizeof value);
    value *= 0x1p112f;
    memcpy(&result, &value, sizeof result);
    result |= (fields >= 0x0f800000 ? 0x7f800000 : 0) | (uint32_t)(half & 0x8000) << 16;
    memcpy(&value, &result, sizeof value);
    return value;
}

#define AS_TRUTH(x) ((x) != 0)
#define AS_IS(x) (x)
#define EACH_TYPE(X)                                                                        \
    X(FL_BOOL, uint8_t, AS_TRUTH) X(FL_INT8, int8_t, AS_IS) X(FL_INT16, int16_t, AS_IS)     \
    X(FL_INT32, int32_t, AS_IS) X(FL_INT64, int64_t, AS_IS) X(FL_UINT8, uint8_t, AS_IS)     \
    X(FL_UINT16, uint16_t, AS_IS) X(FL_UINT32, uint32_t, AS_IS) X(FL_UINT64, uint64_t, AS_IS) \
    X(FL_FLOAT16, uint16_t, from_half) X(FL_FLOAT32, float, AS_IS)                          \
    X(FL_FLOAT64, double, AS_IS) X(FL_LONG_DOUBLE, long double, AS_IS)

#define EACH_ITEM(stored, stride, result)                  \
    for (ptrdiff_t j = 0; j < n; j++) {                    \
        stored item;                                       \
        memcpy(&item, from + j * (stride), sizeof item);   \
        out[j] = (real)(result);                           \
    }

/* `step` is 1 where each item has its own centre and scale, and 0 where they share the first. */
static void convert_line(fl_type type, const char *restrict from, ptrdiff_t stride, ptrdiff_t n,
                         const double *restrict centre, const double *restrict scale, int step,
                         real *restrict out) {
    switch (type) {
#define CASE(name, stored, value)                                                            \
    case name:                                                                               \
        if (stride != sizeof(stored))                                                        \
            EACH_ITEM(stored, stride, (value(item) - centre[j * step]) * scale[j * step])    \
        else if (step)                                                                       \
            EACH_ITEM(stored, sizeof(stored), (value(item) - centre[j]) * scale[j])          \
        else if (*centre != 0 || *scale != 1)                                                \
            EACH_ITEM(stored, sizeof(stored), (value(item) - *centre) * *scale)              \
        else                                                                                 \
            EACH_ITEM(stored, sizeof(stored), value(item))                                   \
        break;
        EACH_TYPE(CASE)
#undef CASE
    }
}

static void convert(const fl_source *source, const double *centre, const double *scale,
                    int by_line, void *tile, ptrdiff_t ldo) {
    static const double zero = 0, one = 1;
    enum { RUN = 64 };
    int step = centre && !by_line, size = source->swapped_size;
    ptrdiff_t n = source->length, stride = source->item_stride;
    for (ptrdiff_t i = 0; i < source->lines; i++) {
        const char *from = source->data + i * source->line_stride;
        const double *c = centre ? centre + i * by_line : &zero;
        const double *s = centre ? scale + i * by_line : &one;
        real *out = (real *)tile + i * ldo;
        /* The processor's own prefetcher would start late on each short, distant line. */
        if (i + 1 < source->lines && 0 < stride && stride <= 8 && source->line_stride > n * stride)
            for (ptrdiff_t byte = 0; byte < MIN(n * stride, 4096); byte += 64)
                __builtin_prefetch(from + source->line_stride + byte);
        if (size) {
            for (ptrdiff_t j = 0; j < n; j += RUN) {
                char native[RUN * sizeof(long double)];
                for (ptrdiff_t l = 0; l < MIN(RUN, n - j); l++)
                    for (int b = 0; b < size; b++)
                        native[l * size + b] = from[(j + l) * stride + size - 1 - b];
                convert_line(source->type, native, size, MIN(RUN, n - j), c + j * step,
                             s + j * step, step, out + j);
            }
        } else if (stride == 0 && !step && n > 0) {
            real value;
            convert_line(source->type, from, 0, 1, c, s, 0, &value);
            for (ptrdiff_t j = 0; j < n; j++) out[j] = value;
        } else {
            convert_line(source->type, from, stride, n, c, s, step, out);
        }
    }
}

static void transpose(const fl_matrix *matrix, void *out, ptrdiff_t ldo) {
    fl_matrix x = *matrix;
    for (ptrdiff_t i = 0; i < x.lines; i += LANES)
        for (ptrdiff_t j = 0; j < x.length; j += LANES) {
            ptrdiff_t width = MIN(LANES, x.length - j), height = MIN(LANES, x.lines - i);
            vec square[LANES], next[LANES];
            UNROLLED for (int l = 0; l < LANES; l++) {
                const real *from = (const real *)x.data + (i + MIN(l, height - 1)) * x.ld + j;
                int whole = VECTOR_BITS < 512 && width == LANES;
                square[l] = whole ? load(from) : load_first(from, width);
            }
            UNROLLED for (int round = LANES; round > 1; round /= 2) {
                UNROLLED for (int l = 0; l < LANES / 2; l++) {
                    next[l] = evens(square[2 * l], square[2 * l + 1]);
                    next[l + LANES / 2] = odds(square[2 * l], square[2 * l + 1]);
                }
                UNROLLED for (int l = 0; l < LANES; l++) square[l] = next[l];
            }
            UNROLLED for (int l = 0; l < LANES; l++)
                if (l < width) store((real *)out + (j + l) * ldo + i, square[l]);
        }
}

#endif
