/* The vector type, and the few operations that GCC's and Clang's vector extensions lack.
 * Everything that depends on the instruction set is in this file. */
#ifndef FASTLOGIT_VECTOR_H
#define FASTLOGIT_VECTOR_H

#include <string.h>

#include "primitives.h"

#if defined(__AVX512F__)
#define VECTOR_BITS 512
#elif defined(__AVX2__)
#define VECTOR_BITS 256
#else
#define VECTOR_BITS 128
#endif
#if VECTOR_BITS > 128
#include <immintrin.h>
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#if FL_BITS == 64
typedef double real;
typedef int64_t integer;
typedef uint64_t word;
#define INTRINSIC(name) name##_pd
#else
typedef float real;
typedef int32_t integer;
typedef uint32_t word;
#define INTRINSIC(name) name##_ps
#endif

#define LANES (VECTOR_BITS / FL_BITS)
typedef real vec __attribute__((vector_size(VECTOR_BITS / 8)));
typedef integer mask __attribute__((vector_size(VECTOR_BITS / 8)));
typedef word bits __attribute__((vector_size(VECTOR_BITS / 8)));

/* Each inlined copy folds its own constants. Under the sanitizers, so many copies take many minutes
 * to compile, and FL_FEW_COPIES brings that down to seconds. */
#if defined(FL_FEW_COPIES)
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif

#if defined(FL_FEW_COPIES)
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))

#if LANES == 2
#define EVERY(step, from) from, from + step
#elif LANES == 4
#define EVERY(step, from) from, from + step, from + 2 * step, from + 3 * step
#else
#define EIGHT(step, from) \
    from, from + step, from + 2 * step, from + 3 * step, from + 4 * step, from + 5 * step, \
        from + 6 * step, from + 7 * step
#if LANES == 8
#define EVERY(step, from) EIGHT(step, from)
#else
#define EVERY(step, from) EIGHT(step, from), EIGHT(step, from + 8 * step)
#endif
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

INLINE vec evens(vec a, vec b) { return SHUFFLE(a, b, EVERY(2, 0)); }
INLINE vec odds(vec a, vec b) { return SHUFFLE(a, b, EVERY(2, 1)); }
INLINE vec splat(real x) { return x - (vec){0}; }
INLINE mask first_lanes(ptrdiff_t n) { return (mask){EVERY(1, 0)} < (integer)n; }
INLINE vec magnitude(vec x) { return (vec)((bits)x << 1 >> 1); }

INLINE vec choose(mask where, vec yes, vec no) {
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}

/* b where either is NaN. */
INLINE vec larger(vec a, vec b) {
#if VECTOR_BITS == 512
    return INTRINSIC(_mm512_max)(a, b);
#elif VECTOR_BITS == 256
    return INTRINSIC(_mm256_max)(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vec load(const real *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(real *to, vec v) { memcpy(to, &v, sizeof v); }

/* The first n <= LANES items, then zeros. Touches no memory beyond them. */
INLINE vec load_first(const real *from, ptrdiff_t n) {
#if VECTOR_BITS == 512
    return INTRINSIC(_mm512_maskz_loadu)((1u << n) - 1, from);
#elif VECTOR_BITS == 256
    return INTRINSIC(_mm256_maskload)(from, (__m256i)first_lanes(n));
#else
    vec v = {0};
    UNROLLED for (int i = 0; i < LANES; i++) if (i < n) v[i] = from[i];
    return v;
#endif
}

/* The same from float32, whatever the arithmetic. */
INLINE vec load_floats(const float *from, ptrdiff_t n) {
#if FL_BITS == 32
    return n == LANES ? load(from) : load_first(from, n);
#elif VECTOR_BITS == 512
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps((1u << n) - 1, from));
#elif VECTOR_BITS == 256
    __m128i wanted = _mm_cmpgt_epi32(_mm_set1_epi32((int)n), _mm_setr_epi32(0, 1, 2, 3));
    return _mm256_cvtps_pd(n == LANES ? _mm_loadu_ps(from) : _mm_maskload_ps(from, wanted));
#else
    return (vec){from[0], n > 1 ? from[1] : 0};
#endif
}

INLINE void store_first(real *to, vec v, ptrdiff_t n) {
#if VECTOR_BITS == 512
    INTRINSIC(_mm512_mask_storeu)(to, (1u << n) - 1, v);
#else /* AVX2's masked store is microcoded on AMD. */
    if (n == LANES) {
        store(to, v);
        return;
    }
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < n) to[i] = v[i];
#endif
}

/* to[:LANES] += v */
INLINE void add_widened(double *to, vec v) {
#if FL_BITS == 32 && VECTOR_BITS == 256
    UNROLLED for (int half = 0; half < 2; half++, to += 4) {
        __m128 part = half ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v);
        _mm256_storeu_pd(to, _mm256_loadu_pd(to) + _mm256_cvtps_pd(part));
    }
#else
    double __attribute__((vector_size(8 * LANES))) held;
    memcpy(&held, to, sizeof held);
    held += __builtin_convertvector(v, __typeof__(held));
    memcpy(to, &held, sizeof held);
#endif
}

INLINE double sum_lanes(vec v) {
    UNROLLED for (int n = LANES; n > 2; n /= 2) v = evens(v, v) + odds(v, v);
    return (double)v[0] + v[1];
}

INLINE real largest_lane(vec v) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) v = larger(evens(v, v), odds(v, v));
    return v[0];
}

#endif
