/* Checks every primitive against scalar code. It needs no Python, so it runs under an emulator. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "primitives.h"

#define LD 80 /* Every array is (LD, LD). The largest size that is checked makes a Gram wide. */
#define EACH(i, n) for (ptrdiff_t i = 0; i < (n); i++)
#define EXPECT(actual, expected) expect(actual, expected, __func__, __LINE__)

typedef union {
    float narrow[LD][LD];
    double wide[LD][LD];
} array;

static const fl_primitives *ops;
static array a, b, w, out, before, spare;
static long checks, failures;

static int is_wide(void) { return ops->item_size == 8; }

static double at(const array *x, ptrdiff_t i, ptrdiff_t j) {
    return is_wide() ? x->wide[i][j] : x->narrow[i][j];
}

static double item_at(const array *x, ptrdiff_t i) { return at(x, i / LD, i % LD); }

static void put(array *x, ptrdiff_t i, ptrdiff_t j, double value) {
    if (is_wide()) x->wide[i][j] = value;
    else x->narrow[i][j] = (float)value;
}

static void fill(array *x, double low, double high) {
    EACH(i, LD) EACH(j, LD) put(x, i, j, low + (high - low) * drand48());
}

static void expect(double actual, double expected, const char *check, int line) {
    checks++;
    if (fabs(actual - expected) <= (is_wide() ? 1e-13 : 2e-5) * (1 + fabs(expected))) return;
    if (failures++ < 20) printf("%s, line %d: %.17g, not %.17g\n", check, line, actual, expected);
}

static void check_loading(ptrdiff_t m, ptrdiff_t n) {
    static int16_t values[LD][LD];
    double centre[LD], scale[LD];
    EACH(i, LD) centre[i] = drand48(), scale[i] = drand48();
    EACH(i, LD) EACH(j, LD) values[i][j] = (int16_t)(lrand48() % 200 - 100);
    EACH(swapped, 2) EACH(by_line, 2) {
        fl_source source = {(const char *)values, FL_INT16, 2 * swapped, m, n, 2, 2 * LD};
        ops->convert(&source, centre, scale, by_line, &out, LD);
        EACH(i, m) EACH(j, n) {
            int16_t value = swapped ? (int16_t)__builtin_bswap16(values[j][i]) : values[j][i];
            EXPECT(at(&out, i, j), (value - centre[by_line ? i : j]) * scale[by_line ? i : j]);
        }
    }
    ptrdiff_t size = ops->item_size;
    fl_source plain = {(const char *)&a, ops->type, 0, m, n, LD * size, size};
    ops->convert(&plain, NULL, NULL, 0, &out, LD);
    EACH(i, m) EACH(j, n) EXPECT(at(&out, i, j), at(&a, i, j));
    ops->transpose(&(fl_matrix){.data = &b, .lines = m, .length = n, .ld = LD}, &out, LD);
    EACH(i, m) EACH(j, n) EXPECT(at(&out, j, i), at(&b, i, j));
}

static void check_vectors(ptrdiff_t n) {
    double sum = 0;
    EACH(j, n) sum += at(&a, 0, j) * at(&b, 0, j);
    EXPECT(ops->dot(&a, &b, n), sum);
    out = before;
    ops->add_scaled(&out, 0.5, &a, n);
    EACH(j, LD) EXPECT(at(&out, 0, j), at(&before, 0, j) + (j < n) * 0.5 * at(&a, 0, j));
}

static void check_chain(ptrdiff_t n) {
    out = before;
    ops->chain_term(&a, &b, 0.25, n, (char *)&out + n * ops->item_size, &spare);
    EACH(j, n) {
        double own = at(&before, 0, n + j), term = at(&a, 0, j) - at(&b, 0, j) - own;
        EXPECT(at(&spare, 0, j), term += at(&before, 0, j));
        EXPECT(at(&out, 0, n + j), own + term / 4);
    }
}

static void check_products(ptrdiff_t m, ptrdiff_t lines, ptrdiff_t n) {
    EACH(squared, 2) EACH(combining, 2) EACH(is_double, 2) {
        if (is_wide() && !is_double) continue;
        EACH(i, m + 1) EACH(j, LD)
            if (is_double) out.wide[i][j] = 1;
            else out.narrow[i][j] = 1;
        fl_matrix x = {.data = &b, .lines = lines, .length = n, .ld = LD, .squared = squared};
        (combining ? ops->combine : ops->dots)(m, &a, LD, &x, (fl_sum){&out, LD, is_double});
        EACH(i, m + 1) EACH(j, LD) {
            double sum = 1;
            if (i < m && j < (combining ? n : lines)) EACH(k, combining ? lines : n) {
                double item = combining ? at(&b, k, j) : at(&b, j, k);
                sum += at(&a, i, k) * item * (squared ? item : 1);
            }
            EXPECT(is_double ? out.wide[i][j] : out.narrow[i][j], sum);
        }
    }
}

/* The lines are rows of `b`, or of a float32 copy, from their second item. */
static void check_streams(ptrdiff_t lines, ptrdiff_t n, int is_float, int centring) {
    static float narrow[LD][LD];
    const char *starts[LD];
    double centre[LD];
    EACH(i, LD) EACH(j, LD) narrow[i][j] = (float)at(&b, i, j);
    EACH(i, LD) starts[i] = is_float ? (char *)narrow[i] : (char *)b.wide[i], centre[i] = drand48();
    EACH(squared, 2) EACH(combining, 2) {
        EACH(j, LD) out.wide[0][j] = 1;
        fl_lines x = {starts, lines, n, is_float ? 4 : 8, is_float, squared,
                      centring ? centre : NULL, centring == 2, 64};
        (combining ? ops->stream_combine : ops->stream_dots)(&a, &x, (fl_sum){&out, LD, 1});
        EACH(j, LD) {
            double sum = 1;
            if (j < (combining ? n : lines)) EACH(k, combining ? lines : n) {
                ptrdiff_t line = combining ? k : j, place = combining ? j : k;
                double item = is_float ? narrow[line][1 + place] : b.wide[line][1 + place];
                if (centring) item -= centre[centring == 2 ? line : place];
                sum += at(&a, 0, k) * item * (squared ? item : 1);
            }
            EXPECT(out.wide[0][j], sum);
        }
    }
}

static void check_gram(ptrdiff_t m, ptrdiff_t n) {
    EACH(i, m) EACH(j, m) out.wide[i][j] = 1;
    fl_matrix x = {.data = &b, .lines = m, .length = n, .ld = LD};
    ops->gram(&w, &x, &spare, (fl_sum){&out, LD, 1});
    EACH(j, m) EACH(i, j + 1) {
        double sum = 1;
        EACH(k, n) sum += at(&w, 0, k) * at(&b, i, k) * at(&b, j, k);
        EXPECT(out.wide[i][j], sum);
    }
}

/* Rows 1 to n of a matrix with three entries in each, as CSR or as categorical codes. */
static void check_sparse(ptrdiff_t classes, ptrdiff_t n, int is_csr, int squared) {
    enum { COLUMNS = 11 };
    double values[3 * LD], dense[LD][COLUMNS] = {{0}};
    static array coef, sums;
    ptrdiff_t stride = is_wide() ? classes : FL_FLOAT32_STRIDE(classes);
    int32_t starts[LD], indices[3 * LD];
    EACH(e, 3 * LD) {
        starts[e / 3] = e / 3 * 3, indices[e] = e * 4 % COLUMNS, values[e] = is_csr ? drand48() : 1;
        dense[e / 3][indices[e]] = squared ? values[e] * values[e] : values[e];
    }
    EACH(i, COLUMNS * stride) {
        put(&coef, i / LD, i % LD, i % stride < classes ? drand48() : 0);
        put(&sums, i / LD, i % LD, 0);
    }
    fl_sparse x = {is_csr ? starts : NULL, indices, is_csr ? values : NULL, 0, 0, 1, 3};
    out = before;
    ops->sparse_scores(&x, 1, n, squared, &coef, classes, &out, LD);
    ops->sparse_sums(&x, 1, n, squared, &a, classes, LD, &sums);
    EACH(k, classes) EACH(r, n) {
        double sum = at(&before, k, r);
        EACH(j, COLUMNS) sum += dense[1 + r][j] * item_at(&coef, j * stride + k);
        EXPECT(at(&out, k, r), sum);
    }
    EACH(k, classes) EACH(j, COLUMNS) {
        double sum = 0;
        EACH(r, n) sum += dense[1 + r][j] * at(&a, k, r);
        EXPECT(item_at(&sums, j * stride + k), sum);
    }
    if (squared || !is_wide()) return;
    out = before;
    ops->sparse_gram(&x, 1, n, *w.wide, *out.wide, LD);
    EACH(j, COLUMNS) EACH(i, j + 1) {
        double sum = at(&before, i, j);
        EACH(r, n) sum += at(&w, 0, r) * dense[1 + r][i] * dense[1 + r][j];
        EXPECT(at(&out, i, j), sum);
    }
}

/* Row r has r % 7 entries, which leaves every remainder of the unrolled loop. */
static void check_bundle(ptrdiff_t n, int squared) {
    enum { COLUMNS = 11 };
    ptrdiff_t width = 64 / ops->item_size;
    double values[7 * LD];
    int64_t starts[LD] = {0};
    int32_t indices[7 * LD + FL_BUNDLE_LOOKAHEAD] = {0};
    EACH(r, LD - 1) starts[r + 1] = starts[r] + r % 7;
    EACH(e, 7 * LD) indices[e] = e * 4 % COLUMNS, values[e] = drand48();
    ops->bundle_product(&(fl_sparse){starts, indices, values, 1, 0, 1, 0}, 1, n, squared, &a, &out);
    EACH(r, n) EACH(k, width) {
        double sum = 0;
        for (ptrdiff_t e = starts[1 + r]; e < starts[2 + r]; e++) {
            ptrdiff_t item = indices[e] * width + k;
            sum += values[e] * (squared ? values[e] : 1) * item_at(&a, item);
        }
        EXPECT(item_at(&out, r * width + k), sum);
    }
}

/* Of column r of `a`. */
static double log_sum_exp(ptrdiff_t classes, ptrdiff_t r, int with_zero) {
    double sum = with_zero;
    EACH(k, classes) sum += exp(at(&a, k, r));
    return log(sum);
}

static void check_link(ptrdiff_t classes, ptrdiff_t n, int has_shares) {
    static array scores, targets, residuals, curvature;
    scores = a, out = b;
    EACH(r, LD) {
        ptrdiff_t label = r % (classes + (classes == 1));
        if (has_shares) EACH(k, classes) put(&targets, k, r, k == label % classes ? 0.25 : 0);
        if (has_shares && classes > 1) put(&targets, (label + 1) % classes, r, 0.75);
        if (!has_shares) put(&targets, 0, r, label);
    }
    fl_block block = {n, classes, LD, &scores, &targets, has_shares, &w, &residuals, &curvature};
    double loss = ops->link(&block), sum = 0, largest = 0;
    double movement = ops->apply_score_hessian(&block, INFINITY, &out).movement;
    if (classes > 1) ops->cross_curvature(&block, 0, classes - 1, &spare);
    EACH(r, n) {
        double total = log_sum_exp(classes, r, classes == 1), weight = at(&w, 0, r), mean = 0;
        double p[LD];
        EACH(k, classes) p[k] = exp(at(&a, k, r) - total), mean += p[k] * at(&b, k, r);
        sum += weight * total;
        EACH(k, classes) {
            double y = has_shares || classes == 1 ? at(&targets, k, r) : at(&targets, 0, r) == k;
            sum -= weight * y * at(&a, k, r);
            largest = fmax(largest, fabs(at(&b, k, r) - (classes > 1) * mean));
            EXPECT(at(&residuals, k, r), weight * (p[k] - y));
            EXPECT(at(&curvature, k, r), weight * p[k] * (1 - p[k]));
            EXPECT(at(&out, k, r), weight * p[k] * (at(&b, k, r) - mean));
        }
        if (classes > 1) EXPECT(at(&spare, 0, r), -weight * p[0] * p[classes - 1]);
    }
    EXPECT(loss, sum);
    EXPECT(movement, largest);
}

static void check_map(ptrdiff_t n) {
    for (fl_function function = FL_SIGMOID; function <= FL_EXP; function++) {
        EACH(j, n) put(&spare, 0, j, function >= FL_LOGIT ? at(&w, 0, j) : 40 * at(&a, 0, j));
        if (function == FL_EXP) EACH(j, n) put(&spare, 0, j, -9 * at(&w, 0, j));
        out = before;
        ops->map(function, &spare, n, &out);
        EACH(j, LD) {
            double x = at(&spare, 0, j), odds = x / (1 - x), e = exp(x);
            double all[] = {1 / (1 + 1 / e), -log1p(1 / e), log1p(e), log(odds), odds, e};
            EXPECT(at(&out, 0, j), j < n ? all[function] : at(&before, 0, j));
        }
    }
}

static void check_normalisers(ptrdiff_t classes, ptrdiff_t n) {
    for (fl_normaliser kind = FL_LOGSUMEXP; kind <= FL_LOG_SOFTMAX; kind++) {
        fl_matrix scores = {.data = &a, .lines = classes, .length = n, .ld = LD};
        ops->normalise_across(kind, &scores, &out, LD);
        EACH(r, n) {
            EACH(k, classes) put(&spare, 0, k, at(&a, k, r));
            ops->normalise_along(kind, &spare, classes, &spare);
            double total = log_sum_exp(classes, r, 0);
            EACH(k, kind == FL_LOGSUMEXP ? 1 : classes) {
                double all[] = {total, exp(at(&a, k, r) - total), at(&a, k, r) - total};
                EXPECT(at(&out, k, r), all[kind]);
                EXPECT(at(&spare, 0, k), all[kind]);
            }
        }
    }
}

static void check_table(const char *name, const fl_primitives *table) {
    static const ptrdiff_t sizes[] = {1, 2, 3, 4, 5, 7, 16, 17, 37, 70}; /* Around each width. */
    enum { SIZES = sizeof sizes / sizeof *sizes };
    ops = table;
    EACH(i, SIZES) {
        ptrdiff_t n = sizes[i];
        fill(&a, -1, 1), fill(&b, -1, 1), fill(&before, -1, 1), fill(&w, 0.01, 0.99);
        for (ptrdiff_t r = n; r < LD; r++) put(&w, 0, r, 0);
        check_chain(n / 8 * 4 + 4), check_vectors(n), check_map(n);
        check_bundle(n, 0), check_bundle(n, 1);
        EACH(j, SIZES) {
            ptrdiff_t m = sizes[j];
            check_loading(m, n), check_gram(m, n), check_normalisers(m, n);
            check_products(m, sizes[(i + j) % SIZES], n);
            EACH(has_shares, 2) check_link(m, n, has_shares);
            EACH(is_csr, 2) EACH(squared, 2) check_sparse(m, n, is_csr, squared);
            EACH(centring, is_wide() ? 3 : 1) EACH(is_double, 1 + is_wide())
                check_streams(m, n, !is_double, centring);
        }
    }
    printf("%s float%d: %ld checks and %ld failures so far\n", name, is_wide() ? 64 : 32, checks,
           failures);
}

int main(void) {
    fl_instruction_set sets[FL_MAX_INSTRUCTION_SETS];
    int count = fl_supported(sets);
    EACH(i, count) {
        check_table(sets[i].name, sets[i].float32);
        check_table(sets[i].name, sets[i].float64);
    }
    return failures > 0;
}
