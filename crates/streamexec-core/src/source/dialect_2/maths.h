/* Version 2: more of C's maths. A prelude that has all of these functions itself defines SX_MATHS_2.
 *
 * They have no branches and need no `double`, so a compiler can vectorise a loop that calls them.
 */

/* The conversion that dialect.h has, under a name that no macro replaces. */
HELPER float sx_from_f16_by_integers(f16 x) { return f16_to_f32(x); }

#ifndef SX_MATHS_2
HELPER float sx_copysignf(float size, float sign) {
    return f32_from_bits((f32_bits(size) & 0x7fffffffu) | (f32_bits(sign) & 0x80000000u));
}

HELPER float sx_truncf(float x) { return sx_copysignf(floorf(fabsf(x)), x); }

HELPER float sx_roundf(float x) {
    float size = fabsf(x), whole = floorf(size);
    return sx_copysignf(size - whole >= 0.5f ? whole + 1.0f : whole, x);
}

/* Floats from 2^23 up have no fraction, so adding that rounds. */
HELPER float sx_rintf(float x) {
    float size = fabsf(x);
    return sx_copysignf(size < 0x1p23f ? f32_from_bits(f32_bits(size + 0x1p23f)) - 0x1p23f : size, x);
}

/* Adding this rounds to a whole number, and leaves that plus 254 in the low bits. */
#define SX_ROUNDER (0x1.8p23f + 254)

/* x 2^n, for a whole n within 252 of zero. The power comes as two factors, since it may not be a
 * normal float itself. */
HELPER float sx_scale(float x, float n_plus_rounder) {
    u32 both = f32_bits(n_plus_rounder) << 22, one = both & 0xff800000u;
    return x * f32_from_bits(one) * f32_from_bits(both + both - one);
}

/* NaN passes both tests. */
HELPER float sx_clamp(float x, float least, float most) {
    x = least > x ? least : x;
    return most < x ? most : x;
}

/* The polynomial is a Chebyshev fit of (2^r - 1) / r. */
HELPER float sx_exp2_fraction(float r) {
    float series = 0.00961808256f + r * (0.00133908634f + r * 0.000154531629f);
    return 1.0f + r * (0.693147188f + r * (0.240226508f + r * (0.0555035711f + r * series)));
}

HELPER float sx_exp2f(float x) {
    x = sx_clamp(x, -151.0f, 129.0f);
    float shifted = x + SX_ROUNDER;
    return sx_scale(sx_exp2_fraction(x - (shifted - SX_ROUNDER)), shifted);
}

/* The first part of ln 2 has so few bits that its product with n is exact. */
HELPER float sx_expm1f(float x) {
    float within = sx_clamp(x, -20.0f, 89.0f), n = floorf(within * 1.44269504f + 0.5f);
    float r = within - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;
    float series = 1.0f / 720 + r * (1.0f / 5040 + r * (1.0f / 40320));
    series = r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series))));
    return sx_copysignf(sx_scale(series + (1.0f - sx_scale(1.0f, SX_ROUNDER - n)), SX_ROUNDER + n), x);
}

/* A positive x is (1 + f) 2^n, with 1 + f between the square roots of one half and of two. */
HELPER u32 sx_log_bits(float x) { return f32_bits(x < 0x1p-126f ? x * 0x1p24f : x) + (0x3f800000u - 0x3f3504f3u); }
HELPER float sx_log_n(float x) { return (float)(i32)(sx_log_bits(x) >> 23) - (x < 0x1p-126f ? 151.0f : 127.0f); }
HELPER float sx_log_f(float x) { return f32_from_bits((sx_log_bits(x) & 0x007fffffu) + 0x3f3504f3u) - 1.0f; }

/* f - ln(1 + f), from the series of 2 atanh(s). */
HELPER float sx_log_excess(float f) {
    float s = f / (2.0f + f), z = s * s;
    return s * (f - z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9)))));
}

HELPER float sx_log_or_special(float x, float usual) {
    return x == 0 ? -INFINITY : x < 0 ? NAN : x < INFINITY ? usual : x;
}

/* n of_two + ln(1 + f) of_e. Each factor has a second part, and the first of `of_two` has few bits. */
HELPER float sx_logarithm(float x, float of_two, float of_two_rest, float of_e, float of_e_rest) {
    float n = sx_log_n(x), f = sx_log_f(x);
    float small = n * of_two_rest + f * of_e_rest - sx_log_excess(f) * of_e;
    return sx_log_or_special(x, n * of_two + (f * of_e + small));
}
HELPER float sx_logf(float x) { return sx_logarithm(x, 0x1.62e4p-1f, 0x1.7f7d1cp-20f, 1.0f, 0.0f); }
HELPER float sx_log2f(float x) { return sx_logarithm(x, 1.0f, 0.0f, 0x1.715476p0f, 0x1.4ae0cp-26f); }
HELPER float sx_log10f(float x) { return sx_logarithm(x, 0x1.344p-2f, 0x1.3509f8p-18f, 0x1.bcb7b2p-2f, -0x1.5b235ep-27f); }

/* Where 1 + x needs no power of two, x is f. Elsewhere the quotient makes up for rounding that sum. */
HELPER float sx_log1pf(float x) {
    float sum = 1.0f + x, n = sx_log_n(sum), f = n == 0 ? x : sx_log_f(sum);
    float lost = n == 0 || n > 24 ? 0.0f : (x - (sum - 1.0f)) / sum;
    float usual = n * 0x1.62e4p-1f + (f + (n * 0x1.7f7d1cp-20f + lost - sx_log_excess(f)));
    return x == 0 ? x : sx_log_or_special(sum, usual);
}

HELPER float sx_tanf(float x) { return sinf(x) / cosf(x); }

#define copysignf(size, sign) sx_copysignf(size, sign)
#define truncf(x) sx_truncf(x)
#define roundf(x) sx_roundf(x)
#define rintf(x) sx_rintf(x)
#define exp2f(x) sx_exp2f(x)
#define expm1f(x) sx_expm1f(x)
#define log2f(x) sx_log2f(x)
#define log10f(x) sx_log10f(x)
#define log1pf(x) sx_log1pf(x)
#define tanf(x) sx_tanf(x)
#endif
