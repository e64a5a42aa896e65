/* What every C module of the host starts with: the types of parameters, and the entry points. */

/* gcc 12.1 and 12.2 vectorise some sums of signed bytes' products with `vpdpbusd`, which takes one
 * factor as unsigned. So they get either the VNNI instructions or their vectoriser. */
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ == 12 && __GNUC_MINOR__ < 3
#ifdef SX_KEEP_VNNI
#pragma GCC optimize("no-tree-vectorize")
#else
/* The dialect's dot products keep them, through assembly. */
#if defined __AVX512VNNI__ && defined __AVX512VL__
#define SX_AVX512_VNNI
#elif defined __AVXVNNI__
#define SX_AVX_VNNI
#endif
#pragma GCC target("no-avx512vnni,no-avxvnni")
#endif
#endif

typedef __UINT8_TYPE__ sx_u8;   typedef __INT8_TYPE__ sx_i8;
typedef __UINT16_TYPE__ sx_u16; typedef __INT16_TYPE__ sx_i16;
typedef __UINT32_TYPE__ sx_u32; typedef __INT32_TYPE__ sx_i32;
typedef __UINT64_TYPE__ sx_u64; typedef __INT64_TYPE__ sx_i64;
typedef float sx_f32;           typedef double sx_f64;
typedef struct { sx_u16 bits; } sx_f16;
typedef struct { sx_u16 bits; } sx_bf16;

#define GLOBAL

/* `Slot` in group.rs. */
typedef struct { sx_u64 sx_bits; __SIZE_TYPE__ sx_extent; } sx_slot;
typedef struct { sx_i64 sx_index[3], sx_size[3]; } sx_place;

/* The compiler prints this name where a function that is no kernel uses one of the six below. */
#define sx_at sx_only_a_kernel_has_GROUP_X_and_the_like
#define GROUP_X sx_at.sx_index[0]
#define GROUP_Y sx_at.sx_index[1]
#define GROUP_Z sx_at.sx_index[2]
#define GROUPS_X sx_at.sx_size[0]
#define GROUPS_Y sx_at.sx_size[1]
#define GROUPS_Z sx_at.sx_size[2]

static inline sx_place sx_place_of(sx_i64 number, const sx_u32 *size) {
    if (number < size[0]) return (sx_place){{number, 0, 0}, {size[0], size[1], size[2]}};
    sx_i64 row = number / size[0];
    return (sx_place){{number % size[0], row % size[1], row / size[1]}, {size[0], size[1], size[2]}};
}

static inline sx_place sx_place_after(sx_place sx_at) {
    if (++GROUP_X == GROUPS_X) {
        GROUP_X = 0;
        if (++GROUP_Y == GROUPS_Y) GROUP_Y = 0, ++GROUP_Z;
    }
    return sx_at;
}

/* `Entry` in kernel.rs. */
#define SX_ENTRY(name) \
    SX_EXPORT void name(const sx_slot *sx_slots, const sx_u32 *sx_size, sx_u64 sx_next, sx_u64 sx_end)
#define SX_UNPACK(name, slot) __builtin_memcpy((void *)&name, &sx_slots[slot].sx_bits, sizeof name)
#define SX_EACH_GROUP \
    for (sx_place sx_at = sx_place_of(sx_next, sx_size); sx_next < sx_end; \
         sx_next++, sx_at = sx_place_after(sx_at))
