/* The products of a single score, which are bound by memory. They read X where it lies, eight lines
 * at a time. If those are far apart, the processor's prefetcher follows each of them, and reads
 * almost twice as fast as it does along one. */
#ifndef FASTLOGIT_STREAMS_H
#define FASTLOGIT_STREAMS_H

#include "products.h"

typedef enum { UNCENTRED, BY_ITEM, BY_LINE } centring;

/* A group of lines. The first three fields are constants in each inlined copy. */
typedef struct {
    int is_float, squared;
    centring centred;
    const char *lines[FL_STREAMS];
    const double *centre;
    double own_centre[FL_STREAMS];
} streams;

/* The n lines from `first`, filled up with repeats. */
INLINE streams open_streams(streams group, fl_lines x, ptrdiff_t first, ptrdiff_t n) {
    UNROLLED for (int i = 0; i < FL_STREAMS; i++) {
        ptrdiff_t line = first + MIN(i, n - 1);
        group.lines[i] = x.starts[line] + x.offset;
        if (group.centred == BY_LINE) group.own_centre[i] = x.centre[line];
    }
    return group;
}

INLINE streams streams_from(streams group, fl_lines x, ptrdiff_t first) {
    if (__builtin_expect(first + FL_STREAMS <= x.lines, 1))
        return open_streams(group, x, first, FL_STREAMS);
    return open_streams(group, x, first, x.lines - first);
}

/* Items k to k + n of line i. */
INLINE vec stream_at(streams group, int i, ptrdiff_t k, ptrdiff_t n) {
    const real *same = (const real *)group.lines[i] + k;
    vec x = FL_BITS == 64 && group.is_float ? load_floats((const float *)group.lines[i] + k, n)
            : n == LANES                    ? load(same)
                                            : load_first(same, n);
    const real *centre = (const real *)group.centre;
    if (group.centred == BY_ITEM) x -= n == LANES ? load(centre + k) : load_first(centre + k, n);
    if (group.centred == BY_LINE) x -= (real)group.own_centre[i];
    return group.squared ? x * x : x;
}

INLINE void group_dots(streams group, const real *a, fl_lines x, fl_sum out) {
    ptrdiff_t length = x.length;
    for (ptrdiff_t first = 0, k; first < x.lines; first += FL_STREAMS) {
        group = streams_from(group, x, first);
        vec sums[FL_STREAMS];
        UNROLLED for (int i = 0; i < FL_STREAMS; i++) sums[i] = (vec){0};
        for (k = 0; k + LANES <= length; k += LANES)
            UNROLLED for (int i = 0; i < FL_STREAMS; i++)
                sums[i] += load(a + k) * stream_at(group, i, k, LANES);
        if (k < length)
            UNROLLED for (int i = 0; i < FL_STREAMS; i++)
                sums[i] += load_first(a + k, length - k) * stream_at(group, i, k, length - k);
        real totals[FL_STREAMS + LANES];
        sum_each(sums, FL_STREAMS, totals);
        if (LANES > FL_STREAMS || first + FL_STREAMS > x.lines)
            add_to(out, 0, first, totals, FL_STREAMS, MIN(FL_STREAMS, x.lines - first));
        else
            UNROLLED for (int i = 0; i < FL_STREAMS; i += LANES)
                add_vector(out, 0, first + i, load(totals + i));
    }
}

INLINE vec combined(streams group, const vec *factors, ptrdiff_t k, ptrdiff_t n) {
    vec sums[2] = {{0}};
    UNROLLED for (int i = 0; i < FL_STREAMS; i++)
        sums[i % 2] += factors[i] * stream_at(group, i, k, n);
    return sums[0] + sums[1];
}

INLINE void group_combine(streams group, const real *a, fl_lines x, fl_sum out) {
    ptrdiff_t length = x.length, ahead = x.ahead, size = group.is_float ? 4 : 8;
    for (ptrdiff_t first = 0, k; first < x.lines; first += FL_STREAMS) {
        group = streams_from(group, x, first);
        vec factors[FL_STREAMS];
        UNROLLED for (int i = 0; i < FL_STREAMS; i++)
            factors[i] = splat(first + i < x.lines ? a[first + i] : 0);
        for (k = 0; k + LANES <= length; k += LANES) {
            if (ahead && k * size % 64 == 0)
                UNROLLED for (int i = 0; i < FL_STREAMS; i++)
                    __builtin_prefetch((void *)((uintptr_t)group.lines[i] + k * size + ahead));
            add_vector(out, 0, k, combined(group, factors, k, LANES));
        }
        if (k < length) {
            vec last = combined(group, factors, k, length - k);
            add_vector(out, 0, k, choose(first_lanes(length - k), last, splat(0)));
        }
    }
}

INLINE void group_product(streams group, int is_dots, const real *a, fl_lines x, fl_sum out) {
    if (is_dots) group_dots(group, a, x, out);
    else if (out.is_double) group_combine(group, a, x, (fl_sum){out.data, 0, 1});
    else group_combine(group, a, x, (fl_sum){out.data, 0, 0});
}

/* Picks the copy of the product that is compiled for x's kind. */
INLINE void by_kind(int is_dots, const real *a, const fl_lines *x, fl_sum out) {
    out.is_double |= FL_BITS == 64;
#define RUN(is_float, squared, centred) \
    group_product((streams){is_float, squared, centred, {0}, x->centre, {0}}, is_dots, a, *x, out)
#define BY_TYPE(squared, centred) \
    (FL_BITS == 32 || x->is_float ? RUN(1, squared, centred) : RUN(0, squared, centred))
#define BY_POWER(centred) (x->squared ? BY_TYPE(1, centred) : BY_TYPE(0, centred))
    if (FL_BITS == 32 || !x->centre) BY_POWER(UNCENTRED);
    else if (x->by_line) BY_POWER(BY_LINE);
    else BY_POWER(BY_ITEM);
#undef BY_POWER
#undef BY_TYPE
#undef RUN
}

static void stream_dots(const void *a, const fl_lines *x, fl_sum out) { by_kind(1, a, x, out); }
static void stream_combine(const void *a, const fl_lines *x, fl_sum out) { by_kind(0, a, x, out); }

#endif
