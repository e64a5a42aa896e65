/* The portable dialect on the host: a group is one thread, whose loops the compiler vectorises. */
#pragma GCC diagnostic error "-Wvla"

#define STREAMEXEC_HOST 1
#define SHARED
#define SX_PTR
#define CONSTANT static const
/* A call that is left in a loop would keep it from being vectorised. */
#define HELPER static inline __attribute__((__always_inline__, __unused__))

#define SX_MEMBER 0
#define SX_MEMBERS 1
#define SX_BARRIER() ((void)0)
#define SX_PRAGMA(text) _Pragma(#text)
#define SX_LOOP SX_PRAGMA(omp simd)
#define SX_LOOP_SUM(name) SX_PRAGMA(omp simd reduction(+ : name))
#ifdef __clang__
/* Its lanes would start from the lowest finite number, and so never give minus infinity. */
#define SX_LOOP_MAX(name)
#else
#define SX_LOOP_MAX(name) SX_PRAGMA(omp simd reduction(max : name))
#endif
#define SX_SUM(type, value) (value)
#define SX_MAX(type, value) (value)

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

HELPER sx_u32 f32_bits(float x) { return (union { float x; sx_u32 bits; }){.x = x}.bits; }
HELPER float f32_from_bits(sx_u32 bits) { return (union { float x; sx_u32 bits; }){.bits = bits}.x; }

/* The compiler knows the size only of a shared array, which no other thread can reach, so that
 * needs no locked instruction. `volatile` keeps lanes that hit one element apart. */
#if __has_builtin(__builtin_dynamic_object_size)
#define SX_IS_SHARED(pointer) (__builtin_dynamic_object_size((const void *)(pointer), 0) != (__SIZE_TYPE__)-1)
#else
#define SX_IS_SHARED(pointer) 0
#endif

#define SX_UPDATE(pointer, value, result, locked) __extension__({ \
    __auto_type sx_p = (pointer); \
    __typeof__(*sx_p + 0) sx_v = (value), sx_old; \
    if (SX_IS_SHARED(sx_p)) { \
        sx_old = *(volatile __typeof__(sx_old) *)sx_p; \
        *(volatile __typeof__(sx_old) *)sx_p = (result); \
    } else { \
        locked(result); \
    } \
    sx_old; \
})
#define SX_BY_EXCHANGE(result) \
    __typeof__(sx_old) sx_new; \
    __atomic_load(sx_p, &sx_old, __ATOMIC_RELAXED); \
    do sx_new = (result); \
    while (!__atomic_compare_exchange(sx_p, &sx_old, &sx_new, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
#define SX_BY_ADDITION(result) sx_old = __atomic_fetch_add(sx_p, sx_v, __ATOMIC_RELAXED)

/* Other backends have these operations for no other types, so the host refuses them too. */
#define SX_32_BITS(pointer) _Generic(*(pointer), sx_u32: (pointer), sx_i32: (pointer))
#define SX_ONLY(type, pointer) _Generic(*(pointer), type: (pointer))

#define SX_ATOMIC(operation, pointer, value) SX_ATOMIC_##operation(SX_32_BITS(pointer), value)
#define SX_ATOMIC_add(p, v) SX_UPDATE(p, v, (sx_u64)sx_old + sx_v, SX_BY_ADDITION)
#define SX_ATOMIC_min(p, v) SX_UPDATE(p, v, sx_v < sx_old ? sx_v : sx_old, SX_BY_EXCHANGE)
#define SX_ATOMIC_max(p, v) SX_UPDATE(p, v, sx_v > sx_old ? sx_v : sx_old, SX_BY_EXCHANGE)
#define SX_ATOMIC_and(p, v) SX_UPDATE(p, v, sx_old & sx_v, SX_BY_EXCHANGE)
#define SX_ATOMIC_or(p, v) SX_UPDATE(p, v, sx_old | sx_v, SX_BY_EXCHANGE)
#define SX_ATOMIC_xor(p, v) SX_UPDATE(p, v, sx_old ^ sx_v, SX_BY_EXCHANGE)
#define SX_ATOMIC_xchg(p, v) SX_UPDATE(p, v, sx_v, SX_BY_EXCHANGE)
#define SX_ATOMIC_CAS(p, expected, v) __extension__({ \
    __typeof__(*(p) + 0) sx_expected = (expected); \
    SX_UPDATE(SX_32_BITS(p), v, sx_old == sx_expected ? sx_v : sx_old, SX_BY_EXCHANGE); \
})
#define SX_ATOMIC_ADD_F32(p, v) SX_UPDATE(SX_ONLY(float, p), v, sx_old + sx_v, SX_BY_EXCHANGE)
#define SX_ATOMIC_ADD_U64(p, v) SX_ATOMIC_add(SX_ONLY(sx_u64, p), v)

/* libm's versions of these four are calls, which would keep a loop scalar. */
HELPER float sx_fminf(float a, float b) { return a < b || b != b ? a : b; }
HELPER float sx_fmaxf(float a, float b) { return a > b || b != b ? a : b; }

HELPER float sx_expf(float x) {
    /* The result is zero or infinite beyond these bounds. NaN passes both tests. */
    x = x < -104.0f ? -104.0f : x;
    x = x > 89.0f ? 89.0f : x;
    /* x = n ln 2 + r. Adding 1.5 * 2^23 rounds, and leaves n in the low bits. The first part of
     * ln 2 has so few bits that its product with n is exact. */
    float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    float r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;
    float series = 1.0f / 720 + r * (1.0f / 5040);
    series = 0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series)));
    /* 2^n comes as two factors, since it may not be a normal float itself. */
    sx_u32 both = f32_bits(shifted) - f32_bits(0x1.8p23f) + 254, one = both >> 1;
    return (1.0f + (r + r * r * series)) * f32_from_bits(one << 23) * f32_from_bits((both - one) << 23);
}

HELPER float sx_tanhf(float x) {
    float size = __builtin_fabsf(x), s = x * x;
    /* The quotient loses its low bits near zero, where the Taylor series is short. */
    float series = 21844.0f / 6081075 + s * (-929569.0f / 638512875.0f + s * (6404582.0f / 10854718875.0f));
    series = 62.0f / 2835 + s * (-1382.0f / 155925 + s * series);
    series = -1.0f / 3 + s * (2.0f / 15 + s * (-17.0f / 315 + s * series));
    float quotient = 1.0f - 2.0f / (sx_expf(2.0f * size) + 1.0f);
    return __builtin_copysignf(size < 0.56f ? size + size * s * series : quotient, x);
}

#define expf(x) sx_expf(x)
#define tanhf(x) sx_tanhf(x)
#define fminf(a, b) sx_fminf(a, b)
#define fmaxf(a, b) sx_fmaxf(a, b)
#define logf(x) __builtin_logf(x)
#define sqrtf(x) __builtin_sqrtf(x)
#define rsqrtf(x) (1.0f / __builtin_sqrtf(x))
#define sinf(x) __builtin_sinf(x)
#define cosf(x) __builtin_cosf(x)
#define powf(x, y) __builtin_powf(x, y)
#define fabsf(x) __builtin_fabsf(x)
#define floorf(x) __builtin_floorf(x)
#define ceilf(x) __builtin_ceilf(x)
#define erff(x) __builtin_erff(x)

/* MinGW's sinf and cosf use the x87's short value of pi, and so are wrong for large arguments. */
#ifdef _WIN32
#define SX_OWN_SINE
#endif

/* Without the instruction this would call libm, and MinGW's rounds twice. */
#if defined __x86_64__ && !defined __FMA__
HELPER float sx_fmaf(float a, float b, float c) {
    /* The product is exact, and `lost` is what the sum's rounding dropped (Knuth's two-sum). */
    double product = (double)a * b, sum = product + c, of_c = sum - product;
    double lost = (product - (sum - of_c)) + (c - of_c);
    /* An inexact sum that is rounded to odd cannot be taken for a tie between two floats. */
    union { double value; sx_u64 bits; } odd = {sum};
    if (lost < 0 || lost > 0) odd.bits = (odd.bits - ((lost < 0) != (sum < 0))) | 1;
    return (float)odd.value;
}
#define fmaf(a, b, c) sx_fmaf(a, b, c)
#else
#define fmaf(a, b, c) __builtin_fmaf(a, b, c)
#endif
