/* exp and log1p on the ranges that the logistic functions need. NaN passes through both. */
#ifndef FASTLOGIT_ELEMENTARY_H
#define FASTLOGIT_ELEMENTARY_H

#include <math.h>

#include "vector.h"

#if FL_BITS == 64
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define EXP_DEGREE 13
#define ATANH_TERMS 10
#define EXP_UNDERFLOW -746.0
#define EXP_NEGLIGIBLE -600.0
#else
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define EXP_DEGREE 7
#define ATANH_TERMS 4
#define EXP_UNDERFLOW -105.0f
#define EXP_NEGLIGIBLE -60.0f
#endif

/* log 2 in two parts. The first has so few bits that its product with an exponent is exact. */
#define LN2_HIGH ((real)0.693359375)
#define LN2_LOW ((real)-2.1219444005469058277e-4)
/* Adding this rounds to an integer, and leaves that integer in the low bits. */
#define ROUNDER ((real)(3ull << (MANTISSA_BITS - 1)))

/* exp(x) / 2^k by Taylor's series on |x - k log 2| <= log(2) / 2. `exponent` gets k, shifted. */
INLINE vec exp_mantissa(vec x, bits *exponent) {
    static const real inverse_factorial[] = {
        1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
        1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    vec rounded = x * (real)M_LOG2E + ROUNDER, k = rounded - ROUNDER;
    vec r = x - k * LN2_HIGH - k * LN2_LOW, r2 = r * r;
    /* Odd and even terms apart, to halve the chain of dependent operations. */
    vec odd = splat(inverse_factorial[EXP_DEGREE]), even = splat(inverse_factorial[EXP_DEGREE - 1]);
    UNROLLED for (int i = EXP_DEGREE - 2; i > 1; i -= 2) {
        odd = odd * r2 + inverse_factorial[i];
        even = even * r2 + inverse_factorial[i - 1];
    }
    *exponent = (bits)rounded << MANTISSA_BITS;
    return 1 + (r + r2 * (even + r * odd));
}

INLINE vec power_of_two(bits exponent, int plus) {
    return (vec)(exponent + ((word)(EXPONENT_BIAS + plus) << MANTISSA_BITS));
}

/* exp(x) for x <= 0, within 1 ulp, subnormal results included. */
INLINE vec exp_negative(vec x) {
    bits exponent;
    vec mantissa = exp_mantissa(larger(splat(EXP_UNDERFLOW), x), &exponent);
    return mantissa * power_of_two(exponent, 64) * (real)0x1p-64;
}

/* The same, but zero below EXP_NEGLIGIBLE: subnormal residuals would slow the products down. */
INLINE vec exp_flushed(vec x) {
    bits exponent;
    vec mantissa = exp_mantissa(larger(splat(EXP_NEGLIGIBLE), x), &exponent);
    return choose(x < EXP_NEGLIGIBLE, splat(0), mantissa * power_of_two(exponent, 0));
}

/* log(1 + x) for 0 <= x < 2^(EXPONENT_BIAS - 1), within 1.5 ulp.
 * With 1 + x = 2^k (1 + f) and s = f / (2 + f), it is k log 2 + 2 atanh(s), and |s| < 0.172. */
INLINE vec log1p_positive(vec x) {
    bits k = ((bits)((1 + x) * (real)M_SQRT2) >> MANTISSA_BITS) - EXPONENT_BIAS;
    vec f = (x + (1 - power_of_two(k << MANTISSA_BITS, 0))) * power_of_two(-k << MANTISSA_BITS, 0);
    vec s = f / (2 + f), s2 = s * s, series = splat(0);
    UNROLLED for (int i = ATANH_TERMS; i > 0; i--) series = series * s2 + (real)(2.0 / (2 * i + 1));
    vec whole = (vec)(k + (bits)splat(ROUNDER)) - ROUNDER;
    return whole * LN2_HIGH + (f - (s * (f - series * s2) - whole * LN2_LOW));
}

#endif
