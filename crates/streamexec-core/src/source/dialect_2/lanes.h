/* Version 2: loops whose iterations have eight lanes each.
 *
 * By default a vector is one number, and each lane of each iteration goes to some thread. A prelude may
 * define, for that:
 *   SX_F16_TO_F32(x), SX_F32_TO_F16(x): the hardware's conversions
 *   SX_DOT_I8(a, b): the sum of the products of two words' signed bytes
 *   SX_LOOP_LANES: what stands before such a loop, such as a request to unroll it
 *   SX_PREFETCH(p, bytes): starts to bring that address into the cache, and never faults
 * With SX_SIMD, simd_lanes.h has come before this and has defined SX_VECTORS.
 */
#ifdef SX_F16_TO_F32
#define f16_to_f32(x) SX_F16_TO_F32(x)
#endif
#ifdef SX_F32_TO_F16
#define f32_to_f16(x) SX_F32_TO_F16(x)
#endif

#ifndef SX_PREFETCH
#define SX_PREFETCH(p, bytes) ((void)(p), (void)(bytes))
#endif
#define PREFETCH(p, bytes) ((void)sizeof(*(p)), SX_PREFETCH(p, bytes))

#ifndef SX_VECTORS
typedef float sx_f32x8; typedef i32 sx_i32x8; typedef u32 sx_u32x8;

#ifndef SX_LOOP_LANES
#define SX_LOOP_LANES
#endif
/* `sx_next` counts lanes. With a multiple of eight threads, each thread keeps its lane. */
#define SX_EACH_LANE(i) \
    SX_LOOP_LANES \
    for (i64 sx_next = SX_MEMBER_HERE, sx_lane = sx_next & 7, i = sx_begin + (sx_next >> 3); i < sx_until; \
         sx_next += SX_MEMBERS_HERE, sx_lane = SX_MEMBERS_HERE & 7 ? sx_next & 7 : sx_lane, \
         i = SX_MEMBERS_HERE & 7 ? sx_begin + (sx_next >> 3) : i + (SX_MEMBERS_HERE >> 3))
#define SX_LANES_SUM(name, i) SX_EACH_LANE(i)
#define SX_LANES_SUMS(name, count, i) SX_EACH_LANE(i)

#define SX_LANE ((u32)sx_lane)
#define SX_LOAD_F32(p) ((float)(p)[sx_lane])
#define SX_LOAD_F16(p) f16_to_f32((p)[sx_lane])
#define SX_LOAD_BF16(p) bf16_to_f32((p)[sx_lane])
#define SX_LOAD_WORDS(p) SX_WORD(p, sx_lane)
#define SX_OWN_OF_PAIR(p, step) ((p) + (sx_lane >> 2) * (step))
#define SX_PAIR_F32(p, step) ((float)*SX_OWN_OF_PAIR(p, step))
#define SX_PAIR_F16(p, step) f16_to_f32(*SX_OWN_OF_PAIR(p, step))
#define SX_PAIR_WORDS(p, step) SX_WORD(SX_OWN_OF_PAIR(p, step), sx_lane & 3)
#define SX_SPLAT_U32(x) (x)
#define SX_SPLAT_F32(x) (x)
#define SX_TO_F32X8(v) ((float)(i32)(v))

/* A word is put together from elements, so that it needs no more than their alignment. */
#define SX_WORD(p, at) \
    (sizeof(*(p)) == 4 ? (u32)(p)[at] \
     : sizeof(*(p)) == 2 ? (u32)(u16)(p)[2 * (at)] | (u32)(u16)(p)[2 * (at) + 1] << 16 \
     : (u32)(u8)(p)[4 * (at)] | (u32)(u8)(p)[4 * (at) + 1] << 8 | (u32)(u8)(p)[4 * (at) + 2] << 16 \
           | (u32)(u8)(p)[4 * (at) + 3] << 24)

#ifndef SX_DOT_I8
HELPER i32 sx_dot_i8(u32 a, u32 b) {
    return (i8)a * (i8)b + (i8)(a >> 8) * (i8)(b >> 8) + (i8)(a >> 16) * (i8)(b >> 16) + (i8)(a >> 24) * (i8)(b >> 24);
}
#define SX_DOT_I8(a, b) sx_dot_i8(a, b)
#endif
#endif

#ifndef SX_DOT_U4
HELPER sx_i32x8 sx_dot_u4(sx_u32x8 nibbles, sx_u32x8 low, sx_u32x8 high) {
    return SX_DOT_I8(nibbles & 0x0f0f0f0fu, low) + SX_DOT_I8(nibbles >> 4 & 0x0f0f0f0fu, high);
}
#define SX_DOT_U4(nibbles, low, high) sx_dot_u4(nibbles, low, high)
#endif

typedef sx_f32x8 f32x8; typedef sx_i32x8 i32x8; typedef sx_u32x8 u32x8;

#define SX_LANES_SCOPE(begin, end, after) \
    SX_SCOPE_CHECK(a_loop_of_lanes_cannot_be_inside_FOR_or_ONCE) \
    for (i64 sx_begin = (begin), sx_until = (end), sx_open = 1; sx_open; sx_open = 0, (after)) \
    for (i32 sx_scope = 1; sx_scope; sx_scope = 0)

#define FOR_LANES_SUM(name, i, begin, end) \
    float name = 0; SX_LANES_SCOPE(begin, end, name = SX_SUM_HERE(float, name)) SX_LANES_SUM(name, i)

/* An expression for each of up to eight sums, since a loop cannot stand in one. */
#define SX_IF_SUM(what, name, count, at) (at < (count) ? (void)what(name, at % (count)) : (void)0)
#define SX_EACH_SUM(what, name, count) \
    (SX_IF_SUM(what, name, count, 0), SX_IF_SUM(what, name, count, 1), SX_IF_SUM(what, name, count, 2), \
     SX_IF_SUM(what, name, count, 3), SX_IF_SUM(what, name, count, 4), SX_IF_SUM(what, name, count, 5), \
     SX_IF_SUM(what, name, count, 6), SX_IF_SUM(what, name, count, 7))
#define SX_ADD_MEMBERS(name, at) (name[at] = SX_SUM_HERE(float, name[at]))
#define FOR_LANES_SUMS(name, count, i, begin, end) \
    SX_REQUIRE((count) >= 1 && (count) <= 8, FOR_LANES_SUMS_has_1_to_8_sums); \
    float name[count] = {0}; \
    SX_LANES_SCOPE(begin, end, SX_EACH_SUM(SX_ADD_MEMBERS, name, count)) SX_LANES_SUMS(name, count, i)

/* After a cast, OpenCL would read a list in single parentheses as a vector's lanes. */
#define SX_AFTER(check, value) ((check, value))
#define SX_IN_LANES(value) \
    SX_AFTER(SX_REQUIRE(sizeof(sx_scope) == 4, LANE_and_the_loads_of_vectors_belong_in_a_loop_of_lanes), value)
/* Only with a float is that sum a float. */
#define SX_OF_F32(p, value) \
    SX_AFTER(SX_REQUIRE(sizeof(*(p) + (i64)0) == 4, this_load_takes_a_pointer_to_float), SX_IN_LANES(value))
#define SX_OF_WORDS(p, value) \
    SX_AFTER(SX_REQUIRE(sizeof(~*(p)) == 4, words_are_loaded_through_a_pointer_to_integers_of_8_16_or_32_bits), \
             SX_IN_LANES(value))
/* The call is never made. It refuses a pointer of another type. */
#define SX_OF_HALF_FLOATS(convert, p, value) SX_AFTER((void)sizeof(convert(*(p))), SX_IN_LANES(value))

#define LANE SX_IN_LANES(SX_LANE)
#define load8_f32(p) SX_OF_F32(p, SX_LOAD_F32(p))
#define load8_f16(p) SX_OF_HALF_FLOATS(sx_from_f16_by_integers, p, SX_LOAD_F16(p))
#define load8_bf16(p) SX_OF_HALF_FLOATS(bf16_to_f32, p, SX_LOAD_BF16(p))
#define load8_words(p) SX_OF_WORDS(p, SX_LOAD_WORDS(p))
#define load1x2_f32(p, step) SX_OF_F32(p, SX_PAIR_F32(p, step))
#define load1x2_f16(p, step) SX_OF_HALF_FLOATS(sx_from_f16_by_integers, p, SX_PAIR_F16(p, step))
#define load4x2_words(p, step) SX_OF_WORDS(p, SX_PAIR_WORDS(p, step))
#define splat_u32(x) SX_SPLAT_U32((u32)(x))
#define splat_f32(x) SX_SPLAT_F32((float)(x))
#define to_f32x8(v) SX_TO_F32X8(v)
#define dot_i8(a, b) SX_DOT_I8(a, b)
#define dot_u4(nibbles, low, high) SX_DOT_U4(nibbles, low, high)
