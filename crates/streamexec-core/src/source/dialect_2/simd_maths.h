/* Version 2: those of version 1's functions that a CPU would call in libm, one element at a time.
 * It follows maths.h and sine.h. */
#if defined SX_SIMD && !defined SX_MATHS_2
/* 2^(y log2 |x|), whose exponent needs a double's digits. */
HELPER float sx_powf(float x, float y) {
    float size = fabsf(x);
    double f = sx_log_f(size), s = f / (2 + f), z = s * s;
    double series = 1 + z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11)))));
    double exponent = y * (sx_log_or_special(size, sx_log_n(size)) + 2.8853900817779268 * s * series);
    exponent = exponent < -152 ? -152 : exponent > 129 ? 129 : exponent;
    double n = __builtin_rint(exponent);
    float power = sx_scale(sx_exp2_fraction((float)(exponent - n)), SX_ROUNDER + (float)n);
    power = ((y == 0) | (size == 1)) ? 1.0f : power;
    float whole = __builtin_rintf(y), half = 0.5f * y;
    power = ((whole == y) & (__builtin_rintf(half) != half)) ? sx_copysignf(power, x) : power;
    return ((whole != y) & (x < 0) & (x > -INFINITY)) ? NAN : power;
}

/* `near` and `far` are Chebyshev fits: of erf(x) / x - 1 up to 1, and of log2 erfc(x) from there to 4. The
 * power of two needs none of the cases of `expf`. The size is limited as bits, since gcc would give a
 * limit of floats a path of its own. */
HELPER float sx_erff(float x) {
    i32 bits = (i32)(f32_bits(x) & 0x7fffffff);
    float size = fabsf(x), s = x * x, t = f32_from_bits((u32)MIN(bits, 0x40800000)) - 1.0f, t2 = t * t;
    float near = -0.026854212f + s * (0.00518908742f + s * (-0.000801686429f + s * 7.87587506e-05f));
    near = 0.128379166f + s * (-0.376126267f + s * (0.112835947f + s * near));
    float far = (0.0140410843f + t * -0.00261048287f) + t2 * (0.000323207677f + t * -1.91479705e-05f);
    far = (-2.66841717f + t * -3.80720508f) + t2 * ((-1.21648645f + t * -0.0595996577f) + t2 * far);
    float shifted = far + 0x1.8p23f, r = far - (shifted - 0x1.8p23f), r2 = r * r;
    float power = (0.240226507f + r * 0.0555041087f) + r2 * (0.00961812911f + r * 0.00133335581f + r2 * 0.000154035304f);
    power = ((1.0f + r * 0.693147181f) + r2 * power) * f32_from_bits((f32_bits(shifted) + 127) << 23);
    return sx_copysignf(size >= 1.0f ? 1.0f - power : size + size * near, x);
}

HELPER float sx_simd_tanf(float x) { return sx_sinf(x) / sx_cosf(x); }

#undef logf
#undef tanf
#undef powf
#undef erff
#define logf(x) sx_logf(x)
#define tanf(x) sx_simd_tanf(x)
#define powf(x, y) sx_powf(x, y)
#define erff(x) sx_erff(x)
#endif
