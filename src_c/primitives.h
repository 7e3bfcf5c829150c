/* The SIMD block primitives: one table per instruction set and arithmetic type.
 *
 * `void *` arrays hold the table's arithmetic type, and `ld*` strides count its items.
 * "Padded" arrays may be read and written up to the next multiple of FL_PAD items. */
#ifndef FASTLOGIT_PRIMITIVES_H
#define FASTLOGIT_PRIMITIVES_H

#include <stddef.h>
#include <stdint.h>

#define FL_PAD 16 /* The most lanes in any vector. */
#define FL_STREAMS 8 /* Lines that are read at once. */
#define FL_BUNDLE_LOOKAHEAD 24 /* Entries between a prefetch and its use. */

/* In float32, a sparse column's classes are padded with zeros to whole vectors. */
#define FL_FLOAT32_STRIDE(k) ((k) == 1 ? 1 : (k) <= 4 ? 4 : ((k) + 7) / 8 * 8)

/* The lines of scratch that `gram` needs for n lines of x. */
#define FL_GRAM_NARROW 64
#define FL_GRAM_LINES(n) ((n) < FL_GRAM_NARROW ? 4 : 4 * FL_PAD)

typedef enum {
    FL_BOOL, FL_INT8, FL_INT16, FL_INT32, FL_INT64, FL_UINT8, FL_UINT16, FL_UINT32, FL_UINT64,
    FL_FLOAT16, FL_FLOAT32, FL_FLOAT64, FL_LONG_DOUBLE
} fl_type;

typedef enum { FL_SIGMOID, FL_LOG_SIGMOID, FL_SOFTPLUS, FL_LOGIT, FL_ODDS, FL_EXP } fl_function;
typedef enum { FL_LOGSUMEXP, FL_SOFTMAX, FL_LOG_SOFTMAX } fl_normaliser;

/* Numbers as the user holds them. Strides are in bytes, and nothing need be aligned. */
typedef struct {
    const char *data;
    fl_type type;
    int swapped_size; /* The item size if the byte order is foreign, else 0. */
    ptrdiff_t lines, length, line_stride, item_stride;
} fl_source;

/* The large operand of a product, in lines of contiguous items. */
typedef struct {
    const void *data;
    ptrdiff_t lines, length, ld;
    int squared; /* Use the square of each item. */
    /* Unless NULL, a product prefetches `share` / 256 of a line's length, half at most, from each
     * next + i * next_stride. Prefetches in a burst are dropped, so a block's products share the
     * next block. */
    const char *next;
    ptrdiff_t next_stride, share;
} fl_matrix;

/* Lines of float32 or float64 items, each at starts[i] + offset bytes, with no copy. */
typedef struct {
    const char **starts;
    ptrdiff_t lines, length, offset;
    int is_float, squared;
    const double *centre; /* Unless NULL, it is subtracted: each line's own, or each item's. */
    int by_line;
    ptrdiff_t ahead; /* Unless 0, `stream_combine` prefetches so many bytes beyond its loads. */
} fl_lines;

/* Where a product is added. */
typedef struct {
    void *data;
    ptrdiff_t ld;
    int is_double; /* Float32 blocks are summed into float64. */
} fl_sum;

/* CSR rows. Categorical codes are the case of no `starts` and no `values`. */
typedef struct {
    const void *starts, *indices, *values;
    int wide_starts, wide_indices, wide_values; /* 64 bits rather than 32 */
    ptrdiff_t per_row;                          /* Entries in a row, without `starts`. */
} fl_sparse;

/* A block of rows on its way through the link. Arrays are (classes, ld) and padded, with zero
 * weights in the padding. One class stands for the binary model. */
typedef struct {
    ptrdiff_t rows, classes, ld;
    void *scores;        /* Softmax leaves its probabilities here. */
    const void *targets; /* One line of class indices, or the share of each class. */
    int has_shares;
    const void *weights; /* One line. */
    void *residuals;     /* weight * (probability - target) */
    void *curvature;     /* weight * probability * (1 - probability) */
} fl_block;

/* What a change of the scores does to a block's probabilities, to first order. */
typedef struct {
    double divergence; /* At least the sum of weight * KL(new || old), if the limit is <= 1/2. */
    double movement;   /* The largest change, before the limit, of a score that has curvature. */
} fl_shift;

typedef struct {
    size_t item_size;
    fl_type type;

    /* out[i][j] = (source[i][j] - centre) * scale. Both are indexed by i if `by_line`, else by j.
     * They are given together or not at all. */
    void (*convert)(const fl_source *source, const double *centre, const double *scale,
                    int by_line, void *out, ptrdiff_t ldo);
    /* out[j][i] = x[i][j]; out is padded. */
    void (*transpose)(const fl_matrix *x, void *out, ptrdiff_t ldo);

    double (*dot)(const void *a, const void *b, ptrdiff_t n);
    /* y += a * x */
    void (*add_scaled)(void *y, double a, const void *x, ptrdiff_t n);
    /* out[i][j] += sum_k a[i][k] * x[j][k], for i < m */
    void (*dots)(ptrdiff_t m, const void *a, ptrdiff_t lda, const fl_matrix *x, fl_sum out);
    /* out[i][j] += sum_k a[i][k] * x[k][j], for i < m */
    void (*combine)(ptrdiff_t m, const void *a, ptrdiff_t lda, const fl_matrix *x, fl_sum out);
    /* The same two for m = 1. Float32 takes only float32 items and no centre. out is padded. */
    void (*stream_dots)(const void *a, const fl_lines *x, fl_sum out);
    void (*stream_combine)(const void *a, const fl_lines *x, fl_sum out);
    /* out[i][j] += sum_k weights[k] * x[i][k] * x[j][k], for j >= i. Entries just under the
     * diagonal are spoiled. x and weights are padded; scratch has lines of x->ld items. */
    void (*gram)(const void *weights, const fl_matrix *x, void *scratch, fl_sum out);

    /* scores[k][r] += sum_j x[first + r][j] * coef[j][k] */
    void (*sparse_scores)(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                          const void *coef, ptrdiff_t classes, void *scores, ptrdiff_t ld);
    /* sums[j][k] += sum_r x[first + r][j] * factors[k][r] */
    void (*sparse_sums)(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                        const void *factors, ptrdiff_t classes, ptrdiff_t ld, void *sums);
    /* out[i][j] += sum_r weights[r] * x[first + r][i] * x[first + r][j], for j >= i.
     * Float64 only. */
    void (*sparse_gram)(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, const double *weights,
                        double *out, ptrdiff_t ldo);

    /* out[r][k] = sum_j x[first + r][j] * lines[j][k], where k runs over 64 bytes. x has wide
     * starts, values, and narrow indices, of which FL_BUNDLE_LOOKAHEAD more follow the last. */
    void (*bundle_product)(const fl_sparse *x, ptrdiff_t first, ptrdiff_t rows, int squared,
                           const void *lines, void *out);

    /* Fills residuals and curvature, and returns the loss. */
    double (*link)(const fl_block *block);
    /* After `link`: turns changes of the scores into the changes of the residuals that they cause.
     * No score moves by more than `limit` against the row's mean. */
    fl_shift (*apply_score_hessian)(const fl_block *block, double limit, void *changes);
    /* After `link`: out = -weight * probability[k] * probability[l], the Hessian's cross term. */
    void (*cross_curvature)(const fl_block *block, ptrdiff_t k, ptrdiff_t l, void *out);

    /* term = x - first + mean[j - n] - mean, then mean += share * term. n is a multiple of 4. */
    void (*chain_term)(const void *x, const void *first, double share, ptrdiff_t n, void *mean,
                       void *term);

    /* FL_EXP takes only x <= 0. */
    void (*map)(fl_function function, const void *x, ptrdiff_t n, void *out);
    /* Across the lines of z, one for each class. Log-sum-exp writes one line. out may be z. */
    void (*normalise_across)(fl_normaliser kind, const fl_matrix *z, void *out, ptrdiff_t ldo);
    /* Over one contiguous line. out has n items, or one for log-sum-exp. */
    void (*normalise_along)(fl_normaliser kind, const void *z, ptrdiff_t n, void *out);
} fl_primitives;

typedef struct {
    const char *name;
    const fl_primitives *float32, *float64;
} fl_instruction_set;

#define FL_MAX_INSTRUCTION_SETS 3

/* Lists the sets that this processor runs, slowest first, and returns their number. */
int fl_supported(fl_instruction_set sets[FL_MAX_INSTRUCTION_SETS]);

#endif
