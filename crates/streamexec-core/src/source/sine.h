/* sinf and cosf for a CPU, with no call to libm. Version 2 has them where its loops run in SIMD lanes.
 * In version 1, a prelude whose libm is wrong asks for them with SX_OWN_SINE. */
#if (defined SX_OWN_SINE || (defined SX_SIMD && !defined SX_MATHS_2)) && !defined SX_HAS_SINE
#define SX_HAS_SINE
/* The fraction of x / 2 pi, for any float. Each part of the constant but the last has 29 bits, so its
 * product with x is exact, and so is what is left of that without its whole turns. */
HELPER double sx_fraction(double turns) { return turns - __builtin_rint(turns); }
HELPER double sx_sine_of_turns(double x, double phase) {
    double a = sx_fraction(x * 0x1.45f306dp-3), b = sx_fraction(x * 0x1.9391054p-32);
    double c = sx_fraction(x * 0x1.4fe13abp-61), d = sx_fraction(x * 0x1.d1f534dp-90);
    double e = sx_fraction(x * 0x1.b81b6c5p-119), f = x * 0x1.5993c439041fep-150;
    /* The nearest zero is taken out before the small parts are added, which keeps their bits. */
    double zero = 0.5 * __builtin_rint(2 * (a + b + c + d + e + phase));
    double r = 6.283185307179586 * (a - (zero - phase) + b + c + d + e + f), s = r * r;
    double series = 1.0 / 362880 + s * (-1.0 / 39916800 + s * (1.0 / 6227020800.0));
    series = r + r * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s * series)));
    return sx_fraction(zero) == 0 ? series : -series;
}
HELPER float sx_sinf(float x) {
    return f32_from_bits(f32_bits((float)sx_sine_of_turns(fabsf(x), 0)) ^ (f32_bits(x) & 0x80000000u));
}
HELPER float sx_cosf(float x) { return (float)sx_sine_of_turns(x, 0.25); }

#undef sinf
#undef cosf
#define sinf(x) sx_sinf(x)
#define cosf(x) sx_cosf(x)
#endif
