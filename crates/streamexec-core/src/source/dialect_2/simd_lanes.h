/* Version 2: lanes as a CPU's vectors. A prelude asks for them by defining SX_SIMD, if its groups
 * have one thread and its compiler has gcc's extensions.
 *
 * Instructions that C cannot spell are in assembly: the built-in functions differ among compilers,
 * and there are no headers.
 */
#ifdef SX_SIMD
#define SX_VECTORS
#define SX_VECTOR(sx_name, type, count) typedef type sx_name __attribute__((vector_size(sizeof(type) * count)))
SX_VECTOR(sx_f32x8, float, 8); SX_VECTOR(sx_i32x8, i32, 8); SX_VECTOR(sx_u32x8, u32, 8);
SX_VECTOR(sx_f32x4, float, 4); SX_VECTOR(sx_u32x4, u32, 4);
SX_VECTOR(sx_u16x8, u16, 8); SX_VECTOR(sx_u16x16, u16, 16);
#define SX_INLINE static inline __attribute__((__always_inline__, __unused__))
#define SX_LOAD(type, p) __extension__({ type sx_loaded; __builtin_memcpy(&sx_loaded, p, sizeof(type)); sx_loaded; })
#define SX_SPLAT(type, x) ((type){x, x, x, x, x, x, x, x})
#if defined __x86_64__ || defined __aarch64__
/* The sum is of integers, since the address may be past the buffer's end. */
#define SX_PREFETCH(p, bytes) __builtin_prefetch((const void *)((__SIZE_TYPE__)(p) + (__SIZE_TYPE__)(bytes)))
#endif

#if defined __AVX2__ && defined __F16C__
/* "v" is any vector register, and "x" one of the 16 that instructions without an AVX-512 form can name. */
#if defined __AVX512VL__ && defined __AVX512BW__ && defined __AVX512DQ__
#define SX_ANY "v"
#define SX_INSERT "vinserti32x4"
#else
#define SX_ANY "x"
#define SX_INSERT "vinserti128"
#endif
#define SX_ASSEMBLY(type, text, ...) __extension__({ type sx_out; __asm__(text : "=" SX_ANY(sx_out) : __VA_ARGS__); sx_out; })
#define SX_MEMORY(p, count) "m"(*(__typeof__(*(p))(*)[count])(p))
#define SX_LOAD_F16(p) SX_ASSEMBLY(sx_f32x8, "vcvtph2ps %1, %0", SX_MEMORY(p, 8))
#define SX_LOAD_BF16(p) ((sx_f32x8)(SX_ASSEMBLY(sx_u32x8, "vpmovzxwd %1, %0", SX_MEMORY(p, 8)) << 16))
/* An operand that is named at another width, as by %t, has to be "x": LLVM 19 gets the other
 * registers' names wrong, and PoCL then leaves the instruction out without an error. */
#define SX_PAIR_WORDS(p, step) \
    SX_ASSEMBLY(sx_u32x8, SX_INSERT " $1, %2, %t1, %0", "x"(SX_LOAD(sx_u32x4, p)), SX_MEMORY((p) + (step), 16 / sizeof(*(p))))
/* gcc would join these two through the stack, and the load would wait for the stores. */
#define SX_SPREAD_F32(p) SX_ASSEMBLY(sx_f32x8, "vbroadcastss %1, %0", SX_MEMORY(p, 1))
#define SX_PAIR_F32(p, step) sx_from_two_f32(SX_SPREAD_F32(p), SX_SPREAD_F32((p) + (step)))
SX_INLINE sx_f32x8 sx_from_two_f32(sx_f32x8 low, sx_f32x8 high) {
    __asm__("vblendps $240, %2, %1, %0" : "=x"(low) : "x"(low), "x"(high));
    return low;
}
#define SX_SPREAD_F16(p) SX_ASSEMBLY(sx_u32x4, "vpbroadcastw %1, %0", SX_MEMORY(p, 1))
#define SX_PAIR_F16(p, step) sx_from_two_f16(SX_SPREAD_F16(p), SX_SPREAD_F16((p) + (step)))
SX_INLINE sx_f32x8 sx_from_two_f16(sx_u32x4 low, sx_u32x4 high) {
    return SX_ASSEMBLY(sx_f32x8, "vcvtph2ps %1, %0", SX_ANY(SX_ASSEMBLY(sx_u32x4, "vpunpcklqdq %2, %1, %0", SX_ANY(low), SX_ANY(high))));
}
SX_INLINE float sx_from_f16(f16 x) { return SX_ASSEMBLY(sx_f32x4, "vcvtph2ps %1, %0", "x"((sx_u32x4){x.bits, 0, 0, 0}))[0]; }

#if defined SX_AVX512_VNNI || defined __AVX512VNNI__ && defined __AVX512VL__
#define SX_VPDPBUSD "vpdpbusd"
#define SX_OF_DOT "v"
#elif defined SX_AVX_VNNI || defined __AVXVNNI__
#define SX_VPDPBUSD "%{vex%} vpdpbusd"
#define SX_OF_DOT "x"
#endif
#ifdef SX_VPDPBUSD
SX_INLINE sx_i32x8 sx_add_dot(sx_i32x8 sum, sx_u32x8 of_unsigned, sx_u32x8 of_signed) {
    __asm__(SX_VPDPBUSD " %2, %1, %0" : "+" SX_OF_DOT(sum) : SX_OF_DOT(of_unsigned), SX_OF_DOT(of_signed));
    return sum;
}
SX_INLINE sx_i32x8 sx_dot_u4(sx_u32x8 nibbles, sx_u32x8 low, sx_u32x8 high) {
    return sx_add_dot(sx_add_dot(SX_SPLAT(sx_i32x8, 0), nibbles & 0x0f0f0f0fu, low), nibbles >> 4 & 0x0f0f0f0fu, high);
}
/* Each byte of `a` is made unsigned by adding 128, whose share of the sum is taken out. */
SX_INLINE sx_i32x8 sx_dot_i8(sx_u32x8 a, sx_u32x8 b) {
    return sx_add_dot(-sx_add_dot(SX_SPLAT(sx_i32x8, 0), SX_SPLAT(sx_u32x8, 0x80808080u), b), a ^ 0x80808080u, b);
}
#else
SX_VECTOR(sx_i8x32, i8, 32);
SX_INLINE sx_u16x16 sx_byte_pairs(sx_u32x8 of_unsigned, sx_u32x8 of_signed) {
    return SX_ASSEMBLY(sx_u16x16, "vpmaddubsw %2, %1, %0", "x"(of_unsigned), "x"(of_signed));
}
SX_INLINE sx_i32x8 sx_short_pairs(sx_u16x16 a, sx_u16x16 b) { return SX_ASSEMBLY(sx_i32x8, "vpmaddwd %2, %1, %0", "x"(a), "x"(b)); }
SX_INLINE sx_i32x8 sx_dot_u4(sx_u32x8 nibbles, sx_u32x8 low, sx_u32x8 high) {
    sx_u16x16 pairs = sx_byte_pairs(nibbles & 0x0f0f0f0fu, low) + sx_byte_pairs(nibbles >> 4 & 0x0f0f0f0fu, high);
    return sx_short_pairs(pairs, (sx_u16x16)SX_SPLAT(sx_u32x8, 0x00010001u));
}
/* Where b is negative, a b is |b| ~a + |b|, which holds for -128 too. A sum of two products can be
 * 32768, which fits 16 bits only when negated. */
SX_INLINE sx_i32x8 sx_dot_i8(sx_u32x8 a, sx_u32x8 b) {
    sx_u32x8 sizes = SX_ASSEMBLY(sx_u32x8, "vpabsb %1, %0", "x"(b)), is_negative = (sx_u32x8)((sx_i8x32)b < 0);
    sx_u16x16 negated = sx_byte_pairs(sizes, is_negative) - sx_byte_pairs(sizes, a ^ is_negative);
    return sx_short_pairs(negated, (sx_u16x16)SX_SPLAT(sx_u32x8, ~0u));
}
#endif
#define SX_DOT_U4(nibbles, low, high) sx_dot_u4(nibbles, low, high)

#else
#define SX_LOAD_F16(p) sx_from_f16x8(SX_LOAD(sx_u16x8, p))
#define SX_LOAD_BF16(p) ((sx_f32x8)(__builtin_convertvector(SX_LOAD(sx_u16x8, p), sx_u32x8) << 16))
#define SX_PAIR_WORDS(p, step) sx_join(SX_LOAD(sx_u32x4, p), SX_LOAD(sx_u32x4, (p) + (step)))
SX_INLINE sx_f32x8 sx_pair(float low, float high) { return (sx_f32x8){low, low, low, low, high, high, high, high}; }
#define SX_PAIR_F32(p, step) sx_pair(*(p), (p)[step])
#define SX_PAIR_F16(p, step) sx_pair(sx_from_f16(*(p)), sx_from_f16((p)[step]))
#ifdef __aarch64__
SX_INLINE sx_f32x8 sx_from_f16x8(sx_u16x8 x) {
    union { sx_f32x4 halves[2]; sx_f32x8 whole; } y;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(y.halves[0]) : "w"(x));
    __asm__("fcvtl2 %0.4s, %1.8h" : "=w"(y.halves[1]) : "w"(x));
    return y.whole;
}
SX_INLINE float sx_from_f16(f16 x) {
    float y;
    __asm__("fcvt %s0, %h1" : "=w"(y) : "w"((u32)x.bits));
    return y;
}
#else
SX_INLINE float sx_from_f16(f16 x) { return f16_to_f32(x); }
SX_INLINE sx_f32x8 sx_from_f16x8(sx_u16x8 x) {
    sx_f32x8 y;
    for (int lane = 0; lane < 8; lane++) y[lane] = f16_to_f32((f16){x[lane]});
    return y;
}
#endif
SX_INLINE sx_u32x8 sx_join(sx_u32x4 low, sx_u32x4 high) {
    return (sx_u32x8){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}
SX_INLINE sx_i32x8 sx_dot_i8(sx_u32x8 a, sx_u32x8 b) {
    union { sx_i32x8 whole; sx_u32x4 halves[2]; } sum = {SX_SPLAT(sx_i32x8, 0)};
#ifdef __ARM_FEATURE_DOTPROD
    union { sx_u32x8 whole; sx_u32x4 halves[2]; } x = {a}, y = {b};
    for (int at = 0; at < 2; at++)
        __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum.halves[at]) : "w"(x.halves[at]), "w"(y.halves[at]));
#else
    for (int shift = 0; shift < 32; shift += 8)
        sum.whole += ((sx_i32x8)(a << shift) >> 24) * ((sx_i32x8)(b << shift) >> 24);
#endif
    return sum.whole;
}
#endif
#define SX_DOT_I8(a, b) sx_dot_i8(a, b)

/* A compiler can vectorise the conversion that is made of integer operations, and not the
 * instruction. So that one stays wherever a FOR may run it. */
#define SX_F16_TO_F32(x) (sizeof(sx_scope) == 8 || sizeof(sx_scope) == 3 ? sx_from_f16_by_integers(x) : sx_from_f16(x))

#define SX_LANE ((sx_u32x8){0, 1, 2, 3, 4, 5, 6, 7})
#define SX_LOAD_F32(p) SX_LOAD(sx_f32x8, p)
#define SX_LOAD_WORDS(p) SX_LOAD(sx_u32x8, p)
#define SX_SPLAT_U32(x) ((x) | SX_SPLAT(sx_u32x8, 0))
#define SX_SPLAT_F32(x) ((x) - SX_SPLAT(sx_f32x8, 0))
#define SX_TO_F32X8(v) __builtin_convertvector((sx_i32x8)(v), sx_f32x8)

SX_INLINE float sx_total(sx_f32x8 v) {
    sx_f32x4 four = (sx_f32x4){v[0], v[1], v[2], v[3]} + (sx_f32x4){v[4], v[5], v[6], v[7]};
    four += (sx_f32x4){four[2], four[3], four[2], four[3]};
    return four[0] + four[1];
}

/* Within the loop, a vector hides the sum's name. Four vectors take turns at that, so that no
 * addition has to wait for the one before. */
#define SX_LANES_SUM(name, i) \
    for (float *sx_to = &name; sx_to;) \
    for (f32x8 name = SX_SPLAT(f32x8, 0), sx_older = name, sx_still_older = name, sx_oldest = name, sx_spare; sx_to; \
         *sx_to = sx_total((name + sx_older) + (sx_still_older + sx_oldest)), sx_to = 0) \
    _Pragma("GCC unroll 4") \
    for (i64 i = sx_begin; i < sx_until; \
         i++, sx_spare = name, name = sx_older, sx_older = sx_still_older, sx_still_older = sx_oldest, sx_oldest = sx_spare)
#define SX_ADD_LANES(name, at) (sx_to[at] = sx_total(name[at]))
#define SX_LANES_SUMS(name, count, i) \
    for (float *sx_to = name; sx_to;) \
    for (f32x8 name[count] = {SX_SPLAT(f32x8, 0)}; sx_to; SX_EACH_SUM(SX_ADD_LANES, name, count), sx_to = 0) \
    for (i64 i = sx_begin; i < sx_until; i++)
#endif
