/* The portable kernel dialect: the part that every backend shares.
 *
 * A "member" in these names is one thread of a group, and a "turn" one iteration of a loop.
 *
 * A backend's prelude comes first and defines the following. streamexec.h, the C header of the crate
 * streamexec-abi, says at `sx_source.assemble` what each has to do.
 *   sx_u8 to sx_u64, sx_i8 to sx_i64, sx_f32, sx_f64, and sx_f16 and sx_bf16 (structs of `bits`)
 *   SX_NO_F64, if it has no sx_f64
 *   GLOBAL, SHARED, CONSTANT, HELPER, GROUP_X to GROUP_Z, GROUPS_X to GROUPS_Z
 *   SX_PTR, which stands where the source has SHARED in a pointer's type
 *   SX_MEMBER, SX_MEMBERS, SX_BARRIER()
 *   SX_LOOP, SX_LOOP_SUM(name), SX_LOOP_MAX(name): what stands before a loop whose iterations may run
 *     in SIMD lanes, such as `_Pragma("omp simd")`, or nothing
 *   SX_SUM(type, value), SX_MAX(type, value): the result over all threads, and a barrier
 *   SX_ATOMIC(operation, pointer, value), SX_ATOMIC_CAS, SX_ATOMIC_ADD_F32, SX_ATOMIC_ADD_U64
 *   f32_bits, f32_from_bits, INFINITY, NAN and the maths functions
 *   SX_REQUIRE, if its language is not C
 * Each kernel's head declares `char sx_scope`.
 *
 * Shared libraries bring their own preludes, so this list is frozen. What a later dialect needs
 * besides has a default under #ifndef.
 */
#define STREAMEXEC_DIALECT 1

typedef sx_u8 u8;   typedef sx_u8 uint8_t;   typedef sx_i8 i8;   typedef sx_i8 int8_t;
typedef sx_u16 u16; typedef sx_u16 uint16_t; typedef sx_i16 i16; typedef sx_i16 int16_t;
typedef sx_u32 u32; typedef sx_u32 uint32_t; typedef sx_i32 i32; typedef sx_i32 int32_t;
typedef sx_u64 u64; typedef sx_u64 uint64_t; typedef sx_i64 i64; typedef sx_i64 int64_t;
typedef sx_f16 f16; typedef sx_bf16 bf16;    typedef sx_f32 f32;
#ifndef SX_NO_F64
typedef sx_f64 f64;
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* A group of one thread would hide mistakes that a larger one shows. So the size of `sx_scope`
 * tells where code stands: 3 in a helper, 1 in a kernel, and 8 in FOR or ONCE. A misplaced
 * construct declares an array of negative size, whose name the compiler prints. */
typedef char sx_scope[3];
#ifndef SX_REQUIRE
#define SX_REQUIRE(condition, message) \
    ((void)sizeof(struct { char message[(condition) ? 1 : -1]; }))
#endif
#define SX_ALL_MEMBERS(message) \
    (SX_REQUIRE(sizeof(sx_scope) != 3, a_HELPER_cannot_use_FOR_ONCE_or_BARRIER), \
     SX_REQUIRE(sizeof(sx_scope) != 8, message))
#define SX_ONE_MEMBER \
    (SX_REQUIRE(sizeof(sx_scope) != 3, a_HELPER_cannot_use_an_atomic), \
     SX_REQUIRE(sizeof(sx_scope) != 1, an_atomic_must_be_inside_FOR_or_ONCE))

/* Runs the statement that follows once, in the inner scope, and then `after`. The barrier belongs
 * at the end: PoCL miscompiles loops that start with one. */
#define SX_SCOPE(message, declared, after) \
    SX_SCOPE_CHECK(message) for (i64 declared; sx_scope; sx_scope = 0, (after))
#define SX_SCOPE_CHECK(message) if (SX_ALL_MEMBERS(message), 0) {} else
#define SX_BOUNDS(begin, end) sx_begin = (begin), sx_until = (end), sx_scope = 1
#define SX_TURNS(begin, end, after) \
    SX_SCOPE(FOR_cannot_be_inside_FOR_or_ONCE, SX_BOUNDS(begin, end), (after))
#define SX_MEMBER_LOOP(i) for (i64 i = sx_begin + SX_MEMBER; i < sx_until; i += SX_MEMBERS)

#define BARRIER() (SX_ALL_MEMBERS(BARRIER_cannot_be_inside_FOR_or_ONCE), SX_BARRIER())

/* A test of the index rather than a loop of one trip, which PoCL miscompiles. */
#define ONCE \
    SX_SCOPE(ONCE_cannot_be_inside_FOR_or_ONCE, sx_scope = 1, SX_BARRIER()) if (SX_MEMBER != 0) {} else

#define SX_SUM_TURNS(type, name, begin, end) \
    type name = 0; SX_TURNS(begin, end, name = SX_SUM(type, name))
#define SX_MAX_TURNS(type, name, begin, end) \
    type name = SX_LOWEST(type); SX_TURNS(begin, end, name = SX_MAX(type, name))
#define SX_LOWEST(type) \
    ((type)0.5f != 0 ? (type)-INFINITY \
     : (type)-1 > 0  ? (type)0 \
                     : (type)(-(i64)(((u64)1 << (8 * sizeof(type) - 1)) - 1) - 1))

/* Shares are whole multiples of 16 elements, so that neighbours rarely write one cache line. */
HELPER i64 sx_share(i64 n, i64 group, i64 groups) {
    i64 each = ((n + groups - 1) / groups + 15) & ~(i64)15;
    return MIN(each * group, n);
}
#define SHARE_BEGIN(n) sx_share(n, GROUP_X, GROUPS_X)
#define SHARE_END(n) sx_share(n, GROUP_X + 1, GROUPS_X)

#define FOR(i, begin, end) SX_TURNS(begin, end, SX_BARRIER()) SX_LOOP SX_MEMBER_LOOP(i)
#define FOR_ALL(i, n) FOR(i, SHARE_BEGIN(n), SHARE_END(n))
#define FOR_SUM(type, name, i, begin, end) \
    SX_SUM_TURNS(type, name, begin, end) SX_LOOP_SUM(name) SX_MEMBER_LOOP(i)
#define FOR_MAX(type, name, i, begin, end) \
    SX_MAX_TURNS(type, name, begin, end) SX_LOOP_MAX(name) SX_MEMBER_LOOP(i)

/* The same four, for a loop whose iterations a thread has to run in order. `Program::assemble` puts
 * these words in, which are as long as the source's, so that no column moves. */
#define SX_(i, begin, end) SX_TURNS(begin, end, SX_BARRIER()) SX_MEMBER_LOOP(i)
#define SX_ALL_(i, n) SX_(i, SHARE_BEGIN(n), SHARE_END(n))
#define SX_SUM_(type, name, i, begin, end) SX_SUM_TURNS(type, name, begin, end) SX_MEMBER_LOOP(i)
#define SX_MAX_(type, name, i, begin, end) SX_MAX_TURNS(type, name, begin, end) SX_MEMBER_LOOP(i)

#define ATOMIC_ADD(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(add, pointer, value))
#define ATOMIC_MIN(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(min, pointer, value))
#define ATOMIC_MAX(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(max, pointer, value))
#define ATOMIC_AND(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(and, pointer, value))
#define ATOMIC_OR(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(or, pointer, value))
#define ATOMIC_XOR(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(xor, pointer, value))
#define ATOMIC_SWAP(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC(xchg, pointer, value))
#define ATOMIC_CAS(pointer, expected, value) (SX_ONE_MEMBER, SX_ATOMIC_CAS(pointer, expected, value))
#define ATOMIC_ADD_F32(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC_ADD_F32(pointer, value))
#define ATOMIC_ADD_U64(pointer, value) (SX_ONE_MEMBER, SX_ATOMIC_ADD_U64(pointer, value))

/* Conversions round to the nearest even, and keep infinities and NaN. */
HELPER float bf16_to_f32(bf16 x) { return f32_from_bits((u32)x.bits << 16); }

HELPER bf16 f32_to_bf16(float x) {
    u32 bits = f32_bits(x);
    u32 rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
    bf16 result;
    result.bits = (u16)(((bits & 0x7fffffffu) > 0x7f800000u ? bits | 0x00400000u : rounded) >> 16);
    return result;
}

HELPER float f16_to_f32(f16 x) {
    u32 size = x.bits & 0x7fffu;
    u32 normal = (size << 13) + (size >= 0x7c00u ? 224u << 23 : 112u << 23);
    u32 tiny = f32_bits((float)(i32)size * 0x1p-24f);
    return f32_from_bits((size < 0x0400u ? tiny : normal) | (u32)(x.bits & 0x8000u) << 16);
}

HELPER f16 f32_to_f16(float x) {
    u32 size = f32_bits(x) & 0x7fffffffu;
    /* Floats just above one half are 2^-24 apart, so the addition rounds to a subnormal's step. */
    u32 tiny = f32_bits(f32_from_bits(size) + 0.5f) - 0x3f000000u;
    u32 normal = (size - (112u << 23) + 0x0fffu + ((size >> 13) & 1u)) >> 13;
    u32 bits = size > 0x7f800000u ? 0x7e00u : size < 0x38800000u ? tiny : MIN(normal, 0x7c00u);
    f16 result;
    result.bits = (u16)(bits | ((f32_bits(x) >> 16) & 0x8000u));
    return result;
}
